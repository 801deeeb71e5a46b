"""Tables as people save them -> items. A workbook's sheet and JSON rows become tables too."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from gcapdb import limits
from gcapdb.cells import unguarded
from gcapdb.errors import InputError
from gcapdb.files import check_line, check_size, guess_encoding, printable, read_lines
from gcapdb.images import BLOB, Item, Problem, Region
from gcapdb.media import is_image_name
from gcapdb.sources import ReadOptions, facet_values
from gcapdb.sources.columns import Columns, choose_columns, find_table, header_score, heading
from gcapdb.sources.folder import Locator
from gcapdb.sources.rows import HEAD_ROWS, Table, TableRow, read_flag
from gcapdb.sources.separators import choose_separators
from gcapdb.sources.spill import DiskGroups
from gcapdb.vocabulary import clean_tags, shown, split_tags, storable

_DELIMITERS = ",;\t| "
_EXPORTED = {"image", "tags", "width", "height", "rejected"}  # the headings of `gcapdb export`


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    check_size(path.stat().st_size)
    lines = partial(read_lines, path, options.encoding or guess_encoding(path))
    if declared := re.fullmatch(r'"?sep=([^"\n])"?\s*', next(lines(), ""), re.IGNORECASE):
        delimiter = declared[1]
    else:
        locator = Locator(path)
        delimiter = max(_DELIMITERS, key=lambda d: _fit(lines, d, locator, options))

    def rows() -> Iterator[TableRow]:
        return _rows(lines(), delimiter, printable(path), skip=bool(declared))

    table = find_table(rows(), options)
    if not table.header and table.rows and all(row.fault for row in rows()):
        raise InputError(f"no row can be read: {next(rows()).fault}")
    return table_items(path, table, options)


def _fit(
    lines: Callable[[], Iterator[str]], delimiter: str, locator: Locator, options: ReadOptions
) -> tuple:
    """How well a delimiter explains the top of the file: by its header, then by files found."""
    table = find_table(islice(_rows(lines(), delimiter, ""), HEAD_ROWS), options)
    top = islice(filter(str.strip, lines()), HEAD_ROWS)
    names = [_image_names(line, delimiter) for line in top]
    # Compared line by line, so that later rows cannot outvote earlier ones.
    files = [any(map(locator.found, line)) for line in names]
    score = header_score(table.header, options)
    if delimiter == " ":  # it finds headings in any title, so it has to find more files
        return any(files), 0, files, False, []
    return any(files), score, files, len(table.header) > 1, list(map(bool, names))


def _image_names(line: str, delimiter: str) -> list[str]:
    # The line may end inside a quoted cell, so its quotes are not parsed.
    cells = (unguarded(cell.strip()).strip('"') for cell in line.split(delimiter, limits.COLUMNS))
    return [cell for cell in cells if is_image_name(cell)][:5]


class _Lookahead:
    """Numbered lines, with a view of those that follow: a quoted cell may run over several."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = enumerate(lines, 1)
        self._ahead: deque[tuple[int, str]] = deque()

    def __iter__(self) -> "_Lookahead":
        return self

    def __next__(self) -> tuple[int, str]:
        return self._ahead.popleft() if self._ahead else next(self._lines)

    def peek(self) -> Iterator[str]:
        for _, line in self._ahead:
            yield line
        for numbered in self._lines:
            self._ahead.append(numbered)
            yield numbered[1]

    def skip(self, count: int) -> None:
        for _ in range(count):
            next(self)


def _rows(text: Iterator[str], delimiter: str, file: str, skip: int = 0) -> Iterator[TableRow]:
    """The rows that hold something. One that cannot be read costs only its first line."""
    lines = _Lookahead(text)
    lines.skip(skip)
    for number, line in lines:
        cells, fault = _record(line, lines, delimiter)
        cells = list(map(str.strip, cells))
        if "'" in line or '"' in line:
            cells = list(map(unguarded, cells))
        if fault or any(cells):
            yield TableRow(f"{file}, line {number}", cells, fault)


def _record(line: str, lines: _Lookahead, delimiter: str) -> tuple[list[str], str | None]:
    """The cells of the row that starts with `line`, or else its fault.

    A fault is not raised, since an error from reading further lines must end the whole file.
    """
    try:
        check_line(line)
    except InputError as error:
        return [], str(error)
    try:
        if '"' in line or delimiter == " ":
            cells, used = _quoted(line, lines.peek(), delimiter)
        else:
            cells, used = line.split(delimiter, limits.COLUMNS), 1
    except csv.Error as error:
        if "limit" in str(error):
            return [], f"a quoted cell has more than {csv.field_size_limit():,} characters"
        return [], 'a quote is not closed, or text follows it. Write "" for a quote in a cell.'
    if len(cells) > limits.COLUMNS:
        return [], f"more than {limits.COLUMNS:,} cells in one row"
    lines.skip(used - 1)
    return cells, None


