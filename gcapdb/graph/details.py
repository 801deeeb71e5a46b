"""What is known of images besides their verdicts and regions: arrays that no decision changes."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gcapdb.graph.labels import Labels, ones
from gcapdb.images import POSITION, TIME, Attributes, Number
from gcapdb.media import is_raw_name

SHOOT = "shoot"
_FROM_PHOTOS = "camera", "lens", "shape", "rating", "title", "caption", "place", POSITION
FROM_FILES = *_FROM_PHOTOS, "media", "subtitles"
_COLUMNS = "stamps", "hashes", "taken", "pairings", "overruled"
LONG_GAP = np.timedelta64(36, "h")  # so a night does not end a trip
EARTH = 6_371_000  # its radius in metres
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Chinese characters
_MARKS = "\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0ece"  # which \w lacks
_UNDECOMPOSED = str.maketrans(dict(zip("øłđħıæœ", [*"oldhi", "ae", "oe"])))  # by Unicode
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")


class Described(NamedTuple):
    """One image's details, in tuples, since a whole collection's are in memory at once."""

    facets: tuple[tuple[str, str], ...] = ()
    numbers: tuple[tuple[str, Number], ...] = ()
    words: tuple[tuple[str, str], ...] = ()
    overruled: int = 0  # a bit for each of FROM_FILES that its user gave
    taken: str | None = None
    stamp: int = 0
    pairing: int = 0

    @classmethod
    def of(cls, image: Any, given: Attributes, *others: Any) -> "Described":
        """From an item or a record, those of its attributes that a user gave, and the rest."""
        facets = sorted((name, x) for name, values in image.facets.items() for x in values)
        numbers = sorted((name, x) for name, x in image.numbers.items() if x is not None)
        bits = sum({1 << FROM_FILES.index(name) for _, name in given if name in FROM_FILES})
        return cls(tuple(facets), tuple(numbers), tuple(sorted(image.words.items())), bits, *others)


@dataclass(frozen=True, eq=False)
class Details:
    stamps: np.ndarray  # an image's number changes when its regions do
    hashes: np.ndarray  # of its id and all of its details
    taken: np.ndarray  # capture times by the camera's clock, as in b'2024-05-01T09:30:00', or b''
    pairings: np.ndarray  # as `pairing` gives them
    overruled: np.ndarray  # as in `Described`
    given: Labels  # the (facet, value) pairs that sources gave
    facets: Labels  # those, and the shoots
    words: Labels  # (name, word) pairs
    numbers: Mapping[str, np.ndarray]  # images × 1, or × 3 for a position; NaN where there is none

    @classmethod
    def of(cls, ids: Sequence[str], images: Sequence[Described]) -> "Details":
        numbers: dict[str, np.ndarray] = {}
        for row, image in enumerate(images):
            for name, number in image.numbers:
                point = _in_space(*number) if isinstance(number, Sequence) else [number]
                if name not in numbers:
                    numbers[name] = np.full((len(ids), len(point)), np.nan)
                numbers[name][row] = np.clip(point, -1e100, 1e100)  # so that squares stay finite
        seen: dict[tuple[str, str], tuple[str, str]] = {}  # one copy of each, to save memory
        pairs = (((n, word) for n, text in x.words for word in words_of(text)) for x in images)
        given = Labels.of([image.facets for image in images])
        return cls(
            np.array([image.stamp for image in images], np.int64),
            np.array([number_for(*each) for each in zip(ids, images)], np.int64),
            np.array([(image.taken or "").encode("ascii", "replace") for image in images], bytes),
            np.array([image.pairing for image in images], np.int64),
            np.array([image.overruled for image in images], np.uint16),
            given,
            given,
            Labels.of([[seen.setdefault(pair, pair) for pair in its] for its in pairs]),
            numbers,
        )

    def with_shoots(self, ids: Sequence[str], *, split: bool = True) -> "Details":
        """Without `split`, a shoot is a whole folder, so that no image affects another's."""
        given, taken = self.given, self.taken if split else np.zeros_like(self.taken)
        found = _shoots(ids, taken, given.members @ _are_shoots(given) == 0)
        values = sorted({*given.values, *found.values})
        facets = Labels(values, given.under(values) + found.under(values))
        return replace(self, facets=facets.pruned())

    @property
    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMNS}

    def take(self, images: np.ndarray) -> "Details":
        """The details of these images. They keep the shoots that were found among all images."""
        columns = {name: column[images] for name, column in self.columns.items()}
        given, facets, words = (each.take(images) for each in (self.given, self.facets, self.words))
        numbers = {name: points[images] for name, points in self.numbers.items()}
        return Details(**columns, given=given, facets=facets, words=words, numbers=numbers)

    def merged(self, order: np.ndarray, fresh: "Details") -> "Details":
        """These rows of its images followed by the `fresh` ones, with no shoots yet."""
        columns = {n: np.append(x, fresh.columns[n])[order] for n, x in self.columns.items()}
        given = self.given.merged(order, fresh.given).pruned()
        words = self.words.merged(order, fresh.words).pruned()
        numbers = {}
        for name, points in {**self.numbers, **fresh.numbers}.items():
            shapes = ((each, (len(each.stamps), points.shape[1])) for each in (self, fresh))
            both = [each.numbers.get(name, np.full(shape, np.nan)) for each, shape in shapes]
            numbers[name] = np.concatenate(both)[order]
        return Details(**columns, given=given, facets=given, words=words, numbers=numbers)

    def row(self, image: int) -> dict[str, Any]:
        """As a source would give them. Words come in alphabetical order, each once."""
        row: dict[str, Any] = {"facets": {}, "words": {}, "numbers": {}}
        for key, labels in ("facets", self.facets), ("words", self.words):
            for name, value in (labels.values[n] for n in labels.members[[image]].indices):
                row[key].setdefault(name, []).append(value)
        row["words"] = {name: " ".join(words) for name, words in row["words"].items()}
        for name, points in self.numbers.items():
            if not np.isnan(point := points[image]).any():
                row["numbers"][name] = _on_earth(*point) if name == POSITION else point.item()
        return row | {"taken": self.taken[image].decode() or None}

    def is_like(self, other: "Details") -> bool:
        return all(map(np.array_equal, self.columns.values(), other.columns.values()))

    @cached_property
    def from_files(self) -> set[str]:
        """The names of the attributes that only the image files have given, if any has."""
        bits = int(np.bitwise_or.reduce(self.overruled, initial=0))
        return {name for bit, name in enumerate(FROM_FILES) if not bits >> bit & 1}

    @cached_property
    def points(self) -> dict[str, np.ndarray]:
        """The numbers by their sorted names, after the capture time in seconds."""
        times = self.taken.astype("S19").astype("datetime64[s]")
        seconds = np.where(np.isnat(times), np.nan, times.astype(np.int64))
        return {TIME: seconds[:, None], **dict(sorted(self.numbers.items()))}

    @cached_property
    def texts(self) -> set[str]:
        """The names of the attributes that are words."""
        return {name for name, _ in self.words.values}

    @cached_property
    def is_shoot(self) -> np.ndarray:
        return _are_shoots(self.facets)

    @cached_property
    def pairs(self) -> np.ndarray:
        """A row for each RAW+JPEG pair whose files name each other: the JPEG, and the raw file."""
        named = np.flatnonzero(self.pairings)
        named = named[np.argsort(self.pairings[named], kind="stable")]
        numbers = self.pairings[named]
        first = np.flatnonzero((numbers[:-1] % 2 == 0) & (np.diff(numbers) == 1))
        pairs = np.column_stack([named[first], named[first + 1]])
        return pairs[np.argsort(pairs[:, 1])]


