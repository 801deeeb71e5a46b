"""Tables as people save them -> items. A workbook's sheet and JSON rows become tables too."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import check_line, check_size, printable, read_lines
from gcapdb.images import BLOB, Item, Problem, Region
from gcapdb.media import is_image_name
from gcapdb.sources import ReadOptions, facet_values
from gcapdb.sources.columns import (
    HEAD_ROWS,
    Columns,
    Table,
    TableRow,
    choose_columns,
    find_table,
    header_score,
    heading,
    read_flag,
)
from gcapdb.sources.folder import Locator
from gcapdb.sources.separators import choose_separators
from gcapdb.vocabulary import clean_tags, shown, split_tags, storable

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
    names = [_image_names(line, delimiter) for line in islice(filter(str.strip, lines), HEAD_ROWS)]
    # Compared line by line, so that later rows cannot outvote earlier ones.
    files = [any(map(locator.found, line)) for line in names]
    score = header_score(table.header, options)
    if delimiter == " ":  # it finds headings in any title, so it has to find more files
        return any(files), 0, files, False, []
    return any(files), score, files, len(table.header) > 1, list(map(bool, names))


def _image_names(line: str, delimiter: str) -> list[str]:
    # The line may end inside a quoted cell, so its quotes are not parsed.
    cells = (_unguarded(cell.strip()).strip('"') for cell in line.split(delimiter, limits.COLUMNS))
    return [cell for cell in cells if is_image_name(cell)][:5]


def _rows(lines: Sequence[str], delimiter: str, file: str) -> Iterator[TableRow]:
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
                yield TableRow(place, cells)
        except InputError as error:
            used = 1
            yield TableRow(place, (), str(error))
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


def table_items(path: Path | None, table: Table, options: ReadOptions) -> Iterator[Item | Problem]:
    """`path` is the list's file, if the rows come from one."""
    if not table.header and not table.rows:
        raise InputError("is empty. A table needs the columns 'image' and 'tags'.")
    locator = Locator(path)
    columns = choose_columns(table, locator, options)
    reader = _TagReader(table, columns, options.separator)

    def entry(number: int, row: TableRow) -> Item | Problem:
        try:
            tags = clean_tags(reader.tags(row))
            taken = row.cell(columns.taken) or None
            item = Item(row.place, tags, taken=taken, facets=_facets(row, columns))
            name = row.cell(columns.image)
            if columns.blobs is None:
                folder = row.cell(columns.folder)
                inside = locator.found(f"{folder}/{name}") if folder else None
                return replace(item, path=inside or locator.locate(name))
            name = storable(name or numbered_id(path, number))
            return replace(item, id=name, regions=_blobs(row.cell(columns.blobs)))
        except InputError as error:
            return Problem(row.place, str(error))

    return merged(entry(number, row) for number, row in enumerate(table.rows, 1))


def _facets(row: TableRow, columns: Columns) -> Mapping[str, tuple[str, ...]]:
    if row.facets is not None:
        return row.facets
    return {name: facet_values(split_tags(row.cell(n), ";")) for name, n in columns.facets.items()}


class _TagReader:
    """Gives the tags of each row of a table, from the top down."""

    def __init__(self, table: Table, columns: Columns, separator: str | None) -> None:
        self.table, self.columns, self.separator = table, columns, separator or ";"
        self.separators: dict[str, str] = {}
        self.spills = False  # whether the cells after the last named column are more tags
        if columns.flags or not columns.tags:
            return
        self.spills = bool(table.header) and not any(table.header[columns.tags[-1] + 1 :])
        if separator is None:
            self.separators = choose_separators(
                ((row.cell(columns.image) or row.place, self._cells(row)) for row in table.rows),
                alone=table.keyed,
                hierarchical="hierarchical" in heading(table.name(columns.tags[0])),
            )

    def tags(self, row: TableRow) -> list[str]:
        if row.fault:
            raise InputError(row.fault)
        header, cells = self.table.header, self._cells(row)
        if any(self._separator(cell) in cell for cell in cells):
            self.spills = False  # the table keeps its tags in one cell, so more are a mistake
        if self.spills:
            cells += row.cells[self.columns.tags[-1] + 1 :]
        elif header and any(row.cells[len(header) :]):
            raise InputError(
                f"{len(row.cells)} cells under {len(header)} headings. "
                "Put quotes around a cell that holds the table's delimiter."
            )
        if self.columns.flags:
            return [header[n] for n in self.columns.tags if self._flag(row, n)]
        present = row.cell(self.columns.present)
        if present and read_flag(present) is False:
            return []
        return [tag for cell in cells for tag in split_tags(cell, self._separator(cell))]

    def _cells(self, row: TableRow) -> list[str]:
        return [row.cell(n) for n in self.columns.tags]

    def _separator(self, cell: str) -> str:
        return self.separators.get(cell, self.separator)

    def _flag(self, row: TableRow, column: int) -> bool:
        flag = read_flag(row.cell(column))
        if flag is None:
            name = shown(self.table.name(column))
            raise InputError(f"the column {name} holds {shown(row.cell(column))}, not 0 or 1")
        return flag


def merged(entries: Iterable[Item | Problem]) -> Iterator[Item | Problem]:
    """Items of one image become one. They come last, since any row may add a tag."""
    images: dict[Path | str | None, list[Item]] = {}
    for entry in entries:
        if isinstance(entry, Item):
            images.setdefault(entry.path or entry.id, []).append(entry)
        else:
            yield entry
    for items in images.values():
        try:
            yield _joined(items) if len(items) > 1 else items[0]
        except InputError as error:
            yield Problem(items[0].place, str(error))


def _joined(items: list[Item]) -> Item:
    if len({tuple(region.blob for region in item.regions or ()) for item in items}) > 1:
        raise InputError("another row gives this image other blobs")
    tags = clean_tags(tag for item in items for tag in item.tags)
    taken = next((item.taken for item in items if item.taken), None)
    facets = {
        name: facet_values(value for item in items for value in item.facets.get(name, ()))
        for name in dict.fromkeys(name for item in items for name in item.facets)
    }
    return replace(items[0], tags=tags, taken=taken, facets=facets)


def numbered_id(path: Path | None, number: int) -> str:
    """The id of a row that has regions and no name."""
    if path is None:
        raise InputError("'image' must give an id or a path")
    return f"{path.name}:{number}"


def _blobs(cell: str) -> tuple[Region, ...]:
    tokens = re.findall(r"""[^\s;,|\[\]"']+""", cell)
    if odd := next((token for token in tokens if not token[0].isalnum()), None):
        raise InputError(f"{shown(odd)} is not a blob. Write them as numbers or names, like 17;42.")
    return blob_regions(tokens)


def blob_regions(tokens: Sequence[str]) -> tuple[Region, ...]:
    check_region_count(len(tokens))
    return tuple(Region(None, BLOB, blob=storable(token, "blob")) for token in tokens)


def check_region_count(count: int) -> None:
    if count > limits.REGIONS_PER_ITEM:
        raise InputError(f"more than the limit of {limits.REGIONS_PER_ITEM:,} regions in one image")
