"""Terms are text: when two spellings are one term, and which term a query means."""

import difflib
import unicodedata
from collections.abc import Sequence

from gcapdb.errors import InputError

LEVEL = "|"  # between the parts of a hierarchical term, as in 'Trip|2024|Föhr'


def term_name(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def term_key(text: str) -> str:
    return unicodedata.normalize("NFC", term_name(text).casefold())


def find_term(text: str, keys: Sequence[str]) -> int:
    """The position of the term that `text` spells, in full or by its last part alone."""
    key = term_key(text)
    if key in keys:
        return keys.index(key)
    leaves = {k: k.rpartition(LEVEL)[2].strip() for k in keys}
    matches = [k for k, leaf in leaves.items() if leaf == key]
    if len(matches) == 1:
        return keys.index(matches[0])
    if matches:
        raise InputError(f"{text!r} could be {_either(matches)}. Give the whole term.")
    close = difflib.get_close_matches(key, {*keys, *leaves.values()})
    hint = f" Did you mean {_either(close)}?" if close else ""
    raise InputError(f"{text!r} is not a term in this collection.{hint}")


def _either(terms: Sequence[str]) -> str:
    return " or ".join(map(repr, terms))
