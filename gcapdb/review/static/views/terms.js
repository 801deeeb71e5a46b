// The vocabulary: each term with its count, to rename, merge, mute or add to.

import { report } from "../collection.js";
import { Fit, combobox, matchingTerms, refusal, termOption } from "../complete.js";
import { $, fill, h } from "../dom.js";
import { toast } from "../notices.js";
import { post } from "../outbox.js";
import { empty, segments, termLabel } from "../parts.js";
import { link, notTyping } from "../router.js";
import { ask, latestOnly } from "../server.js";
import { count, number, quoted, termKey } from "../text.js";
import { currentKey, flawOf } from "../vocabulary.js";

const PAGE = 200;
const PROPOSED = 6;
const WIDE = "(min-width: 861px)"; // on a narrower screen, the proposals would push the terms off it
const ORDERS = [[null, "Most used"], ["name", "A to Z"]];
const SCOPES = { blanket: "on nearly every photo, so not learned", event: "an event, suggested within its shoot" };
const REASONS = { spelling: "another spelling", hierarchy: "the same last part", plural: "a plural", slip: "perhaps a typo", meaning: "a similar meaning" };

async function edit(what, body) {
  const saved = await post({ route: "edit", body, what });
  if (saved) toast(what);
  return saved;
}

const merge = (term, to) => edit(`Merge ${quoted(term)} into ${quoted(to)}`, { action: "rename", term, to });

export async function terms({ root, parameters, memory }) {
  const order = parameters.get("order");
  const load = async () => new Map((await ask("vocabulary")).terms.map((each) => [each.term, each]));
  let vocabulary = await load();
  let listed = [];
  let proposals = null;

  const [table, foot, heading, proposed] = [h("ul.table"), h("div.foot"), h("summary"), h("div")];
  const duplicates = h("aside.duplicates", {}, h("details", { open: matchMedia(WIDE).matches }, heading, proposed));
  matchMedia(WIDE).onchange = ({ matches }) => ($("details", duplicates).open = matches);
  const finder = h("input", { type: "search", placeholder: "Find a term", "aria-label": "Find a term", "data-key": "/", value: memory.text, oninput: sort });
  const total = h("h1");
  fill(root,
    h("div.toolbar", {}, total, finder, segments(ORDERS, order, (order) => link("terms", { order })), addForm()),
    h("div.columns.vocabulary", {}, h("div", {}, table, foot), duplicates));

  const isFound = ({ term, aliases }) => [term, ...aliases].some((name) => termKey(name).includes(termKey(finder.value)));

  function sort() {
    memory.text = finder.value;
    const found = [...vocabulary.values()].filter(isFound);
    listed = (order ? found : found.sort((a, b) => b.images - a.images)).map(({ term }) => term);
    draw();
  }

  /** Rows keep their places through a change, and a term that has gone leaves its name behind. */
  function draw() {
    const most = Math.max(1, ...[...vocabulary.values()].map(({ images }) => images));
    const top = (memory.top ??= PAGE);
    const showMore = () => {
      memory.top += PAGE;
      draw();
    };
    fill(total, count(vocabulary.size, "term"));
    fill(table, listed.slice(0, top).map((term) => (vocabulary.has(term) ? termRow(vocabulary.get(term), most) : goneRow(term))));
    fill(foot, listed.length > top && h("button", { "data-key": "n", onclick: showMore }, "Show more"),
      !listed.length && empty(vocabulary.size ? "No term has that in its name" : "There are no terms yet"));
    drawProposals();
  }

  function drawProposals() {
    fill(heading, h("h2", {}, "Possible duplicates"), h("span.quiet", {}, proposals && number(proposals.filter(({ lapsed }) => !lapsed).length)));
    fill(proposed, proposalList());
  }

  function goneRow(term) {
    const now = mergedInto(term, vocabulary);
    return h("li.gone.quiet", {}, h("s", {}, termLabel(term)), h("span"), h("span.notes", {}, now ? `now ${quoted(now)}` : "no longer used"));
  }

  function proposalList() {
    if (!proposals) return h("p.quiet.late", {}, "Comparing the terms…");
    if (!proposals.length) return h("p.quiet", {}, "No two terms look like one.");
    const showAll = () => {
      memory.allProposals = true;
      draw();
    };
    const shown = memory.allProposals ? proposals : proposals.slice(0, PROPOSED);
    return [
      h("ul", {}, shown.map((each) => proposal(each, vocabulary))),
      shown.length < proposals.length && h("button", { onclick: showAll }, `Show all ${number(proposals.length)}`),
    ];
  }

  /** A term that is new is listed whatever the filter, and one that was renamed comes after its old name. */
  async function update() {
    const before = vocabulary;
    vocabulary = await load();
    const known = new Set(listed);
    for (const each of [...vocabulary.values()].filter((each) => !known.has(each.term) && (!before.has(each.term) || isFound(each)))) {
      listed.splice(listed.findIndex((name) => each.aliases.includes(name)) + 1, 0, each.term);
    }
    await notTyping(table);
    draw();
    await propose();
  }

  const loadProposals = latestOnly(() => ask("duplicates"));

  /** Proposals keep their places too. One that is no longer made has `lapsed`, and new ones come last, the surest first. */
  async function propose() {
    const answer = await loadProposals();
    if (!answer) return;
    const pairOf = ({ term, into }) => JSON.stringify([term, into].map(currentKey).sort());
    const [now, old] = [answer.duplicates, proposals ?? []].map((list) => new Set(list.map(pairOf)));
    const doubt = ({ reason }) => Object.keys(REASONS).indexOf(reason);
    proposals = [...(proposals ?? []), ...answer.duplicates.filter((each) => !old.has(pairOf(each))).sort((a, b) => doubt(a) - doubt(b))]
      .map((each) => ({ ...each, lapsed: !now.has(pairOf(each)) }));
    drawProposals();
  }

  sort();
  propose().catch(report);
  return { update };
}

