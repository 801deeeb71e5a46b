"""A table of text cells, from whichever kind of file, and where its header is."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from gcapdb.sources.files import is_image_name
from gcapdb.sources.headings import BLOBS, IMAGE, KINDS, TAGS, heading, is_named
from gcapdb.sources.options import ReadOptions

HEAD_ROWS = 100  # how far down the header is looked for, and how many rows are sampled


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    cells: Sequence[str]
    fault: str | None = None  # why the row could not be divided into cells

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # empty if there is none
    rows: Sequence[Row]

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def width(self) -> int:
        return len(self.header) or max((len(row.cells) for row in self.rows), default=0)

    def values(self, column: int) -> list[str]:
        return [cell for row in self.rows if (cell := row.cell(column))]


def find_table(rows: Sequence[Row], options: ReadOptions) -> Table:
    """The table below any title rows, without empty rows, comments and repeats of the header."""
    rows = [row for row in rows if row.fault or any(row.cells)]
    start, headed = _find_start(rows[:HEAD_ROWS], options)
    header = list(rows[start].cells) if headed else []
    if header:
        header[0] = header[0].removeprefix("#").strip() or header[0]
    body = islice(rows, start + headed, None)
    return Table(header, [row for row in body if row.fault or not _is_aside(row, header)])


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """Two for a name of the image column, and one for a name of the tags column."""
    names = {heading(cell) for cell in cells[:1000]} - {""}
    image = heading(options.image_column or "") in names or any(
        is_named(IMAGE, name) or is_named(BLOBS, name) for name in names
    )
    tags = heading(options.tags_column or "") in names or any(
        is_named(TAGS, name) or is_named(KINDS, name) for name in names
    )
    return 2 * image + tags


def _find_start(rows: Sequence[Row], options: ReadOptions) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    lists_file = [any(map(is_image_name, row.cells)) for row in rows]
    scores = [0 if file else header_score(r.cells, options) for r, file in zip(rows, lists_file)]
    if 3 in scores:
        return scores.index(3), True
    first = lists_file.index(True) if any(lists_file) else len(rows)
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


def _is_aside(row: Row, header: Sequence[str]) -> bool:
    if row.cells == header:
        return True
    alone = not any(row.cells[1:])
    return alone and row.cells[0].startswith("#") and not is_image_name(row.cells[0])
