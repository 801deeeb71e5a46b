// The keyboard. A key presses the control that carries it as data-key and is nearest to the focus.

import { $, all, focusOn } from "./dom.js";
import { outbox } from "./outbox.js";
import { stackOf } from "./picture.js";
import { hooks } from "./router.js";
import { sleep } from "./server.js";

const PAUSE_MS = 600;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
let lastPress = 0;

/** Resolves when no key or button has been pressed for a moment. */
export async function pause() {
  while (performance.now() < lastPress + PAUSE_MS) await sleep(lastPress + PAUSE_MS - performance.now());
}

function onKey(event) {
  const { target } = event;
  let key = event.key.toLowerCase();
  if (key === "/" && target.dataset.key === "/" && !target.value) return event.preventDefault(); // it is there already
  if (target.matches("input:not([type=checkbox]), select") || event.altKey || $(":popover-open")) return;
  if (["enter", " "].includes(key) && target.matches("a, button")) return;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey) return;
    key = "u";
  }
  const layer = $("dialog[open]") ?? $("#viewer:not([hidden])");
  if (layer?.matches("dialog") && key === "escape") return;
  const handled = ARROWS[key] ? move(key, target, layer) : !event.repeat && press(key, scopes(target, layer), event);
  if (handled) event.preventDefault();
}

function scopes(target, layer) {
  if (layer?.matches("dialog")) return [layer];
  const holder = layer ?? target.closest(".item");
  const outer = layer ? [] : [target.closest(".group"), $("main")];
  return [holder && $(".row.current", holder), holder, ...outer, $("header")].filter(Boolean);
}

function press(key, within, { shiftKey }) {
  // Never a control of some other photo or row than the one in focus.
  const owner = (element) => element.closest(".row, .item, .group");
  for (const scope of within) {
    const control = all("[data-key]", scope).find((each) => (each.dataset.key === key || each.dataset.also === key)
      && owner(each) === owner(scope) && !each.closest("[hidden], :disabled"));
    if (!control) continue;
    if (control.matches("input")) control.focus();
    else control.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, shiftKey: shiftKey && key === " " }));
    return true;
  }
  return false;
}

function move(key, target, layer) {
  if (layer?.matches("dialog")) return false;
  const [across, down] = ARROWS[key];
  const holder = layer ?? target.closest(".item");
  if (down && holder && $(".rows", holder)?.step(down)) return true;
  if (layer) return press(key, [layer], {}) || true;

  const items = all("main .item");
  const next = !holder ? items[0] : across ? items[items.indexOf(holder) + across] : beyond(holder, items, down);
  if (next) focusOn(next);
  else if (across && holder) hooks()[across > 0 ? "next" : "previous"]?.();
  return Boolean(next || across);
}

/** The nearest item in the row above or below. */
function beyond(item, items, down) {
  const from = item.getBoundingClientRect();
  const gaps = items.map((each) => {
    const { top, left } = each.getBoundingClientRect();
    return { each, rise: Math.round(top - from.top) * down, aside: Math.abs(left - from.left) };
  });
  return gaps.filter((gap) => gap.rise > 0).sort((a, b) => a.rise - b.rise || a.aside - b.aside)[0]?.each;
}

/** Undo takes the cursor back as well, so that the next key corrects the decision that was undone. */
function returnTo({ detail: decisions }) {
  const [images, { term }] = [decisions.map(({ image }) => image), decisions[0]];
  for (const rows of all(".rows")) rows.pointTo(images, term);
  if ($("#viewer:not([hidden])")) return;
  const holders = all("main .item").filter((item) => images.every((id) => stackOf($(".cover", item)).includes(id)));
  focusOn(holders.find((item) => item.dataset.subject === term) ?? holders[0]);
}

function markFocus({ target }) {
  if (!target.closest(".item")) return;
  $(".last-focused")?.classList.remove("last-focused");
  target.closest(".item").classList.add("last-focused");
}

export function listenToKeys() {
  addEventListener("keydown", onKey);
  addEventListener("focusin", markFocus);
  outbox.addEventListener("undo", returnTo);
  for (const name of ["keydown", "pointerdown"]) addEventListener(name, () => (lastPress = performance.now()), true);
}
