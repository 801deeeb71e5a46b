// Pieces that several views share.

import { collection } from "./collection.js";
import { all, h, link, termKey } from "./dom.js";
import { inTrouble } from "./server.js";

/** The image, fitted whole into its stage, with `marks` laid over it. */
export function picture(tile, { marks = [], large = false } = {}) {
  const stage = h("span.stage");
  const absent = (why) => stage.replaceChildren(h("span.absent", {}, why));
  if (!tile.file) {
    absent("No picture");
    return stage;
  }
  const image = h("img", {
    loading: "lazy",
    alt: tile.id,
    draggable: "false",
    src: tile.preview ?? `/picture?${new URLSearchParams({ id: tile.id })}${large ? "&large" : ""}`,
    onload() {
      stage.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
      stage.classList.add("loaded");
    },
    onerror: () => absent(inTrouble() ? "Not loaded" : "File missing or unreadable"),
  });
  stage.append(h("span.frame", {}, image, marks));
  return stage;
}

export function mark([left, top, right, bottom], name = "span", attributes = {}) {
  const vars = { left, top, width: right - left, height: bottom - top };
  return h(`${name}.mark`, { vars, ...attributes });
}

export function searchLink(tile, content) {
  const href = link("search", { image: tile.id });
  return h("a.photo", { href, "data-key": "s", tabindex: -1, title: "Search with this image" }, content);
}

export const fileName = (tile) => h("div.name", { title: tile.id }, h("bdi", {}, tile.id));
export const tagList = (tags) => h("div.tags.quiet", { title: tags.join(", ") }, tags.join(", ") || "No tags");

export function verdictOn(tile, term) {
  return tile.verdicts.find(([name]) => termKey(name) === termKey(term))?.[1];
}

export const empty = (title, ...rest) => h("div.empty", {}, h("h2", {}, title), rest.map((x) => h("p", {}, x)));
export const failed = (error) => h("div.empty", { role: "alert" }, h("h2", {}, "This cannot be shown"), h("p", {}, error.message));

export function busy(title, ifSlow = "") {
  return h("div.empty.busy", { role: "status" }, h("span.spinner"), h("h2", {}, title), h("p", {}, ifSlow));
}

export const CALIBRATING = "The first time, gcapdb measures how often it is right. That can take a minute.";

export function uncalibrated() {
  return h("p.note", {}, "These are guesses, with no confidence yet: that takes ",
    `${collection.limits.fewest} tagged images, and a few for each term.`);
}

/** Links of which one is current; `choices` are [value, label]. */
export function segments(choices, current, address) {
  return h("div.segments", {}, choices.map(([value, label]) =>
    h("a", { href: address(value), "aria-current": value === current && "true" }, label)));
}

export const SCOPES = [[null, "All"], ["untagged", "Untagged"], ["tagged", "Tagged"]];

/** Makes the checkbox items within `area` selectable, one at a time or as a range. */
export function selection(area, changed) {
  let anchor = null;
  const items = () => all(".item", area);
  const isOn = (item) => item.ariaChecked === "true";
  const set = (wanted) => {
    items().forEach((item, n) => (item.ariaChecked = wanted(item, n)));
    changed();
  };
  area.addEventListener("click", (event) => {
    const item = event.target.closest(".item");
    if (!item || event.target.closest("a, button")) return;
    const to = items().indexOf(item);
    const from = event.shiftKey && anchor?.isConnected ? items().indexOf(anchor) : to;
    const on = !isOn(item);
    anchor = item;
    set((each, n) => (n >= Math.min(from, to) && n <= Math.max(from, to) ? on : isOn(each)));
  });
  return { set, ids: () => items().filter(isOn).map((item) => item.dataset.id) };
}

export function checkbox(tile, checked, ...caption) {
  const attributes = { role: "checkbox", tabindex: 0, "aria-checked": `${checked}`, "aria-label": tile.id };
  return h("div.item.card", { ...attributes, "data-id": tile.id, title: tile.id }, picture(tile), caption);
}
