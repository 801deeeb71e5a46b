"""CSV files and Excel workbooks, as people save them -> tables."""

import csv
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, BinaryIO

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import check_size, guess_encoding, printable, read_lines
from gcapdb.images import Item, Problem
from gcapdb.media import is_image_name
from gcapdb.media.xmp import refuse_doctype
from gcapdb.sources import ReadOptions, listed
from gcapdb.sources.columns import HEAD_ROWS, Packed, Table, TableRow, find_table, header_score
from gcapdb.sources.folder import Locator
from gcapdb.sources.table import table_items
from gcapdb.vocabulary import unguarded

_DELIMITERS = ",;\t| "
_EXCEL_ROWS = 2**20


def read_spreadsheet(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    with path.open("rb") as file:
        is_workbook = file.read(4) == b"PK\3\4" or path.suffix.lower().startswith(".xls")
    return table_items(path, (_workbook if is_workbook else _delimited)(path, options), options)


def _delimited(path: Path, options: ReadOptions) -> Table:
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
    return table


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


def _workbook(path: Path, options: ReadOptions) -> Table:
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
    return _choose(tables, options)


def _check_archive(file: BinaryIO) -> None:
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        check_size(sum(part.file_size for part in parts))
        for part in parts:
            if not part.filename.endswith((".svg", ".vml")):  # drawings, which are never read
                with archive.open(part) as stream:
                    refuse_doctype(stream)


def _read_sheets(file: BinaryIO, place: str, options: ReadOptions) -> dict[str, Table]:
    import openpyxl

    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    if (wanted := options.sheet) is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    else:
        sheets = [s for s in book.worksheets if s.title.casefold() == wanted.casefold()]
        if not sheets:
            names = listed(book.sheetnames)
            raise InputError(f"`sheet={wanted!r}` is not one of its sheets, which are {names}")
    tables = {}
    for sheet in sheets:
        rows = _sheet_rows(sheet, f"{place}, sheet {sheet.title!r}")
        if first := next(rows, None):
            tables[sheet.title] = find_table(chain([first], rows), options)
    return tables


def _sheet_rows(sheet: Any, place: str) -> Iterator[TableRow]:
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
        advice = f"Name it with `sheet`: {listed(choices)}."
        raise InputError(f"cannot tell which sheet lists the images. {advice}")
    return next(iter(choices.values()), Table((), Packed()))


def _lists_images(table: Table, options: ReadOptions) -> bool:
    head = table.sample
    named = header_score(table.header, options) == 3 and bool(head)
    return named or any(is_image_name(cell) for row in head for cell in row.cells)
