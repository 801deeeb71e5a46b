"""Which character divides the tags of a cell, and the tags that a cell holds."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from gcapdb.errors import InputError
from gcapdb.vocabulary import LEVEL, shown, term_key

_LIST = re.compile(r"""(?=.*\]\Z)\[\s*+(["'\]]|[-\d][^,]*+,)""", re.DOTALL)  # but not '[draft]'
_COMMA = re.compile(r"(?<!\d),|,(?!\d)")  # not the one in '1,5'


def split_tags(cell: str, separator: str) -> list[str]:
    """A cell is tags between separators or line ends, or a list as JSON or Python writes one."""
    if _LIST.match(cell):
        return _listed(cell)
    return [tag for line in cell.split("\n") for tag in line.split(separator)]


def choose_separator(cells: Sequence[str], one_each: bool = False) -> str:
    """A semicolon, unless the cells have none and show that another character is in use.

    `one_each` says that the table has a row or a column for each tag.
    """
    texts = [cell for cell in cells if cell and not _LIST.match(cell)]
    if any(";" in text or "\n" in text for text in texts):
        return ";"
    for separator, divides in ((",", _commas_divide), (LEVEL, _bars_divide)):
        several = [t for t in texts if (_COMMA.search(t) if separator == "," else separator in t)]
        if not several or (one_each and (separator == LEVEL or 2 * len(several) <= len(texts))):
            continue
        verdict = divides(several, texts)
        if verdict is None:
            raise _unclear(several[0], separator)
        if verdict:
            return separator
    if not one_each:
        _refuse_other_lists(set(texts))
    return ";"


def _refuse_other_lists(texts: set[str]) -> None:
    for separator in ("\t", "；", "，", "、", " / ", "/", " "):
        several = sorted(text for text in texts if separator in text)
        if not several:
            continue
        # A few words in many combinations are lists, not that many different terms.
        combined = len(texts) > len(_parts(list(texts), separator))
        if combined or (separator not in ("/", " ") and 2 * len(several) >= len(texts)):
            raise _unclear(several[0], separator)


def _commas_divide(several: list[str], texts: list[str]) -> bool | None:
    names = all(_is_name(text) for text in several)  # as 'Smith, John' is
    if not names or _crossing(several, ","):
        return True
    if _parts(several, ",") & {term_key(text) for text in texts}:
        return None
    return False if 2 * len(several) <= len(texts) or len(set(several)) == 1 else None


def _is_name(text: str) -> bool:
    return text.count(", ") == text.count(",") == 1 and not any(
        part[:1].islower() for part in text.split(", ")
    )


def _bars_divide(several: list[str], texts: list[str]) -> bool | None:
    """In a hierarchy a part keeps its level, and the few roots recur."""
    lower = all(text.islower() for text in several)
    if _crossing(several, LEVEL):
        return True if lower or 2 * len(several) > len(texts) else None
    if _later_parts(several, LEVEL) & {term_key(text) for text in texts}:
        return True if lower else None
    roots = {term_key(text.partition(LEVEL)[0]) for text in several}
    usual = len(roots) > 1 and 2 * len(several) > len(texts)
    return None if (lower or usual) and len(roots) == len(set(several)) else False


def _crossing(texts: list[str], separator: str) -> bool:
    """Whether some part comes first in one cell and later in another."""
    firsts = {term_key(text.partition(separator)[0]) for text in texts}
    return bool(firsts & _later_parts(texts, separator))


def _later_parts(texts: list[str], separator: str) -> set[str]:
    return _parts([text.partition(separator)[2] for text in texts], separator)


def _parts(texts: list[str], separator: str) -> set[str]:
    return {term_key(part) for text in set(texts) for part in text.split(separator)} - {""}


def _unclear(cell: str, separator: str) -> InputError:
    return InputError(
        f"{shown(cell)} may be one tag or several. "
        f"Give --separator {separator!r} to split it, or --separator ';' to keep it whole."
    )


def _listed(cell: str) -> list[str]:
    try:
        try:
            values = json.loads(cell, parse_float=str, parse_int=str)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                values = ast.literal_eval(cell) if len(cell) < 2**17 else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        values = None
    return tag_texts(values if isinstance(values, list) else [cell, None])


def tag_texts(values: list[Any]) -> list[str]:
    if not all(type(value) in (str, int) for value in values):
        raise InputError('the tags are not a plain list of texts, such as ["sky", "1.10"]')
    return [str(value) for value in values]
