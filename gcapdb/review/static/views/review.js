// A page of cards at a time, to correct and confirm: those that teach the most, or any in the order of their names.
//
// `memory.pages` has the pages that were seen, so that going back shows the same cards again.

import { currentKey, isTerm } from "../vocabulary.js";
import { collection, report } from "../collection.js";
import { confirming } from "../confirming.js";
import { cursor, itemAt, put } from "../cursor.js";
import { confirm, remove, tag } from "../decisions.js";
import { $, all, fill, h, isOnScreen, setVariables } from "../dom.js";
import { filterBar, filtersOf } from "../filters.js";
import { pause } from "../keys.js";
import { allSaved } from "../outbox.js";
import { CALIBRATING, busy, empty, failed, fileName, progressBar, segments, termLabel, uncalibrated } from "../parts.js";
import { askPhotos, follow, isKnown, isReviewed, isTag, loadPhotos, photo, standing, termsOf, verdictsOf } from "../photos.js";
import { cover, preload } from "../picture.js";
import { link, restart } from "../router.js";
import { termRows } from "../rows.js";
import { coalesced, sleep } from "../server.js";
import { loadSuggestions, nothingToSuggest, suggestionsFor } from "../suggestions.js";
import { sureLine } from "../sure.js";
import { tagField } from "../tag-field.js";
import { count, number, photosIn, quoted } from "../text.js";
import { showWhy } from "../why.js";

const PAGE = 20;
const PATIENCE_MS = 700;
const [FEWEST_ROWS, MOST_ROWS] = [3, 6]; // that every card has room for
const KINDS = [["queue", "Queue"], ["untagged", "Untagged"], ["tagged", "Tagged"], ["unreviewed", "Unreviewed"], ["all", "All"]];

const filesOn = ({ stacks }) => stacks.flatMap(({ ids }) => ids);
const photosOn = (stacks) => stacks.reduce((sum, { ids }) => sum + photosIn(ids), 0);

