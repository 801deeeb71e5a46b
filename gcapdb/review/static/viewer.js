// The large view: the cursor's photo, with its facts and its terms.

import { report } from "./collection.js";
import { confirming } from "./confirming.js";
import { cursor, moves, put, subject } from "./cursor.js";
import { tag } from "./decisions.js";
import { $, all, fill, h } from "./dom.js";
import { busy } from "./parts.js";
import { follow, photo, termsOf } from "./photos.js";
import { picture, preload, stackLabel, stackOf } from "./picture.js";
import { player } from "./player.js";
import { hooks, link } from "./router.js";
import { termRows } from "./rows.js";
import { isUpToDate, loadSuggestions, nothingToSuggest, suggestionsFor } from "./suggestions.js";
import { tagField } from "./tag-field.js";
import { dateAndTime, fileOf, folderOf, number, photosIn, stemOf, termKey } from "./text.js";
import { zoomable } from "./zoom.js";

const viewer = $("#viewer");

/** Any cover opens it, and Next then walks through the covers of that view or dialog. */
export function listenForCovers() {
  addEventListener("click", (event) => {
    const cover = event.target.closest(".cover");
    if (!cover || event.defaultPrevented) return;
    $("dialog[open]")?.close();
    open(cover);
  });
  moves.addEventListener("large", draw);
}

const open = (cover) => put({ item: cover.closest(".item") ?? cursor.item, large: { ids: stackOf(cover), cover, frame: cover.dataset.match, second: cover.dataset.second } });
const change = (changes) => put({ large: { ...cursor.large, ...changes } });
const coversWith = (cover) => (cover?.isConnected ? all(".cover", cover.closest("dialog, main")) : []);

function neighbour(cover, by) {
  const covers = coversWith(cover);
  return covers[covers.indexOf(cover) + by];
}

/** Past either end, the view is asked for more. Until that comes, no photo is shown, so no key acts on one. */
async function step(by) {
  const [before, waiting] = [{ ...cursor }, { ids: [] }];
  const { cover } = before.large;
  const more = cover.closest("main") && hooks()[by > 0 ? "next" : "previous"];
  if (neighbour(cover, by)) return open(neighbour(cover, by));
  if (!more) return;
  put({ large: waiting });
  await more();
  if (cursor.large !== waiting) return;
  const next = cover.isConnected ? neighbour(cover, by) : cursor.item && $(".cover", cursor.item);
  if (next) open(next);
  else put(cover.isConnected ? before : { large: null });
}

function draw() {
  const { large } = cursor;
  fill(viewer, large && content(large));
  viewer.hidden = !large;
  $("main").inert = Boolean(large);
  const next = large && neighbour(large.cover, 1);
  if (next) prepare(stackOf(next)[0], large);
}

function content({ ids, cover, frame = ids[0], alone = false, second }) {
  const close = h("button", { "data-key": "escape", "data-also": "enter", onclick: () => put({ large: null }) }, "Close");
  if (!ids.length) return [h("div.canvas", {}, busy("Finding the next photos")), h("div.panel", {}, h("div.toolbar.end", {}, close))];
  const { clip } = photo(frame);
  const [covers, stage] = [coversWith(cover), clip ? player(frame, second) : zoomable(frame)];
  const arrow = (by, name, label, key) => h(`button.arrow.${name}`, { tabindex: -1, "aria-label": label, "data-key": key, onclick: () => step(by) });
  return [
    h("div.canvas", {}, stage,
      covers.length > 0 && [arrow(-1, "before", "Previous photo", "arrowleft"), arrow(1, "after", "Next photo", "arrowright")],
      ids.length > 1 && filmstrip(ids, frame)),
    h("div.panel", {},
      h("div.toolbar", {},
        h("span.quiet", {}, covers.length > 0 && `${number(covers.indexOf(cover) + 1)} of ${number(covers.length)} shown`),
        h("button.end", { "data-key": "z", onclick: () => stage.toggle() }, clip ? "Play or pause" : "Zoom"), close),
      facts(frame),
      photosIn(ids) > 1 && scopeSwitch(ids, alone),
      terms(alone ? ids.filter((id) => stemOf(id) === stemOf(frame)) : ids, cover)),
  ];
}

