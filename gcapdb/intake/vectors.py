"""Checking an item's regions against the collection's settings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.items import BLOB, Region
from gcapdb.settings import Settings


def with_lengths(settings: Settings, items: Iterable[Sequence[Region]]) -> Settings:
    """Fixes the vector length of each new modality: the commonest, as the first may be wrong."""
    seen = Counter(
        pair
        for regions in items
        for pair in dict.fromkeys(
            (r.modality, np.size(r.vector)) for r in regions if r.vector is not None
        )
    )
    lengths = dict(settings.lengths)
    for (modality, length), _ in seen.most_common():
        if 0 < length <= limits.VECTOR_LENGTH and modality != BLOB:
            lengths.setdefault(modality, int(length))
    return replace(settings, lengths=lengths)


def conformed(regions: Sequence[Region], settings: Settings) -> list[Region]:
    """The regions as they would be stored. Raises InputError, with the cause, if they cannot be."""
    if len(regions) > limits.REGIONS_PER_ITEM:
        raise InputError(f"{len(regions):,} regions; the limit is {limits.REGIONS_PER_ITEM:,}")
    return [_conformed(region, settings) for region in regions]


def _conformed(region: Region, settings: Settings) -> Region:
    if region.vector is None or region.modality == BLOB:
        if region.vector is not None or region.blob is None:
            raise InputError(f"a region needs a vector, or else a token in the modality {BLOB!r}")
        return replace(region, modality=BLOB)
    if np.size(region.vector) > limits.VECTOR_LENGTH:
        raise InputError(f"a vector is longer than the limit of {limits.VECTOR_LENGTH:,} numbers")
    if region.modality not in settings.lengths:
        known = ", ".join(map(repr, settings.lengths)) or "none"
        raise InputError(f"the collection has no {region.modality!r} vectors (it has {known})")
    with np.errstate(over="ignore"):
        vector = np.asarray(region.vector, settings.dtype)
    if vector.shape != (length := settings.lengths[region.modality],):
        raise InputError(
            f"a {region.modality!r} vector has {vector.size} numbers, and this collection's "
            f"have {length}"
        )
    if not np.isfinite(vector).all():
        raise InputError(f"a {region.modality!r} vector has NaN, or a number too large to store")
    left, top, right, bottom = map(float, region.box or (0, 0, 1, 1))
    return Region(vector, region.modality, region.box and (left, top, right, bottom))
