// The queue: a page of cards at a time, each with its suggestions to accept or reject.
//
// `memory.pages` has the pages that were seen, so that going back shows the same cards again.

import { currentKey } from "../vocabulary.js";
import { collection, report } from "../collection.js";
import { cursor, itemAt, put } from "../cursor.js";
import { remove, tag } from "../decisions.js";
import { $, all, fill, h, isOnScreen, setVariables } from "../dom.js";
import { filterBar, filtersOf } from "../filters.js";
import { pause } from "../keys.js";
import { CALIBRATING, busy, empty, failed, fileName, progressBar, segments, termLabel, uncalibrated } from "../parts.js";
import { askPhotos, follow, isKnown, isTag, loadPhotos, photo, standing, termsOf, verdictsOf } from "../photos.js";
import { cover, preload } from "../picture.js";
import { link, restart } from "../router.js";
import { termRows } from "../rows.js";
import { coalesced, sleep } from "../server.js";
import { loadSuggestions, nothingToSuggest, suggestionsFor } from "../suggestions.js";
import { tagField } from "../tag-field.js";
import { count, number, photosIn, quoted } from "../text.js";
import { showWhy } from "../why.js";

const PAGE = 20;
const PATIENCE_MS = 700;
const FEWEST_ROWS = 3;
const KINDS = [["untagged", "Untagged"], ["tagged", "Tagged"], ["all", "All"]];

const filesOn = ({ stacks }) => stacks.flatMap(({ ids }) => ids);
const photosOn = (stacks) => stacks.reduce((sum, { ids }) => sum + photosIn(ids), 0);

export async function review({ root, parameters, memory }) {
  const show = parameters.get("show") ?? "untagged";
  const filters = filtersOf(parameters);
  const address = (changes) => link("review", { show, ...filters, ...changes });
  const only = show === "all" ? null : show;
  const list = (after) => askPhotos("listing", { ...filters, only, after, top: PAGE });
  const [status, body] = [h("div.cluster.end.pager"), h("div.body")];
  fill(root, h("div.toolbar.sticky", {}, segments(KINDS, show, (show) => address({ show })), filterBar(filters, address, only), status), body);

  const pages = (memory.pages ??= []);
  let cards = [];
  let retry = null;
  let turns = 0; // a page that is still loading gives way to one that is asked for later

  /** The page after the last one with photos is the queue's end. False if it has given way. */
  async function open(at) {
    const turn = ++turns;
    clear(busy("Finding suggestions", CALIBRATING));
    let page = pages[at];
    try {
      if (page?.stacks.length) await loadPhotos(filesOn(page));
      else {
        const { stacks, next, left } = await list(pages[at - 1]?.next ?? "");
        page = { stacks, next, left };
      }
      if (page.stacks.length) await suggest(page.stacks.map(({ ids }) => ids[0]));
    } catch (error) {
      if (turn === turns) throw error;
    }
    if (turn !== turns || !root.isConnected) return false;
    pages[at] = page;
    draw(at);
    if (page.left) prepare(page.next).catch(report);
    return true;
  }

  function clear(content) {
    cards = [];
    fill(body, content);
    if (root.isConnected) put({ item: null });
  }

  function draw(at) {
    const { stacks, left } = pages[(memory.at = at)];
    const guessed = stacks.map(({ ids }) => suggestionsFor(ids[0])).some((found) => found?.suggestions.length && !found.calibrated);
    const lengths = stacks.map(({ ids, rows }) => (rows ?? suggestionsFor(ids[0])?.suggestions ?? []).length);
    const room = Math.max(FEWEST_ROWS, ...lengths);
    setVariables(body, { rows: room });
    cards = stacks.map((stack) => card(stack, room));
    fill(body, !stacks.length ? end(show, filters, pages, address) : [
      guessed && uncalibrated(collection.limits.fewest),
      h("div.grid.wide", {}, cards),
      h("div.foot", {}, h("button.primary", { onclick: () => turn(1) }, left ? `Next page · ${number(left)} to go` : "Finish")),
    ]);
    follow(status, filesOn(pages[at]), showProgress);
  }

  /** From what the page knows already, since the next key may come before any answer. */
  function reveal(place) {
    const at = pages.findIndex(({ stacks }) => stacks.some(({ ids }) => ids[0] === place.id));
    if (at < 0 || itemAt(place)) return;
    if (!filesOn(pages[at]).every(isKnown)) return void turn(at - memory.at, place);
    [turns, retry] = [turns + 1, null];
    draw(at);
    loadPhotos(filesOn(pages[at])).then(update).catch(report);
  }

  /** Now and then the server calibrates again. Earlier suggestions then do until it has answered. */
  async function suggest(ids) {
    const loading = loadSuggestions(ids);
    if (!ids.every(suggestionsFor)) return loading;
    const late = await Promise.race([loading.then(() => false), sleep(PATIENCE_MS).then(() => true)]);
    if (late) loading.then(update).catch(report);
  }

  /** Gets the next page's suggestions and pictures ready. */
  async function prepare(after) {
    const ids = (await list(after)).stacks.map(({ ids }) => ids[0]);
    await loadSuggestions(ids);
    for (const id of ids) if (root.isConnected && photo(id).file) await preload(id);
  }

  /** A page that could not be loaded is asked for again once the server is back. */
  async function turn(by, place) {
    if (!place && ($(".busy", body) || memory.at + by < 0 || (by > 0 && !pages[memory.at].stacks.length))) return;
    retry = null;
    const opened = await open(memory.at + by).catch((error) => {
      clear(failed(error));
      retry = () => turn(by, place);
    });
    if (!opened) return;
    scrollTo(0, 0);
    put(place ? { item: itemAt(place), term: place.term } : { item: cards.at(by > 0 ? 0 : -1) ?? null });
  }

  /** Done are the photos of earlier pages, and those of this one that have had a decision. */
  function showProgress() {
    const { stacks, left } = pages[memory.at];
    const before = photosOn(pages.slice(0, memory.at).flatMap((page) => page.stacks));
    const [done, total] = [before + photosOn(stacks.filter(isDecided)), before + photosOn(stacks) + left];
    const text = (n) => `${number(n)} of ${number(total)} done`;
    fill(label, total > 0 && [progressBar(done, total), h("span.quiet.tally", { vars: { length: text(total).length } }, text(done))]);
    previous.disabled = memory.at === 0;
    next.disabled = !stacks.length;
  }

  const label = h("span.cluster");
  const previous = h("button", { "data-key": "p", disabled: true, onclick: () => turn(-1) }, "Previous");
  const next = h("button", { "data-key": "n", disabled: true, onclick: () => turn(1) }, "Next");
  fill(status, label, previous, next);

  /** One request at a time, and only while no key or button is being pressed. */
  const refresh = coalesced(async () => {
    await pause();
    if (!root.isConnected || !cards.length) return;
    const shown = cards;
    await loadSuggestions(shown.map((each) => each.dataset.id));
    await pause();
    for (const each of shown) each.refresh();
  });

  async function update() {
    if (cards.length) await refresh();
    else if (retry) await retry();
    else if (!$(".busy", body) && memory.at === 0 && (await list("")).total && !pages[0].stacks.length) await turn(0);
  }

  await open(memory.at ?? 0);
  return { update, reveal, next: () => turn(1), previous: () => turn(-1) };
}

