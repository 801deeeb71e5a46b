// Shows the view that the address names, and keeps it fresh.
//
// A view is an async function of its root element and the address's parameters. It may return a
// function that brings it up to date after a change.

import { audit } from "./audit.js";
import { byTerm } from "./by-term.js";
import { collection, events, loadSummary, undo, watch } from "./collection.js";
import { $, all, count, fill, h, link } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { busy, failed } from "./parts.js";
import { review } from "./review.js";
import { listenForDrops, search } from "./search.js";
import { Lost } from "./server.js";
import { start } from "./start.js";
import { toast } from "./toast.js";

const VIEWS = new Map(Object.entries({ review, term: byTerm, search, audit, start }));
let shown = Promise.resolve();

function show() {
  const [name, query] = location.hash.slice(1).split(/\?(.*)/);
  if (!VIEWS.has(name)) return location.replace(collection.tagged ? "#review" : "#start");
  const parameters = new URLSearchParams(query);
  const root = h("div.view");
  fill($("main"), root);
  scrollTo(0, 0);
  for (const dialog of all("dialog")) dialog.close();
  for (const tab of all("nav a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  if (parameters.get("show") === "new") $("#arrivals").hidden = true;
  shown = VIEWS.get(name)(root, parameters).catch((error) => {
    ($(".body", root) ?? root).replaceChildren(failed(error));
    return show;
  });
}

async function refresh() {
  const before = shown;
  try {
    const update = await before;
    if (before === shown) await update?.();
  } catch (error) {
    if (!(error instanceof Lost)) toast(error.message, "bad");
  }
}

function showCounts() {
  const { name, images, tagged } = collection;
  document.title = `${name} · gcapdb`;
  fill($("#counts"), h("span", {}, `${name} · `), `${tagged.toLocaleString("en")} of ${images.toLocaleString("en")} tagged`);
}

function showArrivals() {
  const href = link("review", { show: "new" });
  const onclick = () => location.hash === href && show();
  fill($("#arrivals"), `${count(collection.arrivals.size, "new image")} in the collection.`,
    h("a", { href, onclick }, "Show"),
    h("button.text", { onclick: () => ($("#arrivals").hidden = true) }, "Dismiss"));
  $("#arrivals").hidden = false;
}

events.addEventListener("summary", showCounts);
events.addEventListener("arrivals", showArrivals);
events.addEventListener("change", refresh);
events.addEventListener("back", show);
$("#undo").onclick = undo;
$("#show-keys").onclick = () => $("#keys").showModal();
$("#hide-keys").onclick = () => $("#keys").close();
for (const dialog of all("dialog")) {
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
}
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--header", `${$("header").offsetHeight}px`);
}).observe($("header"));

fill($("main"), busy("Opening the collection"));
while (!collection.revision) {
  await loadSummary().catch((error) => {
    fill($("main"), failed(error));
    return new Promise((again) => setTimeout(again, 2000));
  });
}
addEventListener("hashchange", show);
listenToKeys();
listenForDrops();
show();
watch();
