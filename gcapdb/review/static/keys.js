// The keyboard. A key presses the control that carries it as data-key and is nearest to the focus.

import { $, all } from "./dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function onKey(event) {
  if (event.target.matches("input:not([type=file])") || event.altKey) return;
  let key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey) return;
    key = "u";
  }
  const dialog = $("dialog[open]");
  const item = event.target.closest(".item");
  if (ARROWS[event.key] && !dialog) move(item, ...ARROWS[event.key]);
  else if (key === " " && event.target.role === "checkbox") {
    item.dispatchEvent(new MouseEvent("click", { bubbles: true, shiftKey: event.shiftKey }));
  } else if (event.repeat || !press(key, dialog ? [dialog] : scopes(event.target))) return;
  event.preventDefault();
}

function scopes(target) {
  const item = target.closest(".item");
  const row = target.closest(".suggestion") ?? (item && $(".suggestion.current", item));
  return [row, item, target.closest(".group"), document.body].filter(Boolean);
}

function press(key, within) {
  for (const scope of within) {
    // Never a control of some other image than the one in focus.
    const control = all("[data-key]", scope).find((each) => each.dataset.key === key
      && each.closest(".item") === scope.closest(".item")
      && each.closest("dialog") === scope.closest("dialog"));
    if (control) {
      control.matches("input") ? control.focus() : control.click();
      return true;
    }
  }
  return false;
}

function move(item, across, down) {
  const items = all("main .item");
  const rows = item ? all(".suggestion", item) : [];
  if (down && rows.length) {
    const at = rows.findIndex((row) => row.matches(".current")) + down;
    if (rows[at]) {
      rows.forEach((row, n) => row.classList.toggle("current", n === at));
      return item.focus();
    }
  }
  const next = !item ? items[0] : across ? items[items.indexOf(item) + across] : beyond(item, items, down);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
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

export const listenToKeys = () => addEventListener("keydown", onKey);
