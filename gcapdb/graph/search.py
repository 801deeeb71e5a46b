"""Nearest regions, by FAISS.

FAISS proposes candidates. Their distances are then worked out again pair by pair, because FAISS's
own depend on the shape of the batch, and links must not depend on how images were batched.
"""

from dataclasses import dataclass
from functools import cached_property

import faiss
import numpy as np

NOBODY = -1  # fills the places of neighbours that do not exist, as in FAISS
SPARE = 4  # candidates beyond k, which settle most near-ties in one pass
BATCH_NUMBERS = 2**21
ROUNDING = 1e-5  # bounds FAISS's float32 error, relative to the squared norms
SMALL_JOB = 10**8  # multiplications, below which waking other threads costs more than it saves

# FAISS turns to BLAS at this many query numbers. Its own default is up to four times slower here.
faiss.cvar.distance_compute_blas_threshold = 4_096


def knn(queries: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rough squared distances to the nearest `vectors`, ascending, and their rows."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1 if len(queries) * vectors.size < SMALL_JOB else threads)
    try:
        return faiss.knn(queries, vectors, count)
    finally:
        faiss.omp_set_num_threads(threads)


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
        order = np.lexsort((near, distance))[:, :k]
        return cls(np.take_along_axis(near, order, 1), np.take_along_axis(distance, order, 1))

    def take(self, rows: np.ndarray) -> "Links":
        return Links(self.near.take(rows, axis=0), self.distance.take(rows, axis=0))

    def put(self, rows: np.ndarray, links: "Links") -> None:
        self.near[rows], self.distance[rows] = links.near, links.distance


class Index:
    """Exact search among the `members`, which are ascending rows of `vectors`."""

    def __init__(self, vectors: np.ndarray, members: np.ndarray) -> None:
        self.vectors = vectors
        self.members = members.astype(np.int32)

    @classmethod
    def build(cls, vectors: np.ndarray, members: np.ndarray, cells: "Cells | None") -> "Index":
        return cls(vectors, members)

    def updated(
        self, vectors: np.ndarray, members: np.ndarray, moved: np.ndarray | None
    ) -> "Index":
        """Among other members. `moved` gives each old row's new one, or NOBODY; None if all stay."""
        return Index(vectors, members)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"members": self.members}

    @classmethod
    def from_arrays(
        cls, arrays: dict[str, np.ndarray], vectors: np.ndarray, cells: "Cells | None"
    ) -> "Index":
        return cls(vectors, arrays["members"])

    def nearest(self, queries: np.ndarray, k: int, itself: np.ndarray | None = None) -> Links:
        """Each query's k nearest members, leaving out the row that `itself` gives for it."""
        links = Links.none(len(queries), k)
        rows = np.arange(len(queries) if len(self.members) else 0)
        width = k + 1 + SPARE
        while len(rows):
            width = min(width, len(self.members))
            unsure = []
            for batch in _batches(rows, BATCH_NUMBERS // width):
                squares, near = self.candidates(queries[batch], width)
                if itself is not None:
                    # Drop the region itself by row: among duplicates it need not come first.
                    near[near == itself[batch, None]] = NOBODY
                found = self._measured(queries[batch], near, k)
                links.put(batch, found)
                # A member beyond the candidates could be as near as the last one chosen.
                last = found.distance[:, -1]
                tied = np.isfinite(last) & _within(queries[batch], last, squares[:, -1])
                unsure.append(batch[tied])
            rows = np.concatenate(unsure) if width < len(self.members) else rows[:0]
            width *= 4
        return links

    def reaches(self, queries: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """Which queries may have a member within their radius. Errs only towards yes."""
        return _within(queries, radius, self.candidates(queries, 1)[0][:, 0])

    def candidates(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """As `knn`, among the members."""
        squares, found = knn(queries, self.packed, width)
        return squares, np.where(found < 0, NOBODY, self.members[found])

    @cached_property
    def packed(self) -> np.ndarray:
        everyone = len(self.members) == len(self.vectors)
        return self.vectors if everyone else self.vectors[self.members]

    def _measured(self, queries: np.ndarray, near: np.ndarray, k: int) -> Links:
        padded = Links.none(len(near), max(k, near.shape[1]))
        padded.near[:, : near.shape[1]] = near
        step = 2**18 // (near.shape[1] * queries.shape[1])  # so that the gaps stay in the cache
        for batch in _batches(np.arange(len(near)), step):
            gaps = self.vectors[near[batch]]
            gaps -= queries[batch, None]
            padded.distance[batch, : near.shape[1]] = np.sqrt(np.square(gaps, out=gaps).sum(axis=2))
        padded.distance[padded.near == NOBODY] = np.inf
        return Links.best_of(padded.near, padded.distance, k)


def _within(queries: np.ndarray, radius: np.ndarray, rough_squares: np.ndarray) -> np.ndarray:
    limit = np.square(radius, dtype=np.float64)
    return rough_squares <= limit + ROUNDING * (2 * np.einsum("ij,ij->i", queries, queries) + limit)


def _batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    size = max(size, 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def needs_cells(core: int, total: int, width: int) -> bool:
    """Whether an exact search of `total` regions among `core` would take too long."""
    return core > EXACT_REGIONS or core * total * width > 1e12


EXACT_REGIONS = 100_000  # a layer whose core is larger at a fit gets cells
RECALL = 0.99  # of the links, on a sample, from which the number of probes follows
SAMPLE = 1_000


@dataclass(frozen=True, eq=False)
class Cells:
    """Approximate search for large layers: an inverted file over k-means cells.

    FAISS's own inverted index would hold a second copy of every vector and scan it without BLAS.
    Here the whole index is one cell number for each region, which is cheap to cache and update.
    """

    centres: np.ndarray
    probes: int  # the nearest cells that a query looks into

    @classmethod
    def fit(cls, vectors: np.ndarray, core: np.ndarray, k: int) -> "Cells":
        random = np.random.default_rng(0)
        count = int(2 * np.sqrt(len(core)))
        sample = vectors[random.permutation(core)[: 40 * count]]
        means = faiss.Kmeans(vectors.shape[1], count, niter=8, seed=0, min_points_per_centroid=1)
        means.train(sample)
        centres = np.asarray(means.centroids)

        asked = random.permutation(core)[:SAMPLE]
        true = Index(vectors, core).nearest(vectors[asked], k, asked).near
        homes = cls(centres, 1).home(vectors[true.ravel()]).reshape(true.shape)
        turn = np.argsort(knn(vectors[asked], centres, count)[1])
        needed = np.take_along_axis(turn, homes, axis=1) + 1
        return cls(centres, min(count, max(8, int(np.quantile(needed, RECALL)) + 1)))

    def home(self, vectors: np.ndarray) -> np.ndarray:
        return knn(vectors, self.centres, 1)[1][:, 0].astype(np.int32)


class CellIndex(Index):
    """Searches only the members in the cells nearest to each query."""

    def __init__(
        self, vectors: np.ndarray, members: np.ndarray, cells: Cells, homes: np.ndarray
    ) -> None:
        super().__init__(vectors, members)
        self.cells = cells
        self.homes = homes

    def candidates(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        probed = knn(queries, self.cells.centres, self.cells.probes)[1].ravel()
        askers = _groups(np.arange(len(probed)) // self.cells.probes, probed)
        heap = faiss.ResultHeap(len(queries), width)
        for cell, asking in askers.items():
            if (members := self._by_cell.get(cell)) is not None:
                squares = faiss.pairwise_distances(queries[asking], self.vectors[members])
                heap.add_result_subset(asking, squares, members.astype(np.int64))
        heap.finalize()
        return heap.D, np.maximum(heap.I, NOBODY).astype(np.int32)

    @cached_property
    def _by_cell(self) -> dict[int, np.ndarray]:
        return _groups(self.members, self.homes[self.members])


def _groups(values: np.ndarray, keys: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(keys.astype(np.uint16), kind="stable")  # a radix sort, at this width
    counts = np.bincount(keys)
    used = np.flatnonzero(counts)
    return dict(zip(used.tolist(), np.split(values[order], np.cumsum(counts[used])[:-1])))