def _quoted(line: str, following: Iterator[str], delimiter: str) -> tuple[list[str], int]:
    """The cells, and the number of lines that they take."""

    def parse(source: Iterable[str]) -> tuple[list[str], int]:
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        return next(reader, []), reader.line_num

    try:
        return parse(islice(chain([line], following), limits.TAGS_PER_IMAGE))
    except csv.Error:
        return parse([re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', line)])


def table_items(path: Path | None, table: Table, options: ReadOptions) -> Iterator[Item | Problem]:
    """`path` is the list's file, if the rows come from one."""
    if not table.header and not table.rows:
        raise InputError("is empty. A table needs the columns 'image' and 'tags'.")
    root = options._root if _is_export(table) else None
    locator = Locator(path, (Path(root),) if root else ())
    columns = choose_columns(table, locator, options)
    reader = _TagReader(table, columns, options.separator)

    @lru_cache(1)  # with a row for each tag, an image's rows tend to follow each other
    def locate(folder: str, name: str) -> Path:
        return (locator.found(f"{folder}/{name}") if folder else None) or locator.locate(name)

    def entry(number: int, row: TableRow) -> Item | Problem:
        try:
            tags, facets = clean_tags(reader.tags(row)), _facets(row, columns)
            name, taken = row.cell(columns.image), row.cell(columns.taken) or None
            if columns.blobs is None:
                file = locate(row.cell(columns.folder), name)
                return Item(row.place, tags, file, taken=taken, facets=facets)
            name = storable(name or numbered_id(path, number))
            regions = _blobs(row.cell(columns.blobs))
            return Item(row.place, tags, id=name, regions=regions, taken=taken, facets=facets)
        except InputError as error:
            return Problem(row.place, str(error))

    return merged(entry(number, row) for number, row in enumerate(table.rows, 1))


def _is_export(table: Table) -> bool:
    return _EXPORTED.issubset(map(str.lower, table.header))


def _facets(row: TableRow, columns: Columns) -> Mapping[str, tuple[str, ...]]:
    if row.facets is not None:
        return row.facets
    return {name: facet_values(split_tags(row.cell(n), ";")) for name, n in columns.facets.items()}


class _TagReader:
    """Gives the tags of each row of a table, from the top down."""

    def __init__(self, table: Table, columns: Columns, separator: str | None) -> None:
        self.table, self.columns, self._tags = table, columns, set(columns.tags)
        self._separator: Callable[[str], str] = lambda cell: separator or ";"
        self.spills = False  # whether the cells after the last named column are more tags
        if columns.flags or not columns.tags:
            return
        self.spills = bool(table.header) and not any(table.header[columns.tags[-1] + 1 :])
        if separator is None:
            self._separator = choose_separators(
                ((row.cell(columns.image) or row.place, self._cells(row)) for row in table.rows),
                alone=table.keyed,
                hierarchical=_is_export(table)
                or "hierarchical" in heading(table.name(columns.tags[0])),
            )

    def tags(self, row: TableRow) -> list[str]:
        if row.fault:
            raise InputError(row.fault)
        header, cells = self.table.header, [] if self.columns.flags else self._cells(row)
        if self.spills and any(self._separator(cell) in cell for cell in cells):
            self.spills = False  # the table keeps its tags in one cell, so more are a mistake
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
        return [tag for cell in cells for tag in split_tags(cell, self._separator(cell))]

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
    images = DiskGroups()
    for entry in entries:
        if isinstance(entry, Problem):
            yield entry
            continue
        # As plain values, which are pickled in a fraction of the time and space.
        file = entry.path and str(entry.path)
        blobs = None if entry.regions is None else [region.blob for region in entry.regions]
        values = entry.place, file, entry.id, blobs, entry.tags, entry.taken, entry.facets
        images.add(os.path.normcase(file) if file else entry.id or "", values)
    yield from map(_joined, images)


def _joined(rows: Iterator[tuple[Any, ...]]) -> Item | Problem:
    place, file, id_, blobs, tags, taken, facets = next(rows)
    if second := next(rows, None):
        texts = dict.fromkeys(tags)
        values = {name: dict.fromkeys(given) for name, given in facets.items()}
        for *_, other_blobs, other_tags, other_taken, other_facets in chain([second], rows):
            if other_blobs != blobs:
                return Problem(place, "another row gives this image other blobs")
            texts |= dict.fromkeys(other_tags)
            taken = taken or other_taken
            for name, given in other_facets.items():
                values.setdefault(name, {}).update(dict.fromkeys(given))
        try:
            tags = clean_tags(texts)
            facets = {name: facet_values(given) for name, given in values.items()}
        except InputError as error:
            return Problem(place, str(error))
    regions = None if blobs is None else tuple(Region(None, BLOB, blob=blob) for blob in blobs)
    return Item(place, tags, file and Path(file), id_, regions, taken=taken, facets=facets)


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
