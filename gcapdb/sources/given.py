"""Sources as the client takes them: paths, or rows like those of a JSON Lines file."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from gcapdb.errors import InputError
from gcapdb.files import absolute
from gcapdb.images import REGION, Item, Problem, Region
from gcapdb.sources import ReadOptions, Row
from gcapdb.vocabulary import clean_tags, storable


def read_rows(source: Iterable[Row], options: ReadOptions) -> Iterator[Item | Problem]:
    for number, row in enumerate(source, 1):
        place = f"row {number} ({row.get('image')!r})"
        try:
            yield _item(place, row, options)
        except InputError as error:
            yield Problem(place, str(error))
        except (TypeError, ValueError):
            yield Problem(place, "'tags' must be a list of texts, and 'regions' one of vectors")


def _item(place: str, row: Row, options: ReadOptions) -> Item:
    name, tags, regions = (
        storable(str("" if row.get("image") is None else row["image"])),
        row.get("tags") or (),
        row.get("regions"),
    )
    tags = clean_tags([tags] if isinstance(tags, str) else tags, options.ignore)
    if not name:
        raise InputError("'image' must give an id or a path")
    if regions is None:
        return Item(place, tags, path=absolute(name))
    by_modality = regions if isinstance(regions, Mapping) else {REGION: regions}
    parts = (
        Region(np.asarray(vector, np.float32), storable(modality))
        for modality, vectors in by_modality.items()
        for vector in vectors
    )
    return Item(place, tags, id=name, regions=tuple(parts))
