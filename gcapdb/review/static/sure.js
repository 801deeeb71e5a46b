// When to stop reviewing: how many tags are sure enough to accept, and how that has grown.

import { collection } from "./collection.js";
import { fill, h } from "./dom.js";
import { allSaved } from "./outbox.js";
import { link } from "./router.js";
import { ask, coalesced } from "./server.js";
import { count, number } from "./text.js";

const RECENT = 20; // cards, over which the growth is judged
const FEWEST = 2 * RECENT; // cards, before which a standstill means little
const BARS = 24;

export function sureText({ sure, estimated }) {
  const amount = estimated ? `About ${count(Number(sure.toPrecision(2)), "tag")}` : count(sure, "tag");
  return sure ? `${amount} ${sure === 1 ? "is" : "are"} sure enough to accept.` : "No tags are sure enough to accept.";
}

/** `confirmed()` counts the cards so far. `memory.growth` has the count of sure tags at each, and the line has `update`. */
export function sureLine(filters, memory, confirmed) {
  const line = h("div.sure", { role: "status" });
  const points = (memory.growth ??= []);

  function draw() {
    const now = points.at(-1);
    const most = Math.max(1, ...points.map(({ sure }) => sure));
    const spaced = points.filter((_, n) => (points.length - 1 - n) % Math.ceil(points.length / BARS) === 0);
    const { text, enough } = growth(points);
    fill(line,
      most > 1 && h("span.bars", {}, spaced.map(({ sure, cards }) => h("span", { title: `${number(sure)} after ${count(cards, "card")}`, vars: { share: sure / most } }))),
      h("p", {}, h("strong", {}, sureText(now)), " ", text),
      (now.sure > 0 || collection.unreviewed > 0) && h(enough ? "a.button.primary" : "a.button", { href: link("check", filters) }, now.sure ? "Accept and check" : "Check"));
  }

  line.update = coalesced(async () => {
    await allSaved();
    const [cards, { unreviewed }] = [confirmed(), collection];
    const now = { ...(await ask("sure", filters)), cards, unreviewed };
    // Counts from before tags were accepted or withdrawn together say nothing about the later ones.
    const had = points.at(-1)?.unreviewed;
    if (unreviewed > had || (had && !unreviewed)) points.length = 0;
    while (points.at(-1)?.cards >= cards) points.pop();
    points.push(now);
    draw();
  });
  if (points.length) draw();
  return line;
}

/**
 * It is enough once a card no longer makes even one more tag sure. The count jumps with each new
 * calibration, so that goes by its highest value before the recent cards and among them.
 */
function growth(points) {
  const now = points.at(-1);
  const at = Math.max(points.findLastIndex(({ cards }) => cards <= now.cards - RECENT), 0);
  const [cards, gain] = [now.cards - points[at].cards, now.sure - points[at].sure];
  if (!now.sure || !cards) return { text: h("span.hint", {}, "Correct a card’s ticks, type what it lacks (T), and confirm it (C).") };
  const highest = (some) => Math.max(...some.map(({ sure }) => sure));
  const enough = now.cards >= FEWEST && cards >= RECENT && highest(points.slice(at)) - highest(points.slice(0, at + 1)) < cards && gain < cards;
  const change = gain ? `${now.estimated ? "about " : ""}${number(Math.abs(gain))} ${gain > 0 ? "more" : "fewer"} than` : "as many as";
  return { enough, text: `That is ${change} ${count(cards, "card")} ago.${enough ? " It has stopped growing, so this is a good time to stop." : ""}` };
}
