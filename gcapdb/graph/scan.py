"""Rough squared distances by matrix products, of which FAISS's heaps keep the least."""

from dataclasses import dataclass

import faiss
import numpy as np

NOBODY = -1  # fills the places of neighbours that do not exist, as in FAISS
TILE_QUERIES = 256
TILE_NUMBERS = 2**17  # products that stay in the cache until the heaps have read them


@dataclass(frozen=True, eq=False)
class Candidates:
    """For each query its nearest vectors, nearest first, and then NOBODY at an infinite square."""

    near: np.ndarray
    squares: np.ndarray


def squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def scan(
    queries: np.ndarray, vectors: np.ndarray, norms: np.ndarray, width: int, limit: np.ndarray
) -> Candidates:
    """The `width` nearest vectors under each query's squared `limit`.

    `norms` are squared, and an infinite one hides its vector.
    """
    heaps = _Heaps(queries, width, limit)
    for first in range(0, len(queries), TILE_QUERIES):
        some = heaps.factors[first : first + TILE_QUERIES]
        step = TILE_NUMBERS // len(some)
        for start in range(0, len(vectors), step):
            tile = some @ vectors[start : start + step].T
            tile += norms[start : start + step]
            heaps.all.addn(tile.shape[1], faiss.swig_ptr(tile), start, first, len(some))
    return heaps.finish()


def scan_cells(
    queries: np.ndarray,
    vectors: np.ndarray,
    norms: np.ndarray,
    width: int,
    limit: np.ndarray,
    bounds: np.ndarray,
    probed: np.ndarray,
) -> Candidates:
    """As `scan`, in each query's `probed` cells. Cell n is rows `bounds[n]` to `bounds[n + 1]`."""
    heaps, cells = _Heaps(queries, width, limit), probed.ravel()
    asking = np.argsort(cells.astype(np.uint16), kind="stable")  # a radix sort, at this width
    asking //= probed.shape[1]
    counts = np.bincount(cells, minlength=len(bounds) - 1)
    used = np.flatnonzero((counts > 0) & (np.diff(bounds) > 0))
    ends, places = np.cumsum(counts), np.arange(len(vectors))
    spans = np.column_stack([(ends - counts)[used], ends[used], bounds[used], bounds[used + 1]])
    add, pointer, take = heaps.all.addn_query_subset_with_ids, faiss.swig_ptr, heaps.factors.take
    for first, last, start, stop in spans.tolist():
        step = max(TILE_NUMBERS // (stop - start), 16)
        for at in range(first, last, step):
            some = asking[at : min(at + step, last)]
            tile = take(some, 0).dot(vectors[start:stop].T)
            tile += norms[start:stop]
            add(len(some), pointer(some), stop - start, pointer(tile), pointer(places[start:]), 0)
    return heaps.finish()


class _Heaps:
    """Holds `|x|² - 2 q·x`, which is in the order of the distance and takes one sum less."""

    def __init__(self, queries: np.ndarray, width: int, limit: np.ndarray) -> None:
        self.factors = np.multiply(queries, -2, dtype=np.float32, order="C")
        self.norms = squared_norms(queries)[:, None]
        self.near = np.full((len(queries), width), NOBODY, np.int64)
        self.values = np.empty((len(queries), width), np.float32)
        self.values[:] = np.minimum(limit[:, None] - self.norms, np.finfo(np.float32).max)
        self.all = faiss.float_maxheap_array_t()
        self.all.nh, self.all.k = self.near.shape
        self.all.val, self.all.ids = faiss.swig_ptr(self.values), faiss.swig_ptr(self.near)

    def finish(self) -> Candidates:
        self.all.reorder()
        self.values[self.near == NOBODY] = np.inf
        return Candidates(self.near, self.values + self.norms)


def closest(queries: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """The rows of each query's `count` nearest among a few vectors, in no order."""
    found, norms = np.empty((len(queries), count), np.int32), squared_norms(vectors) / 2
    step = max(TILE_NUMBERS // len(vectors), 64)
    for start in range(0, len(queries), step):
        tile = queries[start : start + step] @ vectors.T
        np.subtract(norms, tile, out=tile)
        found[start : start + step] = (
            tile.argmin(axis=1)[:, None] if count == 1 else tile.argpartition(count - 1)[:, :count]
        )
    return found
