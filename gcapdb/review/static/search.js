// Search by terms, by a stored image or one of its regions, or by a dropped file.

import { collection } from "./collection.js";
import { termField } from "./complete.js";
import { $, all, fill, h, link } from "./dom.js";
import { SCOPES, busy, empty, fileName, mark, picture, searchLink, segments, tagList } from "./parts.js";
import { ask, latestOnly } from "./server.js";
import { hideToast, toast } from "./toast.js";

const FIRST = 40;
const drops = new Map();
let typing = false; // whether the last step was a typed term, so that the next may follow

export async function search(root, parameters) {
  const query = Object.fromEntries(["image", "region", "dropped", "only"].map((name) => [name, parameters.get(name)]));
  query.term = parameters.getAll("term");
  const address = (changes) => link("search", { ...query, ...changes });
  const asked = query.term.length > 0 || Boolean(query.image || query.dropped);
  const body = h("div.body");
  fill(root, toolbar(query, address, asked), body);
  if (typing || !asked) $("input", root).focus();
  typing = false;
  if (!asked) return void fill(body, invitation());

  fill(body, busy("Searching"));
  let top = FIRST;
  const [related, results] = [h("div.related"), h("div.results")];
  const source = await sourcePanel(query, address);
  const load = latestOnly(() => ask("search", {
    terms: query.term, only: query.only, dropped: query.dropped ?? "", top,
    images: query.image && !query.region ? [query.image] : [],
    regions: query.region ? [query.region] : [],
  }));
  function showMore() {
    top = Math.min(2 * top, collection.limits.results);
    update().catch((error) => toast(error.message, "bad"));
  }
  async function update() {
    const answer = await load();
    if (!answer) return;
    const focused = all(".item", results).indexOf(document.activeElement);
    const more = answer.more && top < collection.limits.results;
    fill(related, relatedTerms(answer.related, (term) => address({ term: [...query.term, term] })));
    fill(results, answer.tiles.length ? h("div.grid", {}, answer.tiles.map(result)) : empty("No images found", "Nothing of this kind is linked to the search."),
      more && h("div.pager.foot", {}, h("button", { "data-key": "n", onclick: showMore }, "Show more")));
    all(".item", results)[focused]?.focus({ preventScroll: true });
  }
  await update();
  fill(body, h("div.columns", {}, h("aside", {}, source, related), results));
  return update;
}

function toolbar(query, address, asked) {
  const chip = (label, changes) => h("span.chip", {}, h("span.term", {}, label),
    h("a.icon.reject", { href: address(changes), "aria-label": `Search without ${label}` }));
  const field = termField("Search by term", (term) => {
    typing = true;
    location.hash = address({ term: [...new Set([...query.term, term])] });
  });
  const file = h("input", { type: "file", hidden: true, onchange: () => upload(file.files[0]) });
  return h("div.toolbar", {}, field, h("button", { onclick: () => file.click() }, "Choose a file"), file,
    h("div.chips", {},
      query.image && chip(query.region ? `a region of ${query.image}` : query.image, { image: null, region: null }),
      query.dropped && chip(drops.get(query.dropped)?.id ?? "dropped file", { dropped: null }),
      query.term.map((term) => chip(term, { term: query.term.filter((other) => other !== term) }))),
    asked && h("div.end", {}, segments(SCOPES, query.only, (only) => address({ only }))));
}

function invitation() {
  const element = empty("Type a term, or drop an image here",
    "A click on a picture searches with it, and then with any of its regions. A dropped file is not stored.");
  element.classList.add("dropzone");
  return element;
}

async function sourcePanel(query, address) {
  const dropped = drops.get(query.dropped);
  if (!query.image) return dropped && h("div.card", {}, picture(dropped), fileName(dropped));
  const { tiles: [tile] } = await ask("regions", { image: query.image });
  const marks = tile.regions.map(({ id, box }) => mark(box, id === query.region ? "span" : "span.resting"));
  const choice = (label, region, shown) => {
    const hint = (on) => () => shown?.classList.toggle("hinted", on);
    return h("a.button", {
      href: address({ region }), "aria-current": region === query.region && "true",
      "aria-label": region && `Region ${label}`,
      onmouseenter: hint(true), onfocus: hint(true), onmouseleave: hint(false), onblur: hint(false),
    }, label);
  };
  const choices = tile.regions.map(({ id }, n) => choice(n + 1, id, marks[n]));
  const stage = picture(tile, { marks, large: true });
  pickByPointer(stage, marks, choices);
  return h("div.card.source", {}, stage, fileName(tile), tagList(tile.tags),
    choices.length > 0 && h("div.regions", {}, choice("Whole", null), choices));
}

/** Boxes overlap, so the pointer takes the smallest that it is in. */
function pickByPointer(stage, marks, choices) {
  const under = ({ clientX: x, clientY: y }) => marks
    .map((each, n) => ({ n, box: each.getBoundingClientRect() }))
    .filter(({ box }) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom)
    .sort((a, b) => a.box.width * a.box.height - b.box.width * b.box.height)[0]?.n;
  const hint = (at) => marks.forEach((each, n) => each.classList.toggle("hinted", n === at));
  stage.onmousemove = (event) => hint(under(event));
  stage.onmouseleave = () => hint(-1);
  stage.onclick = (event) => choices[under(event)]?.click();
}

function relatedTerms(related, address) {
  return related.length > 0 && [h("h2", {}, "Related terms"), h("div.terms", {}, related.map(([term, score]) =>
    h("a", { href: address(term), title: "Add to the search", vars: { share: score / related[0][1] } }, term)))];
}

function result(tile) {
  const onkeydown = (event) => event.key === "Enter" && $("a", element).click();
  const element = h("article.item.card", { tabindex: 0, "data-id": tile.id, "aria-label": tile.id, onkeydown },
    searchLink(tile, picture(tile, { marks: tile.box && mark(tile.box) })), fileName(tile), tagList(tile.tags));
  return element;
}

async function upload(file) {
  if (!file) return;
  try {
    const limit = collection.limits.upload;
    if (file.size > limit) throw new Error(`larger than ${limit / 2 ** 20} MiB. Use a smaller copy.`);
    toast(`Reading ${file.name}`, "busy");
    const { token, preview } = await ask("drop", file);
    drops.set(token, { id: file.name, file: true, preview });
    hideToast();
    location.hash = link("search", { dropped: token });
  } catch (error) {
    toast(`${file.name}: ${error.message}`, "bad");
  }
}

export function listenForDrops() {
  const hasFile = (event) => event.dataTransfer.types.includes("Files");
  const over = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragleave", () => over(false));
  addEventListener("dragover", (event) => {
    if (hasFile(event)) event.preventDefault();
    over(hasFile(event));
  });
  addEventListener("drop", (event) => {
    if (!hasFile(event)) return;
    event.preventDefault();
    over(false);
    upload(event.dataTransfer.files[0]);
  });
}
