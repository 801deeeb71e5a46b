"""JSON objects, one for each image -> items. Hugging Face's metadata.jsonl is such a list."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import printable
from gcapdb.images import Item, Problem
from gcapdb.sources.coco import BULK, coco_items, is_coco
from gcapdb.sources.documents import parse_json
from gcapdb.sources.files import is_image_name
from gcapdb.sources.headings import ID, IMAGE, KINDS, TAGS, heading, is_named
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.rows import merged
from gcapdb.sources.separators import choose_separator, split_tags, tag_texts
from gcapdb.sources.table_items import table_items
from gcapdb.sources.tables import Row, Table
from gcapdb.sources.text import check_line, read_lines, read_text
from gcapdb.sources.vectors import read_regions
from gcapdb.vocabulary import clean_tags, shown, storable

_Record = tuple[str, Any]  # a place, and what was parsed there
_SHAPE = 'a row must be an object such as {"image": "a.jpg", "tags": ["sky"]}'


def read_json(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    file = printable(path)
    if not _is_document(path, options):
        return _items(path, _line_records(path, options), options)
    document = parse_json(read_text(path, options.encoding), skip=BULK)
    if is_coco(document):
        return merged(coco_items(path, document, options))
    rows = enumerate(_document_rows(document), 1)
    return _items(path, ((f"{file}, entry {n}", row) for n, row in rows), options)


def _is_document(path: Path, options: ReadOptions) -> bool:
    """Whether the file is one JSON value. Suffixes are mixed up too often to settle it."""
    lines = (line.strip() for line in read_lines(path, options.encoding) if line.strip())
    first = next(lines, "")
    if not first:
        raise InputError(f"is empty, but {_SHAPE}")
    if first in ("[", "{") or re.match(r"\[\s*\{", first):
        return True
    if path.suffix.lower() != ".json":
        return False
    return not (first.endswith("}") and next(lines, "").startswith("{"))


def _document_rows(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(map(is_image_name, document)):
        return [
            {**value, "image": name} if isinstance(value, dict) else {"image": name, "tags": value}
            for name, value in document.items()
        ]
    lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        raise InputError("has several lists, and is not COCO's images, annotations and categories")
    return lists[0] if lists else [document]


def _line_records(path: Path, options: ReadOptions) -> Iterator[_Record | Problem]:
    file = printable(path)
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        place = f"{file}, line {number}"
        try:
            check_line(line)
            text = line.strip().removesuffix(",")
            if text and not text.startswith(("#", "//")):
                yield place, parse_json(text)
        except InputError as error:
            yield Problem(place, str(error))


def _items(
    path: Path, records: Iterable[_Record | Problem], options: ReadOptions
) -> Iterator[Item | Problem]:
    """Rows with vectors stream through. Those that name files are read as one table."""
    files: list[_Record] = []
    for number, record in enumerate(records, 1):
        if isinstance(record, Problem):
            yield record
            continue
        place, row = record
        try:
            if not isinstance(row, dict):
                raise InputError(_SHAPE)
            regions = next((v for key, v in row.items() if heading(key) == "regions"), None)
            if regions is None:
                files.append(record)
            else:
                name = _id(row, options) or f"{path.name}:{number}"
                tags = clean_tags(_tags(row, options), options.ignore)
                yield Item(place, tags, id=storable(name), regions=read_regions(regions))
        except InputError as error:
            yield Problem(place, str(error))
    if files:
        yield from _file_items(path, files, options)


def _id(row: dict[str, Any], options: ReadOptions) -> str | None:
    keys = _keys(row, options.image_column, IMAGE, ID)
    if not keys:
        if options.image_column is not None:
            raise InputError(f"no key {options.image_column!r}, which --image-column names")
        return None
    value = row[min(keys, key=lambda key: heading(key) != "image")]
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"{shown(keys[0])} must be the image's name, as text")
    return str(value).strip()


def _tags(row: dict[str, Any], options: ReadOptions) -> list[str]:
    keys = _keys(row, options.tags_column, TAGS, KINDS)
    if not keys:
        others = [k for k, v in row.items() if isinstance(v, list) and v and isinstance(v[0], str)]
        if others and options.tags_column is not None:
            raise InputError(f"no key {options.tags_column!r}, which --tags-column names")
        keys = others
    if len(keys) > 1 and "tags" not in keys:
        names = ", ".join(map(shown, keys[:12]))
        raise InputError(
            f"cannot tell which key holds the tags. Name it with --tags-column: {names}."
        )
    value = row["tags" if len(keys) > 1 else keys[0]] if keys else None
    if isinstance(value, str):
        return split_tags(value, options.separator or choose_separator([value]))
    return [] if value is None else tag_texts(value if isinstance(value, list) else [value])


def _keys(row: dict[str, Any], given: str | None, *patterns: re.Pattern[str]) -> list[str]:
    if given is not None:
        return [given] if given in row else [key for key in row if heading(key) == heading(given)]
    found = ([key for key in row if is_named(pattern, key)] for pattern in patterns)
    return next(filter(None, found), [])


def _file_items(
    path: Path, records: list[_Record], options: ReadOptions
) -> Iterator[Item | Problem]:
    columns: dict[str, int] = {}
    header: list[str] = []
    rows = []
    for place, record in records:
        cells = [""] * len(header)
        for key, value in record.items():
            column = columns.setdefault(key.strip().casefold(), len(header))
            if column == len(header):
                header.append(key.strip())
                cells.append("")
            cells[column] = _cell(value) or cells[column]
        if len(header) > limits.COLUMNS:
            raise InputError(f"its rows have more than {limits.COLUMNS:,} different keys")
        rows.append(Row(place, cells))
    if not header:
        raise InputError(_SHAPE)
    return table_items(path, Table(header, rows), options)


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        # Hugging Face keeps an image's name under 'path', and objects' classes beside their boxes.
        inner = _keys(value, None, TAGS, KINDS, IMAGE)
        return _cell(value[inner[0]] if inner else [value])
    if isinstance(value, list):
        # The empty text first makes any list read as one, and so be checked if it is the tags.
        return json.dumps(["", *value], ensure_ascii=False) if value else ""
    if isinstance(value, float):
        # pandas writes NaN for nothing. 1.10 has lost its spelling, so it cannot be a tag.
        return "" if math.isnan(value) else str(int(value)) if value in (0, 1) else _cell([value])
    return "" if value is None else str(value).strip()
