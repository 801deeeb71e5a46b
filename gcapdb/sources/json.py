"""JSON Lines, JSON and rows from Python -> items. A row means the same in all three.

COCO's annotation files are JSON too.
"""

import json
import marshal
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import check_line, guess_encoding, printable, read_lines, read_text
from gcapdb.images import FACETS, KINDS, Attributes, Item, Problem, by_kind
from gcapdb.media import is_image_name
from gcapdb.sources import NOUNS, ReadOptions, Row, is_missing, listed, named_values, warn_of_unused
from gcapdb.sources.columns import (
    CLASSES,
    ID,
    IMAGE,
    TAGS,
    Packed,
    Table,
    TableRow,
    heading,
    is_named,
    refuse_rivals,
)
from gcapdb.sources.folder import Locator
from gcapdb.sources.memory import as_image, as_json, as_regions, is_pixels
from gcapdb.sources.table import from_columns, merged, numbered_id, own_id, split_cell, table_items
from gcapdb.vocabulary import clean_tags, shown, storable, tag_texts

_Fields = dict[str, Any]
_SHAPE = 'a row must be an object such as {"image": "a.jpg", "tags": ["sky"]}'

_COCO = {"annotations", "categories"}
_BULK = ("segmentation", "keypoints", "bbox")  # most of a COCO file, and of no use for tags


def read_json(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    file = printable(path)
    options = replace(options, encoding=options.encoding or guess_encoding(path))
    if not _is_document(path, options):
        return _items(path, _lines(path, options), options, _parse_line)
    document = _parse(read_text(path, options.encoding), pack=True)
    if isinstance(document, dict) and "images" in document and document.keys() & _COCO:
        return merged(_coco_items(path, document))
    rows = enumerate(map(_unpacked, _document_rows(document)), 1)
    return _items(path, ((f"{file}, entry {n}", row) for n, row in rows), options)


def read_rows(rows: Iterable[Row], options: ReadOptions) -> Iterator[Item | Problem]:
    """Rows from Python, whose paths are relative to the working directory."""

    def place(number: int, row: Row) -> str:
        names = (row.get(key) for key in ("image", "id"))
        name = next((str(x) for x in names if isinstance(x, str | int | os.PathLike)), "")
        return f"row {number} ({name!r})" if name else f"row {number}"

    return _items(None, ((place(n, row), row) for n, row in enumerate(rows, 1)), options)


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


def _document_rows(document: Any) -> Iterable[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(map(is_image_name, document)):
        values = zip(document, map(_unpacked, document.values()))
        return ((v if isinstance(v, dict) else {"tags": v}) | {"image": name} for name, v in values)
    lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], bytes)]
    if len(lists) > 1:
        raise InputError("has several lists, and is not COCO's images, annotations and categories")
    return lists[0] if lists else [document]


def _lines(path: Path, options: ReadOptions) -> Iterator[tuple[str, str]]:
    file = printable(path)
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        if line.strip() not in ("", ",") and not line.lstrip().startswith(("#", "//")):
            yield f"{file}, line {number}", line


def _parse_line(line: str) -> Any:
    check_line(line)
    return _parse(line.strip().removesuffix(","))


def _items(
    path: Path | None,
    records: Iterable[tuple[str, Any]],
    options: ReadOptions,
    parse: Callable[[Any], Any] = lambda row: row,
) -> Iterator[Item | Problem]:
    """Rows with vectors or pixels stream through. Those that name files are read as one table."""
    files, unseen, unused = _FileRows(options), options._named, dict[str, None]()
    for number, (place, record) in enumerate(records, 1):
        try:
            if not isinstance(row := parse(record), Mapping):
                raise InputError(_SHAPE)
            row = {str(k): x if _is_content(str(k), x) else as_json(x) for k, x in row.items()}
            unseen = {name: key for name, key in unseen.items() if not _keys(row, key)}
            row, attributes = _split(place, row, options)
            if any(map(_is_content, row, row.values())):
                yield _item(place, row, attributes, partial(numbered_id, path, number), options)
                left = _without_attributes(row, options)
                unused |= {key: None for key in left if _cell(left[key])}
            elif isinstance(row.get("image"), list):
                raise InputError("'image' must give an id, a path, or pixels as uint8")
            else:
                files.add(place, row, attributes)
        except InputError as error:
            yield Problem(place, str(error))
    if unseen:
        (kind, name), key = min(unseen.items())
        raise InputError(f"no row has the key {key!r}, for {NOUNS[kind]} {name!r}")
    warn_of_unused(path, unused)
    if files.rows:
        yield from files.items(path)


def _is_content(key: str, value: Any) -> bool:
    """Vectors and pixels stay as they are: a list of their numbers would be large and slow."""
    is_vectors = heading(key) == "regions" and not is_missing(value)
    return is_vectors or (key == "image" and is_pixels(value))


