// Finding photos by terms, words, file names and pictures, to look at or to tag.

import { currentName, isTerm } from "../vocabulary.js";
import { collection, report } from "../collection.js";
import { Fit, combobox, matchingTerms, termOption } from "../complete.js";
import { droppedFile, upload } from "../drops.js";
import { $, all, fill, h } from "../dom.js";
import { filterBar, filtersOf } from "../filters.js";
import { CALIBRATING, busy, empty, segments, termLabel, uncalibrated } from "../parts.js";
import { askPhotos, loadPhotos } from "../photos.js";
import { sourcePanel } from "../regions.js";
import { go, link, redraw, restart } from "../router.js";
import { selection, tile } from "../selection.js";
import { ask } from "../server.js";
import { LIKELY } from "../suggestions.js";
import { count, fileOf, number, photosIn, quoted } from "../text.js";

const PAGE = 48;
const EXAMPLES = 14; // of the photos that have a term, before those that may lack it
const SCOPES = [[null, "All"], ["untagged", "Untagged"], ["tagged", "Tagged"]];
const FILE_NAME = /[*?/_]|\.\w{2,4}$|^\d{3,}$/;

export async function search({ root, parameters, memory }) {
  const single = ["words", "name", "image", "region", "dropped", "only"].map((name) => [name, parameters.get(name)]);
  const query = { term: parameters.getAll("term").map(currentName), ...Object.fromEntries(single), ...filtersOf(parameters) };
  const address = (changes) => link("search", { ...query, ...changes });
  const body = h("div.body", {}, busy("Searching", query.term.length ? CALIBRATING : ""));
  const again = h("button.end", { title: "Results stay in place while you tag. This brings them up to date.", onclick: restart }, "Search again");
  const names = () => JSON.stringify(query.term.map((term) => [currentName(term), isTerm(term)]));
  const searched = names();
  if (memory.names !== searched) Object.assign(memory, { names: searched, sources: undefined, stale: false });
  fill(root, searchBar(query, address),
    h("div.toolbar", {},
      segments(SCOPES, query.only, (only) => address({ only })), filterBar(filtersOf(parameters), address, query.only), again),
    body);
  if (!location.hash.includes("?") && !memory.sources) $("input", root).focus();
  if (collection.words == null) ask("features").then((features) => Object.assign(collection, features), report);

  const sources = sourcesFor(query, filtersOf(parameters));
  const found = (memory.sources ??= {});
  const [side] = await Promise.all([
    sourcePanel(query, address),
    ...Object.entries(sources).map(async ([name, load]) =>
      (found[name] ? loadPhotos(found[name].stacks.flatMap(({ ids }) => ids)) : (found[name] = await load({ stacks: [] })))),
  ]);

  const term = query.term.length === 1 ? currentName(found.candidates?.term ?? query.term[0]) : null;
  const sections = sectionsFor(query, found);
  const last = sections.at(-1).source;
  const results = h("div.results", { "data-subject": term }, sections.map(section));
  const chosen = selection(results, memory, term);
  const aside = [side, relatedTerms((found.ranked ?? found.candidates)?.related ?? [], (term) => address({ term: [...query.term, term] }))].filter(Boolean);
  fill(body, !$(".tile", results) ? nothing(query) : [
    found.candidates?.muted && h("p.note", {}, `${quoted(term)} is muted, so it is not suggested for other photos.`),
    found.candidates?.calibrated === false && uncalibrated(collection.limits.fewest),
    h("div.columns", {}, aside.length > 0 && h("aside", {}, aside), results),
    chosen.bar,
  ]);

  /** A heading, and those of a source's stacks that it `takes`. Tiles are only ever added. */
  function section({ source, title, takes = () => true }) {
    const [heading, grid, foot] = [h("h2"), h("div.grid"), h("div.foot")];
    const select = h("button.text", { onclick: () => chosen.add(grid) }, "Select these");
    const element = h("section", { "data-source": source }, h("div.heading", {}, heading, select), grid, foot);
    element.draw = () => {
      const { stacks, more, capped } = found[source];
      const mine = stacks.filter(takes);
      const goesOn = stacks.length > 0 && takes(stacks.at(-1));
      grid.append(...mine.slice(grid.children.length).map((stack) => tile(stack, term)));
      fill(heading, title(mine.reduce((sum, { ids }) => sum + photosIn(ids), 0), goesOn && (more || capped)));
      fill(foot, goesOn && more && h("button", { "data-key": source === last && "n", onclick: () => showMore(source) }, "Show more"),
        goesOn && capped && h("p.quiet", {}, `A search gives its ${number(collection.limits.results)} best. A filter will bring others in.`));
      element.hidden = !mine.length;
    };
    element.draw();
    return element;
  }

  async function showMore(source) {
    if (!found[source].more || results.ariaBusy) return;
    results.ariaBusy = "true";
    await sources[source](found[source]).then((longer) => (found[source] = longer), report);
    results.ariaBusy = null;
    for (const each of all("section", results)) each.draw();
  }

  /** Results hold still, and say that they are old. Those of a term that has changed its name, or gone, do not. */
  async function update() {
    memory.stale = true;
    again.classList.add("stale");
    if (names() !== searched) await redraw();
  }

  again.classList.toggle("stale", memory.stale);
  return { update, reveal: chosen.reveal, next: () => showMore(last) };
}

