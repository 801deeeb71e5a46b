// The cursor: the one place that says what the next key acts on. Cards, the large view, the focus
// and Undo all read it and move it, and none keeps a cursor of its own.
//
// An `.item` holds a stack. A `.choice` in it, or in the large view, holds a term and its keys.

import { currentKey } from "./vocabulary.js";
import { $, all } from "./dom.js";
import { stackOf } from "./picture.js";

/**
 * `large` is {ids, cover, frame, alone} while the large view is open. `term` is null once the
 * cursor has passed the last choice, and undefined while it waits for one that is open.
 */
export const cursor = { item: null, large: null, term: undefined };

/** Fires "large" when the large view must be drawn again, and then "move". */
export const moves = new EventTarget();

export const holder = () => (cursor.large ? $("#viewer") : cursor.item);
export const stackIn = (item) => stackOf($(".cover", item));
export const currentChoice = () => (cursor.term ? choiceOf(cursor.term) : undefined);

const choices = () => (holder() ? all(".choice", holder()) : []);
const choiceOf = (term) => choices().find((each) => currentKey(each.dataset.term) === currentKey(term));
const isOpen = (choice) => choice.dataset.state === "open";
const firstPhoto = () => (cursor.large?.ids ?? (cursor.item ? stackIn(cursor.item) : []))[0];

/** On another photo, the cursor starts at the item's subject, or else at its first open choice. */
export function put(changes = {}, { scroll = true } = {}) {
  const [before, photo] = [{ ...cursor }, firstPhoto()];
  Object.assign(cursor, changes);
  if (!("term" in changes) && (cursor.item !== before.item || firstPhoto() !== photo)) cursor.term = subject();
  if (cursor.large !== before.large) moves.dispatchEvent(new Event("large"));
  if (cursor.item !== before.item) {
    before.item?.classList.remove("cursor");
    cursor.item?.classList.add("cursor");
  }
  if (cursor.item !== before.item || cursor.large !== before.large) {
    if (!holder()?.contains(document.activeElement) && !$("main input:focus:not(.item input)")) focusCursor();
    if (scroll && !cursor.large) cursor.item?.scrollIntoView({ block: "nearest" });
  }
  settle();
  moves.dispatchEvent(new Event("move"));
}

/** The term that the item is about, unless the large view shows a photo from elsewhere. */
export function subject() {
  const { item, large } = cursor;
  return item && (!large || item.contains(large.cover)) ? item.closest("[data-subject]")?.dataset.subject : undefined;
}

export const focusCursor = () => holder()?.focus({ preventScroll: true });

/** Outlines the current choice. It is called whenever choices come or go. */
export function settle() {
  if (cursor.term !== null && !currentChoice()) cursor.term = choices().find(isOpen)?.dataset.term;
  const [before, now] = [$(".choice.current"), currentChoice()];
  if (now === before) return;
  before?.classList.remove("current");
  now?.classList.add("current");
  if (cursor.large) now?.scrollIntoView({ block: "nearest" });
}

/** Up or down among a stack's rows. False where there is no further one. */
export function step(by) {
  const rows = choices().filter((each) => each.matches(".row"));
  const next = rows[(currentChoice() ? rows.indexOf(currentChoice()) : rows.length) + by];
  if (next) put({ term: next.dataset.term });
  return Boolean(next);
}

/** After a decision: to the next open row, or with `onward` from an item of one choice to the next item. */
export function pass(term, { onward = false } = {}) {
  if (!choiceOf(term)) return;
  const items = all("main .item");
  const item = onward && items[items.indexOf(cursor.item) + 1];
  const rest = choices().slice(choices().indexOf(choiceOf(term)) + 1);
  put(item ? { item } : { term: rest.find(isOpen)?.dataset.term ?? null });
}

/** Where the cursor is, in a form that outlasts a reload. */
export function place() {
  const { item, large, term } = cursor;
  const selected = all("main .item.selected").map((each) => each.dataset.id);
  return { id: item?.dataset.id, large: large && { ...large, cover: null }, term, selected };
}

/** The item that a place was on. A photo may have several, one for each subject. */
export function itemAt({ id, term }) {
  const items = all("main .item").filter((item) => item.dataset.id === id);
  return items.find((item) => item.dataset.subject === term) ?? items[0];
}

export function listenForFocus() {
  $("main").addEventListener("focusin", ({ target }) => {
    const item = target.closest(".item");
    if (item && item !== cursor.item) put({ item }, { scroll: false });
  });
}
