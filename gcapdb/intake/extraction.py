"""Decoding and extracting image files, on all cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from threadpoolctl import threadpool_limits

from gcapdb.errors import InputError
from gcapdb.features import Extractor, load_extractor
from gcapdb.items import Region
from gcapdb.settings import Features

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
    from gcapdb.sources.pixels import load_picture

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
