// The filters by folder, capture date, attributes and arrival, which Review, Search and Write keep in their address.

import { collection, events, report } from "./collection.js";
import { $, fill, h } from "./dom.js";
import { go } from "./router.js";
import { ask, latestOnly } from "./server.js";
import { count, fileOf, folderOf, number, quoted, termKey } from "./text.js";

const NAMES = ["under", "since", "until", "rating", "facet", "mentions", "new"];
const LISTED_VALUES = 8; // of each facet
const DAY_MS = 86_400_000;
const LISTED_FOLDERS = 200;
const PERIOD = String.raw`\d{4}(-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01]))?)?`;

/** Those that are set, as both an address and the server take them. */
export const filtersOf = (parameters) => Object.fromEntries(NAMES.filter((name) => parameters.has(name))
  .map((name) => [name, name === "facet" ? parameters.getAll(name) : parameters.get(name)]));

/** `address(changes)` gives the view's address with some filters changed. `only` is its choice of tagged or untagged. */
export function filterBar(filters, address, only) {
  const { under, since, until, rating, facet = [], mentions } = filters;
  const details = [...facet.map((text) => text.replace(/^.*?=/, "")), mentions && quoted(mentions)].filter(Boolean).join(", ");
  const period = since === until ? since : [since && `from ${since}`, until && `to ${until}`].filter(Boolean).join(" ");
  return h("div.cluster.filters", {},
    menu("Folder", under && fileOf(under), address({ under: null }), (panel) => folderMenu(panel, under ?? "", address, { skipLone: !under })),
    menu("Date", period, address({ since: null, until: null }), (panel) => dateMenu(panel, filters, address)),
    menu("Rating", rating && stars(rating), address({ rating: null }), (panel) => fill(panel,
      h("ul", {}, [5, 4, 3, 2, 1].map((rating) => h("li", {}, h("a", { href: address({ rating }) }, stars(rating))))))),
    menu("Details", details, address({ facet: null, mentions: null }), (panel) => detailsMenu(panel, facet, address)),
    h("a.button.new", {
      href: address({ new: !filters.new }), "aria-current": Boolean(filters.new) && "true",
      title: "The photos that came into the collection in the last seven days",
    }, Number(filters.new) ? "Just added" : ["New this week ", h("span.number", {}, newCount())]),
    Boolean(period) && undatedNote({ ...filters, only }));
}

const stars = (rating) => `${count(Number(rating), "star")}${rating < 5 ? " or more" : ""}`;

function undatedNote(filters) {
  const note = h("span.quiet.undated");
  const say = ({ undated }) => fill(note, undated > 0 && `Leaves out ${count(undated, "undated photo")}`);
  ask("undated", filters).then(say, () => note.remove()); // the view itself reports a bad filter
  return note;
}

const newCount = () => (collection.new ? number(collection.new) : "");
events.addEventListener("summary", () => $(".new .number")?.replaceChildren(newCount()));

function menu(name, value, without, draw) {
  const panel = h("div.menu", { popover: "auto" });
  const button = h("button", { "aria-label": name }, h("span.leaf", {}, value || name), !value && h("span.caret"));
  button.popoverTargetElement = panel;
  panel.addEventListener("beforetoggle", ({ newState }) => {
    if (newState !== "open") return;
    const { left, bottom } = button.getBoundingClientRect();
    Object.assign(panel.style, { top: `${bottom + 4}px`, left: `min(${left}px, 100vw - 336px)` });
    draw(panel);
  });
  return h("div.filter", { "aria-current": Boolean(value) && "true" }, button,
    value && h("a.icon.reject", { href: without, "aria-label": `Any ${name.toLowerCase()}` }), panel);
}

const loadFolders = latestOnly((under) => ask("folders", { under }));

