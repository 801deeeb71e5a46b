// Accepting the sure suggestions together, and a spot check that says how many of them are right.

import { report } from "../collection.js";
import { put } from "../cursor.js";
import { $, fill, h } from "../dom.js";
import { filterBar, filtersOf } from "../filters.js";
import { allSaved, post } from "../outbox.js";
import { busy } from "../parts.js";
import { follow, loadPhotos, standing } from "../photos.js";
import { link } from "../router.js";
import { ask, coalesced } from "../server.js";
import { keep, recall } from "../session.js";
import { sureText } from "../sure.js";
import { count, number, percent } from "../text.js";
import { askDoubts, doubtCard } from "./audit.js";

const DRAWS = 50;

export async function check({ root, parameters }) {
  const filters = filtersOf(parameters);
  const [accepting, checking, grid, tally, foot] = [h("p"), h("p"), h("div.grid.wide"), h("span.quiet"), h("div.foot")];
  const body = h("div.body", {}, busy("Counting the tags"));
  fill(root, h("div.toolbar", {}, h("h1", {}, "Accept the sure tags, and check a sample"), filterBar(filters, (changes) => link("check", { ...filters, ...changes }))), body);
  let draws = recall("draws") ?? []; // for the whole tab, since drawing again would let the hard ones be skipped
  let [found, counted, working] = [null, null, false];
  const open = () => draws.filter(({ match, term }) => standing([match], term).unreviewed).length;

  /** One at a time, so that a double press does nothing twice. */
  const button = (name, key, work) => h(name, {
    "data-key": key,
    async onclick() {
      working = true;
      draw();
      await work().catch(report);
      if (!open()) await load().catch(report);
      working = false;
      draw();
    },
  });
  const together = (what, action) => async () => (await post({ route: "edit", body: { action, ...filters }, what })) && show([]);
  const accept = button("button.primary", null, together("Accept the sure tags", "accept"));
  const withdraw = button("button", null, together("Withdraw the unreviewed tags", "withdraw"));
  const sample = button("button.primary", "n", async () => {
    await allSaved();
    show((await askDoubts({ sample: DRAWS })).doubts);
    if (root.isConnected) put({ item: $(".item", grid) });
  });

  function show(drawn) {
    keep("draws", (draws = drawn));
    fill(grid, draws.map(doubtCard));
    follow(tally, draws.map(({ match }) => match), draw);
    if (root.isConnected) put({ item: null });
  }

  function draw() {
    const [{ sure, confidence }, { unreviewed }, left] = [counted, found, open()];
    if (left) found = { ...found, stale: true };
    fill(accepting, h("strong", {}, sureText(counted)), ` That takes a confidence of ${percent(confidence)}. `,
      sure && unreviewed && found.checked ? "Accepting more starts the check again." : sure ? "They are marked as unreviewed: you can search by them, but gcapdb does not learn from them." : h("a", { href: link("review", filters) }, "Review more photos"));
    fill(checking, left ? [h("strong", {}, "Keep or remove every tag below."), " Skipping the hard ones would flatter the result."] : result(found));
    fill(tally, left > 0 && `${number(draws.length - left)} of ${number(draws.length)} checked`);
    fill(foot, draws.length > 0 && h("p.note", {}, left ? tally.textContent : result(found)));
    Object.assign(accept, { textContent: "Accept them", disabled: working || !sure || left > 0 });
    Object.assign(withdraw, { textContent: "Withdraw all", disabled: working || !unreviewed });
    Object.assign(sample, { textContent: `Draw ${Math.min(DRAWS, unreviewed) || DRAWS} at random`, disabled: working || !unreviewed || left > 0 });
    body.ariaBusy = working || null;
  }

  async function load() {
    await allSaved();
    [counted, found] = await Promise.all([ask("sure", filters), ask("report")]);
  }

  await Promise.all([load(), loadPhotos(draws.flatMap(({ ids }) => ids))]);
  fill(body, h("div.steps", {},
    h("section.card", {}, h("h2", {}, "1. Accept"), accepting, h("div.cluster", {}, accept)),
    h("section.card", {}, h("h2", {}, "2. Check"), checking, h("div.cluster", {}, sample, withdraw, tally))), grid, foot);
  show(found.waiting || found.checked ? draws.filter(({ match, term }) => standing([match], term).state !== "open") : []);

  /** A report reads every image, so it waits for the last of the draws. */
  return { update: coalesced(async () => open() || (await load(), draw())) };
}

function result({ unreviewed, checked, right, low, high, stale }) {
  if (stale) return "Counting…";
  const there = unreviewed ? `${count(unreviewed, "tag")} ${unreviewed === 1 ? "is" : "are"} unreviewed.` : "No tags are unreviewed.";
  if (!checked || !unreviewed) return [h("strong", {}, there), unreviewed > 0 && " A few dozen random ones tell how many of them are right."];
  return [h("strong", {}, `${percent(right)} of ${count(checked, "random tag")} were right.`),
    ` ${there} With 95% confidence, between ${percent(low)} and ${percent(high)} of those are right. If that is too few, withdraw them and review more photos.`];
}
