"""Which character divides the tags of a cell.

A cell is read by what the rows down to its own show, or else by the first row below that settles
the doubt. So a row that is added never changes how another is read: at most, it makes gcapdb ask.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from gcapdb.errors import InputError
from gcapdb.sources.spill import DiskSet
from gcapdb.vocabulary import LEVEL, TAG_LIST, shown, term_key

_COMMA = re.compile(r"(?<!\d),|,(?!\d)")  # not the one in '1,5'
_FEW = 5  # one cell like 'Smith, John' in more than this many is a name
_PROOF = 3  # cells whose parts change places, which overrule the rows above. Fewer raise a doubt


def own_separator(cell: str) -> str:
    """The separator of a cell that is read alone. If in doubt, it is one tag."""
    return "," if _mark(cell) == "," and not _is_name(cell) else ";"


def choose_separators(
    rows: Iterable[tuple[str, Sequence[str]]], *, alone: bool, hierarchical: bool
) -> Callable[[str], str]:
    """Gives the separator of each cell. A row is an image and its tags cells.

    With `alone`, each cell has its own separator, and the other rows can only raise a doubt.
    """
    column = _Column(hierarchical)
    # For each of a mark's texts, whether the mark divides it. Those beyond the end are waiting.
    divided = {mark: bytearray() for mark in column.parts}
    proven: set[str] = set()

    def separator(cell: str) -> str:
        mark = _mark(cell)
        if mark not in divided or TAG_LIST.match(cell):
            return ";"
        if mark in proven:
            return mark
        if alone:
            return own_separator(cell)
        position = column.parts[mark].texts.position(cell)
        return mark if position is not None and divided[mark][position] else ";"

    def waiting(mark: str) -> int:
        return 0 if alone else len(column.parts[mark].texts) - len(divided[mark])

    for image, cells in rows:
        for cell in cells:
            column.add(image, cell)
        proven.update(filter(column.proves, divided))
        for mark in divided:
            if (count := waiting(mark)) and (divides := column.divides(mark)) is not None:
                divided[mark] += bytes([divides]) * count
        if column.separator == ";":
            return separator  # from here on commas and bars are inside tags, and raise no doubt
    for mark, parts in column.parts.items():
        if mark in proven:
            continue
        if waiting(mark):
            raise _unclear(next(islice(parts.texts, len(divided[mark]), None)), mark)
        for cell in parts.texts:
            if column.contradicts(cell, mark) and separator(cell) == ";":
                raise _unclear(cell, mark)
    barred = LEVEL in proven or any(divided[LEVEL])
    if not (column.separator or column.one_each() or hierarchical or barred):
        _refuse_other_lists(column.texts)
    return separator


@dataclass
class _Parts:
    """The parts of the cells that have one mark, by their place in the cell."""

    cells: int = 0
    texts: DiskSet = field(default_factory=DiskSet)
    first: set[str] = field(default_factory=set)
    later: set[str] = field(default_factory=set)
    lower: bool = True  # no cell has a capital
    crossing: int = 0  # cells with a part that is first in one cell and later in another
    single: bool = False  # a later part is also a whole cell


class _Column:
    """What the tags cells so far show about the way they are written."""

    def __init__(self, hierarchical: bool) -> None:
        self.separator = ""  # of the first cell that is plainly a list
        self.texts = DiskSet()  # until there is a separator
        self._hierarchical = hierarchical
        self._cells = 0
        self._singles: set[str] = set()
        self._lower = False  # whether some single tag is in lower case
        self._images = DiskSet()
        self._pairs = DiskSet()
        self.parts = {",": _Parts(), LEVEL: _Parts()}

    def add(self, image: str, cell: str) -> None:
        if not cell or TAG_LIST.match(cell):
            return
        mark = _mark(cell)
        self._cells += 1
        if not self.separator:
            self.texts.add(cell)
        self._images.add(image)
        self._pairs.add(f"{len(image)}:{image}{cell}")
        if mark == ";":
            self.separator = self.separator or ";"
        elif mark:
            self._add_parts(self.parts[mark], cell, mark)
        else:
            self._singles.add(key := term_key(cell))
            self._lower |= cell[0].islower()
            for parts in self.parts.values():
                parts.single |= key in parts.later

    def _add_parts(self, parts: _Parts, cell: str, mark: str) -> None:
        first, *others = map(term_key, cell.split(mark))
        later = set(others) - {""}
        parts.cells += 1
        parts.texts.add(cell)
        parts.first.add(first)
        parts.later |= later
        parts.lower &= cell.islower()
        parts.crossing += first in parts.later or not later.isdisjoint(parts.first)
        parts.single |= not later.isdisjoint(self._singles)
        if mark == "," and (parts.crossing or not _is_name(cell)):
            self.separator = self.separator or ","

    def one_each(self) -> bool:
        """Whether the table has a row or a column for each tag."""
        return len(self._pairs) > 1.1 * len(self._images)

    def divides(self, mark: str) -> bool | None:
        """Whether `mark` is between tags rather than inside one. None if that is still unclear."""
        parts = self.parts[mark]
        usual = 2 * parts.cells > self._cells
        if self._inside_tags(mark):
            return False
        if mark == ",":
            if self.separator:
                return True
            # Among tags in lower case, capitals show a name.
            rare = _FEW * parts.cells < self._cells or (self._lower and not usual)
            return False if rare and not parts.single else None
        # In a hierarchy a part keeps its level, and the few roots recur.
        if parts.crossing or parts.single:
            return True if parts.lower or (parts.crossing and usual) else None
        roots = len(parts.first)
        return (
            None if (parts.lower or (usual and roots > 1)) and roots == len(parts.texts) else False
        )

    def proves(self, mark: str) -> bool:
        """Whether the whole column plainly holds lists, such as 'Action|Comedy'."""
        parts = self.parts[mark]
        usual = 2 * parts.cells > self._cells
        return parts.crossing >= _PROOF and usual and not self._inside_tags(mark)

    def contradicts(self, cell: str, mark: str) -> bool:
        """Whether the parts of a cell that was kept whole turn out to change places, as tags do."""
        parts = self.parts[mark]
        moving = (key in parts.first and key in parts.later for key in _parts([cell], mark))
        return not self._inside_tags(mark) and (any(moving) or parts.crossing >= _PROOF - 1)

    def _inside_tags(self, mark: str) -> bool:
        if mark == LEVEL:
            return bool(self.separator) or self._hierarchical or self.one_each()
        rare = 2 * self.parts[mark].cells <= self._cells
        return self.separator == ";" or (rare and self.one_each())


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


def _refuse_other_lists(texts: DiskSet) -> None:
    for separator in ("\t", "；", "，", "、", " / ", "/", " "):
        several = sum(separator in text for text in texts)
        if not several:
            continue
        # A few words in many combinations are lists, not that many different terms.
        combined = len(texts) > len(_parts(texts, separator))
        if combined or (separator not in ("/", " ") and 2 * several >= len(texts)):
            raise _unclear(min(text for text in texts if separator in text), separator)


def _parts(texts: Iterable[str], separator: str) -> set[str]:
    return {term_key(part) for text in texts for part in text.split(separator)} - {""}


def _unclear(cell: str, separator: str) -> InputError:
    return InputError(
        f"{shown(cell)} may be one tag or several. "
        f"Give `separator={separator!r}` to split it, or `separator=';'` to keep it whole."
    )
