// The attributes, the tagged images and the regions that a term came through.

import { pass } from "./cursor.js";
import { accept, confirm, reject, remove } from "./decisions.js";
import { $, fill, h } from "./dom.js";
import { busy, failed, fileName, tagLine } from "./parts.js";
import { askPhotos, standing } from "./photos.js";
import { cover, mark, picture } from "./picture.js";
import { link } from "./router.js";
import { latestOnly } from "./server.js";
import { count, fileOf, percent, quoted, sentence } from "./text.js";

const MARKED = 3;
const SLIGHT = 0.005; // a share that is not worth a line
const SAME_BOX = 0.7; // the overlap at which one box would hide another

const load = latestOnly((image, term) =>
  askPhotos("why", { image, term }, ({ tiles, stacked }) => [...tiles, ...stacked.tiles]));

export async function showWhy(ids, term, id = ids[0]) {
  const dialog = $("#why");
  const body = h("div.body", {}, busy("Finding the evidence"));
  const close = h("button", { autofocus: true, onclick: () => dialog.close() }, "Close");
  fill(dialog, h("div.toolbar", {}, h("h2", {}, `Why ${quoted(term)}?`), h("div.cluster.end", {}, verdictButtons(ids, term), close)), body);
  dialog.showModal();
  try {
    const answer = await load(id, term);
    if (answer) fill(body, explanation(id, answer));
  } catch (error) {
    fill(body, failed(error));
  }
}

function verdictButtons(ids, term) {
  const had = standing(ids, term).state === "tagged";
  const button = (name, label, key, decide) => h(name, {
    "data-key": key,
    onclick() {
      $("#why").close();
      decide([ids], term);
      pass(term);
    },
  }, label);
  return had
    ? [button("button", "Keep", "a", confirm), button("button", "Remove", "r", remove)]
    : [button("button.primary", "Accept", "a", accept), button("button", "Reject", "r", reject)];
}

/** For a tag, its look-alikes come first. Where none has the term, the weak evidence is folded away. */
function explanation(id, answer) {
  const { term, alike } = answer;
  const having = alike.filter(({ tags }) => tags.includes(term)).length;
  const doubtful = alike.length > 0 && !having;
  return [
    alike.length > 0 && [
      h("p", {}, "The photo’s own tag is no evidence for it. Of the tagged photos that look most like it, ",
        h("strong", {}, `${having || "none"} ${having > 1 ? "have" : "has"} ${quoted(term)}`), "."),
      h("div.grid.alike", {}, alike.map((tile) => h("div.card", {}, wholeCover(tile.id, answer), tagLine([tile.id])))),
    ],
    doubtful ? h("details", {}, h("summary", {}, "Show the weak evidence for it"), evidenceFor(id, answer)) : evidenceFor(id, answer),
    h("p", {}, h("a", { href: link("search", { term }) }, `See every candidate for ${quoted(term)}`)),
  ];
}

const wholeCover = (match, { stacked }, marks, second) => cover(stacked.stacks.find(({ ids }) => ids.includes(match))?.ids ?? [match], { marks, match, second });

function evidenceFor(id, answer) {
  const { term, evidence, others, parts } = answer;
  if (!parts.length) return h("p", {}, `No other photo with ${quoted(term)} is linked to this one.`);
  const rest = evidence.reduce((left, { share }) => left - share, parts.find(({ kind }) => kind === "image")?.share);
  return [
    h("ul.table.parts", {}, parts.filter(({ share }) => share >= SLIGHT).map((each) => part(each, answer))),
    evidence.length > 0 && h("p.quiet", {},
      `Each pair shows this photo beside one tagged ${quoted(term)}, with that one’s share of the evidence.`,
      evidence.some(({ pairs }) => distinct(pairs).length) && " Boxes of one colour are regions that matched."),
    h("div.pairs", {}, evidence.map((match) => pair(id, match, answer))),
    others > 0 && h("p.quiet", {}, `Another ${percent(rest)} came through ${count(others, "more look-alike")}.`),
  ];
}

/** An attribute's share, and its strongest reason. */
function part({ kind, attribute, share, reason, image, images }, answer) {
  return h("li", {},
    h("strong", { vars: { share } }, `${percent(share)} ${{ image: "picture", name: "name" }[kind] ?? attribute}`),
    h("span", {}, sentence(image ? reason.replace(image, () => fileOf(image)) : reason),
      images > 1 && h("span.quiet", {}, ` And ${count(images - 1, "more photo")}.`)),
    image && wholeCover(image, answer));
}

const area = ([left, top, right, bottom]) => Math.max(right - left, 0) * Math.max(bottom - top, 0);
const isPart = (box) => Boolean(box) && area(box) < 1;

function hides(a, b) {
  if (!isPart(a) || !isPart(b)) return false;
  const shared = area(a.map((edge, n) => (n < 2 ? Math.max : Math.min)(edge, b[n])));
  return shared / (area(a) + area(b) - shared) > SAME_BOX;
}

/** The strongest pairs of regions, without any whose box would lie on a stronger one's. */
function distinct(pairs) {
  const kept = [];
  for (const each of pairs.filter(({ box, match_box }) => isPart(box) || isPart(match_box))) {
    if (!kept.some(({ box, match_box }) => hides(box, each.box) || hides(match_box, each.match_box))) kept.push(each);
  }
  return kept.slice(0, MARKED);
}

function pair(id, match, answer) {
  const { second, match_second } = match.pairs[0] ?? {}; // of clips, the frames that match best
  const pairs = match.pairs.filter((each) => each.second === second && each.match_second === match_second);
  const parts = distinct(pairs);
  const whole = pairs.find(({ box, match_box }) => box && !isPart(box) && !isPart(match_box));
  const marks = (side) => parts.map((each, n) => isPart(each[side]) && mark(each[side], `span.colour-${n}`));
  return h("figure.card", {},
    h("div.sides", {}, picture(id, { marks: marks("box"), second }), wholeCover(match.id, answer, marks("match_box"), match_second)),
    h("figcaption", {},
      h("div.caption", {}, h("strong", {}, percent(match.share)), fileName(match.id)),
      tagLine([match.id]),
      h("div.legend.quiet", {},
        whole && h("span", {}, `whole photo ${percent(whole.share)}`),
        parts.map((each, n) => h(`span.swatch.colour-${n}`, {}, percent(each.share))))));
}
