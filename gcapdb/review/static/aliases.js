// A term that was renamed or merged keeps its old name as an alias. A view that was loaded before
// the change, an address or a person may still use that name.

import { termKey } from "./text.js";

let terms = new Map();

/** `pairs` are [alias, term]. */
export function setAliases(pairs) {
  terms = new Map(pairs.map(([alias, term]) => [termKey(alias), term]));
}

export const currentName = (name) => terms.get(termKey(name)) ?? name;

/** The same for all names and spellings of one term. */
export const currentKey = (name) => termKey(currentName(name));