function termRow({ term, images, muted, aliases, about, scope }, most) {
  const notes = [muted && "muted", SCOPES[scope], aliases.length > 0 && `also ${aliases.join(", ")}`, about].filter(Boolean).join(" · ");
  const name = h("a", { href: link("search", { term }), vars: { share: images / most } }, termLabel(term));
  const [verb, action] = muted ? ["Unmute", "unmute"] : ["Mute", "mute"];
  const mute = h("button.text", {
    "data-name": `mute ${term}`, "aria-label": `${verb} ${term}`, title: "A muted term stays on its photos, but is neither learned nor suggested",
    async onclick() {
      if (mute.ariaDisabled) return; // a button that is truly disabled would lose the focus
      mute.ariaDisabled = "true";
      if (!(await edit(`${verb} ${quoted(term)}`, { action, term }))) mute.ariaDisabled = null;
    },
  }, verb);
  return h(muted ? "li.muted" : "li", { "data-term": term }, name, h("span.share", {}, number(images)), h("span.notes.quiet", { title: notes }, notes),
    h("span.cluster", {}, h("button.text", { "data-name": `rename ${term}`, "aria-label": `Rename ${term}`, onclick: () => rename(term, name) }, "Rename"), mute));
}

/** Turns the name into a field. Choosing a term that exists merges the two. */
function rename(term, name) {
  const choice = (label, change) => ({ label, choose: () => (input.blur(), change()) });
  const field = combobox(`New name for ${term}`, null, (typed) => {
    const to = typed.trim();
    const others = matchingTerms(to).filter((match) => match.term !== term);
    const merges = others.map((match) =>
      ({ ...choice([h("span.quiet", {}, "Merge into"), termOption(match)], () => merge(term, match.term)), completion: match.term }));
    const renames = choice([h("span.quiet", {}, "Rename to"), termLabel(to)], () => edit(`Rename ${quoted(term)} to ${quoted(to)}`, { action: "rename", term, to }));
    return to === term || others[0]?.fit === Fit.EXACT ? merges : [flawOf(to) ? refusal(flawOf(to)) : renames, ...merges];
  });
  const input = $("input", field);
  input.value = term;
  input.addEventListener("blur", () => queueMicrotask(() => field.replaceWith(name)), { once: true });
  name.replaceWith(field);
  input.focus();
  input.select();
}

