"""The k-means cells of a large layer, and how many of them a query looks into."""

from dataclasses import dataclass

import faiss
import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.scan import closest, squared_norms
from gcapdb.graph.vectors import Vectors

EXACT_REGIONS = 100_000  # a larger core gets cells, however short its vectors
EXACT_WORK = 2e11  # multiplications to link a layer, which take some seconds
LEAST_CORE = 4_000  # cells save nothing among fewer
RECALL = 0.99  # of the links, on a sample, from which the number of probes follows
SAMPLE = 1_000
LEAST_PROBES = 4
WIDE = 100  # the neighbours of a query that is weighed by regression


def needs_cells(core: int, total: int, width: int) -> bool:
    """Whether an exact search of `total` regions among `core` would take too long."""
    return core > EXACT_REGIONS or (core >= LEAST_CORE and core * total * width > EXACT_WORK)


@dataclass(frozen=True, eq=False)
class Cells:
    """Approximate search for large layers: an inverted file over k-means cells."""

    centres: np.ndarray
    probes: int  # the nearest cells that a query looks into for its k nearest
    k: int = WIDE
    wide_probes: int = 0  # and for its WIDE nearest

    @classmethod
    def fit(cls, vectors: Vectors, core: np.ndarray, k: int) -> "Cells":
        random = np.random.default_rng(0)
        count = min(int(2 * np.sqrt(len(core))), len(core))
        members = vectors[core]
        means = faiss.Kmeans(vectors.shape[1], count, niter=8, seed=0, min_points_per_centroid=1)
        means.train(members[random.permutation(len(core))[: 40 * count]])
        centres = np.asarray(means.centroids)

        # From all rows, because an untagged image is further from the core than a tagged one.
        asked = np.sort(random.choice(len(vectors), min(SAMPLE, len(vectors)), replace=False))
        queries = vectors[asked]
        with one_thread():
            true = closest(queries, members, min(max(k, WIDE) + 1, len(core)))
            cell_of = closest(members, centres, 1)[:, 0]
            ranks = np.argsort(np.argsort(squared_norms(centres) - 2 * queries @ centres.T))
        needed = np.take_along_axis(ranks, cell_of[true], axis=1) + 1

        def probes(neighbours: int) -> int:
            enough = int(np.quantile(needed[:, : neighbours + 1], RECALL)) + 1
            return min(count, max(LEAST_PROBES, enough))

        return cls(centres, probes(k), k, probes(WIDE))

    def probes_for(self, k: int) -> int:
        """The probes for k neighbours, by a power law through the two that were measured."""
        if k <= self.k + 1 or self.k >= WIDE or self.wide_probes <= self.probes:
            return self.probes
        power = np.log(self.wide_probes / self.probes) / np.log(WIDE / self.k)
        return int(np.ceil(self.probes * (k / self.k) ** power))

    def assign(self, vectors: np.ndarray) -> np.ndarray:
        """The cell of each vector."""
        return closest(vectors, self.centres, 1)[:, 0]
