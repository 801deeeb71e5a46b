"""A table's rows and header, the column that names the image, and those that hold its tags."""

import heapq
import marshal
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from gcapdb.errors import InputError
from gcapdb.images import Attributes
from gcapdb.media import is_image_name
from gcapdb.progress import batches
from gcapdb.sources import NOUNS, ReadOptions, listed
from gcapdb.sources.folder import Locator

HEAD_ROWS = 100  # how far down the header is looked for, and how many rows are sampled

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "✔"), True),
    **dict.fromkeys(("wahr", "ja", "vrai", "oui", "verdadero", "sí"), True),
    **dict.fromkeys(("", "0", "-", "false", "no", "n"), False),
    **dict.fromkeys(("falsch", "nein", "faux", "non", "falso"), False),
}

# The names that people give to the columns of a table, or the keys of a JSON row.
_IMAGE = "image|img|photo|picture|pic|foto|bild|imagen|immagine"
_FILE = "file|filename|filepath|path|datei|dateiname|pfad|fichier|archivo|bestand"
IMAGE = re.compile(f"({_IMAGE})s?(name|id)?|({_IMAGE}|source|relative|full)?({_FILE})s?")
ID = re.compile("id|name|key")
BLOBS = re.compile("blobs?")
TAGS = re.compile(
    r"(xmp|iptc|dc|xp|image|photo)?(tag|keyword|label|term)s?(list|name|names)?\d*"
    r"|(schlag|stich)(wort|worter|worte)\d*|motscles?|etiquetas?|palabrasclave|trefwoorden"
)
# Taken for the tags only when no column has a name from the list above.
CLASSES = re.compile(
    r"(xmp|dc|hierarchical)?subjects?|class(es|name|names)?|categor(y|ies)(name|names)?"
    r"|kategorien?|annotations?|words?|objects|topics?"
)
FOLDER = re.compile("folder|directory|dir|ordner")
_KNOWN = re.compile(r"|unnamed\d*|width|height")  # row numbers, and what the file says too
TAKEN = re.compile("taken")
PRESENT = re.compile("present|value|confidence")  # 0 beside a tag says that it does not apply
COUNTER = re.compile(r"id|index|no|nr|row|number|unnamed\d*|rating|stars")
# Never taken for the tags, unless the user says so.
FACTS = re.compile(
    rf"|{COUNTER.pattern}|{FOLDER.pattern}|.*(date|time|timestamp|url|size)|datum|created|modified"
    r"|taken|year|width|height|bytes|notes?|comments?|remarks?|author|photographer"
    r"|creator|camera|licen[cs]e|copyright|source|split|score|confidence"
)


@lru_cache(maxsize=1024)
def read_flag(cell: str) -> bool | None:
    """Whether a cell says yes or no. None if it says neither."""
    try:
        return {1.0: True, 0.0: False, -1.0: False}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _FLAGS.get(cell.casefold())


class TableRow(NamedTuple):
    place: str
    cells: Sequence[str]
    fault: str | None = None  # why the row could not be divided into cells
    attributes: Attributes | None = None  # a JSON row's, already read

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Packed:
    """A list of rows, compressed: as objects, short rows take thirty times their file's size."""

    def __init__(self, rows: Iterable[Sequence[Any]] = ()) -> None:
        self._blocks: list[bytes] = []
        self._last: list[tuple] = []
        for row in rows:
            self.append(row)

    def append(self, row: Sequence[Any]) -> None:
        if len(self._last) == HEAD_ROWS:
            self._blocks.append(zlib.compress(marshal.dumps(self._last), 1))
            self._last = []
        self._last.append(tuple(row))

    def __bool__(self) -> bool:
        return bool(self._last)

    def __iter__(self) -> Iterator[tuple]:
        for block in self._blocks:
            yield from marshal.loads(zlib.decompress(block))
        yield from self._last


