"""CSV and TSV files as people save them -> items."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import printable
from gcapdb.images import Item, Problem
from gcapdb.sources.columns import found
from gcapdb.sources.files import Locator, check_size, is_image_name
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.table_items import table_items
from gcapdb.sources.tables import HEAD_ROWS, Row, find_table, header_score
from gcapdb.sources.text import check_line, read_lines

_DELIMITERS = ",;\t| "
# How programs keep a spreadsheet from running a cell, or from dropping its leading zeros.
_GUARDED = re.compile(r"""'([=+\-@].*)|="([^"]*)\"""", re.DOTALL)


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    check_size(path.stat().st_size)
    lines = list(read_lines(path, options.encoding))
    if lines and (declared := re.fullmatch(r'"?sep=([^"\n])"?\s*', lines[0], re.IGNORECASE)):
        delimiter, lines[0] = declared[1], ""
    else:
        locator = Locator(path)
        delimiter = max(_DELIMITERS, key=lambda d: _fit(lines, d, locator, options))
    rows = list(_rows(lines, delimiter, printable(path)))
    table = find_table(rows, options)
    if not table.header and rows and all(row.fault for row in rows):
        raise InputError(f"no row can be read: {rows[0].fault}")
    return table_items(path, table, options)


def _fit(lines: Sequence[str], delimiter: str, locator: Locator, options: ReadOptions) -> tuple:
    """How well a delimiter explains the top of the file: by its header, then by files found."""
    rows = list(islice(_rows(lines, delimiter, ""), HEAD_ROWS))
    table = find_table(rows, options)
    names = [[cell for cell in row.cells if is_image_name(cell)][:5] for row in table.rows]
    files = sum(any(found(locator, name) for name in row) for row in names)
    score = header_score(table.header, options)
    if delimiter == " ":  # it finds headings in any title, so it has to find more files
        return files > 0, 0, files, False, 0
    return files > 0, score, files, len(table.header) > 1, sum(map(bool, names))


def _rows(lines: Sequence[str], delimiter: str, file: str) -> Iterator[Row]:
    """The rows that hold something. One that cannot be read costs only its first line."""
    start = 0
    while start < len(lines):
        place = f"{file}, line {start + 1}"
        try:
            check_line(lines[start])
            cells, used = _record(lines, start, delimiter)
            if len(cells) > limits.COLUMNS:
                raise InputError(f"more than {limits.COLUMNS:,} cells in one row")
            if any(cells := [_unguarded(cell.strip()) for cell in cells]):
                yield Row(place, cells)
        except InputError as error:
            used = 1
            yield Row(place, (), str(error))
        start += used


def _record(lines: Sequence[str], start: int, delimiter: str) -> tuple[list[str], int]:
    line = lines[start]
    if '"' not in line and delimiter != " ":
        return line.split(delimiter, limits.COLUMNS), 1
    rest = (lines[n] for n in range(start, min(len(lines), start + limits.TAGS_PER_IMAGE)))
    padding = f'" +(?={re.escape(delimiter)}|$)'
    for source in (rest, [re.sub(padding, '"', line)]):
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            return next(reader, []), reader.line_num
        except csv.Error as error:
            fault = str(error)
    if "limit" in fault:
        raise InputError(f"a quoted cell has more than {csv.field_size_limit():,} characters")
    raise InputError('a quote is not closed, or text follows it. Write "" for a quote in a cell.')


def _unguarded(cell: str) -> str:
    guarded = cell[:1] in "'=" and _GUARDED.fullmatch(cell)
    return guarded[1] or guarded[2] if guarded else cell
