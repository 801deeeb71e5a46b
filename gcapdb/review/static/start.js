// Starting from nothing: a varied handful to tag, each with its look-alikes.

import { collection, decide } from "./collection.js";
import { termField } from "./complete.js";
import { $, all, count, fill, h, link } from "./dom.js";
import { busy, checkbox, empty, selection, tagList } from "./parts.js";
import { ask, latestOnly } from "./server.js";

export async function start(root, parameters) {
  const round = Number(parameters.get("round") ?? 1);
  const body = h("div.body", {}, busy("Choosing a varied handful"));
  fill(root,
    h("div.toolbar", {}, h("h1", {}, "Tag a varied handful"),
      h("div.cluster.end", {},
        h("a.button", { href: link("start", { round: round + 1 }), "data-key": "n" }, "Another handful"),
        h("a.button.primary", { href: "#review" }, "Review suggestions"))),
    h("p.quiet", {}, "Each group opens with a typical untagged image. Select the look-alikes that show the same thing, and give them your own words. Suggestions begin with the first tag."),
    body);
  const { groups } = await ask("groups", { round });
  if (!groups.length) {
    fill(body, empty(collection.images ? "Every image has a tag" : "The collection is empty", "Images that you add with “gcapdb add” will appear here."));
    return async () => (await ask("groups", { round })).groups.length && dispatchEvent(new Event("hashchange"));
  }
  fill(body, groups.map(group));
  $(".item", body).focus({ preventScroll: true });

  const load = latestOnly(() => ask("tiles", { images: groups.flat().map(({ id }) => id) }));
  return async () => {
    const answer = await load();
    if (!answer) return;
    const tiles = new Map(answer.tiles.map((tile) => [tile.id, tile]));
    for (const item of all(".item", body)) {
      const tile = tiles.get(item.dataset.id);
      tile ? $(".tags", item).replaceWith(tags(tile)) : item.remove();
    }
  };
}

function tags(tile) {
  const list = tagList(tile.tags);
  list.classList.toggle("given", tile.tags.length > 0);
  return list;
}

function group(tiles) {
  const grid = h("div.grid.small", {}, tiles.map((tile, n) => checkbox(tile, n === 0, tags(tile))));
  const chosen = selection(grid, showChosen);
  const field = termField("Tag the selected images", (term) => decide(chosen.ids(), term, "user"), { novel: true });
  const input = $("input", field);
  input.addEventListener("keydown", (event) => event.key === "Escape" && grid.firstChild?.focus());
  function showChosen() {
    const selected = chosen.ids().length;
    input.disabled = !selected;
    input.placeholder = selected ? `Tag ${count(selected, "selected image")}` : "Select images to tag";
  }
  showChosen();
  return h("section.group", {},
    h("div.toolbar", {}, field, tiles.length > 1 && h("div.cluster", {},
      h("button", { "data-key": "a", onclick: () => chosen.set(() => true) }, "Select all"),
      h("button", { onclick: () => chosen.set((_, n) => n === 0) }, "First only"))),
    grid);
}
