// The messages at the foot of the page. They float, so that none moves what is under the pointer.

import { $, all, fill, h } from "./dom.js";

const TOAST_MS = 3000;
let timer;

/** Shows the notice with this id, or with no content hides it. */
export function notice(id, ...content) {
  fill($(`#${id}`), content).hidden = !content.length;
}

export const isShown = (id) => !$(`#${id}`).hidden;
export const dismiss = (id) => h("button.text", { onclick: () => notice(id) }, "Dismiss");

/** Says what just happened, and goes away by itself. */
export function toast(message) {
  notice("toast", message);
  clearTimeout(timer);
  timer = setTimeout(notice, TOAST_MS, "toast");
}

/** Stays until it is dismissed. A later one does not hide it. */
export function problem(message) {
  const earlier = isShown("problem") ? all("#problem p").filter((line) => line.textContent !== message) : [];
  notice("problem", h("div", {}, earlier, h("p", {}, message)), dismiss("problem"));
  $("#problem p:last-child").scrollIntoView({ block: "nearest" });
}
