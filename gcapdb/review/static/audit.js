// Doubtful tags, to keep or remove.

import { decide } from "./collection.js";
import { $, fill, h, percent, quoted } from "./dom.js";
import { busy, empty, fileName, picture, searchLink, tagList, verdictOn } from "./parts.js";
import { ask, latestOnly } from "./server.js";
import { showWhy } from "./why.js";

const PAGE = 40;
const OUTCOMES = { accepted: "Kept", rejected: "Removed" };

export async function audit(root) {
  const body = h("div.body", {}, busy("Judging every tag", "Each image is captioned as if it had no tags. The first time, that can take a minute."));
  fill(root, h("p.quiet", {}, "The tags that their pictures bear out least, each with the chance that gcapdb would have given it. A tag that you keep is not asked about again."), body);
  const { tiles: doubts } = await ask("doubts", { top: PAGE });
  if (!doubts.length) return void fill(body, empty("No tags are left to audit"));

  const cards = doubts.map(card);
  const again = h("button", { "data-key": "n", onclick: () => dispatchEvent(new Event("hashchange")) }, "Load the next doubts");
  fill(body, h("div.grid.wide", {}, cards), h("div.pager.foot", {}, again));
  cards[0].focus({ preventScroll: true });

  // Settled cards stay in their place, so that nothing moves under the pointer.
  const load = latestOnly(() => ask("tiles", { images: doubts.map(({ id }) => id) }));
  return async () => {
    const answer = await load();
    if (!answer) return;
    const tiles = new Map(answer.tiles.map((tile) => [tile.id, tile]));
    doubts.forEach(({ id, term }, n) => (tiles.has(id) ? updateCard(cards[n], tiles.get(id), term) : cards[n].remove()));
  };
}

function card(doubt) {
  const { id, term, confidence } = doubt;
  const element = h("article.item.card", { tabindex: 0, "data-id": id, "aria-label": `${term} on ${id}` },
    searchLink(doubt, picture(doubt)), fileName(doubt),
    h("div.caption.doubt", {},
      h("button.term", { title: `Why ${quoted(term)}?`, "data-key": "w", onclick: () => showWhy(id, term) }, term),
      h("span.share", {}, percent(confidence))),
    h("div.verdict"));
  updateCard(element, doubt, term);
  return element;
}

function updateCard(element, tile, term) {
  const verdict = verdictOn(tile, term) ?? "rejected";
  const button = (label, key, given) => h("button", {
    "data-key": key,
    onclick() {
      decide([tile.id], term, given, OUTCOMES[given]);
      if (element === document.activeElement) element.nextSibling?.focus();
    },
  }, label);
  const others = tile.tags.filter((tag) => tag !== term);
  element.classList.toggle("settled", verdict in OUTCOMES);
  fill($(".verdict", element), tagList([others.length ? `Also ${others.join(", ")}` : "Its only tag"]),
    h("div.halves", {}, verdict in OUTCOMES
      ? h(`strong.${verdict}`, {}, OUTCOMES[verdict])
      : [button("Keep", "a", "accepted"), button("Remove", "r", "rejected")]));
}
