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
