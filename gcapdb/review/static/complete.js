// A field that completes terms.

import { collection } from "./collection.js";
import { fill, h, termKey } from "./dom.js";

const SHOWN = 7;
let fields = 0;

function matches(text) {
  const key = termKey(text);
  if (!key) return [];
  const closeness = ([name]) => (termKey(name) === key) + termKey(name).startsWith(key);
  const found = collection.terms.filter(([name]) => termKey(name).includes(key));
  return found.sort((a, b) => closeness(b) - closeness(a)).slice(0, SHOWN);
}

/** Where a `novel` term is welcome, Enter takes the text as typed; elsewhere, the best match. */
export function termField(label, chosen, { novel = false } = {}) {
  const id = `terms-${++fields}`;
  const list = h("ul", { id, role: "listbox", hidden: true });
  const input = h("input", {
    role: "combobox", placeholder: label, "aria-label": label, "aria-controls": id,
    "aria-autocomplete": "list", "aria-expanded": "false", autocomplete: "off",
    autocapitalize: "none", "data-key": "t", onkeydown,
    oninput: () => show(matches(input.value), novel ? -1 : 0),
    onblur: () => show([], -1),
  });
  let options = [];
  let active = -1;

  function show(found, at) {
    [options, active] = [found, at];
    fill(list, options.map(([name, images], n) => h("li", {
      id: `${id}-${n}`, role: "option", "aria-selected": `${n === active}`,
      onmousedown(event) {
        event.preventDefault();
        choose(name);
      },
    }, h("span", {}, name), h("span.quiet", {}, images))));
    list.hidden = !options.length;
    input.ariaExpanded = !list.hidden;
    input.setAttribute("aria-activedescendant", options[active] ? `${id}-${active}` : "");
  }

  async function choose(term) {
    input.value = "";
    show([], -1);
    if ((await chosen(term)) === false) input.value ||= term; // not stored, so not lost either
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step) show(options, Math.max(-1, Math.min(options.length - 1, active + step)));
    else if (event.key === "Enter" && input.value.trim()) choose(options[active]?.[0] ?? input.value.trim());
    else if (event.key === "Escape") input.closest(".item")?.focus() ?? input.blur();
    else return;
    event.preventDefault();
  }

  return h("div.field", {}, input, list);
}
