"""The rows of a list, gathered into one item for each image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.items import BLOB, Item, Problem, Region
from gcapdb.sources.tags import clean_tags, storable


def merged(entries: Iterable[Item | Problem]) -> Iterator[Item | Problem]:
    """Items that name one file become one. They come last, since any row may add a tag."""
    files: dict[Path, list[Item]] = {}
    for entry in entries:
        if isinstance(entry, Item) and entry.path is not None:
            files.setdefault(entry.path, []).append(entry)
        else:
            yield entry
    for first, *others in files.values():
        try:
            tags = (tag for item in (first, *others) for tag in item.tags)
            yield replace(first, tags=clean_tags(tags)) if others else first
        except InputError as error:
            yield Problem(first.place, str(error))


def blob_regions(tokens: Sequence[str]) -> tuple[Region, ...]:
    check_region_count(len(tokens))
    return tuple(Region(None, BLOB, blob=storable(token, "blob")) for token in tokens)


def check_region_count(count: int) -> None:
    if count > limits.REGIONS_PER_ITEM:
        raise InputError(f"more than {limits.REGIONS_PER_ITEM:,} regions in one image")
