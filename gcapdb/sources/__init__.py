"""Users' files -> items. Each reader is imported when a source needs it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from gcapdb.errors import InputError
from gcapdb.files import absolute, printable
from gcapdb.images import Item, Problem
from gcapdb.sources.files import is_image_name, walk_images
from gcapdb.sources.options import ReadOptions
from gcapdb.vocabulary import clean_tags, storable

__all__ = ["ReadOptions", "Row", "Source", "flattened", "is_list", "read_items", "read_source"]

_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm")
_LISTS = (".csv", ".tsv", ".tab", ".txt", ".arff", *_WORKBOOKS, *_JSON)

Row = Mapping[str, Any]
Source = str | os.PathLike[str] | Row | Iterable[str | os.PathLike[str] | Row]


def flattened(sources: Iterable[Source]) -> Iterator[Path | Iterable[Row]]:
    """Each path by itself, and each run of rows together."""
    single = (str, os.PathLike, Mapping)
    parts: Iterable[Any] = chain.from_iterable([s] if isinstance(s, single) else s for s in sources)
    for are_rows, run in groupby(parts, lambda part: isinstance(part, Mapping)):
        if are_rows:
            yield run
        else:
            yield from (Path(os.path.expanduser(path)) for path in run)  # noqa: PTH111


def read_items(source: Path | Iterable[Row], options: ReadOptions) -> Iterator[Item | Problem]:
    from gcapdb.sources.given import read_rows

    return read_source(source, options) if isinstance(source, Path) else read_rows(source, options)


def is_list(source: Path) -> bool:
    """Whether `source` is a file that lists images, rather than an image or a folder."""
    return source.suffix.lower() in _LISTS and not os.path.isdir(source)  # noqa: PTH112


def read_source(source: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    """The images of `source`, in a fixed order, with a Problem for each that has to be skipped.

    Raises InputError if the source cannot be used at all.
    """
    try:
        yield from _reader(source, options)
    except InputError as error:
        joint = ", " if str(error).startswith("line ") else ": "
        raise InputError(f"{printable(source)}{joint}{error}") from error
    except OSError as error:
        raise InputError(f"{printable(source)}: cannot be read ({error.strerror})") from error
    except MemoryError:
        raise InputError(f"{printable(source)}: too large for the memory. Split it.") from None


def _reader(source: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    if options.separator == "":
        raise InputError("--separator is empty. Give the text between two tags, such as ';'.")
    if source.is_dir():
        os.scandir(source).close()
        return _read_images(walk_images(source), options)
    if not source.exists():
        raise InputError("no such file or folder")
    if not source.is_file():
        raise InputError("not a regular file. Save it as one first.")
    if is_list(source):
        return _read_list(source, options)
    if is_image_name(source.name) or _is_image(source):
        return _read_images([source], options)
    raise InputError(
        "neither an image nor a list of images. "
        "Save a list as .csv, .tsv, .xlsx, .jsonl, .json or .arff."
    )


def _is_image(path: Path) -> bool:
    from gcapdb.media.decode import opened

    try:
        with opened(path):
            return True
    except InputError:
        return False


def _read_list(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    suffix = path.suffix.lower()
    if suffix in _JSON:
        from gcapdb.sources.records import read_json

        return read_json(path, options)
    if suffix == ".arff":
        from gcapdb.sources.arff import read_arff

        return read_arff(path, options)
    with path.open("rb") as file:
        zipped = file.read(4) == b"PK\3\4"
    if zipped or suffix in _WORKBOOKS:
        from gcapdb.sources.workbooks import read_workbook

        return read_workbook(path, options)
    from gcapdb.sources.delimited import read_delimited

    return read_delimited(path, options)


def _read_images(paths: Iterable[Path | Problem], options: ReadOptions) -> Iterator[Item | Problem]:
    for path in paths:
        yield path if isinstance(path, Problem) else _read_image(path, options)


def _read_image(path: Path, options: ReadOptions) -> Item | Problem:
    place, path = printable(path), absolute(path)
    try:
        storable(str(path))
        if not os.path.isfile(path):  # noqa: PTH113  (never raises)
            raise InputError("a broken link, or not a regular file")
        if not options.keywords:
            return Item(place, (), path)
        from gcapdb.sources.photos import photo_keywords

        return Item(place, clean_tags(photo_keywords(path, options).given(), options.ignore), path)
    except InputError as error:
        return Problem(place, str(error))
