// The names of the collection's terms. One that was renamed or merged keeps its old name as an
// alias. A view that was loaded before the change, an address or a person may still use that name.

import { termKey } from "./text.js";

let aliased = new Map();
let keys = new Set();

/** As a summary gives them: `terms` are [term, images], and `aliases` are [alias, term]. */
export function setVocabulary({ terms, aliases }) {
  keys = new Set(terms.map(([term]) => termKey(term)));
  aliased = new Map(aliases.map(([alias, term]) => [termKey(alias), term]));
}

export const currentName = (name) => aliased.get(termKey(name)) ?? name;

/** The same for all names and spellings of one term. */
export const currentKey = (name) => termKey(currentName(name));

export const isTerm = (name) => keys.has(currentKey(name));

/** Why a typed name cannot be a new term, if it cannot. */
export const flawOf = (name) => name.split("|").some((level) => !level.trim()) && "Each level needs a name, as in Animals|Horse";
