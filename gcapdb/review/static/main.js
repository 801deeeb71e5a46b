// Starts the page, and keeps its header up to date.

import { collection, events, loadSummary, watch } from "./collection.js";
import { listenForFocus } from "./cursor.js";
import { $, all, fill, h, setVariables } from "./dom.js";
import { listenForDrops } from "./drops.js";
import { listenToKeys } from "./keys.js";
import { dismiss, notice } from "./notices.js";
import { openOutbox, undo } from "./outbox.js";
import { busy, failed } from "./parts.js";
import { listenToPointer } from "./pointer.js";
import { go, link, startRouter } from "./router.js";
import { address, sleep } from "./server.js";
import { useCollection } from "./session.js";
import { count, number } from "./text.js";
import { listenForCovers } from "./viewer.js";
import { audit } from "./views/audit.js";
import { check } from "./views/check.js";
import { review } from "./views/review.js";
import { search } from "./views/search.js";
import { terms } from "./views/terms.js";
import { write } from "./views/write.js";

const RETRY_MS = 2000;

function showCounts() {
  const { name, images, tagged } = collection;
  document.title = `${name} · gcapdb`;
  fill($("#counts"), h("span", {}, `${name} · `), `${number(tagged)} of ${number(images)} tagged`);
}

function showArrivals() {
  const onclick = () => {
    collection.arrived = 0;
    notice("arrivals");
  };
  notice("arrivals", `${count(collection.arrived, "new photo")} in the collection.`,
    h("a", { href: link("review", { show: "all", new: collection.arrivedAfter }), onclick }, "Show"), dismiss("arrivals"));
}

events.addEventListener("summary", showCounts);
events.addEventListener("arrivals", showArrivals);
$("#undo").onclick = undo;
$("#show-keys").onclick = () => $("#keys").showModal();
$("header").append(h("button.unseen", { tabindex: -1, "data-key": "/", onclick: () => go("#search") }, "New search"));
for (const dialog of all("dialog")) {
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
}
new ResizeObserver(() => setVariables(document.documentElement, { header: `${$("header").offsetHeight}px` })).observe($("header"));

fill($("main"), busy("Opening the collection"));
while (!collection.revision) {
  await loadSummary().catch((error) => {
    fill($("main"), failed(error));
    return sleep(RETRY_MS);
  });
}
notice("lost");
address(collection);
useCollection(collection.id);
openOutbox(loadSummary);
listenForFocus();
listenToKeys();
listenToPointer();
listenForDrops();
listenForCovers();
startRouter({ review, search, terms, audit, check, write });
watch();
