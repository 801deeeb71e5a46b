"""Every search for nearest neighbours. FAISS proposes candidates, which are then measured again.

A matrix product's rounding depends on the shape of the batch, and links must not depend on how
images were batched. So each candidate's distance is worked out alone, and ties go to the lower row.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property

import faiss
import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.vectors import Vectors
from gcapdb.progress import slices

NOBODY = -1  # fills the places of neighbours that do not exist, as in FAISS

EXACT_MEMBERS = 100_000  # more are a large search, however short the vectors
EXACT_WORK = 2e11  # multiplications, which take some seconds
FEWEST_MEMBERS = 4_000  # an inverted index saves nothing among fewer
RECALL = 0.99  # of the links, on a sample, from which the number of probes follows
SAMPLE = 1_000
LEAST_PROBES = 4
WIDE = 100  # the neighbours of a query that is weighed by regression
CELL_COST = 6  # of reading a vector in a cell, against reading it in a flat index's matrix product

BATCH = 256  # queries, whose products with a block of members stay in the processor's cache
SPARE = 3  # candidates beyond k, which settle most near-ties in one pass
MOST_CANDIDATES = 2**22  # that are held at once
ROUNDING = 1e-5  # bounds a product's float32 error, relative to the squared norms
CHANGED_SHARE = 1 / 16  # of the members, past which an index is built again

# FAISS turns to BLAS at this many query numbers. Its own default is up to four times slower here.
# Older releases count whole queries instead, and have a low default that must stay.
faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 1_024)


def is_large(members: int, queries: int, width: int) -> bool:
    """Whether an exact search would keep a person waiting."""
    work = members * queries * width
    return members > EXACT_MEMBERS or (members >= FEWEST_MEMBERS and work > EXACT_WORK)


def nearest(queries: Vectors, vectors: Vectors, k: int) -> "Links":
    """Each query's k nearest rows of `vectors`, exactly."""
    return Index.build(vectors, np.arange(len(vectors)), None).nearest(queries, k)


