"""Exact search among short vectors that vary mostly along a few axes, such as classic features.

The vectors are turned onto their principal axes and split into the leaves of a k-d tree. A query
skips the leaves whose boxes are out of its reach, and abandons the others as soon as the first axes
have put all their vectors out of reach.
"""

from dataclasses import dataclass

import numpy as np

from gcapdb.graph.scan import Candidates, Heaps

LEAF = 64
LEAST_VECTORS, WIDEST = 2_000, 64
BOX_AXES = 8
LEAST_SHARE = 0.6  # of the variance on the boxes' axes, without which too little is skipped


@dataclass(frozen=True, eq=False)
class Tree:
    axes: np.ndarray  # in float64, so that turning adds only one rounding to a distance
    leaves: np.ndarray  # passes × leaves × AXES × LEAF
    places: np.ndarray  # leaves × LEAF: the rows of the vectors
    low: np.ndarray  # BOX_AXES × leaves
    high: np.ndarray
    close: float  # the squared distance within which a box is read before the others

    @classmethod
    def build(cls, vectors: np.ndarray) -> "Tree | None":
        """None if it would be no faster than reading every vector."""
        from gcapdb.graph.scan_kernels import AXES

        count, width = vectors.shape
        if width > WIDEST or count < LEAST_VECTORS:
            return None
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(vectors.T)))
        if variances[-BOX_AXES:].sum() < LEAST_SHARE * variances.sum():
            return None
        axes = np.pad(axes[:, ::-1], [(0, 0), (0, -width % AXES)])
        turned = (vectors @ axes).astype(np.float32)
        order = _split(np.ascontiguousarray(turned[:, :BOX_AXES].T), np.arange(count))
        places = np.pad(order, (0, -count % LEAF), mode="edge").reshape(-1, LEAF)
        leaves = turned[places].reshape(*places.shape, -1, AXES).transpose(2, 0, 3, 1).copy()
        boxed = turned[:, :BOX_AXES].T.take(places, axis=1)
        return cls(axes, leaves, places, boxed.min(axis=2), boxed.max(axis=2), variances.sum() / 32)

    def scan(
        self, queries: np.ndarray, norms: np.ndarray, width: int, limit: np.ndarray
    ) -> Candidates:
        """As `scan.scan`."""
        from gcapdb.graph.scan_kernels import scan_leaves

        hidden = np.where(np.isinf(norms), np.inf, 0).astype(np.float32)[self.places]
        hidden.ravel()[len(norms) :] = np.inf  # the last leaf's padding
        turned = (queries @ self.axes).astype(np.float32)
        # When similar queries follow each other, their leaves are still in the processor's cache.
        order = _split(turned[:, :BOX_AXES].T.copy(), np.arange(len(queries)))
        turned, heaps = turned[order], Heaps(limit[order], width)
        boxes = self.low, self.high, self.close
        scan_leaves(turned, self.leaves, self.places, hidden, *boxes, heaps.values, heaps.near)
        found, back = heaps.finish(), np.argsort(order)
        return Candidates(found.near[back], found.squares[back])


def _split(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows leaf by leaf, halved again and again along the axis of most variance."""
    if len(rows) <= LEAF:
        return rows
    sample = columns.take(rows[:: len(rows) // LEAF], axis=1)
    half = (-(-len(rows) // LEAF) // 2) * LEAF
    rows = rows[columns[sample.var(axis=1).argmax()].take(rows).argpartition(half)]
    return np.concatenate([_split(columns, rows[:half]), _split(columns, rows[half:])])
