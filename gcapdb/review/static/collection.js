// What the page knows of the collection as a whole, and following its changes.

import { setAliases } from "./aliases.js";
import { isShown, notice, problem } from "./notices.js";
import { isSaving, outbox } from "./outbox.js";
import { reloadShownPhotos } from "./photos.js";
import { Lost, ask } from "./server.js";

const POLL_MS = 1500;

/** Fires "summary", "change" (tags or images did), "arrivals", and "back" (the server is). */
export const events = new EventTarget();
export const collection = { revision: null, terms: [], new: 0, arrived: 0 };

let cursor = {}; // how far the server's log of arrivals has been read
let counted = null; // how many images there were then
let timer;
let checking = Promise.resolve();

const fire = (name) => events.dispatchEvent(new Event(name));

export async function loadSummary() {
  Object.assign(collection, await ask("summary"));
  setAliases(collection.aliases);
  collection.terms.sort((a, b) => b[1] - a[1]);
  fire("summary");
}

async function loadArrivals() {
  const { images, arrived } = collection;
  for (let more = true; more;) {
    const answer = await ask("arrivals", cursor);
    [cursor, more] = [{ log: answer.log, offset: answer.offset }, answer.more];
    collection.new = answer.recent;
    collection.arrived += answer.changes.filter(([, came]) => came).length;
  }
  counted = images;
  fire("summary");
  if (collection.arrived > arrived) fire("arrivals");
}

async function check() {
  const { revision } = await ask("revision");
  const back = isShown("lost");
  const changed = back || (revision !== collection.revision && !isSaving());
  if (changed) await loadSummary().then(reloadShownPhotos); // photos are drawn with the new aliases
  if (back || collection.images !== counted) await loadArrivals();
  notice("lost");
  if (changed) fire(back ? "back" : "change");
}

/** Polls for changes, and for a lost server's return. */
export function watch() {
  checking = checking
    .then(check)
    .catch((error) => error instanceof Lost || notice("lost", error.message))
    .then(() => {
      clearTimeout(timer);
      timer = setTimeout(watch, POLL_MS);
    });
}

outbox.addEventListener("saved", () => {
  clearTimeout(timer);
  timer = setTimeout(watch, 200);
});

export const report = (error) => error instanceof Lost || problem(error.message);
