"""Nearest regions among a set of members that changes a little at a time."""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import faiss
import numpy as np

from gcapdb.batches import slices
from gcapdb.blas import one_thread
from gcapdb.graph.cells import Cells
from gcapdb.graph.neighbours import NOBODY, Links
from gcapdb.graph.pack import BATCH_NUMBERS, SPARE, Pack, PackSearch
from gcapdb.graph.vectors import Vectors

BATCH = 8_192  # queries that one thread searches for at once
SMALL_JOB = 10**8  # multiplications, below which waking other threads costs more than it saves
LARGE_JOB = 5 * 10**9  # and above which it pays to start threads
MANY_PAIRS = 10**8  # of queries and members, which repay loading numba and building a tree
FEW_QUERIES = 16  # one image's, which do not repay loading a compiled loop
# Every query reads all entrants, while leavers only hold their places.
ENTRANT_SHARE, LEAVER_SHARE, LEAST_CHANGE = 1 / 32, 1 / 4, 256

# FAISS turns to BLAS at this many query numbers. Its own default is up to four times slower here.
# Older releases count whole queries instead, and have a low default that must stay.
faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 4_096)


def knn(queries: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rough squared distances to the nearest `vectors`, ascending, and their rows."""
    small = len(queries) * vectors.size < SMALL_JOB
    with _faiss_threads(1 if small else faiss.omp_get_max_threads()):
        return faiss.knn(queries, vectors, count)


@dataclass(frozen=True, eq=False)
class Index:
    """Search among some rows of `vectors`: a packed base, and the changes since it was packed."""

    vectors: Vectors
    base: Pack
    entrants: np.ndarray  # the members that are not in the base, ascending
    cells: Cells | None

    @classmethod
    def build(cls, vectors: Vectors, members: np.ndarray, cells: Cells | None) -> "Index":
        """Among the `members`, which are ascending rows. Without cells, the search is exact."""
        return cls(vectors, Pack.build(vectors, members, cells), np.zeros(0, np.int32), cells)

    @cached_property
    def members(self) -> np.ndarray:
        stayed = np.delete(self.base.rows, self.base.leavers)
        return np.sort(np.concatenate([stayed, self.entrants]), kind="stable")

    def updated(self, vectors: Vectors, members: np.ndarray, moved: np.ndarray | None) -> "Index":
        """Among other members.

        `moved` gives each old row's new one, in the same order, or NOBODY if it went or its vector
        changed. It is None if all rows stay.
        """
        rows = self.base.rows
        if moved is not None:
            renumbered = moved.take(rows).astype(np.int32, copy=False)
            renumbered[rows == NOBODY] = NOBODY
            rows = rows if np.array_equal(rows, renumbered) else renumbered
        known, members = rows != NOBODY, members.astype(np.int32, copy=False)
        old = rows[known]
        gone, fresh = _differences(old, members)
        known[gone if len(old) == len(rows) else np.flatnonzero(known)[gone]] = False
        leavers, entrants = np.flatnonzero(~known), members[fresh]
        outdated = max(len(entrants) / ENTRANT_SHARE, len(leavers) / LEAVER_SHARE) > len(rows)
        if outdated and len(entrants) + len(leavers) > LEAST_CHANGE:
            return Index.build(vectors, members, self.cells)
        return Index(vectors, replace(self.base, rows=rows, leavers=leavers), entrants, self.cells)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """An array that an update did not change is the same object as before."""
        return {name: getattr(self.base, name) for name in _ARRAYS} | {"entrants": self.entrants}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], vectors: Vectors, cells: Cells | None
    ) -> "Index":
        base = Pack(**{name: arrays[name] for name in _ARRAYS}, cells=cells)
        return cls(vectors, base, arrays["entrants"], cells)

    def nearest(self, queries: np.ndarray, k: int, itself: np.ndarray | None = None) -> Links:
        """Each query's k nearest members, leaving out the row that `itself` gives for it."""
        links, count = Links.none(len(queries), k), k + (itself is not None)
        base, *deltas = self._searches(len(queries))

        def search(batch: slice) -> None:
            some = np.asarray(queries[batch], np.float32)
            found = base.nearest(some, count, np.full(len(some), np.inf))
            for delta in deltas:
                found = found.merged(delta.nearest(some, count, found.distance[:, -1]))
            links.put(batch, found if itself is None else found.without(itself[batch]))

        if k:
            self._in_batches(search, len(queries), BATCH_NUMBERS // (count + SPARE))
        return links

    def reaches(self, queries: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """Which queries may have a member within their radius. Errs only towards yes."""
        reached = np.zeros(len(queries), bool)
        packs = [self.base, self._delta] if len(self.entrants) else [self.base]

        def search(batch: slice) -> None:
            some = np.asarray(queries[batch], np.float32)
            for pack in packs:
                reached[batch] |= pack.reaches(some, radius[batch])

        self._in_batches(search, len(queries), BATCH)
        return reached

    @cached_property
    def _delta(self) -> Pack:
        return Pack.build(self.vectors, self.entrants, None)

    def _searches(self, queries: int) -> list[PackSearch]:
        """In the base, and among the entrants if there are any."""
        many = queries * len(self.base.packed) > MANY_PAIRS
        compiled = many or (queries > FEW_QUERIES and "numba" in sys.modules)
        base = PackSearch(self.base, compiled, self.base.tree if many and not self.cells else None)
        return [base, PackSearch(self._delta, compiled, None)] if len(self.entrants) else [base]

    def _in_batches(self, search: Callable[[slice], None], count: int, size: int) -> None:
        """Threads share out the queries, since one product is too small to share."""
        threads = faiss.omp_get_max_threads() if count * self.base.packed.size > LARGE_JOB else 1

        def alone(batch: slice) -> None:
            with _faiss_threads(1):
                search(batch)

        batches = slices(count, min(size, BATCH, -(-count // threads)))
        with one_thread():
            if threads == 1:
                list(map(alone, batches))
            else:
                with ThreadPoolExecutor(threads) as pool:
                    list(pool.map(alone, batches))


_ARRAYS = "packed", "norms", "bounds", "starts", "order", "rows", "leavers"


def _differences(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of two ascending arrays, the places of the values that the other lacks."""
    if not (len(old) and len(new)):
        return np.arange(len(old)), np.arange(len(new))
    both = np.concatenate([old, new])
    both.sort(kind="stable")  # one merge, which reads far less than a flag for every row would
    steps = np.concatenate([[True], both[1:] != both[:-1], [True]])
    single = both[steps[:-1] & steps[1:]]
    places = np.searchsorted(old, single)
    was = np.searchsorted(old, single, "right") > places
    return places[was], np.searchsorted(new, single[~was])


@contextmanager
def _faiss_threads(count: int) -> Iterator[None]:
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(count)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