@dataclass(slots=True)
class Column:
    """What the cells hold that are not empty."""

    filled: int = 0
    odd: int = 0  # those that say neither yes nor no
    odd_texts: set[str] = field(default_factory=set)  # two different ones at most


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # empty if there is none
    rows: Packed
    keyed: bool = False  # made of JSON rows, each of which has its meaning alone

    def __iter__(self) -> Iterator[TableRow]:
        return map(TableRow._make, self.rows)

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def names(self, columns: Iterable[int]) -> str:
        return listed(self.name(n) or n + 1 for n in columns)

    def width(self) -> int:
        return len(self.header) or len(self.columns)

    def values(self, column: int) -> Iterator[str]:
        """The cells that are not empty."""
        return (cell for row in self if (cell := row.cell(column)))

    @cached_property
    def sample(self) -> list[TableRow]:
        """Some rows, which are the same however the table is sorted."""
        return heapq.nsmallest(HEAD_ROWS, self, lambda row: zlib.crc32(repr(row.cells).encode()))

    @cached_property
    def columns(self) -> list[Column]:
        columns = [Column() for _ in self.header]
        for block in batches((row.cells for row in self), HEAD_ROWS):
            columns += (Column() for _ in range(len(columns), max(map(len, block))))
            for column, cells in zip(columns, zip_longest(*block)):
                counts = Counter(filter(None, cells))
                odd = [text for text in counts if read_flag(text) is None]
                column.filled += counts.total()
                column.odd += sum(counts[text] for text in odd)
                column.odd_texts = set([*column.odd_texts.union(odd)][:2])
        return columns


def find_table(rows: Iterable[TableRow], options: ReadOptions) -> Table:
    """The table below any title rows, without empty rows, comments and repeats of the header."""
    filled = (row for row in rows if row.fault or any(row.cells))
    head = list(islice(filled, HEAD_ROWS))
    start, headed = _find_start(head, options)
    header = list(head[start].cells) if headed else []
    if header:
        header[0] = header[0].removeprefix("#").strip() or header[0]
    body = chain(head[start + headed :], filled)
    return Table(header, Packed(row for row in body if row.fault or not _is_aside(row, header)))


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """Two for a name of the image column, and one for a name of the tags column."""
    names = {heading(cell) for cell in cells[:1000]} - {""}
    image = heading(options.image_column or "") in names or any(
        is_named(IMAGE, name) or is_named(BLOBS, name) for name in names
    )
    tags = heading(options.tags_column or "") in names or any(
        is_named(TAGS, name) or is_named(CLASSES, name) for name in names
    )
    return 2 * image + tags


def _find_start(rows: Sequence[TableRow], options: ReadOptions) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    listing = (n for n, row in enumerate(rows) if any(map(is_image_name, row.cells)))
    first = next(listing, len(rows))
    scores = [header_score(row.cells, options) for row in rows[:first]]
    if 3 in scores:
        return scores.index(3), True
    wide = [n for n in range(first) if sum(map(bool, rows[n].cells)) > 1]
    named = [n for n in wide if scores[n]] or [n for n in range(first) if scores[n] > 1]
    if named:
        return max(named, key=lambda n: (scores[n], sum(map(bool, rows[n].cells)), n)), True
    if first == len(rows):
        return (wide[0], True) if wide else (0, False)
    if first - 1 in wide:
        return first - 1, True
    while first and rows[first - 1].fault:
        first -= 1
    return first, False


def _is_aside(row: TableRow, header: Sequence[str]) -> bool:
    if row.cells == header:
        return True
    alone = not any(row.cells[1:])
    return alone and row.cells[0].startswith("#") and not is_image_name(row.cells[0])


@lru_cache(maxsize=4096)
def heading(text: str) -> str:
    """'File name', 'file_name' and 'FILENAME' are one heading. A note in brackets is dropped."""
    bare = re.sub(r"(?<=.)[(\[][^()\[\]]*[)\]]", "", text[:200])
    return "".join(c for c in unicodedata.normalize("NFKD", bare).casefold() if c.isalnum())


