"""Which column of a table names the image, and which ones hold its tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.sources.files import Locator, is_image_name
from gcapdb.sources.headings import (
    BLOBS,
    COUNTER,
    FACTS,
    FOLDER,
    ID,
    IMAGE,
    KINDS,
    PRESENT,
    TAGS,
    heading,
    is_named,
)
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.tables import HEAD_ROWS, Table
from gcapdb.vocabulary import shown

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "✔"), True),
    **dict.fromkeys(("wahr", "ja", "vrai", "oui", "verdadero", "sí"), True),
    **dict.fromkeys(("", "0", "-", "false", "no", "n"), False),
    **dict.fromkeys(("falsch", "nein", "faux", "non", "falso"), False),
}


@dataclass(frozen=True)
class Columns:
    image: int | None
    blobs: int | None
    tags: tuple[int, ...]
    flags: bool  # each tags column is named after a tag, and says yes or no
    folder: int | None  # where the image is, if its own cell gives the name alone
    present: int | None  # says whether the row's tag applies


def choose_columns(table: Table, locator: Locator, options: ReadOptions) -> Columns:
    blobs = next(iter(_named(table, BLOBS, range(len(table.header)))), None)
    if options.image_column is not None:
        image: int | None = _given(table, options.image_column, "--image-column")
    elif blobs is not None:
        everything = range(table.width())
        image = next(iter(_named(table, IMAGE, everything) + _named(table, ID, everything)), None)
    else:
        image = _image_column(table, locator)
    others = [n for n in range(table.width()) if n not in (image, blobs)]
    tags: tuple[int, ...]
    if options.tags_column is not None:
        tags, flags = (_given(table, options.tags_column, "--tags-column"),), False
    elif table.header:
        tags, flags = _tags_columns(table, [n for n in others if table.name(n)])
    else:
        tags, flags = _unnamed_tags(table, others), False
    others = sorted(set(others).difference(tags))
    present = (n for n in _named(table, PRESENT, others) if _holds_flags(table, n))
    folder = next(iter(_named(table, FOLDER, others)), None)
    return Columns(image, blobs, tags, flags, folder, next(present, None))


@lru_cache(maxsize=1024)
def read_flag(cell: str) -> bool | None:
    """Whether a cell says yes or no. None if it says neither."""
    try:
        return {1.0: True, 0.0: False, -1.0: False}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _FLAGS.get(cell.casefold())


def _tags_columns(table: Table, columns: list[int]) -> tuple[tuple[int, ...], bool]:
    """By their headings, else as a block of flags, else the only one left."""
    flags = [n for n in columns if _holds_flags(table, n)]
    texts = sorted(set(columns).difference(flags))
    if named := _named_tags(table, texts if len(flags) > 1 else columns):
        return named, False
    empty = _named(table, TAGS, texts)
    texts = [n for n in texts if _may_hold_tags(table, n)]
    if flags == _named(table, FACTS, flags):
        flags = []
    if len(flags) > max(2 * len(texts), len(empty)):
        return tuple(flags), True
    if empty:
        return tuple(empty), False
    if len(texts) + len(flags) > 1 or (texts and not _reads_as_tags(table.values(texts[0]))):
        raise _unclear(table, sorted(texts + flags), "holds the tags", "--tags-column")
    return tuple(texts), False


def _given(table: Table, name: str, flag: str) -> int:
    for spell in (str.strip, heading):
        found = [n for n, text in enumerate(table.header) if spell(text) == spell(name) != ""]
        if found:
            return found[0]
    if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= table.width():
        return int(name) - 1
    columns = _listed(table, range(table.width()))
    raise InputError(f"{flag} {name!r} is not one of its columns, which are {columns}")


def _named(table: Table, pattern: re.Pattern[str], columns: Sequence[int]) -> list[int]:
    return [n for n in columns if is_named(pattern, table.name(n))]


def _image_column(table: Table, locator: Locator) -> int:
    """The column whose cells are files. Headings decide only between equals."""
    head = table.rows[:HEAD_ROWS]
    width = range(table.width())
    named = _named(table, IMAGE, width)
    listing = {n for row in head for n, cell in enumerate(row.cells) if is_image_name(cell)}
    candidates = sorted({*named, *_named(table, ID, width), *listing.intersection(width)})
    candidates = candidates[:HEAD_ROWS] or list(width[:1])
    named = [n for n in named if n in candidates]
    files = {n: tuple(found(locator, row.cell(n)) for row in head) for n in candidates}
    counts = {n: sum(path is not None for path in files[n]) for n in candidates}
    most = max(counts.values(), default=0)
    best = [n for n in candidates if counts[n] and 2 * counts[n] > most]
    best = best or [n for n in named if n in listing] or named or sorted(listing & {*candidates})
    best = [n for n in best if n in named] or best
    best.sort(key=lambda n: -counts[n])
    if best and not any(a and b and a != b for n in best for a, b in zip(files[best[0]], files[n])):
        return best[0]
    raise _unclear(table, best or width, "names the image files", "--image-column")


def found(locator: Locator, name: str) -> Path | None:
    try:
        return locator.locate(name)
    except InputError:
        return None


def _holds_flags(table: Table, column: int) -> bool:
    """A few other values are mistakes, for their rows to report. They must not hide the column."""
    values = table.values(column)
    odd = [value for value in values if read_flag(value) is None]
    name = table.name(column)
    if is_named(COUNTER, name) or (odd and (is_named(TAGS, name) or is_named(FACTS, name))):
        return False
    return len(odd) < len(values) and (2 * len(odd) <= len(values) or len(set(odd)) == 1)


def _named_tags(table: Table, columns: Sequence[int]) -> tuple[int, ...]:
    columns = [n for n in columns if table.values(n)]
    filled = _named(table, TAGS, columns) or _named(table, KINDS, columns)
    series = {heading(table.name(n)).rstrip("0123456789") for n in filled}  # 'Tag 1', 'Tag 2'
    if len(series) > 1 and len({tuple(table.values(n)) for n in filled}) > 1:
        raise _unclear(table, filled, "holds the tags", "--tags-column")
    return tuple(filled)


def _may_hold_tags(table: Table, column: int) -> bool:
    name, values = table.name(column), table.values(column)
    if heading(name) and (is_named(FACTS, name) or is_named(IMAGE, name)):
        return False
    return not all(map(is_image_name, values))


def _reads_as_tags(cells: list[str]) -> bool:
    """Whether a column of an unknown name holds short phrases, not sentences or measurements."""
    parts = [part.split() for cell in cells[:HEAD_ROWS] for part in re.split("[;,|\n]", cell)]
    words = [word for part in parts for word in part]
    return len(words) <= 2.5 * len(parts) and any(c.isalpha() for word in words for c in word)


def _unnamed_tags(table: Table, columns: list[int]) -> tuple[int, ...]:
    """With no header, several columns are tags if rows have different numbers of them."""
    filled = {n for row in table.rows for n, cell in enumerate(row.cells) if cell}
    columns = [n for n in columns if n in filled]
    counts = {sum(map(bool, row.cells)) for row in table.rows if not row.fault}
    if len(columns) > 1 and (
        len(counts) == 1 or not all(_reads_as_tags(table.values(n)) for n in columns[:HEAD_ROWS])
    ):
        raise _unclear(table, columns, "holds the tags", "--tags-column")
    return tuple(columns)


def _unclear(table: Table, columns: Sequence[int], role: str, flag: str) -> InputError:
    choices = f": {_listed(table, columns)}" if columns else ""
    return InputError(f"cannot tell which column {role}. Name it with {flag}{choices}.")


def _listed(table: Table, columns: Sequence[int]) -> str:
    names = [shown(table.name(n)) if table.name(n) else str(n + 1) for n in columns[:12]]
    return ", ".join(names + ["..."] * (len(columns) > 12))
