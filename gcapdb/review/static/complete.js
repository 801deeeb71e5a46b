// A field with a list of completions.

import { currentKey } from "./vocabulary.js";
import { collection } from "./collection.js";
import { focusCursor } from "./cursor.js";
import { fill, h } from "./dom.js";
import { termLabel } from "./parts.js";
import { leafOf, number, termKey } from "./text.js";

const SHOWN = 6;
const MARGIN = 8;
let fields = 0;

/** How well a term's name fits a text: it is the text, ends in it as its last level, or has a word that starts with it. */
export const Fit = { EXACT: 3, LEAF: 2, START: 1, INSIDE: 0 };

function fitOf(name, text) {
  if (name === currentKey(text)) return Fit.EXACT;
  if (leafOf(name) === text) return Fit.LEAF;
  return [name, ...name.split(/[| ]/)].some((part) => part.startsWith(text)) ? Fit.START : Fit.INSIDE;
}

/** The terms that hold this text or have it as an alias, as {term, images, fit}, the best and commonest first. */
export function matchingTerms(text) {
  const [key, current] = [termKey(text), currentKey(text)];
  return collection.terms
    .filter(([term]) => key && (termKey(term).includes(key) || termKey(term) === current))
    .map(([term, images]) => ({ term, images, fit: fitOf(termKey(term), key) }))
    .sort((a, b) => b.fit - a.fit)
    .slice(0, SHOWN);
}

/** An option that adds nothing, and says why. */
export const refusal = (reason) => ({ label: h("span.quiet", {}, reason), choose: () => false });

export const termOption = ({ term, images }) => [termLabel(term), h("span.quiet", {}, number(images))];

/**
 * `optionsFor(text)` gives options of {label, choose, completion}. Enter chooses the active one,
 * which is at first the first. Tab puts its `completion`, or the first that there is, in the field.
 * If `choose` resolves to false, the text comes back.
 */
export function combobox(label, key, optionsFor) {
  const id = `options-${++fields}`;
  const list = h("ul.options", { id, role: "listbox", popover: "manual" });
  const input = h("input", {
    role: "combobox", placeholder: label, "aria-label": label, "aria-controls": id, "aria-autocomplete": "list",
    "aria-expanded": "false", autocomplete: "off", autocapitalize: "none", spellcheck: "false", "data-key": key,
    oninput: offer, onfocus: offer, onkeydown, onblur: () => show([]),
  });
  let options = [];
  let active = 0;

  function offer() {
    show(input.value.trim() ? optionsFor(input.value) : []);
  }

  function show(found, at = 0) {
    [options, active] = [found, at];
    fill(list, options.map((option, n) => h("li", {
      id: `${id}-${n}`, role: "option", "aria-selected": `${n === active}`,
      onmousedown: (event) => event.preventDefault(),
      onclick: () => choose(option),
    }, option.label)));
    input.ariaExpanded = options.length > 0;
    input.setAttribute("aria-activedescendant", options.length ? `${id}-${active}` : "");
    if (list.isConnected) list.togglePopover(options.length > 0);
    (options.length ? addEventListener : removeEventListener)("scroll", place, true);
    place();
  }

  /** Below the field, or above it where the window ends. */
  function place() {
    const { left, top, bottom, width } = input.getBoundingClientRect();
    list.style.minWidth = `${width}px`;
    const fits = bottom + list.offsetHeight + MARGIN < innerHeight;
    list.style.top = `${fits ? bottom + 3 : top - list.offsetHeight - 3}px`;
    list.style.left = `${Math.min(left, document.documentElement.clientWidth - list.offsetWidth - MARGIN)}px`;
  }

  async function choose(option) {
    const text = input.value;
    input.value = "";
    show([]);
    if ((await option.choose()) === false) input.value ||= text;
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const completion = options[active]?.completion ?? options.find((option) => option.completion)?.completion;
    if (event.isComposing) return;
    if (step) show(options, Math.max(0, Math.min(options.length - 1, active + step)));
    else if (event.key === "Enter" && options.length) choose(options[active]);
    else if (event.key === "Tab" && !event.shiftKey && completion && completion !== input.value) {
      input.value = completion;
      offer();
    } else if (event.key === "Escape" || event.key === "Enter") leave(input);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  return h("div.field", {}, input, list);
}

/** Gives the keys back to the cursor. */
export function leave(input) {
  input.blur();
  focusCursor();
}