export async function review({ root, parameters, memory }) {
  const show = KINDS.find(([kind]) => kind === parameters.get("show"))?.[0] ?? "queue";
  const filters = filtersOf(parameters);
  const address = (changes) => link("review", { show, ...filters, ...changes });
  const only = show.endsWith("tagged") ? show : null;
  const pages = (memory.pages ??= []);
  const stacksBefore = (at) => pages.slice(0, at).flatMap(({ stacks }) => stacks);
  const confirmed = () => stacksBefore(Infinity).filter((stack) => stack.confirmed).length;
  const sure = show === "queue" ? sureLine(filters, memory, confirmed) : null;
  const kinds = KINDS.filter(([kind]) => kind !== "unreviewed" || kind === show || collection.unreviewed);
  const [status, body] = [h("div.cluster.end.pager"), h("div.body")];
  fill(root, h("div.toolbar.sticky", {}, segments(kinds, show, (show) => address({ show })), filterBar(filters, address, only), status, sure), body);

  let cards = [];
  let retry = null;
  let turns = 0; // a page that is still loading gives way to one that is asked for later

  async function list(at) {
    const images = stacksBefore(at).map(({ ids }) => ids[0]).slice(-collection.limits.results);
    const where = show === "queue" ? { images } : { only, unreviewed: show === "unreviewed", after: pages[at - 1]?.next ?? "" };
    const { stacks, next, left, more = left > 0 } = await askPhotos(show === "queue" ? "chosen" : "listing", { ...filters, ...where, top: PAGE });
    return { stacks, next, left, more };
  }

  /** The page after the last one with photos is the queue's end. False if it has given way. */
  async function open(at) {
    const turn = ++turns;
    clear(busy("Finding suggestions", CALIBRATING));
    let page = pages[at];
    try {
      await Promise.race([allSaved(), sleep(PATIENCE_MS)]); // so that it learns from the last card too
      await loadPhotos([...(stacksBefore(at).at(-1)?.ids ?? []), ...(page ? filesOn(page) : [])]);
      if (!page?.stacks.length) page = await list(at);
      if (page.stacks.length) await suggest(page.stacks.map(({ ids }) => ids[0]));
    } catch (error) {
      if (turn === turns) throw error;
    }
    if (turn !== turns || !root.isConnected) return false;
    pages[at] = page;
    draw(at);
    if (page.more) prepare(at + 1).catch(report);
    return true;
  }

  function clear(content) {
    cards = [];
    fill(body, content);
    if (root.isConnected) put({ item: null });
  }

  function draw(at) {
    const { stacks, left, more } = pages[(memory.at = at)];
    const guessed = stacks.map(({ ids }) => suggestionsFor(ids[0])).some((found) => found?.suggestions.length && !found.calibrated);
    const lengths = stacks.map(({ ids, rows }) => (rows ?? suggestionsFor(ids[0])?.suggestions ?? []).length);
    const room = Math.min(Math.max(FEWEST_ROWS, ...lengths), MOST_ROWS);
    setVariables(body, { rows: room });
    cards = stacks.map((stack, n) => card(stack, room, (stacks[n - 1] ?? stacksBefore(at).at(-1))?.ids));
    fill(body, !stacks.length ? end(show, filters, pages, address) : [
      guessed && !sure && uncalibrated(collection.limits.fewest),
      h("div.grid.wide", {}, cards),
      h("div.foot", {}, h("button.primary", { onclick: () => turn(1) }, left ? `Next page · ${number(left)} to go` : more ? "Next page" : "Finish")),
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
  async function prepare(at) {
    const ids = (await list(at)).stacks.map(({ ids }) => ids[0]);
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

  /** Done are the photos of earlier pages, and those of this one that have had a decision. The queue has no total. */
  function showProgress() {
    const { stacks, left } = pages[memory.at];
    const before = photosOn(stacksBefore(memory.at));
    const [done, total] = [before + photosOn(stacks.filter(isDecided)), before + photosOn(stacks) + left];
    const text = (n) => `${number(n)} of ${number(total)} done`;
    const tally = (now, longest) => h("span.quiet.tally", { vars: { length: longest.length } }, now);
    for (const stack of stacks) stack.confirmed = stack.ids.every(isReviewed);
    fill(label, sure ? tally(`${number(confirmed())} confirmed`, "1,000 confirmed") : total > 0 && [progressBar(done, total), tally(text(done), text(total))]);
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
    else if (!$(".busy", body) && memory.at === 0 && (await list(0)).stacks.length && !pages[0].stacks.length) await turn(0);
    await sure?.update();
  }

  await open(memory.at ?? 0);
  sure?.update().catch(report);
  return { update, reveal, next: () => turn(1), previous: () => turn(-1) };
}

const verdictsIn = (ids) => JSON.stringify(ids.map((id) => [isReviewed(id),
  [...verdictsOf(id)].filter(([, { verdict }]) => verdict && verdict !== "unreviewed").map(([key, { verdict }]) => [key, isTag(verdict)]).sort()]));
const isDecided = (stack) => stack.verdicts !== verdictsIn(stack.ids);

/** A card keeps its rows in `stack`, so that they are as they were after a reload or an Undo. */
function card(stack, room, previous) {
  const { ids } = stack;
  const [rows, note, chips] = [termRows(ids), h("div.reason"), h("div.chips")];
  const offered = () => suggestionsFor(ids[0])?.suggestions ?? [];
  const element = h("article.item.card", { tabindex: 0, "aria-label": ids[0], "data-id": ids[0] },
    cover(ids), fileName(ids[0]),
    h("a.unseen", { href: link("search", { image: ids[0] }), "data-key": "s", tabindex: -1 }, "Photos like this one"),
    h("div.suggestions", {}, rows, note), chips,
    tagField("Add tags", (terms) => tag([ids], terms)), confirming(ids, rows, previous));
  element.previous = previous;

  function draw() {
    const listed = new Set(all(".chip", chips).map((chip) => currentKey(chip.dataset.term)));
    chips.append(...termsOf(ids).filter((term) => !rows.has(term) && !listed.has(currentKey(term))).map((term) => chip(ids, term)));
    stack.touched ||= isDecided(stack);
  }

  function settle() {
    stack.rows = rows.entries();
    fill(note, !stack.rows.length && nothingToSuggest(ids[0]));
  }

  /** The ticks of a card that is being read follow only a decision on it, and a confirmed one stays. One that nobody can see or has touched is sorted afresh. */
  element.refresh = () => {
    const [isRead, decided] = [element.matches(".cursor, :hover"), isDecided(stack)];
    const entries = ids.every(isReviewed) || (isRead && !decided && stack.rows.length) ? rows.entries().filter(({ term }) => isTerm(term)) : offered();
    if (isRead || decided || (isOnScreen(element) && !cursor.large)) rows.merge(entries, { room, displace: !isRead && !decided });
    else rows.replace(entries);
    if (element.contains(cursor.large?.cover ?? null)) $("#viewer .rows").merge(entries, { room: Infinity });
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
  const keep = h("button.icon.accept", { hidden: true, tabindex: -1, title: "Nobody has reviewed this tag. Keep it", "aria-label": `Keep ${term}`, onclick: () => confirm([ids], term) });
  const element = h("span.chip", { "data-term": term },
    h("button.term", { tabindex: -1, title: `Why ${quoted(term)}?`, onclick: () => showWhy(ids, term) }, termLabel(term)), share, keep,
    h("button.icon.reject", { tabindex: -1, title: "Remove", "aria-label": `Remove ${term}`, onclick: () => remove([ids], term) }));
  return follow(element, ids, () => {
    const { state, some, pending, unreviewed } = standing(ids, term);
    keep.disabled = !unreviewed;
    keep.hidden &&= !unreviewed;
    element.classList.toggle("unreviewed", unreviewed);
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
        show === "queue" ? button("Accept and check the rest", link("check", filters)) : button("Audit them", "#audit"),
        h("button", { onclick: restart }, { untagged: "See what is still untagged", queue: "See what was skipped" }[show] ?? "Start again")));
  }
  if (!collection.images) return empty("The collection is empty", "Add photos with “gcapdb add”, and they will appear here.");
  if (Object.keys(filters).length) {
    return empty(`No ${{ all: "photos", queue: "photos to review" }[show] ?? `${show} photos`} pass these filters`,
      filters.new && "A photo is new for seven days after it was added.",
      button("Clear the filters", link("review", { show })));
  }
  if (show === "tagged") return empty("No photo has a tag yet", button("Start with the queue", "#review"));
  if (show === "unreviewed") return empty("No photo has an unreviewed tag");
  if (show === "queue") return empty("Nothing is left to review", "Every photo is confirmed, or has tags and no likely suggestion.", button("See all photos", address({ show: "all" })));
  return empty("Every photo has a tag", button("See what the tagged ones may lack", address({ show: "tagged" })));
}
