// Term by term: see every candidate, and decide on many at once.

import { collection, decide } from "./collection.js";
import { termField } from "./complete.js";
import { $, all, count, fill, h, link, percent, quoted } from "./dom.js";
import { CALIBRATING, SCOPES, busy, checkbox, empty, searchLink, segments, selection, tagList, uncalibrated } from "./parts.js";
import { ask, latestOnly } from "./server.js";
import { toast } from "./toast.js";
import { showWhy } from "./why.js";

const FIRST = 48;
const LIKELY = 0.5;
const LISTED_TERMS = 400;

export async function byTerm(root, parameters) {
  const [term, only] = [parameters.get("term"), parameters.get("only")];
  const field = termField("Find a term", (term) => (location.hash = link("term", { term, only })));
  const body = h("div.body");
  const scope = term && segments(SCOPES, only, (only) => link("term", { term, only }));
  fill(root, h("div.toolbar", {}, term && h("h1", {}, term), field, scope), body);
  const update = term ? candidates(body, term, only) : () => fill(body, vocabulary());
  await update();
  return update;
}

function vocabulary() {
  if (!collection.terms.length) return empty("There are no terms yet", h("a", { href: "#start" }, "Tag a first handful"));
  return [
    h("p.quiet", {}, "Choose a term to see the images that may deserve it."),
    h("div.cloud", {}, collection.terms.slice(0, LISTED_TERMS).map(([term, images]) =>
      h("a.button", { href: link("term", { term }) }, h("span", {}, term), h("span.quiet", {}, images)))),
  ];
}

function candidates(body, term, only) {
  let top = FIRST;
  let tiles = [];
  const grid = h("div.grid");
  const chosen = selection(grid, showChosen);
  const status = h("span.quiet");
  const verdictButton = (name, label, key, verdict) => h(name, {
    "data-key": key,
    async onclick() {
      const ids = chosen.ids();
      chosen.set(() => false);
      grid.classList.add("stale");
      if (await decide(ids, term, verdict)) return;
      grid.classList.remove("stale");
      chosen.set((item) => ids.includes(item.dataset.id));
    },
  }, label);
  const verdicts = [verdictButton("button.primary", "Accept", "a", "accepted"), verdictButton("button", "Reject", "r", "rejected")];
  const likely = h("button", { onclick: () => chosen.set((_, n) => tiles[n].confidence >= LIKELY) }, `Over ${percent(LIKELY)}`);
  const actions = h("div.toolbar.sticky", {},
    h("div.cluster", {}, h("span.quiet", {}, "Select"), likely,
      h("button", { onclick: () => chosen.set(() => true) }, "All"),
      h("button", { onclick: () => chosen.set(() => false) }, "None")),
    h("div.cluster.end", {}, status, verdicts));
  const more = h("button", {
    "data-key": "n",
    onclick() {
      top = Math.min(2 * top, collection.limits.results / 2);
      grid.classList.add("stale");
      update().catch((error) => toast(error.message, "bad"));
    },
  }, "Show more");
  const load = latestOnly(() => ask("candidates", { term, only, top }).finally(() => grid.classList.remove("stale")));

  function showChosen() {
    status.textContent = `${chosen.ids().length} of ${count(tiles.length, "candidate")}`;
    for (const button of verdicts) button.disabled = !chosen.ids().length;
  }

  async function update() {
    const answer = await load();
    if (!answer) return;
    const before = new Map(all(".item", grid).map((item) => [item.dataset.id, item]));
    const focused = all(".item", grid).indexOf(document.activeElement.closest(".item"));
    const scrolled = scrollY;
    ({ tiles, term } = answer); // the address may give the term by its last part alone
    likely.hidden = !answer.calibrated;
    fill(grid, tiles.map((tile) => candidate(tile, term, before.get(tile.id))));
    const none = empty(`No candidates for ${quoted(term)}`, "No other image looks likely to deserve it.");
    const foot = answer.more && 2 * top < collection.limits.results && h("div.pager.foot", {}, more);
    fill(body, tiles.length ? [!answer.calibrated && uncalibrated(), actions, grid, foot] : none);
    showChosen();
    scrollTo(0, scrolled);
    if (!$("input:focus, dialog[open]")) (grid.children[focused] ?? grid.firstChild)?.focus({ preventScroll: true });
  }

  fill(body, busy(`Finding candidates for ${quoted(term)}`, CALIBRATING));
  return update;
}

/** An item that is there already keeps its picture and its selection. */
function candidate(tile, term, item = checkbox(tile, false)) {
  return fill(item, $(".stage", item),
    h("div.caption", {},
      h("strong", {}, tile.confidence === null ? "guess" : percent(tile.confidence)),
      h("button.text.end", { "data-key": "w", tabindex: -1, onclick: () => showWhy(tile.id, term) }, "Why"),
      searchLink(tile, "Similar")),
    tagList(tile.tags));
}
