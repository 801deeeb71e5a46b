"""Cross-modal queries: restart at any nodes, and rank any layer."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus, Only
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import steady_state
from gcapdb.ranking import Ranking, best, rank
from gcapdb.store.protocol import region_id

if TYPE_CHECKING:
    from gcapdb.graph.push import Alone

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
            alone, outside, query = self._outsiders(outside, state, top)
            scores[outside] = alone.images(query)
        return rank(self.corpus.ids, scores, top)

    def regions(self, top: int, only: Only = None, modality: str | None = None) -> Ranking:
        if not (names := self._modalities(modality)):
            return Ranking(())
        layers = [self.corpus.layers[name] for name in names]
        owner = np.concatenate([layer.owner for layer in layers])
        number = np.concatenate([layer.number for layer in layers])
        keys = _keys(owner, number)
        nodes = self._region_nodes(names, keys)
        own = np.isin(keys, [_keys(*region) for region in self.start.regions])
        asked = self._wanted_images(only)[owner] & ~own
        inside = np.flatnonzero(asked & (nodes >= 0))
        outside = np.setdiff1d(owner[asked & (nodes < 0)], self._guests)
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(keys))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            alone, outside, query = self._outsiders(outside, state, top)
            ours, theirs = _shared(keys, _keys(outside[query.owner], query.number))
            scores[ours] = alone.regions(query)[theirs]
        chosen = best(scores, top)
        ids = [region_id(self.corpus.ids[owner[row]], number[row]) for row in chosen]
        return rank(ids, scores[chosen], top)

    def _modalities(self, modality: str | None) -> list[str]:
        if modality is not None and modality not in self.corpus.layers:
            known = ", ".join(map(repr, self.corpus.layers))
            raise InputError(f"the collection has no modality {modality!r}; it has {known}")
        return [name for name in self.corpus.layers if modality in (None, name)]

    def _region_nodes(self, modalities: list[str], keys: np.ndarray) -> np.ndarray:
        """Negative for the regions of untagged images, unless the query has attached them."""
        nodes = np.concatenate([self.matrix.region_node[name] for name in modalities])
        if (attached := self._attached) and len(self._guests):
            rows = np.flatnonzero(attached.owner < len(self._guests))
            guests = _keys(self._guests[attached.owner[rows]], attached.number[rows])
            ours, theirs = _shared(keys, guests)
            nodes[ours] = self.matrix.size + attached.images + rows[theirs]
        return nodes

    def _wanted_images(self, only: Only) -> np.ndarray:
        wanted = self.corpus.having(only)
        wanted[self.start.images] = False
        return wanted

    def _restart_vector(self) -> np.ndarray:
        first_new = self.matrix.size + len(self._guests)
        nodes = [*self.start.terms, *range(first_new, first_new + len(self.start.new or ()))]
        nodes += [self._image_node(image) for image in self.start.images]
        nodes += [self._region_node(*region) for region in self.start.regions]
        vector = np.zeros(len(self._operator.degree))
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
        wanted = np.zeros(len(self._operator.degree), np.float32)
        wanted[nodes] = worth
        # Untagged images hang far from the restart, on nodes that no ranked mass vouches for.
        exact = self.exact or reach_all
        restart = self.graph.settings.restart
        return steady_state(self._operator, self._restart, restart, None if exact else wanted)

    def _outsiders(
        self, images: np.ndarray, state: np.ndarray, top: int
    ) -> tuple["Alone", np.ndarray, Attachment]:
        """A scorer for these untagged images, and those worth scoring, with their attachment."""
        from gcapdb.graph.push import Alone, Pusher

        pusher = self.graph.walk.pusher
        if self._attached:
            weights = self._attached.onto(self.matrix.weights)
            pusher = Pusher(weights, self._operator.degree, pusher.terms, pusher.restart)
        alone, query = Alone(pusher, state, self.exact), self.graph.attach_stored(images)
        room = max(SHORTLIST, 10 * top)
        if self.exact or len(images) <= room:
            return alone, images, query
        chosen = np.sort(np.argsort(-alone.estimates(query), kind="stable")[:room])
        return alone, images[chosen], query.select(chosen)


def _keys(owner: np.ndarray | int, number: np.ndarray | int) -> np.ndarray:
    """One number for each region, whatever its modality."""
    return np.asarray(owner, np.int64) << 32 | number


def _shared(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)[1:]
