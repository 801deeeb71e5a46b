"""The papers' cross-modal query: restart at any nodes, and rank any layer by the walk."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import steady_state
from gcapdb.store.protocol import region_id

if TYPE_CHECKING:
    from gcapdb.graph.push import UntaggedScorer

SHORTLIST = 1_000  # untagged images that get their true score, or ten times `top` if that is more


@dataclass(frozen=True)
class Start:
    """Where the walk restarts, evenly: rows of the stored corpus, and new images."""

    terms: list[int] = field(default_factory=list)
    images: list[int] = field(default_factory=list)
    regions: list[tuple[int, int]] = field(default_factory=list)  # (image, number)
    new: list[Corpus] = field(default_factory=list)  # one scaled image in each


class WalkSearch:
    """The core with the query's own untagged and new images attached."""

    def __init__(self, graph: Graph, start: Start, exact: bool = False) -> None:
        self.graph, self.start, self.exact = graph, start, exact
        self.corpus, self.matrix = graph.corpus, graph.matrix
        named = np.unique([*start.images, *(image for image, _ in start.regions)]).astype(int)
        self._untagged = named[~self.corpus.core[named]]
        self._attached = None
        if len(self._untagged) or start.new:
            self._attached = graph.attach_stored(self._untagged)
            for new in start.new:
                self._attached = self._attached.joined(graph.attach(new))
        self._operator = graph.walk.operator(self._attached, exact=exact)
        self._restart = self._restart_vector()

    def terms(self) -> np.ndarray:
        importance = self.graph.walk.correction.copy()
        importance[self.start.terms] = 0
        return self._solve(np.arange(len(importance)), importance)[: len(importance)] * importance

    def images(self, wanted: np.ndarray, top: int) -> np.ndarray:
        """A score for each image; zero for those that are not `wanted`."""
        nodes = self.matrix.image_node.copy()
        nodes[self._untagged] = self.matrix.size + np.arange(len(self._untagged))
        inside = np.flatnonzero(wanted & (nodes >= 0))
        outside = np.flatnonzero(wanted & (nodes < 0))
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(self.corpus))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            scorer, outside, query = self._shortlist(outside, state, top)
            scores[outside] = scorer.images(query)
        return scores

    def regions(self, modalities: list[str], wanted: np.ndarray, top: int) -> np.ndarray:
        """A score for each region of these modalities in turn, if its image is `wanted`."""
        layers = [self.corpus.layers[name] for name in modalities]
        owner = np.concatenate([layer.owner for layer in layers])
        keys = _keys(owner, np.concatenate([layer.number for layer in layers]))
        nodes = self._region_nodes(modalities, keys)
        asked = wanted[owner] & ~np.isin(keys, [_keys(*region) for region in self.start.regions])
        inside = np.flatnonzero(asked & (nodes >= 0))
        outside = np.setdiff1d(owner[asked & (nodes < 0)], self._untagged)
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(keys))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            scorer, outside, query = self._shortlist(outside, state, top)
            ours, theirs = _shared(keys, _keys(outside[query.owner], query.number))
            scores[ours] = scorer.regions(query)[theirs]
        return scores

    def _region_nodes(self, modalities: list[str], keys: np.ndarray) -> np.ndarray:
        """Negative for the regions of untagged images, unless the query has attached them."""
        rows_of = {name: np.arange(len(self.corpus.layers[name])) for name in modalities}
        nodes = np.concatenate([self.matrix.region_node[m][rows_of[m]] for m in modalities])
        if (attached := self._attached) and len(self._untagged):
            rows = np.flatnonzero(attached.owner < len(self._untagged))
            own = _keys(self._untagged[attached.owner[rows]], attached.number[rows])
            ours, theirs = _shared(keys, own)
            nodes[ours] = self.matrix.size + attached.images + rows[theirs]
        return nodes

    def _restart_vector(self) -> np.ndarray:
        first_new = self.matrix.size + len(self._untagged)
        nodes = [*self.start.terms, *range(first_new, first_new + len(self.start.new))]
        nodes += [self._image_node(image) for image in self.start.images]
        nodes += [self._region_node(*region) for region in self.start.regions]
        vector = np.zeros(len(self._operator.degree))
        vector[nodes] = 1
        return vector / (vector.sum() or 1)

    def _image_node(self, image: int) -> int:
        if self.corpus.core[image]:
            return self.matrix.image_node[image]
        return self.matrix.size + int(np.searchsorted(self._untagged, image))

    def _region_node(self, image: int, number: int) -> int:
        if self.corpus.core[image]:
            for name, layer in self.corpus.layers.items():
                rows = layer.rows_of(image)
                for row in rows[layer.number[rows] == number]:
                    return int(self.matrix.region_node[name][row])
        elif attached := self._attached:
            owner = np.searchsorted(self._untagged, image)
            for row in np.flatnonzero((attached.owner == owner) & (attached.number == number)):
                return self.matrix.size + attached.images + int(row)
        name = region_id(self.corpus.ids[image], number)
        raise InputError(f"{name!r} is not a region that is linked into this collection")

    def _solve(
        self, nodes: np.ndarray, importance: np.ndarray | float = 1, reach_all: bool = False
    ) -> np.ndarray:
        wanted = np.zeros(len(self._operator.degree), np.float32)
        wanted[nodes] = importance
        # Untagged images are scored from nodes far from the restart, where an early stop errs most.
        exact = self.exact or reach_all
        restart = self.graph.settings.restart
        return steady_state(self._operator, self._restart, restart, None if exact else wanted)

    def _shortlist(
        self, images: np.ndarray, state: np.ndarray, top: int
    ) -> tuple["UntaggedScorer", np.ndarray, Attachment]:
        """A scorer for these untagged images, and those worth scoring, with their attachment."""
        from gcapdb.graph.push import Pusher, UntaggedScorer

        pusher = self.graph.walk.pusher
        if self._attached:
            weights = self._attached.onto(self.matrix.weights)
            pusher = Pusher(weights, self._operator.degree, pusher.terms, pusher.restart)
        scorer, query = UntaggedScorer(pusher, state, self.exact), self.graph.attach_stored(images)
        room = max(SHORTLIST, 10 * top)
        if self.exact or len(images) <= room:
            return scorer, images, query
        chosen = np.sort(np.argsort(-scorer.estimates(query), kind="stable")[:room])
        return scorer, images[chosen], query.select(chosen)


def _keys(owner: np.ndarray | int, number: np.ndarray | int) -> np.ndarray:
    """One number for each region, whatever its modality."""
    return np.asarray(owner, np.int64) << 32 | number


def _shared(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)[1:]
