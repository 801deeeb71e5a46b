"""A table's rows, kept on disk, and what one pass over them shows of each column."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice, zip_longest
from typing import NamedTuple

from gcapdb.media import is_image_name
from gcapdb.sources.spill import DiskList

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


@dataclass(slots=True)
class ColumnSummary:
    """Of the cells that are not empty."""

    filled: int = 0
    odd: int = 0  # those that say neither yes nor no
    odd_texts: list[str] = field(default_factory=list)  # two different ones at most
    image_names: bool = True  # whether all of them are
    sample: list[str] = field(default_factory=list)  # the first HEAD_ROWS

    def add(self, cells: Sequence[str]) -> None:
        counts = Counter(filter(None, cells))
        odd = [text for text in counts if read_flag(text) is None]
        self.filled += counts.total()
        self.odd += sum(counts[text] for text in odd)
        self.odd_texts = list(dict.fromkeys(self.odd_texts + odd[:2]))[:2]
        self.image_names = self.image_names and all(map(is_image_name, counts))
        self.sample += islice(filter(None, cells), HEAD_ROWS - len(self.sample))


class Rows:
    """Rows to go through several times. Their source is read once, so it cannot change midway."""

    def __init__(self, rows: Iterable[TableRow] = ()) -> None:
        self._rows = DiskList()
        self._count = 0
        for row in rows:
            self.append(row)

    def append(self, row: TableRow) -> None:
        self._rows.append(tuple(row))  # which is pickled several times as fast
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[TableRow]:
        return map(TableRow._make, self._rows)

    def head(self) -> list[TableRow]:
        return list(islice(self, HEAD_ROWS))

    @cached_property
    def columns(self) -> list[ColumnSummary]:
        """One for each cell of the longest row. No row may be appended afterwards."""
        columns: list[ColumnSummary] = []
        for block in self._rows.blocks():
            for n, cells in enumerate(zip_longest(*(row[1] for row in block), fillvalue="")):
                if n == len(columns):
                    columns.append(ColumnSummary())
                columns[n].add(cells)
        return columns


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # empty if there is none
    rows: Rows
    keyed: bool = False  # made of JSON rows, each of which has its meaning alone

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def width(self) -> int:
        return len(self.header) or len(self.rows.columns)

    def column(self, column: int) -> ColumnSummary:
        columns = self.rows.columns
        return columns[column] if column < len(columns) else ColumnSummary()

    def values(self, column: int) -> Iterator[str]:
        """The cells that are not empty. Each call goes through the whole table."""
        return (cell for row in self.rows if (cell := row.cell(column)))
