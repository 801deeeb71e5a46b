"""Nearest regions.

Matrix products propose candidates. Their distances are then worked out again pair by pair, because
a product's rounding depends on the shape of the batch, and links must not depend on how images were
batched.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import faiss
import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.cells import EXACT_REGIONS, Cells, needs_cells
from gcapdb.graph.scan import NOBODY, Candidates, closest, scan, scan_cells, squared_norms
from gcapdb.graph.tree import Tree
from gcapdb.graph.vectors import Vectors

__all__ = ["EXACT_REGIONS", "NOBODY", "Cells", "Index", "Links", "knn", "needs_cells"]

SPARE = 3  # candidates beyond k, which settle most near-ties in one pass
BATCH = 8_192  # queries that one thread searches for at once
BATCH_NUMBERS = 2**20  # and their candidates
ROUNDING = 1e-5  # bounds a product's float32 error, relative to the squared norms
SMALL_JOB = 10**8  # multiplications, below which waking other threads costs more than it saves
LARGE_JOB = 5 * 10**9  # and above which it pays to start threads
MANY_PAIRS = 10**8  # of queries and members, which repay loading numba and building a tree
FEW_QUERIES = 16  # one image's, which do not repay loading a compiled loop
LEAST_CELL = 4  # members for each cell, below which cells are not used
# Every query reads all entrants, while leavers only hold their places.
ENTRANT_SHARE, LEAVER_SHARE, LEAST_CHANGE = 1 / 32, 1 / 4, 256

# FAISS turns to BLAS at this many query numbers. Its own default is up to four times slower here.
faiss.cvar.distance_compute_blas_threshold = 4_096


def knn(queries: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rough squared distances to the nearest `vectors`, ascending, and their rows."""
    small = len(queries) * vectors.size < SMALL_JOB
    with _faiss_threads(1 if small else faiss.omp_get_max_threads()):
        return faiss.knn(queries, vectors, count)


@dataclass(frozen=True, eq=False)
class Links:
    """For each region its k nearest, nearest first, and NOBODY at an infinite distance after."""

    near: np.ndarray
    distance: np.ndarray

    @classmethod
    def none(cls, count: int, k: int) -> "Links":
        return cls(np.full((count, k), NOBODY, np.int32), np.full((count, k), np.inf, np.float32))

    @classmethod
    def best_of(cls, near: np.ndarray, distance: np.ndarray, k: int) -> "Links":
        """The k nearest of each row's candidates; ties go to the lower region."""
        # Floats that are not negative sort as their bits do, so one integer holds both keys.
        keys = np.asarray(distance, np.float32).view(np.int32).astype(np.int64) << 32
        keys |= near - NOBODY
        keys.sort()
        best = keys[:, :k]
        return cls(best.astype(np.int32) + NOBODY, (best >> 32).astype(np.int32).view(np.float32))

    def take(self, rows: np.ndarray) -> "Links":
        return Links(self.near.take(rows, axis=0), self.distance.take(rows, axis=0))

    def put(self, rows: np.ndarray | slice, links: "Links") -> None:
        self.near[rows], self.distance[rows] = links.near, links.distance

    def merged(self, other: "Links") -> "Links":
        """As many links as these, the nearest of both."""
        near = np.hstack([self.near, other.near])
        return Links.best_of(near, np.hstack([self.distance, other.distance]), self.near.shape[1])

    def without(self, rows: np.ndarray) -> "Links":
        """One link fewer: the one to the row given for each region, or else the last."""
        # By row, because among duplicates a region need not be its own first link.
        later = np.logical_or.accumulate(self.near[:, :-1] == rows[:, None], axis=1)
        return Links(*(np.where(later, x[:, 1:], x[:, :-1]) for x in (self.near, self.distance)))


