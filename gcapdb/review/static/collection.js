// What the page knows of the collection, and the decisions that change it.

import { $, count, h, quoted } from "./dom.js";
import { Lost, ask, inTrouble, showTrouble } from "./server.js";
import { toast } from "./toast.js";

const POLL_MS = 1500;
const SLOW_MS = 1500;
const VERBS = { accepted: "Accepted", rejected: "Rejected", user: "Added" };

/** Fires "summary", "change" (tags or images did), "arrivals", and "back" (the server is). */
export const events = new EventTarget();
export const collection = { revision: null, terms: [], arrivals: new Set() };

const undoable = [];
let cursor = {}; // how far the server's log of arrivals has been read
let counted = null; // how many images there were then
let writes = Promise.resolve();
let unsaved = 0;

const fire = (name) => events.dispatchEvent(new Event(name));

export async function loadSummary() {
  Object.assign(collection, await ask("summary"));
  collection.terms.sort((a, b) => b[1] - a[1]);
  fire("summary");
}

async function loadArrivals() {
  const { images, arrivals } = collection;
  const fresh = [];
  for (let again = true; again;) {
    const { changes, log, offset, more } = await ask("arrivals", cursor);
    [cursor, again] = [{ log, offset }, more];
    for (const [id, came] of changes) {
      came ? arrivals.add(id) : arrivals.delete(id);
      if (came) fresh.push(id);
    }
  }
  counted = images;
  if (fresh.some((id) => arrivals.has(id))) fire("arrivals");
}

/** Follows other writers, and finds a lost server again. */
export async function watch() {
  try {
    const { revision } = await ask("revision");
    const back = inTrouble();
    const changed = back || (revision !== collection.revision && !unsaved);
    if (changed) await loadSummary();
    if (back || collection.images !== counted) await loadArrivals();
    if (changed) {
      showTrouble("");
      fire(back ? "back" : "change");
    }
  } catch (error) {
    if (!(error instanceof Lost)) showTrouble(error.message);
  }
  setTimeout(watch, POLL_MS);
}

/** Gives one verdict on a term for these images. Resolves to whether it was stored. */
export function decide(images, term, verdict, verb = VERBS[verdict]) {
  const what = `${quoted(term)} for ${images.length === 1 ? images[0] : count(images.length, "image")}`;
  const decisions = images.map((image) => ({ image, term, verdict }));
  return inTurn(async () => {
    undoable.push({ what, step: (await ask("decide", { decisions })).step });
    toast(`${verb} ${what}`, "done", h("button", { onclick: undo }, "Undo"));
  });
}

export function undo() {
  return inTurn(async () => {
    const last = undoable.at(-1);
    if (!last) return toast("There is nothing to undo.");
    const { left } = await ask("undo", { step: last.step });
    undoable.pop();
    const more = left.length > 1 ? ` (and ${left.length - 1} more)` : "";
    if (left.length) toast(`Not all of ${last.what} was undone: ${left[0]}${more}`, "bad");
    else toast(`Undid ${last.what}`);
  });
}

/** Writes go one after another, so that undo takes them back in the order they were made. */
function inTurn(write) {
  unsaved++;
  $("#undo").disabled = false;
  writes = writes.then(async () => {
    const waiting = "Saving. If another command is writing, this waits up to a minute for it.";
    const slow = setTimeout(() => toast(waiting, "busy"), SLOW_MS);
    const failure = await write().then(() => null, (error) => error);
    clearTimeout(slow);
    if (failure) toast(`Not saved. ${failure.message}`, "bad");
    if (!(failure instanceof Lost)) {
      fire("change");
      await loadSummary().catch(() => {}); // the next poll reports it
    }
    $("#undo").disabled = !(--unsaved || undoable.length);
    return !failure;
  });
  return writes;
}

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