def _split(place: str, row: _Fields, options: ReadOptions) -> tuple[_Fields, Attributes]:
    """The attributes under 'facets', 'numbers', 'words' and the keys in `options`, and the rest."""
    columns = options._columns.items()
    cells = {name: row[key] for name, column in columns for key in _keys(row, column)[:1]}
    attributes = from_columns(place, cells)
    for kind in row.keys() & {*KINDS} - {options.tags_column, *options._columns.values()}:
        if isinstance(given := row[kind], dict):
            attributes |= named_values(kind, given)
        elif kind != FACETS:
            continue  # a list of 'words' may be the tags
        elif not is_missing(given):
            raise InputError('\'facets\' must be an object such as {"place": ["Rome"]}')
        row = {key: value for key, value in row.items() if key != kind}
    return row, attributes


def _without_attributes(row: _Fields, options: ReadOptions) -> _Fields:
    taken = {key for column in options._columns.values() for key in _keys(row, column)}
    return {key: value for key, value in row.items() if key not in taken} if taken else row


def _item(
    place: str, row: _Fields, given: Attributes, numbered: Callable[[], str], options: ReadOptions
) -> Item:
    """Of a row that brings its vectors or pixels. The keys that it uses are taken out of `row`."""
    vectors = _take(row, "regions")
    pixels = as_image(row.pop("image")) if is_pixels(row.get("image")) else None
    name, tags = own_id(given, options) or _id(row, options), clean_tags(_tags(row, options))
    facts: _Fields = by_kind(given) | {"taken": _cell(_take(row, "taken")) or None}
    if not is_missing(vectors):
        regions = as_regions(vectors, _cell(_take(row, "blobs")))
        return Item(place, tags, id=storable(name or numbered()), regions=regions, **facts)
    if not name:
        raise InputError("an image in memory needs a name, under the key 'id'")
    return Item(place, tags, id=storable(name), pixels=pixels, **facts)


def _take(row: _Fields, name: str) -> Any:
    return next((row.pop(key) for key in _keys(row, name)), None)


def _id(row: _Fields, options: ReadOptions) -> str | None:
    keys = _keys(row, options.image_column, IMAGE, ID)
    if not keys:
        if options.image_column is not None:
            raise InputError(f"no key {options.image_column!r}, which `image_column` names")
        return None
    value = row.pop(min(keys, key=lambda key: heading(key) != "image"))
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"{shown(keys[0])} must be the image's name, as text")
    return str(value).strip()


def _tags(row: _Fields, options: ReadOptions) -> list[str]:
    free = row if options.tags_column else _without_attributes(row, options)
    if not (keys := _keys(free, options.tags_column, TAGS, CLASSES)):
        others = [k for k, v in free.items() if isinstance(v, list) and v and isinstance(v[0], str)]
        others = [key for key in others if key not in ("rejected", "blobs")]
        if others and options.tags_column is not None:
            raise InputError(f"no key {options.tags_column!r}, which `tags_column` names")
        keys = others
    if len(keys) > 1 and "tags" not in keys:
        advice = f"Name it with `tags_column`: {listed(keys)}."
        raise InputError(f"cannot tell which key holds the tags. {advice}")
    value = row.pop("tags" if len(keys) > 1 else keys[0]) if keys else None
    if isinstance(value, str):
        return split_cell(value, options.separator, ";", alone=True)
    return [] if is_missing(value) else tag_texts(value if isinstance(value, list) else [value])


def _keys(row: _Fields, given: str | None, *patterns: re.Pattern[str]) -> list[str]:
    if given is not None:
        return [given] if given in row else [key for key in row if heading(key) == heading(given)]
    found = ([key for key in row if is_named(pattern, key)] for pattern in patterns)
    return next(filter(None, found), [])


class _FileRows:
    """The rows that name files, as a table with a column for each key."""

    def __init__(self, options: ReadOptions) -> None:
        self.rows = Packed()
        self._options = options
        self._columns: dict[str, int] = {}
        self._header: list[str] = []
        self._beside_tags: set[str] = set()  # the keys of the rows that have the key 'tags'

    def add(self, place: str, record: _Fields, attributes: Attributes) -> None:
        header, options = self._header, self._options
        if len(header) > limits.COLUMNS:
            return  # `items` refuses them, once the rows with vectors have gone through
        if options.tags_column is None:
            record = _with_tags_key(record, options)
            if "tags" in _without_attributes(record, options):
                self._beside_tags.update(key.strip().casefold() for key in record)
        cells = [""] * len(header)
        for key, value in record.items():
            column = self._columns.setdefault(key.strip().casefold(), len(header))
            if column == len(header):
                header.append(key.strip())
                cells.append("")
            cells[column] = _cell(value) or cells[column]
        self.rows.append(TableRow(place, cells, attributes=attributes))

    def items(self, path: Path | None) -> Iterator[Item | Problem]:
        header, options = self._header, self._options
        if len(header) > limits.COLUMNS:
            raise InputError(f"its rows have more than {limits.COLUMNS:,} different keys")
        if not header:
            raise InputError(_SHAPE)
        table = Table(header, self.rows, keyed=True)
        if self._beside_tags:
            # The rows without 'tags' must not lose the tags that they have under another key.
            free = {key.casefold() for key in _without_attributes(dict.fromkeys(header), options)}
            rivals = sorted(self._columns[key] for key in free - self._beside_tags)
            refuse_rivals(table, self._columns["tags"], rivals)
            options = replace(options, tags_column=header[self._columns["tags"]])
        return table_items(path, table, options)