/** Gets the next photo ready, once this one has had its turn. */
async function prepare(id, large) {
  await preload(large.frame ?? large.ids[0], "screen");
  if (cursor.large !== large) return;
  preload(id, "screen");
  if (!suggestionsFor(id)) loadSuggestions([id]).catch(report);
}

function facts(id) {
  const [{ taken }, folder] = [photo(id), folderOf(id)];
  const day = taken?.slice(0, 10);
  return h("div.facts", {},
    h("h1", {}, h("bdi", {}, fileOf(id))),
    taken ? h("a", { href: link("search", { since: day, until: day }), title: "Photos of this day" }, dateAndTime(taken)) : h("span.quiet", {}, "No capture time"),
    folder && h("a", { href: link("search", { under: folder }), title: "Photos in this folder" }, h("bdi", {}, folder)),
    h("a", { href: link("search", { image: id }), "data-key": "s" }, "Photos like this one"));
}

function filmstrip(ids, frame) {
  const keys = { [ids.indexOf(frame) - 1]: ",", [ids.indexOf(frame) + 1]: "." };
  const strip = h("div.filmstrip", { "aria-label": stackLabel(ids) }, ids.map((id, n) => h("button", {
    tabindex: -1, title: id, "aria-label": `Frame ${id}`, "aria-current": id === frame && "true", "data-key": keys[n],
    onclick: () => change({ frame: id, second: null }),
  }, picture(id), h("bdi", {}, fileOf(id)))));
  requestAnimationFrame(() => $("[aria-current]", strip).scrollIntoView({ block: "nearest", inline: "nearest" }));
  return strip;
}

function scopeSwitch(ids, now) {
  const choice = (label, alone) => h("button", {
    "aria-current": alone === now && "true", "data-key": alone !== now && "f",
    onclick: () => change({ alone }),
  }, label);
  return h("div.segments", {}, choice(`All ${photosIn(ids)} frames`, false), choice("This frame only", true));
}

/** The tags come first, then the suggestions in the order of the card, then the rejections. */
function terms(ids, cover) {
  const [rows, note, item] = [termRows(ids), h("div"), cover?.closest(".item")];
  const previous = neighbour(cover, -1) ? stackOf(neighbour(cover, -1)) : item?.previous;
  const card = item && $(".rows", item)?.entries();

  function list() {
    const offered = card?.length ? card : suggestionsFor(ids[0])?.suggestions ?? [];
    const first = subject() ? [{ term: subject(), doubted: item.matches(".doubt") }] : [];
    const rejected = termsOf(ids, (verdict) => verdict === "rejected");
    const entries = [...termsOf(ids).map((term) => ({ term })), ...first, ...offered, ...rejected.map((term) => ({ term }))];
    return [...Map.groupBy(entries, ({ term }) => termKey(term)).values()].map((same) => Object.assign({}, ...same));
  }

  function settle() {
    if (!suggestionsFor(ids[0])?.suggestions.length && !$('[data-state="open"]', rows)) fill(note, nothingToSuggest(ids[0]));
    else fill(note);
  }

  rows.replace(list());
  if (suggestionsFor(ids[0])) settle();
  else fill(note, h("p.none.quiet.late", {}, "Finding suggestions…"));
  // A card's rows are kept fresh by its view.
  if (!suggestionsFor(ids[0]) || !(isUpToDate(ids[0]) || card)) {
    loadSuggestions([ids[0]]).then(() => {
      rows.merge(suggestionsFor(ids[0])?.suggestions ?? [], { room: Infinity });
      settle();
    }, report);
  }
  const section = h("div.terms", {}, tagField("Add tags", (terms) => tag([ids], terms)), confirming(ids, rows, previous), rows, note);
  return follow(section, ids, () => termsOf(ids).forEach(rows.add));
}
