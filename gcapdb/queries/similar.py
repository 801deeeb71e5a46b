"""Cross-modal queries: restart at any nodes, and rank any layer."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus, Only
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import TOLERANCE, steady_state
from gcapdb.ranking import Ranking, Scored, best, rank
from gcapdb.store.records import region_id

if TYPE_CHECKING:
    from gcapdb.graph.push import Pusher

Find = Literal["terms", "images", "regions"]

SHORTLIST = 1_000  # untagged images that get their true score, or ten times `top` if that is more


@dataclass(frozen=True)
class Start:
    """Where the walk restarts, evenly: rows of the stored corpus, and new images."""

    terms: list[int] = field(default_factory=list)
    images: list[int] = field(default_factory=list)
    regions: list[tuple[int, int]] = field(default_factory=list)  # (image, number)
    new: Corpus | None = None  # scaled


class Search:
    """The core with the query's own untagged and new images attached."""

    def __init__(self, graph: Graph, start: Start, exact: bool = False) -> None:
        self.graph, self.start, self.exact = graph, start, exact
        self.corpus, self.matrix = graph.corpus, graph.matrix
        named = np.unique([*start.images, *(image for image, _ in start.regions)]).astype(int)
        self._guests = named[~self.corpus.core[named]]
        self._attached = None
        if len(self._guests) or start.new:
            self._attached = graph.attach_stored(self._guests)
            if start.new:
                self._attached = self._attached.joined(graph.attach(start.new))
        self._operator = graph.walk.operator(self._attached, exact=exact)
        self.degree = self._operator.degree
        self._restart = self._restart_vector()

    def terms(self, top: int) -> Ranking:
        worth = self.graph.walk.correction.copy()
        worth[self.start.terms] = 0
        state = self._solve(np.arange(len(worth)), worth)
        return rank(self.corpus.terms, state[: len(worth)] * worth, top)

    def images(self, top: int, only: Only = None) -> Ranking:
        nodes = self.matrix.image_node.copy()
        nodes[self._guests] = self.matrix.size + np.arange(len(self._guests))
        wanted = self._wanted_images(only)
        inside = np.flatnonzero(wanted & (nodes >= 0))
        outside = np.flatnonzero(wanted & (nodes < 0))
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(self.corpus))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            outside, query = self._shortlist(outside, state, top)
            scores[outside] = self._alone(query, state) * np.bincount(
                query.owner, query.hold, query.images
            )
        return rank(self.corpus.ids, scores, top)

    def regions(self, top: int, only: Only = None, modality: str | None = None) -> Ranking:
        if modality is not None and modality not in self.corpus.layers:
            known = ", ".join(map(repr, self.corpus.layers))
            raise InputError(f"the collection has no modality {modality!r}; it has {known}")
        wanted, layers = self._wanted_images(only), self.corpus.layers
        names = [name for name in layers if modality in (None, name)]
        if not names:
            return Ranking(())
        owner = np.concatenate([layers[name].owner for name in names])
        number = np.concatenate([layers[name].number for name in names])
        nodes = np.concatenate([self.matrix.region_node[name] for name in names])
        keys = _keys(owner, number)
        if self._attached and len(self._guests):
            guest = np.flatnonzero(self._attached.owner < len(self._guests))
            held = _keys(self._guests[self._attached.owner[guest]], self._attached.number[guest])
            _, at, row = np.intersect1d(keys, held, True, return_indices=True)
            nodes[at] = self.matrix.size + self._attached.images + guest[row]
        asked = wanted[owner] & ~np.isin(keys, [_keys(*region) for region in self.start.regions])
        inside = np.flatnonzero(asked & (nodes >= 0))
        outside = np.setdiff1d(owner[asked & (nodes < 0)], self._guests)
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(keys))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            outside, query = self._shortlist(outside, state, top)
            _, at, row = np.intersect1d(
                keys, _keys(outside[query.owner], query.number), True, return_indices=True
            )
            scores[at] = self._regions_alone(query, state)[row]
        ids = self.corpus.ids
        chosen = best(scores, top).tolist()
        return Ranking(
            tuple(Scored(region_id(ids[owner[n]], number[n]), float(scores[n])) for n in chosen)
        )

    def _wanted_images(self, only: Only) -> np.ndarray:
        wanted = self.corpus.having(only)
        wanted[self.start.images] = False
        return wanted

    def _restart_vector(self) -> np.ndarray:
        first_new = self.matrix.size + len(self._guests)
        nodes = [*self.start.terms, *range(first_new, first_new + len(self.start.new or ()))]
        nodes += [self._image_node(image) for image in self.start.images]
        nodes += [self._region_node(*region) for region in self.start.regions]
        vector = np.zeros(len(self.degree))
        vector[nodes] = 1
        return vector / vector.sum()

    def _image_node(self, image: int) -> int:
        if self.corpus.core[image]:
            return self.matrix.image_node[image]
        return self.matrix.size + int(np.searchsorted(self._guests, image))

    def _region_node(self, image: int, number: int) -> int:
        if self.corpus.core[image]:
            for name, layer in self.corpus.layers.items():
                rows = layer.rows_of(image)
                for row in rows[layer.number[rows] == number]:
                    return self.matrix.region_node[name][row]
        elif guests := self._attached:
            owner = np.searchsorted(self._guests, image)
            for row in np.flatnonzero((guests.owner == owner) & (guests.number == number)):
                return self.matrix.size + guests.images + int(row)
        name = region_id(self.corpus.ids[image], number)
        raise InputError(f"{name!r} is not a region that is linked into this collection")

    def _solve(
        self, nodes: np.ndarray, worth: np.ndarray | float = 1, reach_all: bool = False
    ) -> np.ndarray:
        wanted = np.zeros(len(self.degree), np.float32)
        wanted[nodes] = worth
        # Untagged images hang far from the restart, on nodes that no ranked mass vouches for.
        exact = self.exact or reach_all
        restart = self.graph.settings.restart
        return steady_state(self._operator, self._restart, restart, None if exact else wanted)

    def _shortlist(
        self, images: np.ndarray, state: np.ndarray, top: int
    ) -> tuple[np.ndarray, Attachment]:
        query, room = self.graph.attach_stored(images), max(SHORTLIST, 10 * top)
        if self.exact or len(images) <= room:
            return images, query
        inflow = query.links @ self._potential(state)[: self.matrix.size]
        estimate = query.holds @ (inflow / (query.hold + query.links.sum(axis=1)))
        chosen = np.sort(np.argsort(-estimate, kind="stable")[:room])
        return images[chosen], query.select(chosen)

    def _alone(
        self, query: Attachment, state: np.ndarray, start: np.ndarray | None = None
    ) -> np.ndarray:
        """u/D at each image, or at its region in `start`, were that image attached alone.

        The system is symmetric, so this is what a walk from there would leave at the restart
        nodes: its flows into the core, times the core's solution.
        """
        tolerance = 1e-10 if self.exact else TOLERANCE / 10
        flows = self._pusher().flows(query, tolerance=tolerance, region_start=start)
        return flows @ self._potential(state) / self.graph.settings.restart

    def _regions_alone(self, query: Attachment, state: np.ndarray) -> np.ndarray:
        place = np.arange(len(query.owner)) - np.searchsorted(query.owner, query.owner)
        scores = np.zeros(len(place))
        for turn in range(place.max(initial=-1) + 1):
            start = place == turn
            scores[start] = self._alone(query, state, start.astype(float))[query.owner[start]]
        return scores * (query.hold + query.links.sum(axis=1))

    def _potential(self, state: np.ndarray) -> np.ndarray:
        return np.divide(state, self.degree, out=np.zeros(len(state)), where=self.degree > 0)

    def _pusher(self) -> "Pusher":
        from gcapdb.graph.push import Pusher

        if self._attached is None:
            return self.graph.walk.pusher
        weights = self._attached.onto(self.matrix.weights)
        return Pusher(weights, self.degree, self.matrix.terms, self.graph.settings.restart)


def _keys(owner: np.ndarray | int, number: np.ndarray | int) -> np.ndarray:
    return np.asarray(owner, np.int64) << 32 | number
