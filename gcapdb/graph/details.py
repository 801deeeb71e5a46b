"""What is known of images besides their verdicts and regions: arrays that no decision changes."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gcapdb.graph.labels import Labels, ones
from gcapdb.media import is_raw_name

SHOOT = "shoot"
LONG_GAP = np.timedelta64(36, "h")  # so a night does not end a trip


@dataclass(frozen=True, eq=False)
class Details:
    stamps: np.ndarray  # a hash for each image, which changes when its regions do
    taken: np.ndarray  # capture times by the camera's clock, as in b'2024-05-01T09:30:00', or b''
    pairings: np.ndarray  # as `pairing` gives them
    given: Labels  # the (facet, value) pairs that sources gave
    facets: Labels  # those, and the shoots

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        given: Labels,
        stamps: np.ndarray | None = None,
        taken: np.ndarray | None = None,
        pairings: np.ndarray | None = None,
    ) -> "Details":
        taken = np.zeros(len(ids), "S1") if taken is None else taken
        stamps = np.zeros(len(ids), np.int64) if stamps is None else stamps
        pairings = np.zeros(len(ids), np.int64) if pairings is None else pairings
        has_given_shoot = (given.members @ _are_shoots(given)).astype(bool)
        found = _shoots(ids, taken, ~has_given_shoot)
        values = sorted({*given.values, *found.values})
        facets = Labels(values, given.under(values) + found.under(values)).pruned()
        return cls(stamps, taken, pairings, given, facets)

    @property
    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.stamps, self.taken, self.pairings

    def take(self, images: np.ndarray) -> "Details":
        """The details of these images. They keep the shoots that were found among all images."""
        stamps, taken, pairings = (column[images] for column in self.columns)
        return Details(stamps, taken, pairings, self.given.take(images), self.facets.take(images))

    def is_like(self, other: "Details") -> bool:
        same = all(map(np.array_equal, self.columns, other.columns))
        return same and self.given.is_like(other.given)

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


def number_for(*texts: str | None) -> int:
    """A hash that fits 63 bits."""
    return int.from_bytes(hashlib.blake2b(ascii(texts).encode(), digest_size=8).digest()) >> 1


def pairing(id_: str, other: str | None) -> int:
    """Zero for a single file. A pair's JPEG gets an even number, and its raw file the next."""
    if not other:
        return 0
    even = number_for(*sorted([id_, other])) & ~1
    return even + is_raw_name(id_)


def facet_pairs(facets: Iterable[tuple[str, Iterable[str]]]) -> list[tuple[str, str]]:
    return [(facet, value) for facet, values in facets for value in values]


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
