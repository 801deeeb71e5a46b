// Tiles that can be selected, and the bar that decides on all the selected ones at once.

import { leave } from "./complete.js";
import { cursor, itemAt, pass, stackIn } from "./cursor.js";
import { accept, reject, tag } from "./decisions.js";
import { $, all, h } from "./dom.js";
import { fileName, tagLine } from "./parts.js";
import { follow, standing } from "./photos.js";
import { cover, mark } from "./picture.js";
import { link } from "./router.js";
import { tagField } from "./tag-field.js";
import { count, leafOf, percent, photosIn, quoted } from "./text.js";
import { showWhy } from "./why.js";

const isSelected = (item) => item.classList.contains("selected");

/** With a `term`, it shows how the stack stands on that term, which A and R then decide. */
export function tile({ ids, match = ids[0], box, second, confidence }, term) {
  const unseen = (key, decide) => h("button.unseen", {
    "data-key": key, tabindex: -1, "aria-hidden": "true",
    onclick() {
      decide([ids], term);
      pass(term, { onward: true });
    },
  });
  const verdict = term && h("button.verdict", { tabindex: -1, title: `Why ${quoted(term)}? (W)`, "data-key": "w", onclick: () => showWhy(ids, term) });
  const choice = term && h("span.choice", { "data-term": term }, unseen("a", accept), unseen("r", reject));
  const item = h("article.item.card.tile", { tabindex: 0, "data-id": ids[0], "aria-label": ids[0] },
    cover(ids, { marks: box && mark(box), match, second }),
    h("button.check", { tabindex: -1, role: "checkbox", "aria-checked": "false", "aria-label": `Select ${ids[0]}`, "data-key": " " }),
    h("a.unseen", { href: link("search", { image: match }), "data-key": "s", tabindex: -1 }, "Photos like this one"),
    h("div.caption", {}, fileName(match), choice, verdict),
    tagLine(ids));
  return !term ? item : follow(item, ids, () => {
    const { state, some, pending, unreviewed } = standing(ids, term);
    const chance = confidence === null ? "guess" : confidence ? percent(confidence) : "why";
    item.dataset.state = choice.dataset.state = state;
    item.classList.toggle("pending", pending);
    verdict.classList.toggle("unreviewed", unreviewed);
    verdict.textContent = { open: chance, tagged: unreviewed ? "unreviewed" : some || "has it", rejected: "rejected" }[state];
  });
}

/**
 * Makes the tiles within `area` selectable, and keeps the selection in `memory`. While some are
 * selected, a click on a picture selects too. A decision clears the selection. With none selected,
 * typed tags go to the cursor's photo.
 */
export function selection(area, memory, term) {
  const items = () => all(".tile", area);
  const stacks = () => items().filter(isSelected).map(stackIn);
  let anchor = null;
  let previous = [];

  function set(isWanted) {
    items().forEach((item, n) => {
      $(".check", item).ariaChecked = item.classList.toggle("selected", Boolean(isWanted(item, n)));
    });
    memory.selected = stacks().map(([id]) => id);
    const photos = stacks().reduce((sum, ids) => sum + photosIn(ids), 0);
    status.textContent = photos ? `${count(photos, "photo")} selected` : "None selected";
    area.classList.toggle("selecting", photos > 0);
    for (const control of all(".needs-selection", bar)) control.disabled = !photos;
    input.placeholder = photos ? "Tag the selected photos" : "Tag the outlined photo";
    again.disabled = !previous.length;
  }

  const restore = (ids) => set((item) => ids.includes(item.dataset.id));

  function decide(how) {
    const saved = how(stacks().length ? stacks() : [stackIn(cursor.item)]);
    if (stacks().length) previous = memory.selected;
    leave(input);
    set(() => false);
    return saved;
  }

  const button = (name, label, key, onclick) => h(name, { "data-key": key, onclick }, label);
  const status = h("span.status", { role: "status" });
  const field = tagField("Tag the selected photos", (terms) => decide((stacks) => tag(stacks, terms)));
  const again = button("button.text", "Select again", null, () => restore(previous));
  const input = $("input", field);
  const bar = h("div.selection", {},
    h("div.cluster", {}, status,
      button("button.text", "All", null, () => set(() => true)),
      button("button.text.needs-selection", "None", "escape", () => set(() => false)), again),
    field,
    term && h("div.cluster", {},
      button("button.primary.needs-selection", ["Accept ", h("span.leaf", {}, quoted(leafOf(term)))], "a", () => decide((stacks) => accept(stacks, term))),
      button("button.needs-selection", "Reject", "r", () => decide((stacks) => reject(stacks, term)))));

  area.addEventListener("click", (event) => {
    const item = event.target.closest(".tile");
    const picking = event.detail > 0 && (area.matches(".selecting") || event.shiftKey || event.ctrlKey || event.metaKey);
    if (!item || !event.target.closest(picking ? ".check, .cover" : ".check")) return;
    event.preventDefault();
    item.focus({ preventScroll: true });
    const to = items().indexOf(item);
    const from = event.shiftKey && anchor?.isConnected ? items().indexOf(anchor) : to;
    const on = !isSelected(item);
    anchor = item;
    set((each, n) => (n >= Math.min(from, to) && n <= Math.max(from, to) ? on : isSelected(each)));
  });

  restore(memory.selected ?? []);
  return { bar, reveal: (place) => restore(itemAt(place) ? place.selected : memory.selected), add: (within) => set((item) => isSelected(item) || within.contains(item)) };
}