def _with_tags_key(row: _Fields, options: ReadOptions) -> _Fields:
    """A row's one key for tags becomes 'tags', so that rows need not agree on the name."""
    keys = _keys(_without_attributes(row, options), None, TAGS, CLASSES)
    if "tags" in row or len(keys) != 1 or keys[0][-1].isdigit():  # 'Tag 1' has others beside it
        return row
    if not isinstance(row[keys[0]], str | list | dict):  # it may be one of the 0/1 keys
        return row
    return {"tags" if key == keys[0] else key: value for key, value in row.items()}


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        # Hugging Face keeps an image's name under 'path', and objects' classes beside their boxes.
        inner = _keys(value, None, TAGS, CLASSES, IMAGE)
        return _cell(value[inner[0]] if inner else [value])
    if isinstance(value, list):
        # The empty text first makes any list read as one, and so be checked if it is the tags.
        return json.dumps(["", *value], ensure_ascii=False) if value else ""
    if isinstance(value, float):
        # pandas writes NaN for nothing. 1.10 has lost its spelling, so it cannot be a tag.
        return "" if math.isnan(value) else str(int(value)) if value in (0, 1) else _cell([value])
    return "" if value is None else str(value).strip()


def _parse(text: str, *, pack: bool = False) -> Any:
    """Errors give the cause alone.

    With `pack`, the inner objects are bytes until they are `unpacked`, since as dictionaries they
    take ten times the memory of their text.
    """
    try:
        value = json.loads(text, object_pairs_hook=_packed if pack else _object, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise InputError(f"not valid JSON ({error.msg}: {line}column {error.colno})") from error
    except RecursionError:
        raise InputError(f"nested more than {limits.NESTING} levels deep") from None
    except ValueError as error:
        raise InputError("a number has thousands of digits") from error
    return marshal.loads(value) if isinstance(value, bytes) else value


def _unpacked(value: Any) -> Any:
    value = marshal.loads(value) if isinstance(value, bytes) else value
    if isinstance(value, dict):
        return {key: _unpacked(inner) for key, inner in value.items()}
    return list(map(_unpacked, value)) if isinstance(value, list) else value


def _packed(pairs: list[tuple[str, Any]]) -> bytes:
    # Version 2 gives equal values equal bytes.
    return marshal.dumps(_object([pair for pair in pairs if pair[0] not in _BULK]), 2)


def _object(pairs: list[tuple[str, Any]]) -> _Fields:
    values = dict(pairs)
    if len(values) < len(pairs):
        seen: _Fields = {}
        for key, value in pairs:
            if seen.setdefault(key, value) != value:
                raise InputError(f"the key {shown(key)} is given twice")
    return values


def _coco_items(path: Path, document: Any) -> Iterator[Item | Problem]:
    """Each image, tagged with the categories of its annotations."""
    file, names = printable(path), _category_names(document)
    if document.get("annotations") and not names:
        raise InputError("has no 'categories'. Use COCO's instances file, not its captions.")
    counts = Counter(_field(image, "id") for image in _section(document, "images"))
    categories: dict[str, list[str]] = defaultdict(list)
    for number, annotation in enumerate(_section(document, "annotations"), 1):
        owner = _field(annotation, "image_id")
        if owner not in counts or not owner:
            yield Problem(f"{file}, annotation {number}", f"no image has the id {shown(owner)}")
            continue
        parts = list(_section(annotation, "segments_info")) or [annotation]
        categories[owner] += (_field(part, "category_id") for part in parts)
    locator = Locator(path, _image_folders(path))
    for number, image in enumerate(_section(document, "images"), 1):
        place, key = f"{file}, image {number}", _field(image, "id")
        try:
            if not key or counts[key] > 1:
                raise InputError("its 'id' is missing, or another image has it too")
            if unknown := [c for c in categories[key] if c not in names]:
                raise InputError(f"no named category has the id {shown(unknown[0])}")
            tags = clean_tags(names[c] for c in categories[key])
            yield Item(place, tags, locator.locate(_field(image, "file_name")))
        except InputError as error:
            yield Problem(place, str(error))


def _category_names(document: Any) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in _section(document, "categories"):
        key, name = _field(category, "id"), _field(category, "name")
        if key and name and names.setdefault(key, name) != name:
            raise InputError(f"two categories have the id {shown(key)}")
    return names


def _section(document: _Fields, key: str) -> Iterator[_Fields]:
    entries = document.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(e, bytes | dict) for e in entries):
        raise InputError(f"{key!r} must be a list of objects, as in COCO")
    return map(_unpacked, entries)


def _field(entry: _Fields, key: str) -> str:
    value = entry.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if type(value) in (str, int) else ""


def _image_folders(path: Path) -> tuple[Path, ...]:
    """Where COCO itself and the labelling tools put the images of 'instances_val2017.json'."""
    split = path.stem.rpartition("_")[2]
    names = (split, f"images/{split}", "images", "data", "")
    return tuple(base / name for base in (path.parent, path.parent / "..") for name in names)
