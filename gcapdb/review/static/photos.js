// What the page knows of each photo: what the store has, with the unsaved decisions laid over it.

import { currentKey } from "./vocabulary.js";
import { all } from "./dom.js";
import { ask, batches } from "./server.js";
import { photosIn } from "./text.js";

const BATCH = 500;

const tiles = new Map();
const followers = new WeakMap();
let unsaved = new Map();
let unsavedReviews = new Map();
let requests = 0;

export const photo = (id) => tiles.get(id) ?? { id, gone: true, verdicts: [] };
export const isKnown = (id) => tiles.has(id);
export const exists = (id) => !photo(id).gone;
export const isTag = (verdict) => Boolean(verdict) && verdict !== "rejected";
export const isReviewed = (id) => unsavedReviews.get(id) ?? Boolean(photo(id).reviewed);

/** Here, a tag that was accepted unseen has a verdict of its own: "unreviewed". */
const marked = ({ verdicts, unreviewed = [] }) => verdicts.map(([term, verdict]) => [term, unreviewed.includes(term) ? "unreviewed" : verdict]);

/** As `ask`, and takes note of the answer's tiles, unless a later request has answered first. */
export async function askPhotos(name, body, tilesOf = (answer) => answer.tiles) {
  const turn = ++requests;
  const answer = await ask(name, body);
  const absent = name === "tiles" ? body.images.map((id) => [id, { id, gone: true, verdicts: [] }]) : [];
  const fresh = new Map([...absent, ...tilesOf(answer).map((tile) => [tile.id, tile])]);
  for (const [id, tile] of fresh) {
    if (turn > (photo(id).turn ?? 0)) tiles.set(id, { ...tile, verdicts: marked(tile), turn });
  }
  redraw([...fresh.keys()]);
  return answer;
}

export async function loadPhotos(ids) {
  await Promise.all(batches([...new Set(ids)], BATCH).map((images) => askPhotos("tiles", { images })));
}

export const reloadShownPhotos = () => loadPhotos(all(".follows").flatMap((each) => followers.get(each).ids));

/** `reviews` are [id, whether it is reviewed]. */
export function setUnsaved(decisions, reviews) {
  const before = [...unsaved.keys(), ...unsavedReviews.keys()];
  [unsaved, unsavedReviews] = [Map.groupBy(decisions, ({ image }) => image), new Map(reviews)];
  redraw([...before, ...unsaved.keys(), ...unsavedReviews.keys()]);
}

/** A photo's verdicts by the term's key, each as {term, verdict, pending}. */
export function verdictsOf(id) {
  const stored = photo(id).verdicts.map(([term, verdict]) => ({ term, verdict }));
  const pending = (unsaved.get(id) ?? []).map((decision) => ({ ...decision, pending: true }));
  return new Map([...stored, ...pending].map((each) => [currentKey(each.term), each]));
}

export const verdictOn = (id, term) => verdictsOf(id).get(currentKey(term))?.verdict ?? null;

export const storedVerdict = (id, term) => photo(id).verdicts.find(([name]) => currentKey(name) === currentKey(term))?.[1] ?? null;

/** The terms on which any of these photos has a verdict that passes the test. */
export function termsOf(ids, test = isTag) {
  const found = ids.flatMap((id) => [...verdictsOf(id)]).filter(([, { verdict }]) => test(verdict));
  return [...new Map(found).values()].map(({ term }) => term);
}

/** How these photos stand on a term. `state` is "tagged" if any is, else "rejected" or "open". `some` says how many are, unless all or none. */
export function standing(ids, term) {
  const found = ids.map((id) => verdictsOf(id).get(currentKey(term)) ?? {});
  const tagged = ids.filter((_, n) => isTag(found[n].verdict));
  const rejected = found.every(({ verdict }) => verdict === "rejected");
  const state = tagged.length ? "tagged" : rejected ? "rejected" : "open";
  const some = state === "tagged" && photosIn(tagged) < photosIn(ids) && `${photosIn(tagged)} of ${photosIn(ids)}`;
  const unreviewed = found.some(({ verdict }) => verdict === "unreviewed");
  return { state, tagged, some, unreviewed, pending: found.some(({ pending }) => pending) };
}

/** Calls `draw` now, and whenever one of these photos changes while the element is on the page. */
export function follow(element, ids, draw) {
  followers.set(element, { ids, draw });
  element.classList.add("follows");
  draw();
  return element;
}

function redraw(changed) {
  const wanted = new Set(changed);
  for (const element of all(".follows")) {
    const { ids, draw } = followers.get(element);
    if (ids.some((id) => wanted.has(id))) draw();
  }
}
