// What the page knows of the collection as a whole, and following its changes.

import { isShown, notice, problem } from "./notices.js";
import { isSaving, outbox } from "./outbox.js";
import { reloadShownPhotos } from "./photos.js";
import { retryPictures } from "./picture.js";
import { Lost, ask } from "./server.js";
import { setVocabulary } from "./vocabulary.js";

const POLL_MS = 1500;

/** Fires "summary", "arrivals", and "change": tags or images did, or the server is back. */
export const events = new EventTarget();
export const collection = { revision: null, terms: [], new: 0, arrived: 0 };

let noted = null; // how far the arrivals have been read
let followed = null; // the revision that the views were last told of
let timer;
let checking = Promise.resolve();

const fire = (name) => events.dispatchEvent(new Event(name));

export async function loadSummary() {
  Object.assign(collection, await ask("summary"));
  setVocabulary(collection);
  followed ??= collection.revision;
  collection.terms.sort((a, b) => b[1] - a[1]);
  fire("summary");
}

async function loadArrivals() {
  const { log, offset, changes, recent } = await ask("arrivals", noted ?? {});
  if (!collection.arrived) collection.arrivedAfter = noted?.offset;
  noted = { log, offset };
  collection.new = recent ?? collection.new;
  collection.arrived += changes.length;
  fire("summary");
  if (changes.length) fire("arrivals");
}

async function check() {
  const { revision } = await ask("revision");
  const back = isShown("lost");
  const changed = back || (revision !== followed && !isSaving());
  if (changed) await loadSummary().then(reloadShownPhotos); // photos are drawn with the new aliases
  if (changed || !noted) await loadArrivals();
  notice("lost");
  if (back) retryPictures();
  if (!changed) return;
  followed = revision;
  fire("change");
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
