"""The fast solver: local pushes around the query, finished with the term table.

A query changes only the few dozen rows S of the core that it links to. So with G the inverse of
the core's `D - aW`, the core's solution is `G[:, S] s`, where s is the net flow along the query's
links. Pushes give s, and `D[terms] G[terms, :]`, the term table, is the same for every query.
"""

import threading
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gcapdb.graph.kernels import Queries, Rows, Scratch, push_walks, sweep
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import ROUNDS, TOLERANCE

TABLE_SHARE = 0.1  # of the tolerance; the pushes get the rest
LOCAL_TOLERANCE = 5e-6  # of the flows, for walks with no table
LEFT = 0.02  # the share of such a walk that is not followed, and roughly the error of its scores


class Pusher:
    """Walks on one matrix, whose first `terms` nodes are the terms."""

    def __init__(
        self, weights: sparse.csr_array, degree: np.ndarray, terms: int, restart: float
    ) -> None:
        self.degree = degree
        self.terms = terms
        self.restart = restart
        self._rows = _rows(weights)
        self._scratch = Scratch.sized(degree)
        self._scratch_lock = threading.Lock()
        self._even = np.ones(len(degree), np.float32)

    def term_table(self) -> np.ndarray:
        """Nodes × terms, each row within its share of the tolerance."""
        onward = ((1 - self.restart) / self.degree).astype(np.float32)
        table = np.zeros((len(onward), self.terms), np.float32)
        # Entries only grow, so a row's error is what its sum still lacks: one column tells.
        goal, sums = np.zeros((2, len(onward), 1))
        for _ in range(min(ROUNDS, int(np.log(1e-12) / np.log1p(-self.restart)) + 4)):
            sweep(self._rows, onward, goal, self.terms)
        while (sums < goal * (1 - TABLE_SHARE * TOLERANCE)).any():
            sweep(self._rows, onward, sums, self.terms)
            sweep(self._rows, onward, table, self.terms)
        return table

    def flows(
        self,
        query: Attachment,
        group: int = 1,
        importance: np.ndarray | None = None,
        tolerance: float = (1 - 2 * TABLE_SHARE) * TOLERANCE,
        region_start: np.ndarray | None = None,
    ) -> sparse.csr_array:
        """Walks × nodes: s for each `group` images, restarting at them or at `region_start`."""
        queries = _queries(query, group, region_start)
        importance = self._even if importance is None else importance
        flow = self._push(queries, group, importance, tolerance, np.zeros((0, 0)), 0.0)
        entries = (
            flow.astype(np.float32),
            query.links.indices,
            query.links.indptr[queries.regions[::group]],
        )
        return sparse.csr_array(entries, (query.images // group, len(self.degree)))

    def local_scores(self, query: Attachment, group: int = 1) -> np.ndarray:
        """Term scores with no table, from the part of the graph that most of the walk stays in.

        The lower the restart probability, the larger is that part.
        """
        arrived = np.zeros((query.images // group, self.terms))
        self._push(_queries(query, group, None), group, self._even, LOCAL_TOLERANCE, arrived, LEFT)
        return arrived

    def _push(
        self,
        queries: Queries,
        group: int,
        importance: np.ndarray,
        tolerance: float,
        arrived: np.ndarray,
        left: float,
    ) -> np.ndarray:
        with self._scratch_lock:
            return push_walks(
                self._rows,
                self._scratch,
                queries,
                group,
                self.restart,
                importance,
                tolerance,
                arrived,
                left,
            )


def _rows(matrix: sparse.csr_array) -> Rows:
    # One set of dtypes, so that numba compiles each loop once.
    return Rows(
        matrix.indptr.astype(np.int32, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


def _queries(query: Attachment, group: int, region_start: np.ndarray | None) -> Queries:
    return Queries(
        np.searchsorted(query.owner, np.arange(query.images + 1)),
        query.weight.astype(np.float64, copy=False),
        _rows(query.links),
        np.full(query.images, 1 / group if region_start is None else 0.0),
        np.zeros(len(query.owner)) if region_start is None else region_start,
    )


@dataclass(frozen=True, eq=False)
class UntaggedScorer:
    """What a walk would leave on images outside the graph, were each attached alone.

    The system is symmetric. So u/D at such a node equals what a walk from that node would leave
    at the restart nodes: its flows into the graph, times the graph's own solution.
    """

    pusher: Pusher
    state: np.ndarray  # u, without these images
    exact: bool

    def images(self, query: Attachment) -> np.ndarray:
        return self._reached(query) * np.bincount(query.owner, query.weight, query.images)

    def regions(self, query: Attachment) -> np.ndarray:
        place = np.arange(len(query.owner)) - np.searchsorted(query.owner, query.owner)
        scores = np.zeros(len(place))
        for turn in range(place.max(initial=-1) + 1):
            start = place == turn
            scores[start] = self._reached(query, start.astype(float))[query.owner[start]]
        return scores * (query.weight + query.links.sum(axis=1))

    def estimates(self, query: Attachment) -> np.ndarray:
        """In proportion to `images`, to the first order, and far cheaper."""
        inflow = query.links @ self._potential()[: query.links.shape[1]]
        return query.to_regions @ (inflow / (query.weight + query.links.sum(axis=1)))

    def _reached(self, query: Attachment, region_start: np.ndarray | None = None) -> np.ndarray:
        tolerance = 1e-11 if self.exact else TOLERANCE / 30
        flows = self.pusher.flows(query, tolerance=tolerance, region_start=region_start)
        return flows @ self._potential() / self.pusher.restart

    def _potential(self) -> np.ndarray:
        degree = self.pusher.degree
        return np.divide(self.state, degree, out=np.zeros(len(degree)), where=degree > 0)
