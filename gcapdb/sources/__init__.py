"""Users' files -> items. Each reader is imported when a source needs it."""

import os
from collections.abc import Iterator
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.items import Item, Problem
from gcapdb.sources.files import absolute, is_image_name, printable, walk_images
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.rows import merged
from gcapdb.sources.tags import storable

__all__ = ["ReadOptions", "is_list", "read_source"]

_JSON = (".jsonl", ".ndjson", ".json")
_LISTS = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".arff", *_JSON)


def is_list(source: Path) -> bool:
    """Whether `source` is a file that lists images, rather than an image or a folder."""
    return source.suffix.lower() in _LISTS and not os.path.isdir(source)  # noqa: PTH112


def read_source(source: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    """The images of `source`, in a fixed order, with a Problem for each that has to be skipped.

    Raises InputError if the source cannot be used at all.
    """
    try:
        if source.is_dir():
            os.scandir(source).close()
            yield from _read_images(walk_images(source), options)
        elif not source.exists():
            raise InputError(f"{printable(source)}: no such file or folder")
        elif not source.is_file():
            raise InputError(f"{printable(source)}: not a regular file. Save it as one first.")
        elif is_list(source):
            yield from merged(_read_list(source, options))
        elif is_image_name(source.name) or _is_image(source):
            yield from _read_images(iter([source]), options)
        else:
            raise InputError(
                f"{printable(source)}: neither an image nor a list of images. "
                "Save a list as .csv, .tsv, .xlsx, .jsonl, .json or .arff."
            )
    except OSError as error:
        raise InputError(f"{printable(source)}: cannot be read ({error.strerror})") from error


def _is_image(path: Path) -> bool:
    from gcapdb.sources.pixels import opened

    try:
        with opened(path):
            return True
    except InputError:
        return False


def _read_list(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    if path.suffix.lower() in _JSON:
        from gcapdb.sources.records import read_json

        return read_json(path, options)
    from gcapdb.sources.tables import read_table

    return read_table(path, options)


def _read_images(paths: Iterator[Path | Problem], options: ReadOptions) -> Iterator[Item | Problem]:
    for path in paths:
        if isinstance(path, Problem):
            yield path
            continue
        place, path = printable(path), absolute(path)
        try:
            storable(str(path))
            if not os.path.isfile(path):  # noqa: PTH113  (never raises)
                raise InputError("a broken link, or not a regular file")
            yield Item(place, (), path)
        except InputError as error:
            yield Problem(place, str(error))
