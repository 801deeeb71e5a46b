// Starting from nothing: a varied handful to tag, each with its look-alikes.

import { collection } from "../collection.js";
import { fill, h } from "../dom.js";
import { busy, empty } from "../parts.js";
import { askPhotos, loadPhotos } from "../photos.js";
import { link, redraw } from "../router.js";
import { selection, tile } from "../selection.js";

export async function start({ root, parameters, memory }) {
  const round = Number(parameters.get("round") ?? 1);
  const body = h("div.body", {}, busy("Choosing a varied handful"));
  fill(root,
    h("div.toolbar.intro", {},
      h("div", {}, h("h1", {}, "Tag a varied handful"),
        h("p.quiet", {}, "Each group is a typical untagged photo and its look-alikes. Select those that show the same thing, and give them your own words.")),
      h("div.cluster.end", {},
        h("a.button", { href: link("start", { round: round + 1 }), "data-key": "n" }, "Another handful"),
        h("a.button.primary", { href: "#review" }, "Review suggestions"))),
    body);

  /** Frames of one burst may fall into two groups. It is shown in the first. */
  async function load() {
    const { stacks } = await askPhotos("groups", { round, stacked: true }, ({ groups }) => groups.flat());
    const seen = new Set();
    return stacks.map((group) => group.filter(([id]) => !seen.has(id) && seen.add(id))).filter((group) => group.length);
  }

  if (!memory.groups?.length) memory.groups = await load();
  await loadPhotos(memory.groups.flat(2));
  if (!memory.groups.length) {
    fill(body, empty(collection.images ? "Every photo has a tag" : "The collection is empty", "Photos that you add with “gcapdb add” will appear here."));
    return { update: async () => (await load()).length && redraw() };
  }

  const groups = h("div.results", {}, memory.groups.map((stacks, n) => {
    const grid = h("div.grid", {}, stacks.map((ids) => tile({ ids })));
    const select = h("button.text", { "data-key": "a", onclick: () => chosen.add(grid) }, "Select these");
    return h("section.group", {}, h("div.heading", {}, h("h2", {}, `Group ${n + 1}`), select), grid);
  }));
  const chosen = selection(groups, memory);
  fill(body, groups, chosen.bar);
  return { reveal: chosen.reveal };
}
