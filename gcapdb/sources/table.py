"""A table -> items: the tags of each row, and the rows of each image together."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.errors import InputError
from gcapdb.images import FACETS, NUMBERS, Attributes, Item, Problem, attributes_of, by_kind
from gcapdb.progress import log
from gcapdb.sources import OWN_ID, ReadOptions, attribute_value, warn_of_unused
from gcapdb.sources.columns import Columns, Packed, Table, TableRow, choose_columns, read_flag
from gcapdb.sources.folder import Locator
from gcapdb.sources.memory import blob_regions, blobs_in
from gcapdb.vocabulary import LEVEL, TAG_LIST, clean_tags, shown, split_tags, storable, term_key

_EXPORTED = {"image", "tags", "width", "height", "rejected"}  # the headings of `gcapdb export`

_COMMA = re.compile(r"(?<!\d),|,(?!\d)")  # not the one in '1,5'
_RARE = 0.2  # cells like 'Smith, John' are names if their share is below this
_PROOF = 3  # cells whose parts change places. Fewer may be a hierarchy that uses a word twice


def table_items(path: Path | None, table: Table, options: ReadOptions) -> Iterator[Item | Problem]:
    """`path` is the list's file, if the rows come from one."""
    if not table.header and not table.rows:
        raise InputError("is empty. A table needs the columns 'image' and 'tags'.")
    root = options._root if _is_export(table) or OWN_ID in options._columns else None
    locator = Locator(path, (Path(root),) if root else ())
    columns = choose_columns(table, locator, options)
    reader = _TagReader(table, columns, options.separator)
    warn_of_unused(path, columns.unused(table))

    @lru_cache(2**18)  # with a row for each tag, a name recurs, and finding it takes longest
    def locate(folder: str, name: str) -> Path:
        return (locator.found(f"{folder}/{name}") if folder else None) or locator.locate(name)

    def entry(number: int, row: TableRow) -> Item | Problem:
        try:
            tags = clean_tags(reader.tags(row))
            cells = {key: row.cell(n) for key, n in columns.attributes.items() if not table.keyed}
            attributes = row.attributes or from_columns(row.place, cells)
            id_, name = own_id(attributes, options), row.cell(columns.image)
            given: dict[str, Any] = by_kind(attributes) | {"taken": row.cell(columns.taken) or None}
            if columns.blobs is None:
                return Item(row.place, tags, locate(row.cell(columns.folder), name), id_, **given)
            id_ = storable(id_ or name or numbered_id(path, number))
            return Item(row.place, tags, id=id_, regions=blobs_in(row.cell(columns.blobs)), **given)
        except InputError as error:
            return Problem(row.place, str(error))

    entries = (entry(number, row) for number, row in enumerate(table, 1))
    return merged(entries) if columns.image is not None or OWN_ID in options._columns else entries


def own_id(attributes: Attributes, options: ReadOptions) -> str | None:
    """A row's id, if its list has a column for that."""
    if (column := options._columns.get(OWN_ID)) and not attributes.get(OWN_ID):
        raise InputError(f"it needs one id, under {column!r}")
    return attributes.get(OWN_ID)


def _is_export(table: Table) -> bool:
    return _EXPORTED.issubset(map(str.lower, table.header))


def from_columns(place: str, cells: Attributes) -> Attributes:
    """From cells or JSON keys. A facet's text may list values. A bad number costs only its cell."""
    found = {}
    for (kind, name), cell in cells.items():
        values = split_tags(cell, ";") if kind == FACETS and isinstance(cell, str) else cell
        try:
            found[kind, name] = attribute_value(kind, name, values)
        except InputError as error:
            if kind != NUMBERS:
                raise
            log.warning(f"{place}: {error} The row is read without it.")
    return found