/** By name, functions that each take the results so far, and resolve to more of them. */
function sourcesFor({ term: terms, words, name, image, region, dropped, only }, filters) {
  const glob = name ? `*${name.replaceAll("[", "[[]")}*` : ""; // only * and ? are wildcards
  const where = { ...filters, only, name: glob, stacked: true };

  const listing = (first) => async ({ stacks, next = "", total }) => {
    const page = await askPhotos("listing", { ...where, terms, after: next, top: next ? PAGE : first });
    return { stacks: [...stacks, ...page.stacks], next: page.next, more: page.left > 0, total: total ?? page.total };
  };

  const ranking = (route, body) => async ({ stacks, top: had = 0 }) => {
    const top = Math.min(2 * had || PAGE, collection.limits.results);
    const { tiles, ...answer } = await askPhotos(route, { ...where, ...body, top });
    const shown = new Set(stacks.flatMap(({ ids }) => ids));
    const fresh = answer.stacks.filter(({ ids }) => !shown.has(ids[0]));
    const capped = answer.more && top === collection.limits.results;
    return { ...answer, stacks: [...stacks, ...fresh], top, capped, more: answer.more && !capped };
  };

  if (words || image || dropped) {
    const start = { images: image && !region ? [image] : [], regions: region ? [region] : [] };
    return { ranked: ranking("search", { ...start, terms, words: words ?? "", dropped: dropped ?? "" }) };
  }
  const isLevel = !matchingTerms(terms[0] ?? "").some(({ fit }) => fit >= Fit.LEAF); // of a hierarchy, but no term
  if (!terms.length) return { listed: listing(PAGE) };
  if (terms.length > 1 || isLevel) return { listed: listing(PAGE), ranked: ranking("search", { terms }) };
  return { listed: listing(EXAMPLES), candidates: ranking("candidates", { term: terms[0] }) };
}

function sectionsFor({ term: terms }, { listed, candidates, ranked }) {
  if (!listed) return [{ source: "ranked", title: (photos) => `${count(photos, "photo")}, the best matches first` }];
  const have = `${listed.total === 1 ? "has" : "have"} ${terms.map(quoted).join(" and ")}`;
  const isLikely = ({ confidence }) => confidence >= LIKELY;
  const listedIds = new Set(listed.stacks.flatMap(({ ids }) => ids));
  const isOther = ({ ids }) => !listedIds.has(ids[0]);
  const some = (photos, more) => `${number(photos)}${more ? " or more" : ""}`;
  return [
    { source: "listed", title: () => `${count(listed.total, "photo")} ${terms.length ? have : ""}` },
    candidates && { source: "candidates", takes: isLikely, title: (n, more) => `${some(n, more)} probably ${n === 1 && !more ? "does" : "do"}` },
    candidates && { source: "candidates", takes: (stack) => !isLikely(stack), title: (n, more) => `${some(n, more)} might` },
    ranked && !listed.more && { source: "ranked", takes: isOther, title: () => "The closest of the others" },
  ].filter(Boolean);
}

/** One box. Its list offers the text as a term, as words to look for in pictures if the features allow it, as a file name, and as words in captions. */
function searchBar(query, address) {
  const option = (label, changes, completion) => ({ label, completion, choose: () => go(address(changes)) });
  const field = combobox("Search your photos", "/", (typed) => {
    const text = typed.trim();
    const terms = (test) => matchingTerms(text).filter(test).map((match) =>
      option(termOption(match), { term: [...new Set([...query.term, match.term])] }, match.term));
    const others = [
      collection.words !== false && option([h("span.leaf", {}, quoted(text)), h("span.quiet", {}, "in pictures")], { words: text }),
      option([h("span.leaf", {}, quoted(text)), h("span.quiet", {}, "in file names")], { name: text }),
      option([h("span.leaf", {}, quoted(text)), h("span.quiet", {}, "in captions")], { mentions: text }),
    ].filter(Boolean);
    if (FILE_NAME.test(text) && collection.words !== false) others.unshift(...others.splice(1, 1));
    return [...terms(({ fit }) => fit > Fit.INSIDE), ...others, ...terms(({ fit }) => fit === Fit.INSIDE)];
  });
  const chip = (name, label, changes) => h("span.chip", {}, label, h("a.icon.reject", { href: address(changes), "aria-label": `Search without ${name}` }));
  const textChip = (label, changes) => chip(label, h("span.leaf", {}, label), changes);
  const file = h("input", { type: "file", hidden: true, onchange: () => upload(file.files[0]) });
  return h("div.toolbar.search", {},
    h("div.box", {},
      query.image && textChip(`like ${query.region ? "a region of " : ""}${fileOf(query.image)}`, { image: null, region: null }),
      query.dropped && textChip(`like ${droppedFile(query.dropped)?.name ?? "the dropped file"}`, { dropped: null }),
      query.term.map((term) => chip(term, termLabel(term), { term: query.term.filter((other) => other !== term) })),
      query.words && textChip(quoted(query.words), { words: null }),
      query.name && textChip(`named ${query.name}`, { name: null }),
      field),
    h("button", { title: "Or drop one anywhere. It is not stored.", onclick: () => file.click() }, "Choose a file"), file);
}

function relatedTerms(related, address) {
  return related.length > 0 && h("div.related", {}, h("h2", {}, "Related terms"), h("div", {}, related.map(([term, score]) =>
    h("a", { href: address(term), title: "Add to the search", vars: { share: score / related[0][1] } }, termLabel(term)))));
}

function nothing({ term }) {
  if (!collection.images) return empty("The collection is empty", "Add photos with “gcapdb add”, and they will appear here.");
  const why = term.length === 1 ? `No photo here has ${quoted(term[0])}, or looks likely to deserve it. ` : "";
  return empty("No photos found", `${why}Take a filter or a part of the search away to see more.`);
}