const verdictsIn = (ids) => JSON.stringify(ids.map((id) =>
  [...verdictsOf(id)].filter(([, { verdict }]) => verdict).map(([key, { verdict }]) => [key, isTag(verdict)]).sort()));
const isDecided = (stack) => stack.verdicts !== verdictsIn(stack.ids);

/** A card keeps its rows in `stack`, so that they are as they were after a reload or an Undo. */
function card(stack, room) {
  const { ids } = stack;
  const [rows, note, chips] = [termRows(ids), h("div.reason"), h("div.chips")];
  const offered = () => suggestionsFor(ids[0])?.suggestions ?? [];
  const element = h("article.item.card", { tabindex: 0, "aria-label": ids[0], "data-id": ids[0] },
    cover(ids), fileName(ids[0]),
    h("a.unseen", { href: link("search", { image: ids[0] }), "data-key": "s", tabindex: -1 }, "Photos like this one"),
    h("div.suggestions", {}, rows, note), chips,
    tagField("Add tags", (terms) => tag([ids], terms)));

  function draw() {
    const listed = new Set(all(".chip", chips).map((chip) => currentKey(chip.dataset.term)));
    chips.append(...termsOf(ids).filter((term) => !rows.has(term) && !listed.has(currentKey(term))).map((term) => chip(ids, term)));
    element.classList.toggle("decided", isDecided(stack));
    stack.touched ||= isDecided(stack);
  }

  function settle() {
    stack.rows = rows.entries();
    fill(note, !stack.rows.length && nothingToSuggest(ids[0]));
  }

  /** Only a card that nobody can see or has touched is sorted afresh. */
  element.refresh = () => {
    const inUse = element.matches(".cursor, :hover") || isDecided(stack);
    if (inUse || (isOnScreen(element) && !cursor.large)) rows.merge(offered(), { room, displace: !inUse });
    else rows.replace(offered().slice(0, room));
    settle();
  };

  stack.verdicts ??= verdictsIn(ids);
  rows.replace(stack.touched ? stack.rows : offered());
  settle();
  return follow(element, ids, draw);
}

/** A removed tag stays in its place, struck out, so that the next one does not slide under the pointer. */
function chip(ids, term) {
  const share = h("span.share");
  const element = h("span.chip", { "data-term": term },
    h("button.term", { tabindex: -1, title: `Why ${quoted(term)}?`, onclick: () => showWhy(ids, term) }, termLabel(term)), share,
    h("button.icon.reject", { tabindex: -1, title: "Remove", "aria-label": `Remove ${term}`, onclick: () => remove([ids], term) }));
  return follow(element, ids, () => {
    const { state, some, pending } = standing(ids, term);
    fill(share, some);
    element.dataset.state = state;
    element.classList.toggle("pending", pending);
    if (state === "open") element.remove();
  });
}

function end(show, filters, pages, address) {
  const seen = photosOn(pages.flatMap((page) => page.stacks));
  const button = (label, href) => h("a.button", { href }, label);
  if (seen) {
    return empty("That is the end of the queue", `You have been through ${count(seen, "photo")}.`,
      h("span.cluster", {},
        h("a.button.primary", { href: link("write", filters) }, "Write the tags"),
        button("Audit them", "#audit"),
        h("button", { onclick: restart }, show === "untagged" ? "See what is still untagged" : "Start again")));
  }
  if (!collection.images) return empty("The collection is empty", "Add photos with “gcapdb add”, and they will appear here.");
  if (Object.keys(filters).length) {
    return empty(`No ${show === "all" ? "" : `${show} `}photos pass these filters`,
      filters.new && "A photo is new for seven days after it was added.",
      button("Clear the filters", link("review", { show })));
  }
  if (show === "tagged") return empty("No photo has a tag yet", button("Tag a first handful", "#start"));
  return empty("Every photo has a tag", button("See what the tagged ones may lack", address({ show: "tagged" })));
}
