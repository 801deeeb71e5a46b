"""From items to regions that a collection can hold: extracting on all cores, and validating."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gcapdb import limits
from gcapdb.blas import one_thread
from gcapdb.errors import InputError
from gcapdb.features import Extractor, default_features, load_extractor
from gcapdb.images import BLOB, Item, Pixels, Region
from gcapdb.media.decode import load_pictures
from gcapdb.media.draw import small_jpeg
from gcapdb.media.fingerprint import sketch
from gcapdb.settings import DINOV2, LENGTHS, SIGLIP2, UNCHOSEN, Features, Settings

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Extracted:
    regions: Sequence[Region]
    width: int | None = None
    height: int | None = None
    sketch: str | None = None
    small: bytes = b""  # a JPEG


class Extraction:
    """Loads the extractor when a file first needs it: vectors and unchanged files never do."""

    def __init__(self, own: Extractor | None = None) -> None:
        usable = all(hasattr(own, part) for part in ("name", "side", "extract"))
        if own is not None and (isinstance(own, type) or not usable):
            raise InputError("`extractor` must be an object with a name, a side and extract()")
        self.own = own
        self.local = self  # for images in memory: a cluster's workers are sent only files
        self.count = 0  # of the images that were extracted here
        self._loaded: dict[Features, tuple[Extractor, Features]] = {}
        self._lock = threading.Lock()

    def load(self, features: Features) -> tuple[Extractor, Features]:
        if self.own:
            if self.own.name != features.name:
                raise InputError(
                    f"this collection's vectors come from {features.name!r}, "
                    f"and cannot be mixed with those of {self.own.name!r}"
                )
            return self.own, features
        with self._lock:
            if features not in self._loaded:
                loaded = load_extractor(features)
                self._loaded = {features: loaded, loaded[1]: loaded}
            return self._loaded[features]

    def default(self) -> Features:
        return default_features()

    def complete(self, features: Features) -> Features:
        """With what is known only once the model is loaded."""
        return self.load(features)[1]

    def run(
        self, files: Sequence[Pixels], features: Features
    ) -> Generator[Extracted | InputError, None, None]:
        """For each file in turn its regions, or the reason that it has none."""
        self.count += len(files)
        if files:
            yield from on_all_cores(partial(extract, self.load(features)[0]), files)


def extract_items(
    items: Sequence[Item],
    extraction: Extraction,
    settings: Settings,
    advance: Callable[[int], None],
    *,
    adding: bool = False,
) -> tuple[list[Extracted | InputError], Settings]:
    """Each item's regions as they would be stored, or the reason that it has none.

    When `adding`, the settings that come back have what these items fix for good: the model's
    weights and precision, and the length of each new modality.
    """
    files: list[Any] = [item.pixels or item.path for item in items if item.regions is None]
    refusal = None
    if any(item.pixels for item in items):
        extraction = extraction.local
    if files:
        given = [_lengths(Extracted(item.regions or ())) for item in items if adding]
        lengths = {name: n for each in (*given, settings.lengths) for name, n in each.items()}
        try:
            features = _suited(settings.features, lengths, extraction, adding)
            settings = replace(settings, features=features)
        except InputError as error:
            files, refusal = [], error
    if files and adding:
        features = extraction.complete(settings.features)
        # Half precision is finer than the model's own rounding, and halves the store.
        dtype = "<f2" if features.precision and not settings.lengths else settings.dtype
        settings = replace(settings, features=features, dtype=dtype)
    found: list[Extracted | InputError] = []
    with closing(extraction.run(files, settings.features)) as extracted:
        for item in items:
            if item.regions is None:
                found.append(refusal or next(extracted))
            else:
                found.append(Extracted(item.regions))
            advance(1)
    if adding:
        return _validated_for_adding(found, settings)
    return [_validated(each, settings) for each in found], settings


def _suited(
    features: Features, lengths: Mapping[str, int], extraction: Extraction, adding: bool
) -> Features:
    """The features for image files, given the vectors that are there already.

    Files that could not join those vectors are refused here, before any download.
    """
    if features != UNCHOSEN:
        for name, length in LENGTHS.get(features.name, {}).items():
            if not features.weights and lengths.get(name, length) != length:
                raise _wrong_length(name, length, lengths[name])
        return features
    met = {name: lengths[name] for name in LENGTHS[SIGLIP2.name].keys() & lengths.keys()}
    if not met and adding:
        return extraction.default()
    if met and met.items() <= LENGTHS[DINOV2.name].items():
        return DINOV2
    if met == LENGTHS[SIGLIP2.name]:  # both, since many other models give 768 numbers too
        return SIGLIP2
    raise InputError(
        "this collection's vectors come from no built-in model, so an image file cannot be "
        "compared with them. Give its vectors in a row."
    )


def extract(extractor: Extractor, file: Pixels) -> Extracted:
    pictures, regions = load_pictures(file, extractor.side), []
    shown = pictures[len(pictures) // 2]
    drawn = sketch(shown.image), small_jpeg(shown.image)  # before an extractor changes it
    for picture in pictures:
        found = list(extractor.extract(picture.image))
        if not all(isinstance(region, Region) for region in found):
            raise InputError(f"the extractor {extractor.name!r} must give a list of gcapdb.Region")
        regions += [replace(region, second=picture.second) for region in found]
    return Extracted(regions, shown.width, shown.height, *drawn)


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
    with one_thread(), ThreadPoolExecutor(cores) as pool:
        yield from pool.map(partial(attempt, work), values)


def validated_alone(found: Extracted | InputError, settings: Settings) -> Extracted | InputError:
    """Any length will do for a modality that the settings do not have."""
    return _validated(found, _with_lengths(settings, _lengths(found)))


def _validated_for_adding(
    found: list[Extracted | InputError], settings: Settings
) -> tuple[list[Extracted | InputError], Settings]:
    """A new modality gets its commonest length, as the first may be wrong.

    An item that is refused has no say in it.
    """
    new = (each for each in found if _lengths(each).keys() - settings.lengths.keys())
    votes = Counter(x for each in new for x in _lengths(validated_alone(each, settings)).items())
    commonest = dict(pair for pair, _ in reversed(votes.most_common()))
    valid = [_validated(x, _with_lengths(settings, _lengths(x) | commonest)) for x in found]
    used = {name: length for each in valid for name, length in _lengths(each).items()}
    return valid, _with_lengths(settings, used)


def _lengths(found: Extracted | InputError) -> dict[str, int]:
    regions = found.regions if isinstance(found, Extracted) else ()
    return {r.modality: int(np.size(r.vector)) for r in regions if r.vector is not None}


def _with_lengths(settings: Settings, lengths: dict[str, int]) -> Settings:
    if lengths.keys() <= settings.lengths.keys():
        return settings
    return replace(settings, lengths=lengths | dict(settings.lengths))


def _validated(found: Extracted | InputError, settings: Settings) -> Extracted | InputError:
    if isinstance(found, InputError):
        return found
    if (count := len(found.regions)) > limits.REGIONS_PER_ITEM:
        return InputError(f"{count:,} regions; the limit is {limits.REGIONS_PER_ITEM:,}")
    try:
        return replace(found, regions=[_conformed(region, settings) for region in found.regions])
    except InputError as error:
        return error


def _conformed(region: Region, settings: Settings) -> Region:
    if region.vector is None or region.modality == BLOB:
        if region.vector is not None or region.blob is None:
            raise InputError(f"a region needs a vector, or else a token in the modality {BLOB!r}")
        return replace(region, modality=BLOB)
    if not 0 < np.size(region.vector) <= limits.VECTOR_LENGTH:
        raise InputError(
            f"a vector is empty, or over the limit of {limits.VECTOR_LENGTH:,} numbers"
        )
    if region.modality not in settings.lengths:
        known = ", ".join(map(repr, settings.lengths)) or "none"
        raise InputError(f"the collection has no {region.modality!r} vectors (it has {known})")
    with np.errstate(over="ignore"):
        vector = np.asarray(region.vector, settings.dtype)
    if vector.shape != (length := settings.lengths[region.modality],):
        raise _wrong_length(region.modality, vector.size, length)
    if not np.isfinite(vector).all():
        raise InputError(f"a {region.modality!r} vector has NaN, or a number too large to store")
    left, top, right, bottom = map(float, region.box or (0, 0, 1, 1))
    box = region.box and (left, top, right, bottom)
    return replace(region, vector=vector, box=box, blob=None)


def _wrong_length(modality: str, found: int, expected: int) -> InputError:
    return InputError(
        f"a {modality!r} vector has {found} numbers, and this collection's have {expected}"
    )
