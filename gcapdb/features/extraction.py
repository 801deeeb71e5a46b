"""Decoding and extracting image files, on all cores."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.features import Extractor, load_extractor
from gcapdb.images import BLOB, Region
from gcapdb.settings import Features, Settings

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Extracted:
    regions: Sequence[Region]
    width: int | None = None
    height: int | None = None


class Extraction:
    """Loads the extractor when a file first needs it: vectors and unchanged files never do."""

    def __init__(self, own: Extractor | None = None) -> None:
        self.own = own
        self._loaded: dict[Features, tuple[Extractor, Features]] = {}

    def load(self, features: Features) -> tuple[Extractor, Features]:
        if self.own:
            if self.own.name != features.name:
                raise InputError(
                    f"this collection's vectors come from {features.name!r}, "
                    f"and cannot be mixed with those of {self.own.name!r}"
                )
            return self.own, features
        if features not in self._loaded:
            loaded = load_extractor(features)
            self._loaded = {features: loaded, loaded[1]: loaded}
        return self._loaded[features]

    def complete(self, features: Features) -> Features:
        """With what is known only once the model is loaded."""
        return self.load(features)[1]

    def run(
        self, files: Sequence[Path | BinaryIO], features: Features
    ) -> Iterator[Extracted | InputError]:
        """For each file in turn its regions, or the reason that it has none."""
        if files:
            yield from on_all_cores(partial(extract, self.load(features)[0]), files)


def extract(extractor: Extractor, file: Path | BinaryIO) -> Extracted:
    from gcapdb.media.decode import load_picture

    picture = load_picture(file, extractor.side)
    return Extracted(list(extractor.extract(picture.image)), picture.width, picture.height)


def attempt(work: Callable[[T], R], value: T) -> R | InputError:
    try:
        return work(value)
    except InputError as error:
        return error


def on_all_cores(work: Callable[[T], R], values: Sequence[T]) -> Iterator[R | InputError]:
    if len(values) < 2:
        yield from map(partial(attempt, work), values)
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
        yield from pool.map(partial(attempt, work), values)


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