def squared_distances(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Vectors × others, with a matrix product's rounding."""
    return faiss.pairwise_distances(vectors, others)


@dataclass(frozen=True, eq=False)
class Links:
    """For each query its k nearest, nearest first, and NOBODY at an infinite distance after."""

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
class Cells:
    """The k-means cells of an inverted index, and how many of them a query looks into."""

    centres: np.ndarray
    probes: int  # for its k nearest
    k: int = WIDE
    wide_probes: int = 0  # for its WIDE nearest

    @classmethod
    def fit(cls, vectors: Vectors, members: np.ndarray, k: int) -> "Cells | None":
        """For linking all rows to the `members`. None unless that is a large search."""
        if not is_large(len(members), *vectors.shape):
            return None
        random, values = np.random.default_rng(0), vectors[members]
        count = min(int(2 * np.sqrt(len(members))), len(members))
        means = faiss.Kmeans(vectors.shape[1], count, niter=8, seed=0, min_points_per_centroid=1)
        means.train(values[random.permutation(len(members))[: 40 * count]])
        centres = np.asarray(means.centroids)

        # From all rows, because an untagged image is further from the core than a tagged one.
        asked = np.sort(random.choice(len(vectors), min(SAMPLE, len(vectors)), replace=False))
        true = faiss.knn(vectors[asked], values, min(max(k, WIDE) + 1, len(members)))[1]
        ranks = np.argsort(np.argsort(squared_distances(vectors[asked], centres)))
        needed = np.take_along_axis(ranks, means.assign(values)[1][true], axis=1) + 1

        def probes(neighbours: int) -> int:
            enough = int(np.quantile(needed[:, : neighbours + 1], RECALL)) + 1
            return min(count, max(LEAST_PROBES, enough))

        return cls(centres, probes(k), k, probes(WIDE))

    @property
    def save_time(self) -> bool:
        """Whether queries skip enough of them to be quicker than in a flat index."""
        return CELL_COST * max(self.probes, self.wide_probes) < len(self.centres)

    def probes_for(self, k: int) -> int:
        """The probes for k neighbours, by a power law through the two that were measured."""
        if k <= self.k + 1 or self.k >= WIDE or self.wide_probes <= self.probes:
            return self.probes
        power = np.log(self.wide_probes / self.probes) / np.log(WIDE / self.k)
        return int(np.ceil(self.probes * (k / self.k) ** power))


@dataclass(frozen=True, eq=False)
class Shard:
    """A FAISS index that is never changed, and the rows that its vectors stand for.

    Identical rows share one vector, so that many duplicates take only linear time.
    """

    index: Callable[[], faiss.Index]
    rows: np.ndarray  # by their vector, and then ascending
    entries: np.ndarray  # the number of each row's vector in the index

    @classmethod
    def build(cls, vectors: Vectors, rows: np.ndarray, cells: Cells | None) -> "Shard":
        index: faiss.Index = faiss.IndexFlatL2(vectors.shape[1])
        if cells:
            index.add(cells.centres)
            index = faiss.IndexIVFFlat(index, index.d, index.ntotal)
        order, first = _by_value(values := vectors[rows])
        index.add(values[order[first]])
        return cls(lambda: index, rows[order].astype(np.int32), np.cumsum(first) - 1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        data = faiss.serialize_index(self.index())
        return {"faiss": data, "rows": self.rows, "entries": self.entries}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Shard":
        """The index is read at the first search."""
        index = cache(lambda: faiss.deserialize_index(arrays["faiss"]))
        return cls(index, arrays["rows"], arrays["entries"])

    def renumbered(self, moved: np.ndarray) -> "Shard":
        """`moved` has each row's new number, in the same order, or NOBODY if it has left."""
        rows = moved[self.rows]
        return replace(self, rows=rows[rows != NOBODY], entries=self.entries[rows != NOBODY])

    def candidates(
        self, queries: np.ndarray, count: int, probes: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rough squared distances to the nearest vectors, ascending, and their entries."""
        options = faiss.SearchParametersIVF()
        options.nprobe = probes
        return self.index().search(queries, count, params=options if probes else None)

    def nearest(
        self, vectors: Vectors, queries: np.ndarray, k: int, count: int, probes: int
    ) -> Links:
        """The k nearest rows, from `count` candidates, or from more where those leave a doubt."""
        squares, entries = self.candidates(queries, count, probes)
        links = Links.none(len(queries), k).merged(self._measured(vectors, queries, entries, k))
        # A vector beyond the candidates could be as near as the last one chosen.
        close = squares[:, -1] < _rough_limit(queries, links.distance[:, -1])
        if len(unsure := np.flatnonzero(close & (entries[:, -1] != NOBODY))):
            order, first = _by_value(queries[unsure])
            distinct = queries[unsure[order[first]]]
            wider = Links.none(len(distinct), k)
            for batch in slices(len(distinct), MOST_CANDIDATES // (4 * count * k)):
                wider.put(batch, self.nearest(vectors, distinct[batch], k, 4 * count, probes))
            links.put(unsure[order], wider.take(np.cumsum(first) - 1))
        return links

    def _measured(
        self, vectors: Vectors, queries: np.ndarray, entries: np.ndarray, k: int
    ) -> Links:
        """The first k rows of each of these entries, with their true distances, in no order."""
        starts = self._starts[entries]
        copies = np.clip(self._starts[entries + 1] - starts, 0, k)
        nth = np.arange(max(copies.max(), 1))
        rows = self.rows.take(starts[..., None] + nth, mode="clip")
        distance = np.empty(entries.shape, np.float32)
        for batch in slices(len(queries), 2**16 // (entries.shape[1] * queries.shape[1])):
            gaps = vectors[rows[batch, :, 0]]  # few enough to stay in the processor's cache
            gaps -= queries[batch, None]
            distance[batch] = np.sqrt(np.square(gaps, out=gaps).sum(axis=2))
        real, shape = nth < copies[..., None], (len(queries), -1)
        near, distance = np.where(real, rows, NOBODY), np.where(real, distance[..., None], np.inf)
        return Links(near.reshape(shape), distance.reshape(shape))

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where each entry's rows begin, and last where they all end."""
        return np.append(0, np.cumsum(np.bincount(self.entries, minlength=self.index().ntotal)))


@dataclass(frozen=True, eq=False)
class Index:
    """Search among some rows of `vectors`: exactly, or with `cells` in a query's nearest cells."""

    vectors: Vectors
    cells: Cells | None
    base: Shard
    entrants: Shard  # the members that came after the base was built

    @classmethod
    def build(
        cls, vectors: Vectors, members: np.ndarray, cells: Cells | None, base: Shard | None = None
    ) -> "Index":
        """Among these ascending rows. An earlier `base` saves work, and changes no result."""
        entrants, cells = members, cells if cells and cells.save_time else None
        if base:
            moved = np.full(len(vectors), NOBODY, np.int32)
            moved[members] = members
            base = base.renumbered(moved)
            moved[base.rows] = NOBODY
            entrants = members[moved[members] != NOBODY]
            left = base.index().ntotal - len(base.rows)
        if not base or max(left, len(entrants)) > CHANGED_SHARE * len(members):
            base, entrants = Shard.build(vectors, members, cells), members[:0]
        return cls(vectors, cells, base, Shard.build(vectors, entrants, cells))

    def nearest(self, queries: Vectors, k: int, itself: np.ndarray | None = None) -> Links:
        """Each query's k nearest members, leaving out the row that `itself` gives for it."""
        links, count = Links.none(len(queries), k), k + (itself is not None)
        probes = self.cells.probes_for(count) if self.cells else 0

        def search(batch: slice) -> None:
            some = np.asarray(queries[batch], np.float32)
            found = self._nearest(some, count, probes)
            if self.cells and len(short := np.flatnonzero(found.near[:, -1] == NOBODY)):
                found.put(short, self._nearest(some[short], count, len(self.cells.centres)))
            links.put(batch, found if itself is None else found.without(itself[batch]))

        _on_all_cores(search, len(queries) if k else 0)
        return links

    def reaches(self, rows: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """Which of these rows may have a member within their radius. Errs only towards yes."""
        reached, probes = np.zeros(len(rows), bool), self.cells.probes if self.cells else 0

        def search(batch: slice) -> None:
            some = self.vectors[rows[batch]]
            limit = _rough_limit(some, radius[batch])
            for shard in self._shards:
                reached[batch] |= shard.candidates(some, 1, probes)[0][:, 0] < limit

        _on_all_cores(search, len(rows), 4 * BATCH)
        return reached

    @property
    def _shards(self) -> list[Shard]:
        return [shard for shard in (self.base, self.entrants) if len(shard.rows)]

    def _nearest(self, queries: np.ndarray, k: int, probes: int) -> Links:
        found = Links.none(len(queries), k)
        for shard in self._shards:
            count = min(k + SPARE, shard.index().ntotal + 1)
            found = found.merged(shard.nearest(self.vectors, queries, k, count, probes))
        return found


def _on_all_cores(search: Callable[[slice], None], count: int, size: int = BATCH) -> None:
    """A batch on each. FAISS's own threads would spin between products, as those of BLAS do."""
    cores, batches = faiss.omp_get_max_threads(), slices(count, size)

    def alone(batch: slice) -> None:
        before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            search(batch)
        finally:
            faiss.omp_set_num_threads(before)

    with one_thread(), ThreadPoolExecutor(cores) as pool:
        list((pool.map if min(cores, len(batches)) > 1 else map)(alone, batches))


def _by_value(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order in which identical rows follow each other, and which is the first of its kind."""
    keys = np.ascontiguousarray(vectors).view(f"V{vectors.itemsize * vectors.shape[1]}")[:, 0]
    order = np.argsort(keys, kind="stable")
    keys, first = keys[order], np.ones(len(order), bool)
    first[1:] = keys[1:] != keys[:-1]
    return order, first


def _rough_limit(queries: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The squared radius, widened by a product's rounding."""
    limit, norms = np.square(radius, dtype=np.float64), np.einsum("ij,ij->i", queries, queries)
    return limit + ROUNDING * (2 * norms + limit) + np.finfo(np.float32).tiny
