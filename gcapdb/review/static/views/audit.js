// Doubtful tags, to keep or remove. Each is listed once for a stack.

import { collection, report } from "../collection.js";
import { cursor, pass, put } from "../cursor.js";
import { confirm, remove } from "../decisions.js";
import { fill, h } from "../dom.js";
import { allSaved } from "../outbox.js";
import { busy, empty, fileName, tagLine, termLabel } from "../parts.js";
import { askPhotos, follow, loadPhotos, standing, verdictOn } from "../photos.js";
import { cover } from "../picture.js";
import { link, redraw } from "../router.js";
import { coalesced } from "../server.js";
import { count, percent, quoted } from "../text.js";
import { currentKey, currentName } from "../vocabulary.js";
import { showWhy } from "../why.js";

const PAGE = 40;

const keyOf = ({ ids, term }) => `${currentKey(term)} on ${ids[0]}`;
const doubtedFrames = ({ ids, term }) => ids.filter((id) => ["file", "user", "unreviewed"].includes(verdictOn(id, term))).length;

/** The tags that the audit lists, each once for its stack, and how many it `listed`. */
export async function askDoubts(body, seen = new Set()) {
  const { tiles, stacked } = await askPhotos("doubts", body, ({ stacked }) => stacked.tiles);
  const stacks = new Map(stacked.stacks.flatMap(({ ids }) => ids.map((id) => [id, ids])));
  const doubts = tiles.map(({ id, term, confidence, unreviewed }) => ({ ids: stacks.get(id) ?? [id], match: id, term, confidence, unreviewed: unreviewed.includes(term) }));
  return { doubts: doubts.filter((doubt) => !seen.has(keyOf(doubt)) && seen.add(keyOf(doubt))), listed: tiles.length };
}

export async function audit({ root, memory }) {
  const body = h("div.body", {}, busy("Checking every tag", "Each tag is compared with what gcapdb would have suggested. That can take a minute."));
  const news = h("button.primary.end", { hidden: true, onclick: redraw });
  fill(root, h("div.toolbar.sticky.titled", {}, h("h1", {}, "Audit"), news), h("p.quiet", {},
    "Unreviewed tags come first, and then those most likely to be wrong. The percentage says how well a tag fits its picture. A tag that you keep is not listed again."), body);
  const doubts = (memory.doubts ??= []);
  for (const doubt of doubts) doubt.term = currentName(doubt.term);

  /** The server lists the undecided ones from the top, and so also those that are here already. */
  async function unlisted(extra) {
    await allSaved();
    const top = Math.min(doubts.reduce((sum, doubt) => sum + doubtedFrames(doubt), extra) || PAGE, collection.limits.results);
    const { doubts: fresh, listed } = await askDoubts({ top }, new Set(doubts.map(keyOf)));
    return { fresh, more: listed === top };
  }

  async function load(extra) {
    const { fresh, more } = await unlisted(extra);
    doubts.push(...fresh);
    memory.more = more && (fresh.length > 0 || !extra);
    return fresh;
  }

  /** The cursor waits, so that no key acts on a card that has taken it by surprise. */
  async function next() {
    if (more.disabled) return;
    const { item } = cursor;
    more.disabled = true;
    fill(foot, busy("Finding more"));
    put({ item: null });
    const cards = ((await load(PAGE).catch((error) => void report(error))) ?? []).map(doubtCard);
    grid.append(...cards);
    showFoot();
    if (root.isConnected && !cursor.item) put({ item: cards[0] ?? item });
  }

  function showFoot() {
    more.disabled = !memory.more;
    more.textContent = memory.more ? "Load the next doubts" : "There are no more doubts";
    fill(foot, more);
  }

  /** Cards hold still, so doubts that belong among them are only announced. */
  const update = coalesced(async () => {
    const { fresh } = await unlisted(memory.more ? 0 : PAGE);
    news.hidden = !fresh.length;
    news.textContent = `Show ${count(fresh.length, "new doubt")}`;
  });

  await loadPhotos(doubts.flatMap(({ ids }) => ids));
  const isNew = !doubts.length;
  if ((await load(isNew || !memory.more ? PAGE : 0)).length && !isNew) doubts.sort((a, b) => b.unreviewed - a.unreviewed || a.confidence - b.confidence);
  const [grid, foot] = [h("div.grid.wide", {}, doubts.map(doubtCard)), h("div.foot")];
  const more = h("button", { "data-key": "n", onclick: next });
  showFoot();
  fill(body, doubts.length ? [grid, foot] : empty("No tags are left to audit"));
  return { next, update };
}

/** A settled card stays in its place, so that nothing moves under the pointer. */
export function doubtCard(doubt) {
  const { ids, match, term, confidence } = doubt;
  const button = (name, label, key, decide) => h(`button.${name}`, {
    tabindex: -1, "data-key": key,
    onclick(event) {
      decide([ids], term);
      pass(term, { onward: !event.detail });
    },
  }, label);
  const buttons = h("div.halves.verdicts.choice", { "data-term": term }, button("yes", "Keep", "a", confirm), button("no", "Remove", "r", remove));
  const mark = h("span.unreviewed", {}, "unreviewed");
  const element = h("article.item.card.doubt", { tabindex: 0, "data-id": ids[0], "data-subject": term, "aria-label": `${term} on ${ids[0]}` },
    cover(ids, { match }), fileName(match),
    h("a.unseen", { href: link("search", { image: match }), "data-key": "s", tabindex: -1 }, "Photos like this one"),
    h("div.caption", {},
      h("button.term", { tabindex: -1, title: `Why ${quoted(term)}? (W)`, "data-key": "w", onclick: () => showWhy(ids, term, match) }, termLabel(term)),
      h("span.share", {}, mark, " ", percent(confidence))),
    tagLine(ids), buttons);
  return follow(element, ids, () => {
    const [{ state, pending, unreviewed }, settled] = [standing(ids, term), !doubtedFrames(doubt)];
    mark.hidden = !unreviewed;
    buttons.dataset.state = settled ? state : "open";
    element.classList.toggle("settled", settled);
    element.classList.toggle("pending", pending);
  });
}
