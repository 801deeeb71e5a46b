// Building the page. Strings only ever become text nodes, so a tag cannot become markup.

export const $ = (selector, within = document) => within.querySelector(selector);
export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** h("button.primary", {onclick, title}, "text", child, [children]); false and null are skipped. */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "vars") for (const v in value) element.style.setProperty(`--${v}`, value[v]);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces the children. Focus that was among them falls back to the image they belong to. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement);
  element.replaceChildren(...children.flat(Infinity).filter((c) => c !== false && c != null));
  if (focused) element.closest(".item")?.focus({ preventScroll: true });
  return element;
}

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const quoted = (text) => `“${text}”`;
export const termKey = (term) => term.normalize("NFC").trim().toLowerCase();

export function percent(share) {
  return share < 0.005 ? "<1%" : share > 0.995 && share < 1 ? ">99%" : `${Math.round(share * 100)}%`;
}

/** The address of a view; a list gives its parameter several times. */
export function link(view, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter(Boolean).map((value) => [name, value]));
  return `#${view}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;
}