const mergedInto = (name, vocabulary) => [...vocabulary.values()].find(({ aliases }) => aliases.includes(name))?.term;

/** If one of the two has since become a third term, the proposal follows it. */
function proposal(proposed, vocabulary) {
  const names = [proposed.term, proposed.into];
  const now = names.map((name) => (vocabulary.has(name) ? name : mergedInto(name, vocabulary)));
  const open = now.every(Boolean) && now[0] !== now[1];
  const [term, into] = open ? now : names;
  const name = (text) => h("a", { href: link("search", { term: text }) }, termLabel(text), h("span.quiet", {}, vocabulary.has(text) && number(vocabulary.get(text).images)));
  const button = (name, label, title, change) => h(name, {
    title, "aria-label": title,
    async onclick() {
      actions.disabled = true;
      actions.disabled = await change();
    },
  }, label);
  const actions = h("fieldset.cluster.end", {}, open
    ? proposed.lapsed ? h("span.quiet", {}, "Not proposed any more") : [
      button("button.text", "Not the same", `Keep ${term} apart from ${into}`, () => edit(`Keep ${quoted(term)} apart from ${quoted(into)}`, { action: "distinguish", term, to: into })),
      button("button.text", "Other way", `Merge ${into} into ${term}`, () => merge(into, term)),
      button("button", "Merge", `Merge ${term} into ${into}`, () => merge(term, into)),
    ]
    : now.every(Boolean) ? h("strong.good", {}, "Merged") : h("span.quiet", {}, "No longer used"));
  return h("li.card", {}, h("div.names", {}, name(term), h("span.quiet", {}, "→"), name(into)),
    h("div.cluster", {}, h("span.quiet", {}, REASONS[proposed.reason] ?? proposed.reason), actions));
}

/** A name that is only the last part of a term may be meant all the same, so a second Add adds it. */
function addForm() {
  const note = h("p.note", { role: "status", hidden: true });
  const say = (text) => Object.assign(note, { textContent: text, hidden: !text });
  async function onsubmit(event) {
    event.preventDefault();
    const { about } = Object.fromEntries(new FormData(form));
    const term = form.term.value.split("|").map((level) => level.trim()).join("|");
    const [{ term: old, fit } = {}] = matchingTerms(term);
    if (fit === Fit.EXACT && !about) return say(`${quoted(term)} is ${termKey(old) === termKey(term) ? "a term already" : `another name of ${quoted(old)}`}.`);
    if (fit !== Fit.EXACT && flawOf(term)) return say(`${flawOf(term)}.`);
    if (fit === Fit.LEAF && note.hidden) return say(`${quoted(term)} is there already, as ${quoted(old)}. Add it again if you mean another term.`);
    form.reset();
    say("");
    const what = fit === Fit.EXACT ? `Describe ${quoted(old)}` : `Add the term ${quoted(term)}`;
    if (!(await edit(what, { action: "add", term, about }))) form.term.value ||= term;
  }
  const form = h("form.cluster.end", { onsubmit, oninput: () => say("") },
    h("input", { name: "term", required: true, placeholder: "New term", "aria-label": "New term", "data-key": "t", autocomplete: "off" }),
    h("input", { name: "about", placeholder: "What it shows (optional)", "aria-label": "What it shows", autocomplete: "off" }),
    h("button", {}, "Add"));
  return [form, note];
}
