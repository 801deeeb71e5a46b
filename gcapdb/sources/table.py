"""Tables as people save them -> items. A workbook's sheet and JSON rows become tables too."""

import csv
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice, tee
from pathlib import Path

import numpy as np

from gcapdb import limits
from gcapdb.cells import unguarded
from gcapdb.errors import InputError
from gcapdb.files import check_size, guess_encoding, printable, read_lines
from gcapdb.images import BLOB, Item, Problem, Region
from gcapdb.media import is_image_name
from gcapdb.sources import ReadOptions, facet_values
from gcapdb.sources.columns import Columns, choose_columns, find_table, header_score, heading
from gcapdb.sources.folder import Locator
from gcapdb.sources.rows import HEAD_ROWS, Packed, Table, TableRow, read_flag
from gcapdb.sources.separators import list_separator, split_cell
from gcapdb.vocabulary import clean_tags, shown, split_tags, storable

_DELIMITERS = ",;\t| "
_EXPORTED = {"image", "tags", "width", "height", "rejected"}  # the headings of `gcapdb export`


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    check_size(path.stat().st_size)
    lines = partial(read_lines, path, options.encoding or guess_encoding(path))
    if declared := re.fullmatch(r'"?sep=([^"\n])"?\s*', next(lines(), ""), re.IGNORECASE):
        delimiter = declared[1]
    else:
        top, locator = list(islice(filter(str.strip, lines()), HEAD_ROWS)), Locator(path)
        delimiter = max(_DELIMITERS, key=lambda d: _fit(top, d, locator, options))
    rows = _rows(lines(), delimiter, printable(path))
    table = find_table(islice(rows, bool(declared), None), options)
    if not table.header and table.rows and all(row.fault for row in table):
        raise InputError(f"no row can be read: {next(iter(table)).fault}")
    return table_items(path, table, options)


def _fit(lines: list[str], delimiter: str, locator: Locator, options: ReadOptions) -> tuple:
    """How well a delimiter explains the top of the file: by its header, then by files found."""
    header = find_table(_rows(lines, delimiter, ""), options).header
    names = [_image_names(line, delimiter) for line in lines]
    files = sum(any(map(locator.found, line)) for line in names)
    if delimiter == " ":  # it finds headings in any title, so it has to find more files
        return files > 0, 0, files, False, 0
    return files > 0, header_score(header, options), files, len(header) > 1, sum(map(bool, names))


def _image_names(line: str, delimiter: str) -> list[str]:
    # The line may end inside a quoted cell, so its quotes are not parsed.
    cells = (unguarded(cell.strip()).strip('"') for cell in line.split(delimiter, limits.COLUMNS))
    return [cell for cell in cells if is_image_name(cell)][:5]


def _rows(text: Iterable[str], delimiter: str, file: str) -> Iterator[TableRow]:
    """A row that cannot be read costs only its first line."""
    (lines,) = tee(enumerate(text, 1), 1)
    for number, line in lines:
        cells, used, fault = list[str](), 1, None
        if len(line) > limits.LINE_BYTES:
            fault = f"longer than the limit of {limits.LINE_BYTES // 2**20} MiB for a line"
        elif '"' in line or delimiter == " ":
            try:
                cells, used = _quoted(line, (ahead for _, ahead in tee(lines)[1]), delimiter)
            except csv.Error as error:
                fault = 'a quote is not closed, or text follows it. Write "" for a quote in a cell.'
                if "limit" in str(error):
                    fault = f"a quoted cell has more than {csv.field_size_limit():,} characters"
        else:
            cells = line.split(delimiter, limits.COLUMNS)
        if len(cells) > limits.COLUMNS:
            cells, used, fault = [], 1, f"more than {limits.COLUMNS:,} cells in one row"
        for _ in range(used - 1):
            next(lines)
        cells = list(map(str.strip, cells))
        if "'" in line or '"' in line:
            cells = list(map(unguarded, cells))
        yield TableRow(f"{file}, line {number}", cells, fault)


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

    @lru_cache(2**18)  # with a row for each tag, a name recurs, and finding it takes longest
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

    entries = (entry(number, row) for number, row in enumerate(table, 1))
    return entries if columns.image is None else merged(entries)


def _is_export(table: Table) -> bool:
    return _EXPORTED.issubset(map(str.lower, table.header))


def _facets(row: TableRow, columns: Columns) -> Mapping[str, tuple[str, ...]]:
    if row.facets is not None:
        return row.facets
    return {name: facet_values(split_tags(row.cell(n), ";")) for name, n in columns.facets.items()}


class _TagReader:
    """Gives the tags of each row of a table."""

    def __init__(self, table: Table, columns: Columns, separator: str | None) -> None:
        self.table, self.columns, self._tags = table, columns, set(columns.tags)
        self._given, self._separator = separator, separator or ";"
        self.spills = False  # whether the cells after the last named column are more tags
        if columns.flags or not columns.tags:
            return
        self._separator = separator or list_separator(
            chain.from_iterable(map(self._cells, table)),
            one_each=self._one_each(),
            hierarchical=_is_export(table)
            or "hierarchical" in heading(table.name(columns.tags[0])),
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
        return [tag for cell in cells for tag in self._split(cell)]

    def _split(self, cell: str) -> list[str]:
        if self._given:
            return split_tags(cell, self._given)
        return split_cell(cell, self._separator, alone=self.table.keyed)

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
        key = os.path.normcase(file) if file else entry.id or ""
        blobs = None if entry.regions is None else tuple(each.blob for each in entry.regions)
        details = blobs, entry.taken, tuple(entry.facets.items())
        if key not in seen:
            seen.add(key)
            firsts.append((key, entry.place, file, entry.id, entry.tags, details))
            continue
        more_tags[key] += map(sys.intern, entry.tags)
        if details != (None, None, ()):
            more_details[key][details] = None
    for key, place, file, id_, tags, details in firsts:
        try:
            tags = clean_tags([*tags, *more_tags[key]]) if key in more_tags else tags
            regions, taken, facets = _joined([details, *more_details.get(key, ())])
            yield Item(place, tags, file and Path(file), id_, regions, taken=taken, facets=facets)
        except InputError as error:
            yield Problem(place, str(error))


def _joined(details: list[tuple]) -> tuple[tuple[Region, ...] | None, str | None, dict]:
    """The regions, the earliest capture time and the facets that an image's rows give."""
    blobs, times, facets = zip(*details)
    if len(set(blobs)) > 1:
        raise InputError("another row gives this image other blobs")
    values: dict[str, list[str]] = defaultdict(list)
    for name, given in chain.from_iterable(facets):
        values[name] += given
    joined = {name: facet_values(given) for name, given in values.items()}
    return blobs[0] and blob_regions(blobs[0]), min(filter(None, times), default=None), joined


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