class _TagReader:
    """Gives the tags of each row of a table."""

    def __init__(self, table: Table, columns: Columns, separator: str | None) -> None:
        self.table, self.columns, self._tags = table, columns, set(columns.tags)
        self._given, self._separator = separator, separator or ";"
        self.spills = False  # whether the cells after the last named column are more tags
        if columns.flags or not columns.tags:
            return
        hierarchical = _is_export(table) or "hierarchical" in table.name(columns.tags[0]).lower()
        self._separator = separator or _list_separator(
            chain.from_iterable(map(self._cells, table)),
            one_each=self._one_each(),
            hierarchical=hierarchical,
            alone=table.keyed,
        )
        if table.header and not any(table.header[columns.tags[-1] + 1 :]):
            # If the table keeps several tags in one cell, more cells are a mistake.
            cells = chain.from_iterable(map(self._cells, table))
            self.spills = not any(self._separator in cell for cell in cells)

    def _one_each(self) -> bool:
        """Whether the table has a row or a column for each tag."""
        rows = ((row.cell(self.columns.image) or row.place, self._cells(row)) for row in self.table)
        hashes = ((hash(key), hash((key, cell))) for key, cells in rows for cell in cells if cell)
        images, pairs = np.fromiter(hashes, (np.int64, 2)).T
        return len(np.unique(pairs)) > 1.1 * len(np.unique(images))

    def tags(self, row: TableRow) -> list[str]:
        if row.fault:
            raise InputError(row.fault)
        header, cells = self.table.header, [] if self.columns.flags else self._cells(row)
        if self.spills:
            cells += row.cells[self.columns.tags[-1] + 1 :]
        elif header and any(row.cells[len(header) :]):
            raise InputError(
                f"{len(row.cells)} cells under {len(header)} headings. "
                "Put quotes around a cell that holds the table's delimiter."
            )
        if self.columns.flags:
            # Nearly all cells of a wide table are zeros, which are not worth a call each.
            marked = {n for n, cell in enumerate(row.cells) if cell and cell != "0"}
            return [header[n] for n in sorted(marked & self._tags) if self._flag(row, n)]
        present = row.cell(self.columns.present)
        if present and read_flag(present) is False:
            return []
        tags = (split_cell(x, self._given, self._separator, self.table.keyed) for x in cells)
        return list(chain.from_iterable(tags))

    def _cells(self, row: TableRow) -> list[str]:
        return [row.cell(n) for n in self.columns.tags]

    def _flag(self, row: TableRow, column: int) -> bool:
        flag = read_flag(row.cell(column))
        if flag is None:
            name = shown(self.table.name(column))
            raise InputError(f"the column {name} holds {shown(row.cell(column))}, not 0 or 1")
        return flag


def merged(entries: Iterable[Item | Problem]) -> Iterator[Item | Problem]:
    """Items of one image become one. They come last, since any row may add a tag."""
    firsts, seen = Packed(), set()
    more_tags: dict[str, list[str]] = defaultdict(list)
    more_details: dict[str, dict[tuple, None]] = defaultdict(dict)
    for entry in entries:
        if isinstance(entry, Problem):
            yield entry
            continue
        file = entry.path and str(entry.path)
        key = entry.id or os.path.normcase(file or "")
        blobs = None if entry.regions is None else tuple(each.blob for each in entry.regions)
        details = entry.id and file, blobs, entry.taken, tuple(attributes_of(entry).items())
        if key not in seen:
            seen.add(key)
            firsts.append((key, entry.place, file, entry.id, entry.tags, details))
            continue
        more_tags[key] += map(sys.intern, entry.tags)
        if details != (None, None, None, ()):
            more_details[key][details] = None
    for key, place, file, id_, tags, details in firsts:
        try:
            tags = clean_tags([*tags, *more_tags[key]]) if key in more_tags else tags
            joined = _joined([details, *more_details.get(key, ())])
            yield Item(place, tags, file and Path(file), id_, **joined)
        except InputError as error:
            yield Problem(place, str(error))


def _joined(details: list[tuple]) -> dict[str, Any]:
    """The regions, the earliest capture time and the attributes that an image's rows give."""
    files, blobs, times, attributes = zip(*details)
    if len(set(files)) > 1:
        raise InputError("another row gives its id to another file. Give each picture its own.")
    if len(set(blobs)) > 1:
        raise InputError("another row gives this image other blobs")
    values: dict[tuple[str, str], dict[Any, None]] = defaultdict(dict)
    for key, value in chain.from_iterable(attributes):
        values[key] |= dict.fromkeys(value if key[0] == FACETS else [value])
    joined = {}
    for (kind, name), its in values.items():
        found = [value for value in its if value is not None]
        if kind == NUMBERS and found[1:]:
            raise InputError(f"another row gives this image another {shown(name)}")
        given = next(iter(found), None)
        joined[kind, name] = given if kind == NUMBERS else attribute_value(kind, name, found)
    taken = min(filter(None, times), default=None)
    return by_kind(joined) | {"regions": blobs[0] and blob_regions(blobs[0]), "taken": taken}


def numbered_id(path: Path | None, number: int) -> str:
    """The id of a row that has regions and no name."""
    if path is None:
        raise InputError("'image' must give an id or a path")
    return f"{path.name}:{number}"


def split_cell(cell: str, given: str | None, usual: str, alone: bool) -> list[str]:
    """A cell that is read `alone`, as a JSON row's is, may have commas in a list without them."""
    mark = _mark(cell)
    own = alone and mark == "," and not _is_name(cell)
    return split_tags(cell, given or (mark if own or mark == usual else ";"))


def _list_separator(
    texts: Iterable[str], *, one_each: bool, hierarchical: bool, alone: bool
) -> str:
    """The first of ; , and | that the cells have between tags, and not inside a name or a path.

    All cells count alike, so their order cannot matter. If each is one tag, it is a semicolon.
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
            raise _one_or_several(min(signs.moved or cells[mark]), mark)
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
                raise _one_or_several(min(marked), mark)


def _one_or_several(cell: str, separator: str) -> InputError:
    return InputError(
        f"{shown(cell)} may be one tag or several. "
        f"Give `separator={separator!r}` to split it, or `separator=';'` to keep it whole."
    )
