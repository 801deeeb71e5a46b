// The buttons that finish a whole stack at once: as it is ticked, or with the tags of the one before.

import { cursor } from "./cursor.js";
import { complete } from "./decisions.js";
import { $, h } from "./dom.js";
import { move } from "./keys.js";
import { toast } from "./notices.js";
import { follow, isReviewed, standing, termsOf } from "./photos.js";
import { fileOf, quoted } from "./text.js";

/** `rows` are the stack's, and `previous` has the ids of the stack before it, if there is one. */
export function confirming(ids, rows, previous) {
  function finish({ detail: byPointer }, instead) {
    const field = $(".field input", element.parentElement);
    if (field.value.trim()) {
      field.focus();
      return toast(`${quoted(field.value.trim())} is not added yet. Press Enter, or delete it.`);
    }
    if (rows.isChanging()) return toast("The ticks have just changed. Look again, and then confirm.");
    complete(ids, rows.ticked(), instead);
    if (!byPointer || cursor.large) move("arrowright");
  }

  /** Not a tag that is unreviewed, or that only some frames have. */
  function repeat(event) {
    const terms = termsOf(previous ?? []).filter((term) => {
      const { some, unreviewed } = standing(previous, term);
      return !some && !unreviewed;
    });
    if (terms.length) finish(event, terms);
    else toast(previous ? `${fileOf(previous[0])} has no tags to repeat.` : "There is no previous photo.");
  }

  const ditto = h("button", { tabindex: -1, "data-key": "d", title: `The same tags as ${previous ? fileOf(previous[0]) : "the previous photo"} (D)`, onclick: repeat }, "As previous");
  const confirm = h("button.yes", { tabindex: -1, "data-key": "c", title: "The ticked terms are right, and none is missing (C)", onclick: finish });
  const element = h("div.halves.verdicts.confirming", {}, ditto, confirm);
  return follow(element, ids, () => {
    const done = ids.every(isReviewed) && !termsOf(ids, (verdict) => verdict === "unreviewed").length;
    confirm.textContent = done ? "Confirmed" : "Confirm";
    element.classList.toggle("confirmed", done);
  });
}
