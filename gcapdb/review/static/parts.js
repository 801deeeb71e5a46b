// Small pieces that several views share.

import { fill, h } from "./dom.js";
import { follow, standing, termsOf } from "./photos.js";
import { fileOf, folderOf, leafOf } from "./text.js";

/** Where room is short, a term loses its upper levels. Each is isolated, so that right-to-left ones keep their order. */
export function termLabel(term) {
  const leaf = leafOf(term);
  if (!leaf || leaf === term) return h("span.label", { title: term }, h("bdi.leaf", {}, term));
  const levels = parted(term.split("|").slice(0, -1).map((level) => h("bdi", {}, level)), " › ");
  return h("span.label", { title: term }, h("span.levels", {}, levels), h("span.quiet", {}, "›"), h("bdi.leaf", {}, leaf));
}

const parted = (pieces, separator) => pieces.map((piece, n) => [n > 0 && separator, piece]);

export function fileName(id) {
  return h("div.name", { title: id }, h("bdi", {}, fileOf(id)), h("bdi.folder", {}, fileOf(folderOf(id))));
}

/** The tags of these photos, in one line that stays up to date. */
export function tagLine(ids) {
  const line = h("div.tags");
  return follow(line, ids, () => {
    const tags = termsOf(ids);
    const name = (term, { some, unreviewed } = standing(ids, term)) => [h(unreviewed ? "bdi.unreviewed" : "bdi", {}, leafOf(term)), some && h("span.quiet", {}, ` (${some})`)];
    line.title = tags.join(", ");
    fill(line, tags.length ? parted(tags.map((term) => name(term)), ", ") : h("span.quiet", {}, "No tags"));
  });
}

export const empty = (title, ...lines) => h("div.empty", {}, h("h2", {}, title), lines.filter(Boolean).map((line) => h("p", {}, line)));

export function failed(error) {
  return h("div.empty", { role: "alert" }, h("h2", {}, "This cannot be shown"), h("p", {}, error.message));
}

export function busy(title, ifSlow = "") {
  return h("div.empty.busy", { role: "status" }, h("span.spinner"), h("h2", {}, title), h("p", {}, ifSlow));
}

export const CALIBRATING = "The first time, gcapdb measures how often it is right. That can take a minute.";

export function uncalibrated(fewest) {
  return h("p.note", {}, `Some of these are guesses, with no confidence yet. That takes ${fewest} tagged images, and a few for each term.`);
}

/** Links of which one is current; `choices` are [value, label]. */
export function segments(choices, current, address) {
  return h("div.segments", {}, choices.map(([value, label]) =>
    h("a", { href: address(value), "aria-current": value === current && "true" }, label)));
}

export function progressBar(done, total) {
  return h("span.progress", { role: "progressbar", "aria-valuenow": done, "aria-valuemax": total, vars: { share: total && done / total } });
}
