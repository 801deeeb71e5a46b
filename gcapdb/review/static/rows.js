// A stack's terms as rows to accept or reject. A likely term comes ticked, which stores nothing until
// the stack is confirmed. A person's own tick or untick is a decision at once.
//
// Rows hold still. A decided row stays in its place and shows its verdict, so that what a press
// does never depends on how fast the server is.

import { currentKey, currentName, isTerm } from "./vocabulary.js";
import { pass, put, settle } from "./cursor.js";
import { accept, allow, confirm, reject } from "./decisions.js";
import { all, fill, h, setVariables } from "./dom.js";
import { termLabel } from "./parts.js";
import { follow, isReviewed, standing } from "./photos.js";
import { LIKELY } from "./suggestions.js";
import { percent, quoted } from "./text.js";
import { showWhy } from "./why.js";

const UNSEEN_MS = 500; // a row that has only just appeared, or changed its tick, takes no press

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
    ticked: () => rows().filter((row) => row.matches(".proposed")).map((row) => row.dataset.term),
    isChanging: () => rows().some((row) => row.isUnseen() && row.reticked),

    /** Entries are {term, confidence}. Accepting a `doubted` tag confirms it. */
    replace(entries) {
      const distinct = new Map(entries.map((entry) => [currentKey(entry.term), { ...entry, term: currentName(entry.term) }]));
      fill(list, [...distinct.values()].map(build));
    },

    /** A row for a term that a person has just typed. */
    add(term) {
      if (!rowOf(term)) list.append(build({ term }));
    },

    /** Fresh suggestions take free rows, and with `displace` those of terms that no longer fit. A likely one always gets a row. */
    merge(entries, { room, displace }) {
      const fresh = new Set(entries.map(({ term }) => rowOf(term)));
      const unwanted = () => rows().filter((row) => isOpen(row) && !fresh.has(row));
      for (const row of unwanted()) if (!isTerm(row.dataset.term)) row.remove();
      const outdated = displace ? unwanted() : [];
      for (const row of unwanted()) row.rate({ confidence: row.entry.confidence && undefined });
      for (const entry of entries) {
        if (rowOf(entry.term)) rowOf(entry.term).rate(entry);
        else if (rows().length >= room && outdated.length) outdated.pop().replaceWith(build(entry).appear());
        else if (rows().length < room || entry.confidence >= LIKELY) list.append(build(entry).appear());
      }
      settle();
    },
  });
}

function termRow(ids, { term, confidence, doubted }) {
  let appeared = -Infinity;
  const button = (name, label, key, decide) => h(`button.icon.${name}`, {
    tabindex: -1, title: `${label} (${key.toUpperCase()})`, "aria-label": `${label} ${term}`, "data-key": key,
    onclick() {
      if (row.isUnseen()) return;
      decide([ids], term);
      pass(term);
    },
  });
  const note = h("span.share");
  const again = h("button.text", { tabindex: -1, title: "Let it be suggested again", onclick: () => allow([ids], term) }, "allow");
  const tick = h("button.tick", {
    tabindex: -1, role: "checkbox", title: "Tick or untick (Space)", "aria-label": `Has ${term}`, "data-key": " ",
    onclick() {
      if (row.isUnseen()) return;
      (tick.ariaChecked === "true" ? reject : accept)([ids], term);
      put({ term });
    },
  });
  const row = h("li.row.choice", { "data-term": term }, tick,
    h("button.term", { tabindex: -1, title: `Why ${quoted(term)}? (W)`, "data-key": "w", onclick: () => showWhy(ids, term) }, termLabel(term)),
    note, button("accept", "Accept", "a", doubted ? confirm : accept), button("reject", "Reject", "r", reject));

  function draw() {
    const { state, some, pending, unreviewed } = standing(ids, term);
    const proposed = state === "open" && confidence >= LIKELY && !ids.every(isReviewed);
    const chance = confidence === null ? "guess" : confidence && percent(confidence);
    row.dataset.state = state;
    row.entry = { term, confidence };
    tick.ariaChecked = proposed || state === "tagged";
    for (const [name, on] of Object.entries({ pending, unreviewed, proposed })) row.classList.toggle(name, on);
    setVariables(row, { share: confidence ?? 0 });
    fill(note, { open: chance, tagged: some || (unreviewed && "unreviewed"), rejected: again }[state]);
  }

  row.isUnseen = () => performance.now() < appeared + UNSEEN_MS;
  row.appear = (reticked = confidence >= LIKELY) => {
    [appeared, row.reticked] = [performance.now(), reticked];
    row.animate({ opacity: [0, 1] }, { id: "appear", duration: UNSEEN_MS });
    return row;
  };
  row.rate = (entry) => {
    const before = tick.ariaChecked;
    ({ confidence } = entry);
    draw();
    if (tick.ariaChecked !== before) row.appear(true);
  };
  return follow(row, ids, draw);
}
