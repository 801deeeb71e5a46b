"""What a walk would leave on images outside the graph, were each attached alone.

The system is symmetric. So u/D at such a node equals what a walk from that node would leave at
the restart nodes: its flows into the graph, times the graph's own solution. One solve serves all.
"""

from dataclasses import dataclass

import numpy as np

from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import TOLERANCE
from gcapdb.graph.push import Pusher


@dataclass(frozen=True, eq=False)
class Alone:
    pusher: Pusher
    state: np.ndarray  # u, without these images
    exact: bool

    def images(self, query: Attachment) -> np.ndarray:
        return self._reached(query) * np.bincount(query.owner, query.hold, query.images)

    def regions(self, query: Attachment) -> np.ndarray:
        place = np.arange(len(query.owner)) - np.searchsorted(query.owner, query.owner)
        scores = np.zeros(len(place))
        for turn in range(place.max(initial=-1) + 1):
            start = place == turn
            scores[start] = self._reached(query, start.astype(float))[query.owner[start]]
        return scores * (query.hold + query.links.sum(axis=1))

    def estimates(self, query: Attachment) -> np.ndarray:
        """In proportion to `images`, to the first order, and far cheaper."""
        inflow = query.links @ self._potential()[: query.links.shape[1]]
        return query.holds @ (inflow / (query.hold + query.links.sum(axis=1)))

    def _reached(self, query: Attachment, region_start: np.ndarray | None = None) -> np.ndarray:
        tolerance = 1e-11 if self.exact else TOLERANCE / 30
        flows = self.pusher.flows(query, tolerance=tolerance, region_start=region_start)
        return flows @ self._potential() / self.pusher.restart

    def _potential(self) -> np.ndarray:
        degree = self.pusher.degree
        return np.divide(self.state, degree, out=np.zeros(len(degree)), where=degree > 0)
