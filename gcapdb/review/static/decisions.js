// A person's decisions on stacks of photos. Each shows at once, and repeating one changes nothing.

import { place } from "./cursor.js";
import { toast } from "./notices.js";
import { post } from "./outbox.js";
import { isReviewed, isTag, standing, termsOf, verdictOn } from "./photos.js";
import { count, fileOf, photosIn, quoted } from "./text.js";
import { currentKey } from "./vocabulary.js";

const isUnsaid = (verdict) => verdict === null || verdict === "unreviewed";
const isLacking = (verdict) => !isTag(verdict) || verdict === "unreviewed";
const named = (images, photos) => (photos === 1 ? fileOf(images[0]) : count(photos, "photo"));

/** `stacks` are lists of ids. A frame on which the term was rejected stays so, unless all are. */
export function accept(stacks, term) {
  const frames = (ids) => {
    const open = ids.filter((id) => verdictOn(id, term) !== "rejected");
    return open.length ? open : ids;
  };
  return decide("Accept", stacks.map(frames), [term], "accepted", isLacking);
}

/** Keeping a tag does not spread it to the frames that lack it. */
export function confirm(stacks, term) {
  const frames = (ids) => {
    const { tagged } = standing(ids, term);
    return tagged.length ? tagged : ids;
  };
  return decide("Keep", stacks.map(frames), [term], "accepted");
}

export const tag = (stacks, terms) => decide("Add", stacks, terms, "user", isLacking);
export const reject = (stacks, term) => decide("Reject", stacks, [term], "rejected");
export const remove = (stacks, term) => decide("Remove", stacks, [term], "rejected");
export const allow = (stacks, term) => decide("Allow", stacks, [term], null, (now) => now === "rejected");

/**
 * Says that a stack has all its tags, in one step. Its `ticked` suggestions and its unreviewed tags
 * are accepted. Given `instead`, those terms are, and the others are rejected. A person's verdicts stay.
 */
export function complete(ids, ticked, instead) {
  const wanted = instead && new Set(instead.map(currentKey));
  const reverts = ids.flatMap((image) => {
    const terms = [...ticked, ...termsOf([image], (verdict) => verdict === "unreviewed"), ...(instead ?? [])];
    return [...new Map(terms.map((term) => [currentKey(term), { image, term, verdict: verdictOn(image, term) }])).values()];
  }).filter(({ verdict }) => isUnsaid(verdict));
  const decisions = reverts.map((pair) => ({ ...pair, verdict: !wanted || wanted.has(currentKey(pair.term)) ? "accepted" : "rejected" }));
  const reviewed = ids.filter((id) => !isReviewed(id));
  const what = `Confirm ${named(ids, photosIn(ids))}`;
  if (decisions.length || reviewed.length) post({ route: "decide", body: { decisions }, what, images: ids, reverts, reviewed, place: place() });
}

function decide(verb, stacks, terms, verdict, isNeeded = (now) => now !== verdict) {
  const pairs = [...new Set(stacks.flat())].flatMap((image) => terms.map((term) => ({ image, term })));
  const reverts = pairs
    .map(({ image, term }) => ({ image, term, verdict: verdictOn(image, term) }))
    .filter((before) => isNeeded(before.verdict));
  if (!reverts.length) return Promise.resolve(true);

  const images = [...new Set(reverts.map(({ image }) => image))];
  const photos = stacks.reduce((sum, ids) => sum + photosIn(ids), 0);
  const what = `${verb} ${terms.map(quoted).join(", ")} on ${named(images, photos)}`;
  const decisions = reverts.map((pair) => ({ ...pair, verdict }));
  if (stacks.length > 1) toast(what);
  return post({ route: "decide", body: { decisions }, what, images, reverts, place: { ...place(), term: terms[0] } });
}
