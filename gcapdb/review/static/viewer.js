// The large view: one photo, with its facts and its terms. It has its own entry in the history.

import { report } from "./collection.js";
import { tag } from "./decisions.js";
import { $, all, fill, focusOn, h } from "./dom.js";
import { follow, loadPhotos, photo, termsOf } from "./photos.js";
import { picture, preload, stackLabel, stackOf } from "./picture.js";
import { hooks, link, router } from "./router.js";
import { termRows } from "./rows.js";
import { isUpToDate, loadSuggestions, nothingToSuggest, suggestionsFor } from "./suggestions.js";
import { tagField } from "./tag-field.js";
import { dateAndTime, fileOf, folderOf, number, photosIn, termKey } from "./text.js";
import { zoomable } from "./zoom.js";

const viewer = $("#viewer");
let covers = []; // of the stacks to walk through
let shown = null; // {ids, cover, frame, alone}

/** Any cover opens it, and Next then walks through the covers of that view or dialog. */
export function listenForCovers() {
  addEventListener("click", (event) => {
    const cover = event.target.closest(".cover");
    if (!cover || event.defaultPrevented) return;
    covers = all(".cover", cover.closest("dialog, main"));
    $("dialog[open]")?.close();
    if (!history.state.viewing) history.pushState(history.state, "");
    open(cover);
  });
  router.addEventListener("leaving", hide);
  router.addEventListener("shown", async () => {
    const { viewing } = history.state;
    if (!viewing) return hide();
    covers = all("main .cover");
    await loadPhotos(viewing).catch(report);
    show({ ids: viewing, cover: covers.find((cover) => stackOf(cover)[0] === viewing[0]) });
  });
}

const open = (cover) => show({ ids: stackOf(cover), cover });

function close() {
  hide();
  history.back();
}

function hide() {
  if (viewer.hidden) return;
  fill(viewer).hidden = true;
  $("main").inert = false;
  focusOn(shown.cover?.closest(".item") ?? $("main .item.last-focused"));
  shown = null;
}

/** Past either end, the view is asked for more. */
async function step(by) {
  const [{ cover }, panel] = [shown, $(".panel", viewer)];
  if (panel.hidden) return;
  let next = cover && covers[covers.indexOf(cover) + by];
  if (!next && cover?.closest("main")) {
    const waiting = shown;
    panel.hidden = true;
    await hooks()[by > 0 ? "next" : "previous"]?.();
    if (shown !== waiting) return;
    panel.hidden = false;
    covers = all("main .cover");
    next = cover.isConnected ? covers[covers.indexOf(cover) + by] : covers.at(by > 0 ? 0 : -1);
    if (!covers.length) close();
  }
  if (next) open(next);
}

function show({ ids, cover, frame = ids[0], alone = false }) {
  const state = (shown = { ids, cover, frame, alone });
  const at = covers.indexOf(cover);
  const stage = zoomable(frame);
  const arrow = (by, name, label, key) => h(`button.arrow.${name}`, { tabindex: -1, "aria-label": label, "data-key": key, onclick: () => step(by) });
  history.replaceState({ ...history.state, viewing: ids }, "");
  fill(viewer,
    h("div.canvas", {}, stage,
      cover && [arrow(-1, "before", "Previous photo", "arrowleft"), arrow(1, "after", "Next photo", "arrowright")],
      ids.length > 1 && filmstrip(state)),
    h("div.panel", {},
      h("div.toolbar", {},
        h("span.quiet", {}, cover && `${number(at + 1)} of ${number(covers.length)} shown`),
        h("button.end", { "data-key": "z", onclick: () => stage.toggle() }, "Zoom"),
        h("button", { "data-key": "escape", "data-also": "enter", onclick: close }, "Close")),
      facts(frame),
      photosIn(ids) > 1 && scopeSwitch(state),
      terms(alone ? [frame] : ids, cover?.closest(".item"))));
  viewer.hidden = false;
  $("main").inert = true;
  viewer.focus({ preventScroll: true });
  if (covers[at + 1]) prepare(stackOf(covers[at + 1])[0], state);
}

/** Gets the next photo ready, once this one has had its turn. */
async function prepare(id, state) {
  await preload(state.frame, "screen");
  if (shown !== state) return;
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

function filmstrip(state) {
  const { ids, frame } = state;
  const keys = { [ids.indexOf(frame) - 1]: ",", [ids.indexOf(frame) + 1]: "." };
  const strip = h("div.filmstrip", { "aria-label": stackLabel(ids) }, ids.map((id, n) => h("button", {
    tabindex: -1, title: id, "aria-label": `Frame ${id}`, "aria-current": id === frame && "true", "data-key": keys[n],
    onclick: () => show({ ...state, frame: id }),
  }, picture(id), h("bdi", {}, fileOf(id)))));
  requestAnimationFrame(() => $("[aria-current]", strip).scrollIntoView({ block: "nearest", inline: "nearest" }));
  return strip;
}

function scopeSwitch(state) {
  const choice = (label, alone) => h("button", {
    "aria-current": alone === state.alone && "true", "data-key": alone !== state.alone && "f",
    onclick: () => show({ ...state, alone }),
  }, label);
  return h("div.segments", {}, choice(`All ${photosIn(state.ids)} frames`, false), choice("This frame only", true));
}

/** The tags come first, then the suggestions in the order of the card, then the rejections. */
function terms(ids, item) {
  const [rows, note] = [termRows(ids), h("div")];
  const card = item && $(".rows", item)?.entries();
  const subject = item?.closest("[data-subject]")?.dataset.subject;

  function list() {
    const offered = card?.length ? card : suggestionsFor(ids[0])?.suggestions ?? [];
    const first = subject ? [{ term: subject, doubted: item.matches(".doubt") }] : [];
    const rejected = termsOf(ids, (verdict) => verdict === "rejected");
    const entries = [...termsOf(ids).map((term) => ({ term })), ...first, ...offered, ...rejected.map((term) => ({ term }))];
    return [...Map.groupBy(entries, ({ term }) => termKey(term)).values()].map((same) => Object.assign({}, ...same));
  }

  function settle() {
    if (!suggestionsFor(ids[0])?.suggestions.length && !$('[data-state="open"]', rows)) fill(note, nothingToSuggest(ids[0]));
    else fill(note);
  }

  rows.replace(list(), subject);
  if (suggestionsFor(ids[0])) settle();
  else fill(note, h("p.none.quiet.late", {}, "Finding suggestions…"));
  // A card's rows are kept fresh by its view.
  if (!suggestionsFor(ids[0]) || !(isUpToDate(ids[0]) || card)) {
    loadSuggestions([ids[0]]).then(() => {
      rows.merge(suggestionsFor(ids[0])?.suggestions ?? [], { room: Infinity });
      settle();
    }, report);
  }
  const section = h("div.terms", {}, tagField("Add tags", (terms) => tag([ids], terms)), rows, note);
  return follow(section, ids, () => termsOf(ids).forEach(rows.add));
}
