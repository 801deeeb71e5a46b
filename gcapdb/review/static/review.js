// Image by image: accept, reject or type tags.

import { collection, decide, loadImages } from "./collection.js";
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

/** Pages are named by an image's id, so that tagging one page does not shift the next. */
async function pageOf(kind, parameters) {
  const { ids, tagged } = await loadImages();
  const wanted = (n) => kind === "all" || (kind === "new" ? collection.arrivals.has(ids[n]) : tagged[n] === +(kind === "tagged"));
  const queue = [...ids.keys()].filter(wanted);
  const from = ids.indexOf(parameters.get("from"));
  const found = queue.findIndex((n) => n >= from);
  const first = Math.max(found, 0);
  const page = queue.slice(first, first + PAGE).map((n) => ids[n]);
  const step = (label, key, at, possible) =>
    h("a.button", possible ? { href: link("review", { show: kind, from: ids[queue[at]] }), "data-key": key } : { "aria-disabled": "true" }, label);
  const pages = () => page.length > 0 && [
    h("span.quiet", {}, `${first + 1}–${first + page.length} of ${count(queue.length, "image")}`),
    queue.length > page.length && [
      step("Previous", "p", Math.max(first - PAGE, 0), first > 0),
      step("Next", "n", first + PAGE, first + PAGE < queue.length),
    ],
  ];
  return { ids: page, pages };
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
