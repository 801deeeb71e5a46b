"""Excel workbooks -> items."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl

from gcapdb.errors import InputError
from gcapdb.files import check_size, printable
from gcapdb.images import Item, Problem
from gcapdb.media import is_image_name
from gcapdb.media.xmp import refuse_doctype
from gcapdb.sources import ReadOptions
from gcapdb.sources.columns import find_table, header_score
from gcapdb.sources.rows import Packed, Table, TableRow
from gcapdb.sources.table import table_items

_EXCEL_ROWS = 2**20


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    with path.open("rb") as file:
        try:
            _check_archive(file)
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions it drops
                tables = _read_sheets(file, printable(path), options)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zipfile and openpyxl report damage in every way
            raise InputError(
                f"is not a readable workbook ({error}). Save it as .xlsx, with no password."
            ) from error
    return table_items(path, _choose(tables, options), options)


def _check_archive(file: BinaryIO) -> None:
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        check_size(sum(part.file_size for part in parts))
        for part in parts:
            if not part.filename.endswith((".svg", ".vml")):  # drawings, which are never read
                with archive.open(part) as stream:
                    refuse_doctype(stream)


def _read_sheets(file: BinaryIO, place: str, options: ReadOptions) -> dict[str, Table]:
    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    if (wanted := options.sheet) is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    else:
        sheets = [s for s in book.worksheets if s.title.casefold() == wanted.casefold()]
        if not sheets:
            names = ", ".join(map(repr, book.sheetnames))
            raise InputError(f"`sheet={wanted!r}` is not one of its sheets, which are {names}")
    tables = {}
    for sheet in sheets:
        rows = _rows(sheet, f"{place}, sheet {sheet.title!r}")
        if first := next(rows, None):
            tables[sheet.title] = find_table(chain([first], rows), options)
    return tables


def _rows(sheet: Any, place: str) -> Iterator[TableRow]:
    sheet.reset_dimensions()  # programs other than Excel state them wrongly
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _EXCEL_ROWS:
            raise InputError(f"has a sheet of more than {_EXCEL_ROWS:,} rows")
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        if texts:
            yield TableRow(f"{place}, row {number}", texts)


def _text(cell: Any) -> str:
    """The cell as Excel shows it, as far as tags go: 007 and 1.10 may be formatted numbers."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) in (int, float):
        if digits := re.fullmatch(r"(0{1,30})(?:\.(0{1,30}))?", cell.number_format or ""):
            return f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
        return f"{value:.15g}"
    return str(value).strip()


def _choose(tables: dict[str, Table], options: ReadOptions) -> Table:
    lists = {name: table for name, table in tables.items() if _lists_images(table, options)}
    choices = lists or tables
    if len(choices) > 1:
        names = ", ".join(map(repr, choices))
        raise InputError(
            f"cannot tell which sheet lists the images. Name it with `sheet`: {names}."
        )
    return next(iter(choices.values()), Table((), Packed()))


def _lists_images(table: Table, options: ReadOptions) -> bool:
    head = table.sample
    named = header_score(table.header, options) == 3 and bool(head)
    return named or any(is_image_name(cell) for row in head for cell in row.cells)
