"""A table's rows, and what one pass over them shows of each column."""

import heapq
import marshal
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from gcapdb.batches import batches

HEAD_ROWS = 100  # how far down the header is looked for, and how many rows are sampled

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "✔"), True),
    **dict.fromkeys(("wahr", "ja", "vrai", "oui", "verdadero", "sí"), True),
    **dict.fromkeys(("", "0", "-", "false", "no", "n"), False),
    **dict.fromkeys(("falsch", "nein", "faux", "non", "falso"), False),
}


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
    facets: Mapping[str, tuple[str, ...]] | None = None  # a JSON row's, already read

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
