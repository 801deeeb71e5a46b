// The line at the foot of the page that says what just happened.

import { $, fill, h } from "./dom.js";

const SHOWN_MS = 5000;
let timer;

/** `kind` is "done", "busy" or "bad". Only "done" goes away by itself. */
export function toast(message, kind = "done", action = null) {
  const box = $("#toast");
  hideToast();
  box.className = kind;
  const dismiss = kind === "bad" && h("button", { onclick: hideToast }, "Dismiss");
  fill(box, kind === "busy" && h("span.spinner"), h("span", {}, message), action, dismiss);
  box.showPopover(); // again each time, to lie above a dialog that has opened since
  if (kind === "done") timer = setTimeout(hideToast, SHOWN_MS);
}

export function hideToast() {
  clearTimeout(timer);
  $("#toast").togglePopover(false);
}
