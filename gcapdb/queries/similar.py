"""Cross-modal queries: restart at any nodes, and rank any layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from gcapdb.errors import InputError, require_one_of
from gcapdb.graph.corpus import Corpus, Only
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import steady_state
from gcapdb.images import Box
from gcapdb.queries.inputs import Inputs, Picture
from gcapdb.ranking import Place, Ranking, best, rank
from gcapdb.replica.lookup import boxes, file_of
from gcapdb.replica.reader import Replica
from gcapdb.store.protocol import region_id, split_region_id
from gcapdb.vocabulary import find_term

if TYPE_CHECKING:
    from gcapdb.graph.push import UntaggedScorer

Find = Literal["terms", "images", "regions"]

SHORTLIST = 1_000  # untagged images that get their true score, or ten times `top` if that is more


@dataclass(frozen=True)
class Start:
    """Where the walk restarts, evenly: rows of the stored corpus, and new images."""

    terms: list[int] = field(default_factory=list)
    images: list[int] = field(default_factory=list)
    regions: list[tuple[int, int]] = field(default_factory=list)  # (image, number)
    new: Corpus | None = None  # scaled


def similar(
    inputs: Inputs,
    terms: Sequence[str],
    images: Sequence[Picture],
    regions: Sequence[str],
    find: Find,
    top: int,
    only: Only,
    modality: str | None,
    exact: bool,
) -> Ranking:
    if not (terms or images or regions):
        raise InputError("give a term, an image or a region to start from")
    graph = inputs.replica.tagged_graph()
    if modality is not None:
        require_one_of(modality, graph.corpus.layers, "modality")
    stored, new = inputs.resolve(graph, images)
    start = Start(
        [find_term(term, graph.corpus.keys) for term in terms],
        stored,
        [_find_region(graph.corpus, region) for region in regions],
        graph.scale(Corpus.of_items(new)) if new else None,
    )
    search = Search(graph, start, exact)
    if find == "terms":
        return search.terms(top)
    if find == "images":
        return with_places(inputs.replica, search.images(top, only))
    found = search.regions(top, only, modality)
    return with_places(inputs.replica, found, boxes(inputs.replica, found.ids))


def with_places(
    replica: Replica, ranking: Ranking, regions: Mapping[str, Box | None] | None = None
) -> Ranking:
    """A ranking of images, or of regions with these boxes, that can show itself."""

    def thumbnail(place: Place) -> bytes | None:
        from gcapdb.media.draw import jpeg

        return jpeg(file_of(replica, place.image), place.box)

    places = {
        id_: Place(id_) if regions is None else Place(split_region_id(id_)[0], regions.get(id_))
        for id_ in ranking.ids
    }
    return replace(ranking, places=places, _thumbnail=thumbnail)


def _find_region(corpus: Corpus, region: str) -> tuple[int, int]:
    image, _, number = str(region).rpartition("#")
    if image not in corpus.position or not number.isdecimal() or len(number) > 9:
        raise InputError(
            f"{region!r} is not a region in this collection; its id is '<image id>#<number>'"
        )
    return corpus.position[image], int(number)


class Search:
    """The core with the query's own untagged and new images attached."""

    def __init__(self, graph: Graph, start: Start, exact: bool = False) -> None:
        self.graph, self.start, self.exact = graph, start, exact
        self.corpus, self.matrix = graph.corpus, graph.matrix
        named = np.unique([*start.images, *(image for image, _ in start.regions)]).astype(int)
        self._untagged = named[~self.corpus.core[named]]
        self._attached = None
        if len(self._untagged) or start.new:
            self._attached = graph.attach_stored(self._untagged)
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
        nodes[self._untagged] = self.matrix.size + np.arange(len(self._untagged))
        wanted = self._wanted_images(only)
        inside = np.flatnonzero(wanted & (nodes >= 0))
        outside = np.flatnonzero(wanted & (nodes < 0))
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(self.corpus))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            scorer, outside, query = self._shortlist(outside, state, top)
            scores[outside] = scorer.images(query)
        return rank(self.corpus.ids, scores, top)

    def regions(self, top: int, only: Only = None, modality: str | None = None) -> Ranking:
        if not (names := [name for name in self.corpus.layers if modality in (None, name)]):
            return Ranking(())
        layers = [self.corpus.layers[name] for name in names]
        owner = np.concatenate([layer.owner for layer in layers])
        number = np.concatenate([layer.number for layer in layers])
        keys = _keys(owner, number)
        nodes = self._region_nodes(names, keys)
        own = np.isin(keys, [_keys(*region) for region in self.start.regions])
        asked = self._wanted_images(only)[owner] & ~own
        inside = np.flatnonzero(asked & (nodes >= 0))
        outside = np.setdiff1d(owner[asked & (nodes < 0)], self._untagged)
        state = self._solve(nodes[inside], reach_all=len(outside) > 0)
        scores = np.zeros(len(keys))
        scores[inside] = state[nodes[inside]]
        if len(outside):
            scorer, outside, query = self._shortlist(outside, state, top)
            ours, theirs = _shared(keys, _keys(outside[query.owner], query.number))
            scores[ours] = scorer.regions(query)[theirs]
        chosen = best(scores, top)
        ids = [region_id(self.corpus.ids[owner[row]], number[row]) for row in chosen]
        return rank(ids, scores[chosen], top)

    def _region_nodes(self, modalities: list[str], keys: np.ndarray) -> np.ndarray:
        """Negative for the regions of untagged images, unless the query has attached them."""
        nodes = np.concatenate([self.matrix.region_node[name] for name in modalities])
        if (attached := self._attached) and len(self._untagged):
            rows = np.flatnonzero(attached.owner < len(self._untagged))
            own = _keys(self._untagged[attached.owner[rows]], attached.number[rows])
            ours, theirs = _shared(keys, own)
            nodes[ours] = self.matrix.size + attached.images + rows[theirs]
        return nodes

    def _wanted_images(self, only: Only) -> np.ndarray:
        wanted = self.corpus.having(only)
        wanted[self.start.images] = False
        return wanted

    def _restart_vector(self) -> np.ndarray:
        first_new = self.matrix.size + len(self._untagged)
        nodes = [*self.start.terms, *range(first_new, first_new + len(self.start.new or ()))]
        nodes += [self._image_node(image) for image in self.start.images]
        nodes += [self._region_node(*region) for region in self.start.regions]
        vector = np.zeros(len(self._operator.degree))
        vector[nodes] = 1
        return vector / vector.sum()

    def _image_node(self, image: int) -> int:
        if self.corpus.core[image]:
            return self.matrix.image_node[image]
        return self.matrix.size + int(np.searchsorted(self._untagged, image))

    def _region_node(self, image: int, number: int) -> int:
        if self.corpus.core[image]:
            for name, layer in self.corpus.layers.items():
                rows = layer.rows_of(image)
                for row in rows[layer.number[rows] == number]:
                    return self.matrix.region_node[name][row]
        elif attached := self._attached:
            owner = np.searchsorted(self._untagged, image)
            for row in np.flatnonzero((attached.owner == owner) & (attached.number == number)):
                return self.matrix.size + attached.images + int(row)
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
