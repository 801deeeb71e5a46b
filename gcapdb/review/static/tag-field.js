// The field in which tags are typed. Commas separate them, and the list says what Enter will add.

import { Fit, combobox, matchingTerms, refusal, termOption } from "./complete.js";
import { h } from "./dom.js";
import { termLabel } from "./parts.js";
import { flawOf } from "./vocabulary.js";

/** The term that a text spells, in full or as the last part of just one. */
function known(text) {
  const [best, second] = matchingTerms(text).filter(({ fit }) => fit >= Fit.LEAF);
  return best && (best.fit === Fit.EXACT || !second) ? best : null;
}

export function tagField(label, add) {
  const option = (terms, label, completion) => ({ label, completion, choose: () => add(terms) });
  const asTyped = (term, note) => option([term], [termLabel(term), h("span.quiet", {}, note)]);

  return combobox(label, "t", (text) => {
    const parts = text.split(/[,;]/).map((part) => part.trim());
    const terms = parts.filter(Boolean).map((part) => known(part)?.term ?? part);
    const last = parts.at(-1);
    const before = last ? terms.slice(0, -1) : terms;
    const completions = (wanted, earlier) => matchingTerms(wanted).map((match) =>
      option([...earlier, match.term], termOption(match), [...earlier, match.term].join(", ")));

    if (known(text)) return completions(text, []);
    const flaw = terms.filter((term) => !known(term)).map(flawOf).find(Boolean);
    if (flaw) return [refusal(flaw), ...completions(last, before)];
    if (parts.length === 1) return [asTyped(last, "new"), ...completions(last, [])];
    const several = option(terms, [h("span.chips", {}, terms.map((term) => h("span.chip", {}, termLabel(term)))),
      h("span.quiet", {}, terms.length > 1 && `${terms.length} tags`)]);
    if (known(last)) several.completion = terms.join(", ");
    return [
      terms.length > 0 && several,
      ...completions(text, []),
      ...(known(last) ? [] : completions(last, before)),
      terms.length > 1 && asTyped(text.trim(), "as one tag"),
    ].filter(Boolean);
  });
}
