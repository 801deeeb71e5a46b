// Changes on their way to the store. They go one at a time and in order, stay here until they are
// saved, and outlast a reload. They are for one collection, and no other takes them. Each ends as
// saved, or with a word on why it was not.
//
// A change is {route, body, what}. A decision also has the `images` that it touches, the verdicts
// that it `reverts` to, the images that it marks as `reviewed`, and the cursor's `place`.

import { $, h } from "./dom.js";
import { dismiss, notice, problem, toast } from "./notices.js";
import { exists, loadPhotos, photo, setUnsaved, storedVerdict } from "./photos.js";
import { Lost, Refused, addressee, ask } from "./server.js";
import { keep, recall, recallOthers } from "./session.js";
import { count, fileOf, number, quoted } from "./text.js";
import { currentKey, isTerm } from "./vocabulary.js";

const SLOW = "This is taking a while. If another command is writing, saving waits for it.";
const SLOW_MS = 2000;
const RETRY_MS = 3000;
const UNDOABLE = 200;
const LISTED = 4;

/** Fires "saved" when the last waiting change has gone, and "undo" with the place of the decision that is taken back. */
export const outbox = new EventTarget();

let waiting = [];
let done = []; // the saved changes that Undo can take back, each with its `step`
let trouble = null; // {reason, retry}, while the first of `waiting` is slow or has failed
let sending = Promise.resolve();
let loadVocabulary;

export const isSaving = () => waiting.length > 0;
export const allSaved = () => sending;

/** Takes up what this tab left unsaved in this collection before a reload. */
export function openOutbox(loadSummary) {
  loadVocabulary = loadSummary;
  ({ waiting, done } = recall("outbox") ?? { waiting, done });
  const others = recallOthers("outbox").filter((other) => other.waiting.length > 0);
  const lines = others.map((other) => h("p", {}, `This tab still has ${count(other.waiting.length, "unsaved change")} for ${other.name}. To save them, open that here again.`));
  if (others.length) notice("elsewhere", h("div", {}, lines), dismiss("elsewhere"));
  show();
  sending = sendAll();
  addEventListener("beforeunload", (event) => (isSaving() || others.length > 0) && event.preventDefault());
}

/** Resolves to whether it was saved. */
export async function post(change) {
  const entry = { images: [], reviewed: [], ...change, body: { ...change.body, key: crypto.randomUUID() } };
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
    post({ route: "undo", of: last.body.key, what: `Undo: ${last.what}`, images: last.images, reverts: last.reverts, reviewed: last.reviewed });
  }
  toast(`Undo: ${last.what}`);
  if (last.place) outbox.dispatchEvent(new CustomEvent("undo", { detail: last.place }));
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
  if (!entry.sent) {
    entry.tries = (entry.tries ?? 0) + 1;
    show();
    await (entry.route === "undo" ? takeBack(entry) : store(entry));
  }
  entry.sent = true;
  await (entry.reverts ? loadPhotos(entry.images) : loadVocabulary());
  if (entry.left) checkUndone(entry);
}

async function store(entry) {
  const { route, body, tries, body: { key } } = entry;
  // With its key, an edit that changes nothing is taken for a repeat, and gets the first one's step.
  const { step } = await (route === "decide" ? decide(entry) : ask(route, { ...body, key: tries > 1 ? key : "" }));
  const { what, images, reverts, reviewed, place, undone } = entry;
  done = [...done, { what, images, reverts, reviewed, place, undone, step, body: { key } }].slice(-UNDOABLE);
  entry.undone = true; // from now on, Undo finds it among the `done`
}

/** Accepting never brings a term back that has gone. A photo that has gone does not hold up the others. */
async function decide(entry) {
  const { body } = entry;
  const isOn = (image, term) => photo(image).verdicts.some(([name]) => currentKey(name) === currentKey(term));
  const isGone = ({ term, verdict }) => verdict === "accepted" && !isTerm(term) && !entry.images.some((image) => isOn(image, term));
  if (body.decisions.some(isGone)) await loadVocabulary();
  const dead = body.decisions.find(isGone);
  if (dead) throw new Refused(`${quoted(dead.term)} is no longer a term. To make it one again, type it.`);
  try {
    return await ask("decide", { ...body, reviewed: entry.reviewed });
  } catch (error) {
    if (error instanceof Refused) await loadPhotos(entry.images);
    const gone = entry.images.filter((id) => !exists(id));
    if (!(error instanceof Refused) || !gone.length) throw error;
    const why = `${gone.length > 1 ? `${count(gone.length, "file")} are` : `${fileOf(gone[0])} is`} no longer in the collection.`;
    const stays = ({ image }) => exists(image);
    if (!entry.images.some(exists)) throw new Refused(why);
    problem(`Saved only in part: ${entry.what}. ${why}`);
    Object.assign(entry, { images: entry.images.filter(exists), reverts: entry.reverts.filter(stays), reviewed: entry.reviewed.filter(exists) });
    body.decisions = body.decisions.filter(stays);
    return decide(entry);
  }
}

async function takeBack(entry) {
  const change = done.find(({ body }) => body.key === entry.of);
  if (!change) return; // it was refused
  const { left } = change.step ? await ask("undo", { step: change.step }) : { left: [`${change.what} had changed nothing.`] };
  done = done.filter((other) => other !== change);
  Object.assign(entry, { left, reverts: change.reverts });
}

/** By what the store now has, and not only by its answer, which to a second try is that the step has gone. */
function checkUndone({ left, tries, reverts = [] }) {
  const others = reverts.filter(({ image, term, verdict }) => storedVerdict(image, term) !== verdict);
  const reasons = left.length && tries === 1 ? left : others.map(({ image, term }) => `${quoted(term)} on ${fileOf(image)} was also decided elsewhere.`);
  const more = reasons.length > 1 ? ` (and ${number(reasons.length - 1)} more)` : "";
  if (reasons.length) problem(`Not all was undone. ${reasons[0]}${more}`);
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
  keep("outbox", { waiting, done, name: addressee().name });
  setUnsaved(waiting.flatMap(({ route, body, reverts }) => (route === "undo" ? reverts : body.decisions) ?? []),
    waiting.flatMap(({ route, reviewed }) => reviewed.map((id) => [id, route !== "undo"])));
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
