// Shows the view that the address names, and puts it back as it was after Back or a reload.
//
// A view is an async function of {root, parameters, memory}. What it puts in `memory` is kept for
// this entry of the history. It may return {update, next, previous}: `update` follows a change of
// the collection, and `next` and `previous` load the photos after its last and before its first.

import { collection, events, report } from "./collection.js";
import { $, all, fill, h } from "./dom.js";
import { failed } from "./parts.js";
import { forget, keep, recall } from "./session.js";

const KEPT_VISITS = 30;
const RESUMED = ["review", "search"]; // views whose tab leads back to where one left off

/** Fires "leaving" as a view goes, and "shown" when the next is ready or the history moves within it. */
export const router = new EventTarget();

let views;
let visit = { key: null, memory: {}, hooks: {} };
const lastVisits = recall("last visits") ?? {};

export const hooks = () => visit.hooks;

/** The address of a view; a list gives its parameter several times. */
export function link(view, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter(Boolean).map((value) => [name, value]));
  return `#${view}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;
}

export function go(address, key = crypto.randomUUID()) {
  history.pushState({ key }, "", address);
  show();
}

/** Shows the same address afresh. */
export function restart() {
  history.replaceState(null, "");
  show();
}

async function show({ again = false } = {}) {
  const [name, query] = location.hash.slice(1).replace(/^term(?=\?)/, "search").split(/\?(.*)/);
  if (!Object.hasOwn(views, name)) {
    history.replaceState(null, "", name === "term" ? "#terms" : collection.tagged ? "#review" : "#start");
    return show();
  }
  if (!history.state) history.replaceState({ key: crypto.randomUUID() }, "");
  const { key } = history.state;
  for (const dialog of all("dialog")) dialog.close();
  if (key === visit.key && !again) return router.dispatchEvent(new Event("shown"));

  remember();
  const root = h("div.view");
  const current = (visit = { key, memory: recall(key) ?? {}, hooks: {} });
  lastVisits[name] = [location.hash, key];
  fill($("main"), root);
  scrollTo(0, 0);
  router.dispatchEvent(new Event("leaving"));
  for (const tab of all("nav a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  try {
    current.hooks = (await views[name]({ root, parameters: new URLSearchParams(query), memory: current.memory })) ?? {};
    current.ready = true;
  } catch (error) {
    fill($(".body", root) ?? root, failed(error));
    current.hooks = { update: () => show({ again: true }) };
  }
  if (current !== visit) return;
  restorePlace(current.memory);
  router.dispatchEvent(new Event("shown"));
}

function restorePlace({ scroll, focus }) {
  const items = all("main .item");
  if (!$("input:focus")) (items.find((item) => item.dataset.id === focus) ?? items[0])?.focus({ preventScroll: true });
  if (scroll) scrollTo(0, scroll);
}

function remember() {
  if (!visit.ready) return;
  const keys = [...new Set([visit.key, ...(recall("visits") ?? [])])];
  keys.splice(KEPT_VISITS).forEach(forget);
  keep(visit.key, { ...visit.memory, scroll: scrollY });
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
  try {
    await visit.hooks.update?.();
  } catch (error) {
    report(error);
  }
}

export function startRouter(byName) {
  views = byName;
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => show());
  addEventListener("pagehide", remember);
  addEventListener("click", followLink);
  $("main").addEventListener("focusin", ({ target }) => {
    visit.memory.focus = target.closest(".item")?.dataset.id ?? visit.memory.focus;
  });
  events.addEventListener("change", update);
  events.addEventListener("back", () => show({ again: true }));
  show();
}
