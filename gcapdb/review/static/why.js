// The tagged images, and the regions, that a term came through.

import { decide } from "./collection.js";
import { $, count, fill, h, link, percent, quoted } from "./dom.js";
import { busy, empty, failed, fileName, mark, picture, searchLink, tagList, verdictOn } from "./parts.js";
import { ask, latestOnly } from "./server.js";

const MARKED = 3;
const load = latestOnly((image, term) => ask("why", { image, term }));
const isPart = (box) => box && (box[2] - box[0]) * (box[3] - box[1]) < 1;

export async function showWhy(image, term) {
  const dialog = $("#why");
  const [actions, body] = [h("div.cluster"), h("div.body", {}, busy("Tracing the walk"))];
  const close = h("button", { autofocus: true, onclick: () => dialog.close() }, "Close");
  fill(dialog, h("div.toolbar", {}, h("h2", {}, `Why ${quoted(term)}?`), h("div.cluster.end", {}, actions, close)), body);
  dialog.showModal();
  try {
    const answer = await load(image, term);
    if (!answer) return;
    const [tile] = answer.tiles;
    fill(actions, verdictButtons(tile, answer.term));
    fill(body, answer.evidence.length || Object.keys(answer.besides).length ? evidence(tile, answer) : empty("No evidence", "No walk from this image reaches the term."));
  } catch (error) {
    fill(body, failed(error));
  }
}

function verdictButtons(tile, term) {
  const button = (name, label, key, verdict, verb) => h(name, {
    "data-key": key,
    onclick() {
      $("#why").close();
      decide([tile.id], term, verdict, verb);
    },
  }, label);
  if (![undefined, "rejected"].includes(verdictOn(tile, term))) return button("button", "Remove tag", "r", "rejected", "Removed");
  return [button("button.primary", "Accept", "a", "accepted"), button("button", "Reject", "r", "rejected")];
}

function evidence(tile, { term, evidence, others, besides }) {
  const rest = [...evidence.map((each) => each.share), ...Object.values(besides)].reduce((left, share) => left - share, 1);
  return [
    besides.name && h("p", {}, `${percent(besides.name)} of the score came from how well the picture matches the name ${quoted(term)}.`),
    besides.shoot && h("p", {}, `Other images of the same shoot have ${quoted(term)}, which is taken for an event.`),
    evidence.length > 0 && h("p.quiet", {}, "Each pair shows ", h("bdi", {}, tile.id), ` beside an image tagged ${quoted(term)}, `,
      "with that image’s share of the score. Boxes of one colour are regions that matched."),
    h("div.pairs", {}, evidence.map((match) => pair(tile, match))),
    h("p.quiet", {}, others > 0 && `The other ${percent(rest)} came through ${count(others, "more image")}. `,
      h("a", { href: link("term", { term }) }, `See every candidate for ${quoted(term)}`)),
  ];
}

function pair(tile, match) {
  const parts = match.pairs.filter((each) => isPart(each.box) || isPart(each.match_box)).slice(0, MARKED);
  const whole = match.pairs.find((each) => each.box && !isPart(each.box) && !isPart(each.match_box));
  const marks = (side) => parts.map((each, n) => each[side] && mark(each[side], `span.colour-${n}`));
  return h("figure.card", {},
    h("div.sides", {}, picture(tile, { marks: marks("box") }), searchLink(match, picture(match, { marks: marks("match_box") }))),
    h("figcaption", {},
      h("div.caption", {}, h("strong", {}, percent(match.share)), fileName(match)),
      tagList(match.tags),
      h("div.legend.quiet", {},
        whole && h("span", {}, `whole image ${percent(whole.share)}`),
        parts.map((each, n) => h(`span.swatch.colour-${n}`, {}, percent(each.share))))));
}
