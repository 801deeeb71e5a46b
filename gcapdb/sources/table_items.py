"""The rows of a table -> items."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.images import Item, Problem, Region
from gcapdb.sources.columns import Columns, choose_columns, found, read_flag
from gcapdb.sources.files import Locator
from gcapdb.sources.headings import heading
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.rows import blob_regions, merged
from gcapdb.sources.separators import choose_separator, split_tags
from gcapdb.sources.tables import Row, Table
from gcapdb.vocabulary import clean_tags, shown, storable


def table_items(path: Path, table: Table, options: ReadOptions) -> Iterator[Item | Problem]:
    if not table.header and not table.rows:
        raise InputError("is empty. A table needs the columns 'image' and 'tags'.")
    locator = Locator(path)
    columns = choose_columns(table, locator, options)
    reader = _RowReader(table, columns, *_tag_layout(table, columns, options))
    entries = _items(path, reader, locator, options)
    return entries if columns.image is None else merged(entries)


def _items(
    path: Path, reader: "_RowReader", locator: Locator, options: ReadOptions
) -> Iterator[Item | Problem]:
    columns = reader.columns
    for number, row in enumerate(reader.table.rows, 1):
        try:
            tags = clean_tags(reader.tags(row), options.ignore)
            name = "" if columns.image is None else row.cell(columns.image)
            if columns.blobs is None:
                folder = "" if columns.folder is None else row.cell(columns.folder)
                inside = found(locator, f"{folder}/{name}") if folder else None
                yield Item(row.place, tags, inside or locator.locate(name))
            else:
                name = storable(name or f"{path.name}:{number}")
                yield Item(row.place, tags, id=name, regions=_blobs(row.cell(columns.blobs)))
        except InputError as error:
            yield Problem(row.place, str(error))


def _blobs(cell: str) -> tuple[Region, ...]:
    tokens = re.findall(r"""[^\s;,|\[\]"']+""", cell)
    if odd := next((token for token in tokens if not token[0].isalnum()), None):
        raise InputError(f"{shown(odd)} is not a blob. Write them as numbers or names, like 17;42.")
    return blob_regions(tokens)


@dataclass(frozen=True)
class _RowReader:
    table: Table
    columns: Columns
    separator: str
    spills: bool  # the cells after the last named column are more tags

    def tags(self, row: Row) -> list[str]:
        if row.fault:
            raise InputError(row.fault)
        header = self.table.header
        if header and not self.spills and any(row.cells[len(header) :]):
            raise InputError(
                f"{len(row.cells)} cells under {len(header)} headings. "
                "Put quotes around a cell that holds the table's delimiter."
            )
        if self.columns.flags:
            return [header[n] for n in self.columns.tags if self._flag(row, n)]
        present = "" if self.columns.present is None else row.cell(self.columns.present)
        if present and read_flag(present) is False:
            return []
        cells = [row.cell(n) for n in self.columns.tags]
        if self.spills:
            cells += row.cells[self.columns.tags[-1] + 1 :]
        return [tag for cell in cells for tag in split_tags(cell, self.separator)]

    def _flag(self, row: Row, column: int) -> bool:
        flag = read_flag(row.cell(column))
        if flag is None:
            name = shown(self.table.name(column))
            raise InputError(f"the column {name} holds {shown(row.cell(column))}, not 0 or 1")
        return flag


def _tag_layout(table: Table, columns: Columns, options: ReadOptions) -> tuple[str, bool]:
    """The separator within a cell, and whether tags run on into the next cells."""
    if columns.flags or not columns.tags:
        return ";", False
    cells = [cell for column in columns.tags for cell in table.values(column)]
    separator = options.separator or choose_separator(cells, _one_tag_each(table, columns))
    last = bool(table.header) and not any(table.header[columns.tags[-1] + 1 :])
    return separator, last and not any(separator in cell for cell in cells)


def _one_tag_each(table: Table, columns: Columns) -> bool:
    if len(columns.tags) > 1 or "hierarchical" in heading(table.name(columns.tags[0])):
        return True
    if columns.image is None:
        return False
    pairs = {(row.cell(columns.image), row.cell(columns.tags[0])) for row in table.rows}
    return len(pairs) > 1.1 * len({name for name, _ in pairs})
