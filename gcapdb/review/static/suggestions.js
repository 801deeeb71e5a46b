// Asking for suggestions, and saying why there are none.

import { collection } from "./collection.js";
import { h } from "./dom.js";
import { askPhotos } from "./photos.js";
import { link } from "./router.js";
import { sentence } from "./text.js";

export const LIKELY = 0.5;
const [FEWEST, UNLIKELY] = [5, 2]; // that are offered in all, and beyond the likely ones

const known = new Map();
const offered = (all) => all.slice(0, Math.max(FEWEST, UNLIKELY + all.findLastIndex(({ confidence }) => confidence >= LIKELY) + 1));

/** The latest {suggestions, reason, calibrated} that came for a photo, if any did. */
export const suggestionsFor = (id) => known.get(id);

export const isUpToDate = (id) => known.get(id)?.revision === collection.revision;

export async function loadSuggestions(images) {
  const { revision } = collection;
  const { tiles, calibrated } = await askPhotos("cards", { images });
  for (const { id, suggestions, reason } of tiles) known.set(id, { suggestions: offered(suggestions), reason, calibrated, revision });
}

export function nothingToSuggest(id) {
  const reason = known.get(id)?.reason?.replace(/\. Tag it.*/, "") ?? (collection.terms.length ? "no term fits it" : "no photo has a tag yet");
  return h("p.none.quiet", {}, `Nothing to suggest. ${sentence(reason)} `,
    "Type a tag, or ", h("a", { href: link("search", { image: id }), tabindex: -1 }, "tag it with its look-alikes"), ".");
}
