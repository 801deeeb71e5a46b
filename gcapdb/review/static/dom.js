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
    else if (key === "vars") setVariables(element, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces the children. Focus that was among them goes to the new one of its data-name, or to what holds them. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child !== "" && child != null));
  if (!focused) return element;
  const twin = all("[data-name]", element).find(({ dataset }) => dataset.name === focused.dataset.name);
  (twin ?? element.closest("[tabindex]"))?.focus({ preventScroll: true });
  return element;
}

export function setVariables(element, variables) {
  for (const [name, value] of Object.entries(variables)) element.style.setProperty(`--${name}`, value);
}

export function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > $("header").offsetHeight && top < innerHeight;
}
