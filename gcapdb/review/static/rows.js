// A stack's terms as rows to accept or reject.
//
// Rows hold still. A decided row stays in its place and shows its verdict, so that what a press
// does never depends on how fast the server is.

import { currentKey, currentName, isTerm } from "./vocabulary.js";
import { pass, settle } from "./cursor.js";
import { accept, allow, confirm, reject } from "./decisions.js";
import { all, fill, h, setVariables } from "./dom.js";
import { termLabel } from "./parts.js";
import { follow, standing } from "./photos.js";
import { percent, quoted } from "./text.js";
import { showWhy } from "./why.js";

const UNSEEN_MS = 500; // a row that has only just appeared takes no press

/** The list has the methods below, which change its rows. */
export function termRows(ids) {
  const list = h("ul.rows");
  const rows = () => all(".row", list);
  const rowOf = (term) => rows().find((row) => currentKey(row.dataset.term) === currentKey(term));
  const isOpen = (row) => standing(ids, row.dataset.term).state === "open";
  const build = (entry) => termRow(ids, entry);

  return Object.assign(list, {
    has: (term) => Boolean(rowOf(term)),
    entries: () => rows().map((row) => row.entry),

    /** Entries are {term, confidence}. Accepting a `doubted` tag confirms it. */
    replace(entries) {
      const distinct = new Map(entries.map((entry) => [currentKey(entry.term), { ...entry, term: currentName(entry.term) }]));
      fill(list, [...distinct.values()].map(build));
    },

    /** A row for a term that a person has just typed. */
    add(term) {
      if (!rowOf(term)) list.append(build({ term }));
    },

    /** Fresh suggestions take free rows, and with `displace` those of terms that no longer fit. */
    merge(entries, { room, displace }) {
      const fresh = new Set(entries.map(({ term }) => rowOf(term)));
      const unwanted = () => rows().filter((row) => isOpen(row) && !fresh.has(row));
      for (const row of unwanted()) if (!isTerm(row.dataset.term)) row.remove();
      const outdated = displace ? unwanted() : [];
      for (const entry of entries) {
        if (rowOf(entry.term)) {
          rowOf(entry.term).rate(entry);
          continue;
        }
        const row = build({ ...entry, appeared: performance.now() });
        if (rows().length < room) list.append(row);
        else outdated.pop()?.replaceWith(row);
      }
      settle();
    },
  });
}

function termRow(ids, { term, confidence, doubted, appeared = -Infinity }) {
  const button = (name, label, key, decide) => h(`button.icon.${name}`, {
    tabindex: -1, title: `${label} (${key.toUpperCase()})`, "aria-label": `${label} ${term}`, "data-key": key,
    onclick() {
      if (performance.now() < appeared + UNSEEN_MS) return;
      decide([ids], term);
      pass(term);
    },
  });
  const note = h("span.share");
  const again = h("button.text", { tabindex: -1, title: "Let it be suggested again", onclick: () => allow([ids], term) }, "allow");
  const row = h(appeared > 0 ? "li.row.choice.fresh" : "li.row.choice", { "data-term": term },
    h("button.term", { tabindex: -1, title: `Why ${quoted(term)}? (W)`, "data-key": "w", onclick: () => showWhy(ids, term) }, termLabel(term)),
    note, button("accept", "Accept", "a", doubted ? confirm : accept), button("reject", "Reject", "r", reject));

  function draw() {
    const { state, some, pending } = standing(ids, term);
    const chance = confidence === null ? "guess" : confidence && percent(confidence);
    row.dataset.state = state;
    row.entry = { term, confidence };
    row.classList.toggle("pending", pending);
    setVariables(row, { share: confidence ?? 0 });
    fill(note, { open: chance, tagged: some, rejected: again }[state]);
  }

  row.rate = (entry) => {
    ({ confidence } = entry);
    draw();
  };
  return follow(row, ids, draw);
}
