// Image by image: accept, reject or type tags.

import { collection, decide } from "./collection.js";
import { termField } from "./complete.js";
import { $, all, count, fill, h, link, percent, quoted } from "./dom.js";
import { CALIBRATING, busy, empty, fileName, picture, searchLink, segments, uncalibrated } from "./parts.js";
import { ask, latestOnly } from "./server.js";
import { showWhy } from "./why.js";

const PAGE = 20;
const KINDS = [["untagged", "Untagged"], ["tagged", "Tagged"], ["all", "All"]];

export async function review(root, parameters) {
  const kind = parameters.get("show") ?? "untagged";
  const [pager, note, body] = [h("div.pager.end"), h("div"), h("div.body", {}, busy("Finding suggestions", CALIBRATING))];
  const kinds = collection.arrivals.size ? [...KINDS, ["new", "New"]] : KINDS;
  fill(root, h("div.toolbar", {}, segments(kinds, kind, (show) => link("review", { show })), pager), note, body);

  const { ids, pages } = await pageOf(kind, parameters);
  fill(pager, pages());
  if (!ids.length) {
    fill(body, nothing(kind));
    return async () => (await pageOf(kind, parameters)).ids.length && dispatchEvent(new Event("hashchange"));
  }

  const cards = new Map();
  let rows = 1;
  const load = latestOnly(() => ask("cards", { images: ids }));
  async function update() {
    const answer = await load();
    if (!answer) return;
    fill(note, !answer.calibrated && collection.terms.length > 0 && uncalibrated());
    rows = Math.max(rows, ...answer.tiles.map((tile) => tile.suggestions.length));
    body.style.setProperty("--rows", rows);
    if (!cards.size) {
      for (const tile of answer.tiles) cards.set(tile.id, card(tile));
      fill(body, h("div.grid.wide", {}, [...cards.values()]), h("div.pager.foot", {}, pages()));
      $(".item", body)?.focus({ preventScroll: true });
    }
    const tiles = new Map(answer.tiles.map((tile) => [tile.id, tile]));
    for (const [id, element] of cards) tiles.has(id) ? updateCard(element, tiles.get(id)) : element.remove();
  }
  await update();
  return update;
}

/** Pages are named by the id before them, so that tagging one page does not shift the next. */
async function pageOf(kind, parameters) {
  const after = parameters.get("after") ?? "";
  const only = kind === "all" ? null : kind === "tagged" ? kind : "untagged";
  const { ids, first, total, previous, next } = kind === "new" ? arrivalsAfter(after) : await ask("queue", { only, after, top: PAGE });
  const step = (label, key, after) =>
    h("a.button", after === null ? { "aria-disabled": "true" } : { href: link("review", { show: kind, after }), "data-key": key }, label);
  const pages = () => ids.length > 0 && [
    h("span.quiet", {}, `${first + 1}–${first + ids.length} of ${count(total, "image")}`),
    total > ids.length && [step("Previous", "p", previous), step("Next", "n", next)],
  ];
  return { ids, pages };
}

/** As the server's queue, for the images that this page has seen arrive. */
function arrivalsAfter(after) {
  const queue = [...collection.arrivals].sort();
  const first = Math.max(queue.findIndex((id) => id > after), 0);
  const ids = queue.slice(first, first + PAGE);
  const previous = first ? queue[first - PAGE - 1] ?? "" : null;
  return { ids, first, total: queue.length, previous, next: first + PAGE < queue.length ? ids.at(-1) : null };
}

function nothing(kind) {
  if (!collection.images) return empty("The collection is empty", "Add images with “gcapdb add”, and they will appear here.");
  if (kind !== "untagged") return empty(`No ${kind} images`);
  return empty("Every image has a tag", h("a", { href: link("review", { show: "tagged" }) }, "See what the tagged ones may lack"));
}

function card(tile) {
  return h("article.item.card", { tabindex: 0, "aria-label": tile.id, "data-id": tile.id },
    searchLink(tile, picture(tile)), fileName(tile), h("ul.suggestions"), h("div.chips"),
    termField("Add a tag", (term) => decide([tile.id], term, "user"), { novel: true }));
}

/** The picture and the field stay as they are, so that typing is never interrupted. */
function updateCard(element, tile) {
  const list = $(".suggestions", element);
  const before = all(".suggestion", list);
  const at = Math.max(before.findIndex((row) => row.matches(".current")), 0);
  const rows = tile.suggestions.map((each) => suggestion(tile, each));
  const current = rows.find((row) => row.dataset.term === before[at]?.dataset.term);
  (current ?? rows[at] ?? rows.at(-1))?.classList.add("current");
  fill(list, rows.length ? rows : h("li.none.quiet", {}, "Nothing to suggest"));
  fill($(".chips", element), tile.tags.map((term) => chip(tile, term)));
}

function suggestion(tile, { term, confidence }) {
  const verdictButton = (name, label, key, verdict) => h(`button.icon.${name}`, {
    title: `${label} (${key.toUpperCase()})`, "aria-label": `${label} ${term}`, "data-key": key,
    async onclick() {
      if (row.matches(".deciding")) return;
      row.classList.add("deciding");
      if (!(await decide([tile.id], term, verdict))) row.classList.remove("deciding");
    },
  });
  const row = h("li.suggestion", { "data-term": term, vars: { share: confidence ?? 0 } },
    h("button.term", { title: `Why ${quoted(term)}?`, "data-key": "w", onclick: () => showWhy(tile.id, term) }, term),
    h("span.share", {}, confidence === null ? "guess" : percent(confidence)),
    verdictButton("accept", "Accept", "a", "accepted"),
    verdictButton("reject", "Reject", "r", "rejected"));
  return row;
}

function chip(tile, term) {
  return h("span.chip", {},
    h("button.term", { title: `Why ${quoted(term)}?`, onclick: () => showWhy(tile.id, term) }, term),
    h("button.icon.reject", { title: "Remove", "aria-label": `Remove ${term}`, onclick: () => decide([tile.id], term, "rejected", "Removed") }));
}
