"""Approximate search for large layers: an inverted file over k-means cells.

FAISS's own inverted index would hold a second copy of every vector and scan it without BLAS.
Here the whole index is one cell number for each region, which is cheap to cache and to update.
"""

from dataclasses import dataclass
from functools import cached_property

import faiss
import numpy as np

from gcapdb.graph.search import NOBODY, Index, knn

EXACT_REGIONS = 100_000  # a layer whose core is larger at a fit gets cells
RECALL = 0.99  # of the links, on a sample, from which the number of probes follows
SAMPLE = 1_000


@dataclass(frozen=True, eq=False)
class Cells:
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