@lru_cache(maxsize=4096)
def is_named(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.fullmatch(heading(text)) is not None


@dataclass(frozen=True)
class Columns:
    image: int | None
    blobs: int | None
    tags: tuple[int, ...]
    flags: bool  # each tags column is named after a tag, and says yes or no
    folder: int | None  # where the image is, if its own cell gives the name alone
    present: int | None  # says whether the row's tag applies
    taken: int | None
    attributes: Mapping[tuple[str, str], int]  # by kind and name

    def unused(self, table: Table) -> list[str]:
        """The headings of the other columns that hold anything, and that a user may miss."""
        used = {self.image, self.blobs, self.folder, self.present, self.taken, *self.tags}
        others = sorted({*range(len(table.header))} - used - {*self.attributes.values()})
        names = (table.name(n) for n in others if table.columns[n].filled)
        return [name for name in names if not is_named(_KNOWN, name)]


def choose_columns(table: Table, locator: Locator, options: ReadOptions) -> Columns:
    blobs = next(iter(_named(table, BLOBS, range(len(table.header)))), None)
    if (name := options.image_column) is not None:
        image: int | None = _given(table, name, f"`image_column={name!r}`")
    elif blobs is not None:
        everything = range(table.width())
        image = next(iter(_named(table, IMAGE, everything) + _named(table, ID, everything)), None)
    else:
        image = _image_column(table, locator)
    others = [n for n in range(table.width()) if n not in (image, blobs)]
    attributes = _attribute_columns(table, options)
    free = [n for n in others if n not in attributes.values()]
    tags: tuple[int, ...]
    if (name := options.tags_column) is not None:
        tags, flags = (_given(table, name, f"`tags_column={name!r}`"),), False
    elif table.header:
        tags, flags = _tags_columns(table, [n for n in free if table.name(n)])
    else:
        tags, flags = _unnamed_tags(table, free), False
    others = sorted(set(others).difference(tags))
    present = (n for n in _named(table, PRESENT, others) if _holds_flags(table, n))
    folder = next(iter(_named(table, FOLDER, others)), None)
    taken = next(iter(_named(table, TAKEN, others)), None)
    return Columns(image, blobs, tags, flags, folder, next(present, None), taken, attributes)


def _attribute_columns(table: Table, options: ReadOptions) -> dict[tuple[str, str], int]:
    """One that an earlier `add` took may be gone. JSON rows have been checked already."""
    return {
        (kind, name): _given(table, column, f"{column!r}, for {NOUNS[kind]} {name!r},")
        for (kind, name), column in options._columns.items()
        if _spelt(table, column) is not None or (not table.keyed and (kind, name) in options._named)
    }


def _tags_columns(table: Table, columns: list[int]) -> tuple[tuple[int, ...], bool]:
    """By their headings, else as a block of flags, else the only one left."""
    flags = [n for n in columns if _holds_flags(table, n)]
    texts = sorted(set(columns).difference(flags))
    empty = [n for n in _named(table, TAGS, texts) if not table.columns[n].filled]
    if named := _named_tags(table, texts if len(flags) > 1 else columns):
        # An empty 'tags' column is not passed over: its first tag would change all the other rows.
        if empty and not _named(table, TAGS, named):
            raise _unclear(table, [*empty, *named])
        return named, False
    texts = [n for n in texts if table.columns[n].filled and _may_hold_tags(table, n)]
    if flags == _named(table, FACTS, flags):
        flags = []
    if len(flags) == 1 and not texts:
        only = table.columns[flags[0]]
        if 3 * only.odd >= only.filled:
            raise _unclear(table, flags)  # words and numbers may as well be tags
    if len(flags) > max(2 * len(texts), len(empty)):
        if "tags" in (heading(table.name(n)) for n in empty):
            raise _unclear(table, [*empty, *flags])
        return tuple(flags), True
    if empty:
        return tuple(empty), False
    if len(texts) + len(flags) > 1 or (texts and not _reads_as_tags(table, texts[0])):
        raise _unclear(table, sorted(texts + flags))
    return tuple(texts), False


def refuse_rivals(table: Table, tags: int, rivals: list[int]) -> None:
    """If the tags' column is known, but these would be taken for it without that."""
    try:
        others, _ = _tags_columns(table, rivals)
    except InputError:
        return
    if any(table.columns[n].filled for n in others):
        raise _unclear(table, [*others, tags])


def _given(table: Table, name: str, what: str) -> int:
    if (column := _spelt(table, name)) is None:
        columns = table.names(range(table.width()))
        raise InputError(f"{what} is not one of its columns, which are {columns}")
    return column


def _spelt(table: Table, name: str) -> int | None:
    for spell in (str.strip, heading):
        found = [n for n, text in enumerate(table.header) if spell(text) == spell(name) != ""]
        if found:
            return found[0]
    if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= table.width():
        return int(name) - 1
    return None


def _named(table: Table, pattern: re.Pattern[str], columns: Sequence[int]) -> list[int]:
    return [n for n in columns if is_named(pattern, table.name(n))]


def _image_column(table: Table, locator: Locator) -> int:
    """The column whose cells are files. Headings decide only between equals."""
    head = table.sample
    width = range(table.width())
    named = _named(table, IMAGE, width)
    listing = {n for row in head for n, cell in enumerate(row.cells) if is_image_name(cell)}
    candidates = sorted({*named, *_named(table, ID, width), *listing.intersection(width)})
    candidates = candidates[:HEAD_ROWS] or list(width[:1])
    named = [n for n in named if n in candidates]
    files = {n: tuple(locator.found(row.cell(n)) for row in head) for n in candidates}
    counts = {n: sum(path is not None for path in files[n]) for n in candidates}
    most = max(counts.values(), default=0)
    best = [n for n in candidates if counts[n] and 2 * counts[n] > most]
    best = best or [n for n in named if n in listing] or named or sorted(listing & {*candidates})
    best = [n for n in best if n in named] or best
    best.sort(key=lambda n: -counts[n])
    if best and not any(a and b and a != b for n in best for a, b in zip(files[best[0]], files[n])):
        return best[0]
    raise _unclear(table, best or width, "names the image files", "image_column")


def _holds_flags(table: Table, column: int) -> bool:
    """A few other values are mistakes, for their rows to report. They must not hide the column."""
    name, cells = table.name(column), table.columns[column]
    if is_named(COUNTER, name) or (cells.odd and (is_named(TAGS, name) or is_named(FACTS, name))):
        return False
    return cells.odd < cells.filled and (2 * cells.odd <= cells.filled or len(cells.odd_texts) == 1)


def _named_tags(table: Table, columns: Sequence[int]) -> tuple[int, ...]:
    columns = [n for n in columns if table.columns[n].filled]
    filled = _named(table, TAGS, columns) or _named(table, CLASSES, columns)
    series = {heading(table.name(n)).rstrip("0123456789") for n in filled}  # 'Tag 1', 'Tag 2'
    if len(series) > 1 and any(len(set(map(row.cell, filled))) > 1 for row in table):
        raise _unclear(table, filled)
    return tuple(filled)


def _may_hold_tags(table: Table, column: int) -> bool:
    name = table.name(column)
    if heading(name) and (is_named(FACTS, name) or is_named(IMAGE, name)):
        return False
    return not all(map(is_image_name, table.values(column)))


def _reads_as_tags(table: Table, column: int) -> bool:
    """Whether a column of an unknown name holds short phrases, not sentences or measurements."""
    parts = words = letters = 0
    for cell in table.values(column):
        parts += len(re.split("[;,|\n]", cell))
        words += len(re.findall(r"[^\s;,|]+", cell))
        letters = letters or any(map(str.isalpha, cell))
    return words <= 2.5 * parts and bool(letters)


def _unnamed_tags(table: Table, columns: list[int]) -> tuple[int, ...]:
    """With no header, several columns are tags if rows have different numbers of them."""
    columns = [n for n in columns if table.columns[n].filled]
    counts = {sum(map(bool, row.cells)) for row in table if not row.fault}
    if len(columns) > 1 and (
        len(counts) == 1 or not all(_reads_as_tags(table, n) for n in columns[:HEAD_ROWS])
    ):
        raise _unclear(table, columns)
    return tuple(columns)


def _unclear(
    table: Table, columns: Sequence[int], role: str = "holds the tags", option: str = "tags_column"
) -> InputError:
    choices = f": {table.names(columns)}" if columns else ""
    return InputError(f"cannot tell which column {role}. Name it with `{option}`{choices}.")