/** With `skipLone`, it goes down past each folder that is the only one on its level. */
async function folderMenu(panel, folder, address, { skipLone = false } = {}) {
  const answer = await loadFolders(folder).catch((error) => void report(error));
  if (!answer) return;
  const browse = (other) => () => folderMenu(panel, other, address);
  if (folder && !answer.folders.length) return folderMenu(panel, folderOf(folder), address);
  if (skipLone && answer.folders.length === 1) return folderMenu(panel, answer.folders[0][0], address, { skipLone });

  const list = h("ul");
  const entry = ([path, files]) => h("li", {},
    h("a", { href: address({ under: path }) }, h("bdi.leaf", {}, fileOf(path)), h("span.quiet", {}, number(files))),
    h("button.icon.into", { "aria-label": `Folders in ${path}`, onclick: browse(path) }));
  function narrow(text) {
    const found = answer.folders.filter(([path]) => termKey(fileOf(path)).includes(termKey(text)));
    const more = answer.more || found.length > LISTED_FOLDERS;
    fill(list, found.slice(0, LISTED_FOLDERS).map(entry), (more || !found.length) && h("li.quiet", {}, more ? "There are more. Type a name." : "No folders"));
  }
  const field = h("input", { placeholder: "Find a folder", "aria-label": "Find a folder", oninput: () => narrow(field.value) });
  narrow("");
  fill(panel, folder && h("button.text", { onclick: browse(folderOf(folder)) }, `‹ ${folder}`), field, list);
  field.focus();
}

const loadFacets = latestOnly((name) => ask("facets", { name, top: LISTED_VALUES }));

/** One field finds a facet's value, or stands for words in a caption. Folders and stars have menus of their own. */
function detailsMenu(panel, chosen, address) {
  const list = h("ul");
  const entry = ([name, value, files]) => {
    const others = chosen.filter((text) => text !== `${name}=${value}`);
    const isOn = others.length < chosen.length;
    return h("li", {}, h("a", { href: address({ facet: isOn ? others : [...chosen, `${name}=${value}`] }), "aria-current": isOn && "true" },
      h("span.quiet", {}, name), h("bdi.leaf", {}, value), h("span.quiet", {}, number(files))));
  };
  async function narrow() {
    const mentions = field.value.trim();
    const answer = await loadFacets(mentions).catch((error) => void report(error));
    if (!answer) return;
    fill(list, mentions && h("li", {}, h("a", { href: address({ mentions }) }, h("span.leaf", {}, quoted(mentions)), h("span.quiet", {}, "in captions"))),
      answer.facets.filter(([name]) => !["shoot", "rating"].includes(name)).map(entry));
  }
  const onkeydown = ({ key }) => key === "Enter" && go(address({ mentions: field.value.trim() }));
  const field = h("input", { placeholder: "A camera, a lens, or words in a caption", "aria-label": "Find a detail", oninput: narrow, onkeydown });
  fill(panel, field, list);
  narrow();
  requestAnimationFrame(() => field.focus());
}

function dateMenu(panel, { since, until }, address) {
  const daysAgo = (days) => new Date(Date.now() - days * DAY_MS).toLocaleDateString("sv"); // as 2024-05-31
  const preset = (label, since) => h("li", {}, h("a", { href: address({ since, until: null }) }, label));
  const field = (name, value) => h("input", { name, value, placeholder: "2024, 2024-05 or 2024-05-31", pattern: PERIOD, oninput });
  function oninput({ target }) {
    const day = new Date(target.value);
    const rollsOver = target.value.length === 10 && day.getTime() && !day.toISOString().startsWith(target.value);
    target.setCustomValidity(rollsOver ? "That month has no such day." : "");
  }
  function onsubmit(event) {
    event.preventDefault();
    const { since, until } = Object.fromEntries(new FormData(event.target));
    const reversed = until && since.slice(0, until.length) > until;
    go(address(reversed ? { since: until, until: since } : { since, until }));
  }
  fill(panel,
    h("ul", {}, preset("Taken in the last 7 days", daysAgo(7)), preset("In the last 30 days", daysAgo(30)), preset("This year", daysAgo(0).slice(0, 4))),
    h("form", { onsubmit },
      h("label", {}, "From", field("since", since)),
      h("label", {}, "To", field("until", until)),
      h("button.primary", {}, "Apply")));
}
