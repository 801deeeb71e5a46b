// Doubtful tags, to keep or remove.

import { currentName } from "../aliases.js";
import { collection, report } from "../collection.js";
import { confirm, remove } from "../decisions.js";
import { fill, focusOn, h } from "../dom.js";
import { allSaved } from "../outbox.js";
import { busy, empty, fileName, tagLine, termLabel } from "../parts.js";
import { askPhotos, follow, loadPhotos, standing, verdictOn } from "../photos.js";
import { cover } from "../picture.js";
import { link } from "../router.js";
import { percent, quoted } from "../text.js";
import { showWhy } from "../why.js";

const PAGE = 40;

const nameOf = ({ id, term }) => `${term} on ${id}`;
const isSettled = ({ id, term }) => !["file", "user"].includes(verdictOn(id, term));

export async function audit({ root, memory }) {
  const body = h("div.body", {}, busy("Checking every tag", "Each tag is compared with what gcapdb would have suggested. That can take a minute."));
  fill(root, h("div.intro", {}, h("h1", {}, "Audit"), h("p.quiet", {},
    "These tags are the most likely to be wrong. The percentage says how well a tag fits its picture. A tag that you keep is not listed again.")), body);
  const doubts = (memory.doubts ??= []);
  for (const doubt of doubts) doubt.term = currentName(doubt.term);

  /** The server lists the undecided ones from the top, and so also those that are here already. */
  async function load() {
    await allSaved();
    const top = Math.min(doubts.filter((doubt) => !isSettled(doubt)).length + PAGE, collection.limits.results);
    const { tiles } = await askPhotos("doubts", { top });
    const shown = new Set(doubts.map(nameOf));
    const fresh = tiles.filter((tile) => !shown.has(nameOf(tile))).map(({ id, term, confidence }) => ({ id, term, confidence }));
    doubts.push(...fresh);
    memory.more = tiles.length === top && fresh.length > 0;
    return fresh;
  }

  async function next() {
    if (more.disabled) return;
    more.disabled = true;
    const cards = ((await load().catch((error) => void report(error))) ?? []).map(card);
    grid.append(...cards);
    showFoot();
    if (root.isConnected) focusOn(cards[0]);
  }

  function showFoot() {
    more.disabled = !memory.more;
    more.textContent = memory.more ? "Load the next doubts" : "There are no more doubts";
  }

  await (doubts.length ? loadPhotos(doubts.map(({ id }) => id)) : load());
  const grid = h("div.grid.wide", {}, doubts.map(card));
  const more = h("button", { "data-key": "n", onclick: next });
  showFoot();
  fill(body, doubts.length ? [grid, h("div.foot", {}, more)] : empty("No tags are left to audit"));
  return { next };
}

/** A settled card stays in its place, so that nothing moves under the pointer. */
function card(doubt) {
  const { id, term, confidence } = doubt;
  const button = (name, label, key, decide) => h(`button.${name}`, {
    tabindex: -1, "data-key": key,
    onclick(event) {
      decide([[id]], term);
      if (!event.detail) focusOn(element.nextSibling);
    },
  }, label);
  const buttons = h("div.halves.verdicts", {}, button("yes", "Keep", "a", confirm), button("no", "Remove", "r", remove));
  const element = h("article.item.card.doubt", { tabindex: 0, "data-id": id, "data-subject": term, "aria-label": nameOf(doubt) },
    cover([id]), fileName(id),
    h("a.unseen", { href: link("search", { image: id }), "data-key": "s", tabindex: -1 }, "Photos like this one"),
    h("div.caption", {},
      h("button.term", { tabindex: -1, title: `Why ${quoted(term)}? (W)`, "data-key": "w", onclick: () => showWhy([id], term) }, termLabel(term)),
      h("span.share", {}, percent(confidence))),
    tagLine([id]), buttons);
  return follow(element, [id], () => {
    const { state, pending } = standing([id], term);
    buttons.dataset.state = isSettled(doubt) ? state : "open";
    element.classList.toggle("settled", isSettled(doubt));
    element.classList.toggle("pending", pending);
  });
}
