// Changes on their way to the store. They go one at a time and in order, stay here until they are
// saved, and outlast a reload. Each is {route, body, what}, and `images` names what it touches.

import { $, h } from "./dom.js";
import { notice, problem, toast } from "./notices.js";
import { loadPhotos, setUnsaved } from "./photos.js";
import { Lost, Refused, ask } from "./server.js";
import { keep, recall } from "./session.js";
import { count, number } from "./text.js";

const SLOW = "This is taking a while. If another command is writing, saving waits for it.";
const SLOW_MS = 2000;
const RETRY_MS = 3000;
const UNDOABLE = 200;
const LISTED = 4;

/** Fires "saved" when the last waiting change has gone, and "undo" with the decisions that are taken back. */
export const outbox = new EventTarget();

let waiting = [];
let done = []; // the saved changes that Undo can take back, each with its `step`
let trouble = null; // {reason, retry}, while the first of `waiting` is slow or has failed
let sending = Promise.resolve();
let storageKey;

export const isSaving = () => waiting.length > 0;
export const allSaved = () => sending;

/** Takes up what this tab left unsaved in this collection before a reload. */
export function openOutbox(collection) {
  storageKey = `outbox ${collection}`;
  ({ waiting, done } = recall(storageKey) ?? { waiting, done });
  show();
  sending = sendAll();
  addEventListener("beforeunload", (event) => isSaving() && event.preventDefault());
}

/** Resolves to whether it was saved. */
export async function post(change) {
  const entry = { images: [], ...change, body: { ...change.body, key: crypto.randomUUID() } };
  waiting.push(entry);
  show();
  if (waiting.length === 1) sending = sendAll();
  await sending;
  return !entry.refused;
}

/** Takes back the latest change. One that has not been sent yet is simply dropped. */
export function undo() {
  const last = waiting.findLast(({ route, undone }) => route !== "undo" && !undone) ?? done.findLast(({ undone }) => !undone);
  if (!last) return;
  if (waiting.indexOf(last) > 0) {
    waiting.splice(waiting.indexOf(last), 1);
    show();
  } else {
    last.undone = true;
    post({ route: "undo", of: last.body.key, what: `Undo: ${last.what}`, images: last.images, reverts: last.reverts });
  }
  toast(`Undo: ${last.what}`);
  if (last.reverts) outbox.dispatchEvent(new CustomEvent("undo", { detail: last.reverts }));
}

async function sendAll() {
  if (!waiting.length) return;
  while (waiting.length) {
    const slow = setTimeout(() => trouble || showTrouble(SLOW), SLOW_MS);
    const error = await send(waiting[0]).then(() => null, (error) => error);
    clearTimeout(slow);
    if (error instanceof Refused) {
      waiting[0].refused = true;
      problem(`Not saved: ${waiting[0].what}. ${error.message}`);
    } else if (error) {
      await new Promise((retry) => {
        showTrouble(error instanceof Lost ? error.message : `${error.message} Trying again.`, retry);
        setTimeout(retry, RETRY_MS);
      });
      showTrouble(trouble?.reason); // with no buttons, while the next try is under way
      continue;
    }
    waiting.shift();
    showTrouble(null);
  }
  outbox.dispatchEvent(new Event("saved"));
}

async function send(entry) {
  if (!entry.sent) await (entry.route === "undo" ? takeBack(entry) : store(entry));
  entry.sent = true;
  await loadPhotos(entry.images);
}

async function store(entry) {
  const { step } = await ask(entry.route, entry.body);
  const { what, images, reverts, undone, body: { key } } = entry;
  if (step) done = [...done, { what, images, reverts, undone, step, body: { key } }].slice(-UNDOABLE);
  entry.undone = true; // from now on, Undo finds it among the `done`
}

async function takeBack(entry) {
  const change = done.find(({ body }) => body.key === entry.of);
  if (!change) return; // it was refused, or changed nothing
  const { left } = await ask("undo", { ...entry.body, step: change.step });
  done = done.filter((other) => other !== change);
  const more = left.length > 1 ? ` (and ${number(left.length - 1)} more)` : "";
  if (left.length) problem(`Not all was undone. ${left[0]}${more}`);
}

function discard() {
  const { retry } = trouble;
  for (const entry of waiting.splice(0)) entry.refused = true;
  for (const change of done) change.undone = false;
  showTrouble(null);
  retry();
}

function showTrouble(reason, retry) {
  trouble = reason && { reason, retry };
  show();
}

function show() {
  keep(storageKey, { waiting, done });
  setUnsaved(waiting.flatMap(({ route, body, reverts }) => (route === "undo" ? reverts : body.decisions) ?? []));
  $("#undo").disabled = ![...waiting, ...done].some(({ route, undone }) => route !== "undo" && !undone);
  if (!trouble) return notice("unsaved");
  $("#unsaved").classList.toggle("bad", trouble.reason !== SLOW);
  notice("unsaved",
    h("div", {},
      h("strong", {}, `${count(waiting.length, "change")} not saved yet. `), trouble.reason,
      h("ul", {},
        waiting.slice(0, LISTED).map(({ what }) => h("li", {}, what)),
        waiting.length > LISTED && h("li", {}, `and ${number(waiting.length - LISTED)} more`))),
    trouble.reason !== SLOW && [
      h("button.text", { disabled: !trouble.retry, onclick: trouble.retry }, "Try now"),
      h("button.text", { disabled: !trouble.retry, onclick: discard }, "Discard"),
    ]);
}
