"""Which character divides the tags of a cell.

A list has one separator: the first of ; , and | that its cells have between tags, and not inside a
name or a hierarchical term. All cells count alike, so their order cannot matter.
"""

import re
from collections import Counter
from collections.abc import Iterable

from gcapdb.errors import InputError
from gcapdb.vocabulary import LEVEL, TAG_LIST, shown, split_tags, term_key

_COMMA = re.compile(r"(?<!\d),|,(?!\d)")  # not the one in '1,5'
_RARE = 0.2  # cells like 'Smith, John' are names if their share is below this
_PROOF = 3  # cells whose parts change places. Fewer may be a hierarchy that uses a word twice


def split_cell(cell: str, separator: str, alone: bool) -> list[str]:
    """A cell that is read `alone`, as a JSON row's is, may have commas in a list without them."""
    mark = _mark(cell)
    own = alone and mark == "," and not _is_name(cell)
    return split_tags(cell, mark if own or mark == separator else ";")


def list_separator(texts: Iterable[str], *, one_each: bool, hierarchical: bool, alone: bool) -> str:
    """The separator of these cells. It is a semicolon if each cell is one tag.

    `one_each` says that an image may have several cells. With `alone`, each cell has a meaning by
    itself, which holds unless other cells speak against it.
    """
    cells: dict[str, Counter[str]] = {mark: Counter() for mark in (";", ",", LEVEL, "")}
    for text in texts:
        if text and not TAG_LIST.match(text):
            cells[_mark(text)][text] += 1
    found = ";" if cells[";"] else ""
    for mark in ",", LEVEL:
        signs = _Signs(cells, mark)
        inside = (one_each and not signs.usual) if mark == "," else (one_each or hierarchical)
        if inside or not cells[mark]:
            continue
        divides = signs.alone() if alone else signs.commas() if mark == "," else signs.bars()
        if not found:
            doubt = divides is None
            found = mark if divides else ""
        else:  # a few stray cells are single tags, but a second way of writing lists is a doubt
            many = cells[mark].total() >= cells[found].total()
            doubt = not alone and bool(signs.moved or many) and bool(divides or signs.plain)
        if doubt:
            raise _unclear(min(signs.moved or cells[mark]), mark)
        if alone and signs.plain:
            return found or ";"
    if not (found or one_each or hierarchical):
        _refuse_other_lists([text for each in cells.values() for text in each])
    return found or ";"


class _Signs:
    """Whether the cells that have one mark are lists. Each verdict is None if it is unclear."""

    def __init__(self, cells: dict[str, Counter[str]], mark: str) -> None:
        self.texts, self.singles = cells[mark], cells[""]
        self.share = self.texts.total() / max(sum(each.total() for each in cells.values()), 1)
        self.usual = self.share > 0.5
        self.plain = {text for text in self.texts if mark == "," and not _is_name(text)}
        # Tags change places from cell to cell, or stand alone. A name's or a path's parts do not.
        self.starts, singles = _keys(t.partition(mark)[0] for t in self.texts), _keys(self.singles)
        self.moved = [text for text in self.texts if _keys(text.split(mark)[1:]) & self.starts]
        self.shared = any(_keys(text.split(mark)[1:]) & singles for text in self.texts)
        self.proven = self.usual and len(self.moved) >= _PROOF

    def commas(self) -> bool | None:
        lower = any(text[0].islower() for text in self.singles)  # then capitals show a name
        names = (self.share < _RARE or (lower and not self.usual)) and not self.shared
        if self.moved or 2 * len(self.plain) > len(self.texts) or (self.plain and not names):
            return True
        return False if names and not self.plain else None

    def bars(self) -> bool | None:
        lower = all(map(str.islower, self.texts))
        if self.moved or self.shared:
            return True if lower or self.proven else None
        if len(self.starts) < len(self.texts):
            return False  # the few roots of a hierarchy recur
        return None if lower or (self.usual and len(self.texts) > 1) else False

    def alone(self) -> bool | None:
        if self.proven:
            return True
        return False if self.plain.issuperset(self.moved) else None


def _keys(texts: Iterable[str]) -> set[str]:
    return set(map(term_key, texts)) - {""}


def _mark(cell: str) -> str:
    """The character that may divide the cell: the first that it has of ; , and |."""
    if ";" in cell or "\n" in cell:
        return ";"
    return "," if _COMMA.search(cell) else LEVEL if LEVEL in cell else ""


def _is_name(text: str) -> bool:
    """Whether it is written as 'Smith, John' is."""
    return text.count(", ") == text.count(",") == 1 and not any(
        part[:1].islower() for part in text.split(", ")
    )


def _refuse_other_lists(texts: list[str]) -> None:
    for mark in ("\t", "；", "，", "、", " / ", "/", " "):
        if marked := [text for text in texts if mark in text]:
            # A few words in many combinations are lists, not that many different terms.
            combined = len(texts) > len(_keys(part for text in texts for part in text.split(mark)))
            if combined or (mark not in ("/", " ") and 2 * len(marked) >= len(texts)):
                raise _unclear(min(marked), mark)


def _unclear(cell: str, separator: str) -> InputError:
    return InputError(
        f"{shown(cell)} may be one tag or several. "
        f"Give `separator={separator!r}` to split it, or `separator=';'` to keep it whole."
    )
