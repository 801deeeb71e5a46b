// Shows the view that the address names, and puts it back as it was after Back or a reload.
//
// A view is an async function of {root, parameters, memory}. What it puts in `memory` is kept for
// this entry of the history. It may return these hooks:
//   update           is called whenever the collection has changed since the view last looked
//   next, previous   load the photos after its last and before its first
//   reveal           shows a place of the cursor again, at once

import { collection, events, report } from "./collection.js";
import { cursor, itemAt, moves, put } from "./cursor.js";
import { $, all, fill, h } from "./dom.js";
import { failed } from "./parts.js";
import { loadPhotos } from "./photos.js";
import { sleep } from "./server.js";
import { forget, keep, recall } from "./session.js";

const KEPT_VISITS = 30;
const RESUMED = ["review", "search"]; // views whose tab leads back to where one left off
const TYPING_MS = 100;

let views;
let visit = { key: null, memory: {}, hooks: {} };
let lastVisits;
let spare = false; // whether this entry of the history was the large view's, which has been closed

export const hooks = () => visit.hooks;

/** The address of a view; a list gives its parameter several times. */
export function link(view, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter(Boolean).map((value) => [name, value]));
  return `#${view}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;
}

export function go(address, key = crypto.randomUUID()) {
  history[spare ? "replaceState" : "pushState"]({ key }, "", address);
  show();
}

/** Shows the same address afresh. */
export function restart() {
  history.replaceState(null, "");
  show();
}

/** What is about to be drawn again waits for this: a field that goes would turn the next letters into keys. */
export async function notTyping(within) {
  while ($("input:focus:not([data-key='/']:placeholder-shown)", within)) await sleep(TYPING_MS);
}

/** Draws the view again, from its memory. */
export async function redraw() {
  const current = visit;
  await notTyping(document);
  if (visit === current) await show({ again: true });
}

async function show({ again = false } = {}) {
  const [name, query] = location.hash.slice(1).replace(/^term(?=\?)/, "search").split(/\?(.*)/);
  if (!Object.hasOwn(views, name)) {
    history.replaceState(null, "", name === "term" ? "#terms" : "#review");
    return show();
  }
  if (!history.state) history.replaceState({ key: crypto.randomUUID() }, "");
  const [{ key, viewing }, wasSpare] = [history.state, spare];
  spare = Boolean(history.state.spare);
  for (const dialog of all("dialog")) dialog.close();
  if (key === visit.key && !again) return wasSpare && !viewing ? history.back() : enlarge(viewing);

  remember();
  const [root, { revision }] = [h("div.view"), collection];
  const current = (visit = { key, memory: recall(key) ?? {}, hooks: {} });
  const { focus, scroll, seen = revision } = current.memory;
  lastVisits[name] = [location.hash, key];
  fill($("main"), root);
  put({ item: null, large: null });
  scrollTo(0, 0);
  for (const tab of all("nav a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  try {
    current.hooks = (await views[name]({ root, parameters: new URLSearchParams(query), memory: current.memory })) ?? {};
    if (viewing) await loadPhotos(viewing.ids);
    current.ready = true;
  } catch (error) {
    fill($(".body", root) ?? root, failed(error));
    current.hooks = { update: redraw };
  }
  if (current !== visit) return;
  put({ item: cursor.item ?? itemAt({ id: focus }) ?? $("main .item") }, { scroll: false });
  if (scroll) scrollTo(0, scroll);
  if (!current.ready) return;
  enlarge(viewing);
  current.memory.seen = seen;
  if (seen !== collection.revision) update();
}

function enlarge(viewing) {
  const item = viewing && itemAt({ id: viewing.ids[0] });
  put({ item: item ?? cursor.item, large: viewing ? { ...viewing, cover: item && $(".cover", item) } : null });
}

/** The large view has an entry of its own, so that Back closes it. Going back takes time, so closing only marks the entry as spare. */
function noteLarge() {
  const { key, viewing } = history.state;
  if (!visit.ready || !(cursor.large || viewing) || cursor.large?.ids.length === 0) return;
  const state = cursor.large ? { key, viewing: { ...cursor.large, cover: null } } : { key, spare: true };
  history[viewing || spare ? "replaceState" : "pushState"](state, "");
  spare = !cursor.large;
}

function remember() {
  if (!visit.ready) return;
  const keys = [...new Set([visit.key, ...(recall("visits") ?? [])])];
  keys.splice(KEPT_VISITS).forEach(forget);
  keep(visit.key, { ...visit.memory, scroll: scrollY, focus: cursor.item?.dataset.id });
  keep("visits", keys);
  keep("last visits", lastVisits);
}

function followLink(event) {
  const anchor = event.target.closest('a[href^="#"]');
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const name = anchor.closest("nav") && !anchor.ariaCurrent && anchor.hash.slice(1);
  go(...((RESUMED.includes(name) && lastVisits[name]) || [anchor.hash]));
}

async function update() {
  const [{ hooks, memory }, { revision }] = [visit, collection];
  try {
    await hooks.update?.();
    memory.seen = revision;
  } catch (error) {
    report(error);
  }
}

export function startRouter(byName) {
  views = byName;
  lastVisits = recall("last visits") ?? {};
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => show());
  addEventListener("pagehide", remember);
  addEventListener("click", followLink);
  moves.addEventListener("large", noteLarge);
  events.addEventListener("change", update);
  show();
}
