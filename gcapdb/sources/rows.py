"""The rows of a list, gathered into one item for each image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.images import BLOB, Item, Problem, Region
from gcapdb.vocabulary import clean_tags, storable


def merged(entries: Iterable[Item | Problem]) -> Iterator[Item | Problem]:
    """Items of one image become one. They come last, since any row may add a tag."""
    images: dict[Path | str | None, list[Item]] = {}
    for entry in entries:
        if isinstance(entry, Item):
            images.setdefault(entry.path or entry.id, []).append(entry)
        else:
            yield entry
    for items in images.values():
        try:
            yield _joined(items) if len(items) > 1 else items[0]
        except InputError as error:
            yield Problem(items[0].place, str(error))


def _joined(items: list[Item]) -> Item:
    if len({tuple(region.blob for region in item.regions or ()) for item in items}) > 1:
        raise InputError("another row gives this image other blobs")
    return replace(items[0], tags=clean_tags(tag for item in items for tag in item.tags))


def blob_regions(tokens: Sequence[str]) -> tuple[Region, ...]:
    check_region_count(len(tokens))
    return tuple(Region(None, BLOB, blob=storable(token, "blob")) for token in tokens)


def check_region_count(count: int) -> None:
    if count > limits.REGIONS_PER_ITEM:
        raise InputError(f"more than {limits.REGIONS_PER_ITEM:,} regions in one image")
