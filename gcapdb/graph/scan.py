"""Rough squared distances by matrix products, of which heaps keep the least.

The heaps hold `|x|² - 2 q·x`, which is in the order of the distance and takes one sum less. A loop
in Python feeds FAISS's heaps, unless the caller finds the `compiled` one worth loading.
"""

from dataclasses import dataclass

import faiss
import numpy as np

from gcapdb.graph.neighbours import NOBODY

TILE_QUERIES = 256
FEW_QUERIES = 32
TILE_NUMBERS = 2**17  # products that stay in the cache until the heaps have read them


@dataclass(frozen=True, eq=False)
class Candidates:
    """For each query its nearest vectors, nearest first, and then NOBODY at an infinite square."""

    near: np.ndarray
    squares: np.ndarray


def squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


class Heaps:
    """For each query, the `width` least values that were offered under its `limit`."""

    def __init__(self, limit: np.ndarray, width: int) -> None:
        self.near = np.full((len(limit), width), NOBODY, np.int64)
        self.values = np.empty((len(limit), width), np.float32)
        self.values[:] = np.minimum(limit, np.finfo(np.float32).max)[:, None]
        self.faiss = faiss.float_maxheap_array_t()
        self.faiss.nh, self.faiss.k = self.near.shape
        self.faiss.val, self.faiss.ids = faiss.swig_ptr(self.values), faiss.swig_ptr(self.near)

    def finish(self, offset: np.ndarray | float = 0) -> Candidates:
        self.faiss.reorder()
        self.values[self.near == NOBODY] = np.inf
        return Candidates(self.near, self.values + offset)


def scan(
    queries: np.ndarray,
    vectors: np.ndarray,
    norms: np.ndarray,
    width: int,
    limit: np.ndarray,
    *,
    compiled: bool = False,
) -> Candidates:
    """The `width` nearest vectors under each query's squared `limit`.

    `norms` are squared, and an infinite one hides its vector.
    """
    spans = np.array([[0, len(queries), 0, len(vectors)]])
    asking = np.arange(len(queries))
    return _scan_spans(queries, vectors, norms, width, limit, asking, spans, compiled)


def scan_cells(
    queries: np.ndarray,
    vectors: np.ndarray,
    norms: np.ndarray,
    width: int,
    limit: np.ndarray,
    bounds: np.ndarray,
    probed: np.ndarray,
    *,
    compiled: bool = False,
) -> Candidates:
    """As `scan`, in each query's `probed` cells. Cell n is rows `bounds[n]` to `bounds[n + 1]`."""
    cells = probed.ravel()
    asking = np.argsort(cells.astype(np.uint16), kind="stable")  # a radix sort, at this width
    asking //= probed.shape[1]
    counts = np.bincount(cells, minlength=len(bounds) - 1)
    ends = np.cumsum(counts)
    spans = np.column_stack([ends - counts, ends, bounds[:-1], bounds[1:]])[counts > 0]
    return _scan_spans(queries, vectors, norms, width, limit, asking, spans, compiled)


def closest(
    queries: np.ndarray, vectors: np.ndarray, count: int, *, compiled: bool = False
) -> np.ndarray:
    """The rows of each query's `count` nearest vectors."""
    anywhere = np.full(len(queries), np.inf)
    return scan(queries, vectors, squared_norms(vectors), count, anywhere, compiled=compiled).near


def least(queries: np.ndarray, vectors: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Each query's least `|x|² - 2 q·x`. It is meant for many queries and a few vectors."""
    found, step = np.full(len(queries), np.inf, np.float32), TILE_NUMBERS // TILE_QUERIES
    for start in range(0, len(vectors), step):
        factors, own = -2 * vectors[start : start + step], norms[start : start + step, None]
        count = TILE_NUMBERS // len(factors)
        for at in range(0, len(queries), count):
            tile, so_far = factors.dot(queries[at : at + count].T), found[at : at + count]
            tile += own
            np.minimum(so_far, tile.min(axis=0), out=so_far)
    return found


def _scan_spans(
    queries: np.ndarray,
    vectors: np.ndarray,
    norms: np.ndarray,
    width: int,
    limit: np.ndarray,
    asking: np.ndarray,
    spans: np.ndarray,
    compiled: bool,
) -> Candidates:
    """Each span compares the queries `asking[first:last]` with the vectors `start:stop`."""
    factors, own = np.multiply(queries, -2, dtype=np.float32, order="C"), squared_norms(queries)
    heaps, vectors, norms = Heaps(limit - own, width), _read_only(vectors), _read_only(norms)
    if compiled:
        from gcapdb.graph.scan_kernels import scan_spans

        scan_spans(factors, vectors, norms, asking, spans, heaps.values, heaps.near)
        return heaps.finish(own[:, None])
    offer, pointer = heaps.faiss.addn_query_subset_with_ids, faiss.swig_ptr
    for first, last, start, stop in spans.tolist():
        for at in range(first, last, TILE_QUERIES):
            some = asking[at : min(at + TILE_QUERIES, last)]
            rows, step = factors.take(some, 0), TILE_NUMBERS // len(some)
            for begin in range(start, stop, step):
                end = min(begin + step, stop)
                block, places = vectors[begin:end], np.arange(begin, end)
                # BLAS takes up to twice as long with a few rows on the left.
                tile = block.dot(rows.T).T.copy() if len(some) < FEW_QUERIES else rows.dot(block.T)
                tile += norms[begin:end]
                offer(len(some), pointer(some), end - begin, pointer(tile), pointer(places), 0)
    return heaps.finish(own[:, None])


def _read_only(array: np.ndarray) -> np.ndarray:
    """One type for numba to compile, mapped or not. A memory map's own slices are slow, too."""
    view = np.ascontiguousarray(array, np.float32).view()
    view.flags.writeable = False
    return view