@dataclass(frozen=True, eq=False)
class Index:
    """Search among some rows of `vectors`: a packed base, and the changes since it was packed."""

    vectors: Vectors
    base: "_Pack"
    entrants: np.ndarray  # the members that are not in the base, ascending
    cells: Cells | None

    @classmethod
    def build(cls, vectors: Vectors, members: np.ndarray, cells: Cells | None) -> "Index":
        """Among the `members`, which are ascending rows. Without cells, the search is exact."""
        return cls(vectors, _Pack.build(vectors, members, cells), np.zeros(0, np.int32), cells)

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
        if max(len(entrants) / ENTRANT_SHARE, len(leavers) / LEAVER_SHARE) > len(rows) and (
            len(entrants) + len(leavers) > LEAST_CHANGE
        ):
            return Index.build(vectors, members, self.cells)
        return Index(vectors, replace(self.base, rows=rows, leavers=leavers), entrants, self.cells)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """An array that an update did not change is the same object as before."""
        return {name: getattr(self.base, name) for name in _ARRAYS} | {"entrants": self.entrants}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], vectors: Vectors, cells: Cells | None
    ) -> "Index":
        base = _Pack(**{name: arrays[name] for name in _ARRAYS}, cells=cells)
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
        reached, searches = np.zeros(len(queries), bool), self._searches(len(queries))

        def search(batch: slice) -> None:
            some = np.asarray(queries[batch], np.float32)
            limit = _rough_limit(some, radius[batch])
            for each in searches:
                reached[batch] |= each.candidates(some, 1, limit, None).near[:, 0] != NOBODY

        self._in_batches(search, len(queries), BATCH)
        return reached

    @cached_property
    def _delta(self) -> "_Pack":
        return _Pack.build(self.vectors, self.entrants, None)

    def _searches(self, queries: int) -> list["_Search"]:
        """In the base, and among the entrants if there are any."""
        many = queries * len(self.base.packed) > MANY_PAIRS
        compiled = many or (queries > FEW_QUERIES and "numba" in sys.modules)
        base = _Search(self.base, compiled, self.base.tree if many and not self.cells else None)
        return [base, _Search(self._delta, compiled, None)] if len(self.entrants) else [base]

    def _in_batches(self, search: Callable[[slice], None], count: int, size: int) -> None:
        """Threads share out the queries, since one product is too small to share."""
        threads = faiss.omp_get_max_threads() if count * self.base.packed.size > LARGE_JOB else 1

        def alone(batch: slice) -> None:
            with _faiss_threads(1):
                search(batch)

        batches = _slices(count, min(size, BATCH, -(-count // threads)))
        with one_thread():
            if threads == 1:
                list(map(alone, batches))
            else:
                with ThreadPoolExecutor(threads) as pool:
                    list(pool.map(alone, batches))


_ARRAYS = "packed", "norms", "bounds", "starts", "order", "rows", "leavers"


@dataclass(frozen=True, eq=False)
class _Pack:
    """Members' vectors side by side, cell by cell. Identical members share one."""

    packed: np.ndarray
    norms: np.ndarray  # squared
    bounds: np.ndarray  # cell n has the vectors from bounds[n] up to bounds[n + 1]
    starts: np.ndarray  # vector n has the members from starts[n] up to starts[n + 1] in `order`
    order: np.ndarray  # places in `rows`, ascending for each vector
    rows: np.ndarray  # ascending, but for NOBODY in the place of a row that went
    leavers: np.ndarray  # the places in `rows` that are members no more
    cells: Cells | None

    @classmethod
    def build(cls, vectors: Vectors, members: np.ndarray, cells: Cells | None) -> "_Pack":
        values = np.ascontiguousarray(vectors[members], np.float32)
        firsts, copy_of = _distinct(values)
        bounds = np.array([0, len(firsts)])
        if cells and len(firsts) >= LEAST_CELL * len(cells.centres):
            with one_thread():
                homes = cells.home(values)[firsts]
            by_cell = np.argsort(homes, kind="stable")
            firsts, copy_of = firsts[by_cell], np.argsort(by_cell)[copy_of]
            bounds = _offsets(homes, len(cells.centres))
        packed, starts = values[firsts], _offsets(copy_of, len(firsts))
        order, rows = np.argsort(copy_of, kind="stable").astype(np.int32), members.astype(np.int32)
        leavers = np.zeros(0, np.intp)
        return cls(packed, squared_norms(packed), bounds, starts, order, rows, leavers, cells)

    @cached_property
    def tree(self) -> Tree | None:
        with one_thread():
            return Tree.build(self.packed)

    def measured(self, queries: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The distances to these vectors, each worked out alone."""
        distance, packed = np.full(near.shape, np.inf, np.float32), np.asarray(self.packed)
        asking = np.flatnonzero(near[:, 0] != NOBODY)
        step = 2**16 // (near.shape[1] * queries.shape[1])  # so that the gaps stay in the cache
        for batch in _slices(len(asking), step):
            some = asking[batch]
            gaps = packed.take(near[some], axis=0)
            gaps -= queries[some, None]
            distance[some] = np.sqrt(np.square(gaps, out=gaps).sum(axis=2))
        distance[near == NOBODY] = np.inf
        return distance

    def links(self, near: np.ndarray, distance: np.ndarray, k: int) -> Links:
        """The k nearest members that have these vectors."""
        missing, first = near == NOBODY, self.starts.take(near)
        rows = np.where(missing, NOBODY, self.rows.take(self.order.take(first, mode="clip")))
        links = Links.none(len(near), k).merged(Links(rows, distance))
        shared = np.flatnonzero((self.starts.take(near + 1) - first > 1).any(axis=1))
        for batch in _slices(len(shared), BATCH_NUMBERS // (k * near.shape[1])):
            some = shared[batch]
            links.put(some, self._links_to_copies(near[some], distance[some], k))
        return links

    def _links_to_copies(self, near: np.ndarray, distance: np.ndarray, k: int) -> Links:
        """Of the members that share a vector, only the first k can be chosen."""
        places, turn = self._live_places, np.argsort(distance)
        near, distance = np.take_along_axis(near, turn, 1), np.take_along_axis(distance, turn, 1)
        first = np.searchsorted(places, self.starts.take(near))
        counts = np.clip(np.searchsorted(places, self.starts.take(near + 1)) - first, 0, k)
        enough = np.where(counts.cumsum(axis=1) >= k, distance, np.inf).min(axis=1)
        counts[distance > enough[:, None]] = 0
        totals = counts.sum(axis=1)
        links = Links.none(len(near), max(k, totals.max()))
        filled, each = np.arange(links.near.shape[1]) < totals[:, None], counts.ravel()
        chosen = np.repeat(first.ravel() - (each.cumsum() - each), each) + np.arange(each.sum())
        links.near[filled] = self.rows.take(self.order.take(places[chosen]))
        links.distance[filled] = np.repeat(distance.ravel(), each)
        return Links.best_of(links.near, links.distance, k)

    @cached_property
    def _live_places(self) -> np.ndarray:
        return np.flatnonzero(self._present)

    @cached_property
    def _present(self) -> np.ndarray:
        """For each place in `order`, whether its row is still a member."""
        present = np.ones(len(self.rows), bool)
        present[self.leavers] = False
        return present.take(self.order)

    @cached_property
    def live_norms(self) -> np.ndarray:
        """Infinite for the vectors whose rows have all left."""
        if not len(self.leavers):
            return np.asarray(self.norms)
        places = np.flatnonzero(~self._present).astype(self.starts.dtype)
        owners = np.searchsorted(self.starts, places, "right") - 1
        touched, left = np.unique(owners, return_counts=True)
        norms = np.array(self.norms)
        norms[touched[left == self.starts[touched + 1] - self.starts[touched]]] = np.inf
        return norms


@dataclass(frozen=True, eq=False)
class _Search:
    """A pack, and the way to read it that suits the size of the job. Each gives the same links."""

    pack: _Pack
    compiled: bool
    tree: Tree | None

    def nearest(self, queries: np.ndarray, k: int, radius: np.ndarray) -> Links:
        """The k nearest, of which those beyond the radius may be missing."""
        if not len(self.pack.rows):
            return Links.none(len(queries), k)
        probes = self.pack.cells.probes_for(k) if self.pack.cells else None
        return self._widening(queries, k, radius, k + SPARE, probes)

    def candidates(
        self, queries: np.ndarray, width: int, limit: np.ndarray, probes: int | None
    ) -> Candidates:
        pack, compiled = self.pack, self.compiled
        if self.tree:
            return self.tree.scan(queries, pack.live_norms, width, limit)
        job = queries, pack.packed, pack.live_norms, width, limit
        if pack.cells and probes and not self._reads_all(probes):
            probed = closest(queries, pack.cells.centres, probes, compiled=compiled)
            return scan_cells(*job, pack.bounds, probed, compiled=compiled)
        return scan(*job, compiled=compiled)

    def _reads_all(self, probes: int | None) -> bool:
        """Cell by cell, half of the vectors take as long as all of them in a row."""
        return probes is None or 2 * probes >= len(self.pack.bounds) - 1

    def _widening(
        self, queries: np.ndarray, k: int, radius: np.ndarray, width: int, probes: int | None
    ) -> Links:
        width = min(width, len(self.pack.packed))
        found = self.candidates(queries, width, _rough_limit(queries, radius), probes)
        links = self.pack.links(found.near, self.pack.measured(queries, found.near), k)
        last = links.distance[:, -1]
        if probes and not self._reads_all(probes):
            unsure, probes = np.isinf(last), 4 * probes  # its cells held too few
        elif width < len(self.pack.packed):
            # A vector beyond the candidates could be as near as the last one chosen.
            unsure = found.squares[:, -1] < _rough_limit(queries, last)
            width *= 4
        else:
            return links
        if len(rows := np.flatnonzero(unsure)):
            firsts, copy_of = _distinct(queries[rows])
            wider, reach = Links.none(len(firsts), k), np.zeros(len(firsts))
            np.maximum.at(reach, copy_of, np.minimum(radius, last)[rows])
            for batch in _slices(len(firsts), BATCH_NUMBERS // width):
                some = queries[rows[firsts[batch]]]
                wider.put(batch, self._widening(some, k, reach[batch], width, probes))
            links.put(rows, wider.take(copy_of))
        return links


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row with each vector, and for every row, which of those it equals."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    factors = np.cumprod(np.full(bits.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    hashes = np.einsum("ij,j->i", bits, factors)
    order = np.argsort(hashes, kind="stable")
    fresh = np.ones(len(order), bool)
    alike = np.flatnonzero(np.diff(hashes[order]) == 0)
    fresh[alike + 1] = (bits[order[alike]] != bits[order[alike + 1]]).any(axis=1)
    copy_of = np.empty(len(order), np.intp)
    copy_of[order] = np.cumsum(fresh) - 1
    return order[fresh], copy_of


def _differences(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of two ascending arrays, the places of the values that the other lacks."""
    both = np.concatenate([old, new])
    both.sort(kind="stable")  # one merge, which reads far less than a flag for every row would
    steps = np.concatenate([[True], both[1:] != both[:-1], [True]])
    single = both[steps[:-1] & steps[1:]]
    places = np.searchsorted(old, single)
    was = np.searchsorted(old, single, "right") > places
    return places[was], np.searchsorted(new, single[~was])


def _offsets(groups: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))]).astype(np.int32)


def _rough_limit(queries: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """A vector within the radius has a rough squared distance under this."""
    limit = np.square(radius, dtype=np.float64)
    return limit + ROUNDING * (2 * squared_norms(queries) + limit) + np.finfo(np.float32).tiny


def _slices(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


@contextmanager
def _faiss_threads(count: int) -> Iterator[None]:
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(count)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
