// What holds for every click on the page.

import { holder } from "./cursor.js";

const DOUBLE_MS = 700;
const SAME_SPOT = 5; // pixels
let last = null;

/** The second click of a double click, however slow, never lands on what the first one brought there. */
function guard(event) {
  if (!event.detail) return; // a key did it
  const control = event.target.closest("a, button, li[role=option]");
  const click = { name: control?.ariaLabel ?? control?.textContent, x: event.clientX, y: event.clientY, time: event.timeStamp };
  const again = last && click.time - last.time < DOUBLE_MS && Math.hypot(click.x - last.x, click.y - last.y) < SAME_SPOT;
  if (again && click.name !== last.name && control !== last.control) {
    event.preventDefault();
    event.stopPropagation();
  } else last = { ...click, control };
}

/** A button that is clicked leaves the keys with its photo, so that Enter does not press it again. */
function keepFocus(event) {
  if (!event.target.closest("button") || event.target.closest("form, dialog, .filter, .table")) return;
  event.preventDefault();
  (event.target.closest(".item") ?? holder())?.focus({ preventScroll: true });
}

export function listenToPointer() {
  addEventListener("click", guard, true);
  addEventListener("mousedown", keepFocus);
}
