// The keyboard. A key presses the control that carries it as data-key and is nearest to the cursor.

import { currentChoice, cursor, focusCursor, holder, itemAt, moves, put, stackIn, step } from "./cursor.js";
import { $, all, isOnScreen } from "./dom.js";
import { toast } from "./notices.js";
import { outbox } from "./outbox.js";
import { exists } from "./photos.js";
import { hooks } from "./router.js";
import { sleep } from "./server.js";
import { quoted } from "./text.js";

const PAUSE_MS = 600;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const ahead = $("#ahead"); // takes the letters after a T that found no field, so that they are never keys
let lastPress = 0;

/** Resolves when no key or button has been pressed for a moment. */
export async function pause() {
  while (performance.now() < lastPress + PAUSE_MS) await sleep(lastPress + PAUSE_MS - performance.now());
}

function onKey(event) {
  const { target } = event;
  let key = event.key.toLowerCase();
  if (!ahead.hidden) return typeAhead(event);
  if (key === "/" && target.dataset.key === "/" && !target.value) return event.preventDefault(); // it is there already
  if (target.matches("input:not([type=checkbox]), select") || event.altKey || $(":popover-open")) return;
  if (["enter", " "].includes(key) && target.matches("a, button, summary")) return;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey) return;
    key = "u";
  }
  if ($("dialog[open]") && (key === "escape" || ARROWS[key])) return;
  const { item, term } = cursor;
  if (ARROWS[key] ? move(key) : !event.repeat && press(key, event)) event.preventDefault();
  if (cursor.item === item && cursor.term !== term) currentChoice()?.scrollIntoView({ block: "nearest" }); // a card may be taller than the window
}

/** Never a control of some other photo or choice than the cursor's. A selection comes before it. */
function controlFor(key) {
  const outer = cursor.large ? [] : [$("main")];
  const selection = !cursor.large && $(".selecting ~ .selection, .columns:has(.selecting) ~ .selection");
  const scopes = $("dialog[open]") ? [$("dialog[open]")] : [selection, currentChoice(), holder(), ...outer, $("header")];
  const owner = (element) => element.closest(".choice, .item");
  return scopes.filter(Boolean).flatMap((scope) => all("[data-key]", scope).filter((each) => owner(each) === owner(scope)))
    .find((each) => (each.dataset.key === key || each.dataset.also === key) && !each.closest("[hidden], :disabled"));
}

function press(key, { shiftKey }) {
  const control = controlFor(key);
  if (key === "t" && !control) {
    $("dialog[open]")?.close();
    ahead.hidden = false;
    ahead.focus();
    handOver();
  } else if (!control) return false;
  else if (control.matches("input")) control.focus();
  else if (control.closest(".choice, .confirming") && !cursor.large && !isOnScreen(cursor.item)) cursor.item.scrollIntoView({ block: "center" });
  else control.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, shiftKey: shiftKey && key === " " }));
  return true;
}

/** Enter adds nothing to a photo that nobody has seen. The text waits for its field. */
function typeAhead(event) {
  if (event.key === "Escape" || (event.key === "Enter" && !$(".busy"))) stopTypingAhead();
  else if (event.key !== "Enter") return ahead.focus();
  event.preventDefault();
}

function stopTypingAhead() {
  if (ahead.value) toast(`${quoted(ahead.value)} was not added.`);
  Object.assign(ahead, { hidden: true, value: "" });
  focusCursor();
}

function handOver() {
  const field = !ahead.hidden && controlFor("t");
  if (!field) return;
  field.value += ahead.value;
  Object.assign(ahead, { hidden: true, value: "" });
  field.focus();
}

export function move(key) {
  const [across, down] = ARROWS[key];
  if (down && step(down)) return true;
  if (cursor.large) return press(key, {}) || true;

  const [items, { item }] = [all("main .item"), cursor];
  if (!item && $("main .busy")) return true;
  const next = !item ? items[0] : across ? items[items.indexOf(item) + across] : beyond(item, items, down);
  if (next) put({ item: next });
  else if (across && item) hooks()[across > 0 ? "next" : "previous"]?.();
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

/** Undo takes the cursor back as well, at once, so that the next key corrects the decision that was undone. */
function returnTo({ detail: place }) {
  hooks().reveal?.(place);
  const item = itemAt(place);
  if (!item && !(cursor.large && place.large)) return;
  const wanted = place.large ?? (cursor.large && { ids: stackIn(item) });
  const cover = item && wanted?.ids[0] === place.id ? $(".cover", item) : null;
  put({ item: item ?? cursor.item, large: wanted?.ids.some(exists) ? { ...wanted, cover } : null, term: place.term });
}

export function listenToKeys() {
  addEventListener("keydown", onKey);
  addEventListener("pointerdown", ({ target }) => ahead.hidden || target === ahead || stopTypingAhead());
  moves.addEventListener("move", handOver);
  outbox.addEventListener("undo", returnTo);
  for (const name of ["keydown", "pointerdown"]) addEventListener(name, () => (lastPress = performance.now()), true);
}