def number_for(*texts: object) -> int:
    """A hash that fits 63 bits."""
    return int.from_bytes(hashlib.blake2b(ascii(texts).encode(), digest_size=8).digest()) >> 1


def pairing(id_: str, other: str | None) -> int:
    """Zero for a single file. A pair's JPEG gets an even number, and its raw file the next."""
    if not other:
        return 0
    even = number_for(*sorted([id_, other])) & ~1
    return even + is_raw_name(id_)


def words_of(text: str) -> list[str]:
    """Folded for comparison. In scripts that have no spaces, each character counts as a word."""
    return _WORD.findall(unicodedata.normalize("NFC", unaccented(text)))


def unaccented(text: str) -> str:
    """Without case, and without the accents of Latin, Greek and Cyrillic letters."""
    folded = unicodedata.normalize("NFKD", text).casefold().translate(_UNDECOMPOSED)
    return re.sub("[\u0300-\u036f]", "", folded)


def _in_space(latitude: float, longitude: float) -> list[float]:
    north, east = np.radians([latitude, longitude])
    ring = EARTH * np.cos(north)
    return [ring * np.cos(east), ring * np.sin(east), EARTH * np.sin(north)]


def _on_earth(x: float, y: float, z: float) -> list[float]:
    return np.degrees(np.arctan2([z, y], [np.hypot(x, y), x])).tolist()


def _are_shoots(facets: Labels) -> np.ndarray:
    return np.array([facet == SHOOT for facet, _ in facets.values], bool)


def _shoots(ids: Sequence[str], taken: np.ndarray, wanted: np.ndarray) -> Labels:
    """Each `wanted` image's folder, with the day that its shoot began if the folder has several."""
    numbers: dict[str, int] = {}
    folders = (id_.rpartition("/")[0] or "." for id_ in ids)
    shoot = np.fromiter((numbers.setdefault(name, len(numbers)) for name in folders), np.int32)
    names = list(numbers)

    dated = np.flatnonzero(taken != b"")
    times = taken[dated].astype("S19").astype("datetime64[s]")
    order = np.lexsort((times, shoot[dated]))
    dated, times, folder = dated[order], times[order], shoot[dated[order]]
    begins = np.diff(folder, prepend=-1) > 0
    begins[1:] |= np.diff(times) > LONG_GAP
    split = (np.bincount(folder[begins], minlength=len(names)) > 1)[folder]
    shoot[dated[split]] = len(names) + np.cumsum(begins[split]) - 1
    days = times[begins & split].astype("datetime64[D]")
    names += [f"{names[n]} {day}" for n, day in zip(folder[begins & split].tolist(), days)]

    every = Labels.of([[(SHOOT, name)] for name in names])
    columns = every.members.indices[shoot[wanted]]
    return Labels(every.values, ones(columns, wanted, len(every.values)))
