"""How well each image or region goes with a query: by the papers' walk, or part by part.

A walk ends where the tags are, so it ranks tagged images first whatever they show. The relevance of
a part, from 0 to 1, treats tagged and untagged images alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy.special import expit

from gcapdb.blas import one_thread
from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus, Layer, sample
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY, squared_distances
from gcapdb.graph.matrix import Attachment, link_weights
from gcapdb.graph.names import USUAL_DEVIATION, USUAL_GAP
from gcapdb.graph.power import steady_state
from gcapdb.graph.vectors import Vectors, by_row
from gcapdb.images import SCENE
from gcapdb.ranking import best
from gcapdb.store.protocol import region_id

if TYPE_CHECKING:
    from gcapdb.graph.push import UntaggedScorer

SHARPNESS = 4.0  # similarity is exp(-SHARPNESS · d²), in units of the vectors' total variance
FLOOR = 1e-3  # so that one part of a query, where it sees nothing, does not silence the others
EXAMPLES = 20  # images that stand for a text, a facet's value or a term that is not learned
SHORTLIST = 1_000  # untagged images that get their true score, or ten times `top` if that is more


@dataclass(frozen=True)
class Start:
    """Where the walk restarts, evenly: rows of the stored corpus, and new images."""

    terms: list[int] = field(default_factory=list)
    images: list[int] = field(default_factory=list)
    regions: list[tuple[int, int]] = field(default_factory=list)  # (image, number)
    new: list[Corpus] = field(default_factory=list)  # one scaled image in each


class Part(Protocol):
    """A term, text, image, region or facet's value that a query names."""

    def start(self) -> Start:
        """Where a walk restarts for it."""

    def images(self) -> np.ndarray:
        """For every image, perhaps roughly."""

    def regions(self, modality: str) -> np.ndarray | None:
        """For every region of the modality; None if it says no more of them than of their image."""


@dataclass(frozen=True, eq=False)
class TermPart:
    """Images that have the term score over a half, and the others by their vote for it."""

    graph: Graph
    family: list[int]  # the term and those below it

    def start(self) -> Start:
        corpus = self.graph.corpus
        learned = [term for term in self.family if corpus.learned[term] and corpus.frequency[term]]
        return Start(learned) if learned else _start_at_best(self.images())

    def images(self, shortlist: np.ndarray | None = None) -> np.ndarray:
        """Roughly for every image, or the true figures for an ascending `shortlist`."""
        graph, corpus = self.graph, self.graph.corpus
        images = np.arange(len(corpus)) if shortlist is None else shortlist
        votes = np.zeros((len(images), len(self.family)))
        if shortlist is not None:
            votes[:] = graph.matrix.votes(graph.attach_stored(shortlist))[:, self.family]
        elif modality := corpus.modality():
            layer = corpus.layers[modality]
            votes[layer.images] = replace(layer, values=self._votes(modality)).means()
        if graph.names:
            self._add_names(votes, images)
            votes /= 1 + graph.names.weight
        if any(~corpus.learned[self.family]):
            votes += (corpus.facets.members[images] @ corpus.events[:, self.family]).toarray()
        relevance = (FLOOR + votes).clip(max=1) / 2
        for column, term in enumerate(self.family):
            relevance[np.isin(images, corpus.all_tags.having(corpus.keys[term])), column] += 0.5
            relevance[np.isin(images, corpus.rejected_on(term)), column] = 0
        return relevance.max(axis=1)

    def regions(self, modality: str) -> np.ndarray | None:
        if modality not in self.graph.spaces:
            return None
        layer, votes = self.graph.corpus.layers[modality], self._votes(modality)
        if self.graph.names and layer.joint is not None:
            votes += by_row(layer.joint, self.graph.names.of(self.family).shares)
        return np.sqrt(self.images()[layer.owner] * (FLOOR + votes.max(axis=1)))

    def _votes(self, modality: str) -> np.ndarray:
        """Regions × the family: the share of its links that end at images with the term."""
        corpus, layer = self.graph.corpus, self.graph.corpus.layers[modality]
        links = self.graph.spaces[modality].all_links.links
        having = np.zeros((len(self.family), len(layer) + 1), bool)
        for has, term in zip(having, self.family):
            has[layer.rows_of(corpus.images_with(term))] = corpus.learned[term]
        ends = having.max(axis=0)
        rows = np.flatnonzero(by_row(links.near, lambda near: ends.take(near).any(axis=1)))
        links, votes = links.take(rows), np.zeros((len(layer), len(self.family)), np.float32)
        weights = link_weights(links, self.graph.settings.modality(modality))
        weights *= (links.near != NOBODY) & (layer.owner[links.near] != layer.owner[rows, None])
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        for column, has in enumerate(having):
            votes[rows, column] = (weights * has[links.near]).sum(axis=1)
        return votes

    def _add_names(self, votes: np.ndarray, images: np.ndarray) -> None:
        names, scenes = self.graph.names, self.graph.corpus.layers[SCENE]
        assert names and scenes.joint is not None
        rows = scenes.rows_of(images)
        joint = scenes.joint if len(rows) == len(scenes) else scenes.joint[rows]
        shares = by_row(joint, names.of(self.family).shares)
        named = Layer(scenes.owner[rows], scenes.number[rows], shares)
        votes[np.searchsorted(images, named.images)] += named.maxima(shares)


@dataclass(frozen=True, eq=False)
class TextPart:
    graph: Graph
    vector: np.ndarray | None  # None without a text model
    said: np.ndarray | None = None  # words × images: those that have it in a caption or the like

    def start(self) -> Start:
        return _start_at_best(self.images())

    def images(self) -> np.ndarray:
        """An image whose texts have all the words comes before any that only looks right."""
        seen = np.zeros(len(self.graph.corpus))
        if (by_scene := self.regions(SCENE)) is not None:
            scenes = self.graph.corpus.layers[SCENE]
            seen[scenes.images] = scenes.maxima(by_scene)
        if self.said is None or not self.said.any():
            return seen
        rarity = np.log((1 + len(seen)) / self.said.sum(axis=1).clip(min=1))
        return (seen + (rarity @ self.said / rarity.sum()) ** 2) / 2

    def regions(self, modality: str) -> np.ndarray | None:
        if self.vector is None or (joint := self.graph.corpus.layers[modality].joint) is None:
            return None
        with one_thread():  # or its threads would spin on, and slow the next text's model down
            matches = by_row(joint, lambda rows: rows @ self.vector)
        z = matches.astype(np.float64) / USUAL_DEVIATION
        return FLOOR + (1 - FLOOR) * expit(2 * (z - USUAL_GAP))


@dataclass(frozen=True, eq=False)
class ImagePart:
    """Likeness by the vectors alone: what the tags teach would mislead on an untagged subject."""

    graph: Graph
    query: Corpus  # one image, scaled
    stored: int | None = None

    def start(self) -> Start:
        return Start(new=[self.query]) if self.stored is None else Start(images=[self.stored])

    def images(self) -> np.ndarray:
        every = self.graph.corpus.modality(), *self.graph.spaces
        modality = next((name for name in every if name in self.query.layers), None)
        return _likeness(self.graph, self.query, modality)

    def regions(self, modality: str) -> np.ndarray | None:
        if modality not in self.graph.spaces or modality not in self.query.layers:
            return None
        vectors = self.graph.corpus.layers[modality].values
        return _similarity(self.graph, modality, vectors, self.query.layers[modality].values[:])


@dataclass(frozen=True, eq=False)
class RegionPart:
    graph: Graph
    modality: str
    row: int  # in that modality's layer

    @property
    def layer(self) -> Layer:
        return self.graph.corpus.layers[self.modality]

    def start(self) -> Start:
        return Start(regions=[(int(self.layer.owner[self.row]), int(self.layer.number[self.row]))])

    def images(self) -> np.ndarray:
        relevance = np.zeros(len(self.graph.corpus))
        np.maximum.at(relevance, self.layer.owner, self._similarity())
        return relevance

    def regions(self, modality: str) -> np.ndarray | None:
        return self._similarity() if modality == self.modality else None

    def _similarity(self) -> np.ndarray:
        values = self.layer.values
        if self.modality not in self.graph.spaces:  # tokens are alike or not
            return np.where(values[:] == values[[self.row]], 1, FLOOR)
        return _similarity(self.graph, self.modality, values, values[[self.row]])


@dataclass(frozen=True, eq=False)
class FacetPart:
    """The images that have a facet's value, and then those that look like them."""

    graph: Graph
    value: int

    @property
    def members(self) -> np.ndarray:
        facets = self.graph.corpus.facets
        return facets.having(facets.values[self.value])

    def start(self) -> Start:
        tagged = self.members[self.graph.corpus.core[self.members]]
        return Start(images=(tagged if len(tagged) else sample(self.members, EXAMPLES)).tolist())

    def images(self) -> np.ndarray:
        relevance = similarity_to(self.graph, self.members) / 2
        relevance[self.members] = 1
        return relevance

    def regions(self, modality: str) -> None:
        return None


def combined(scores: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """The weighted geometric mean, which is high only where every part's score is."""
    powers = [each.astype(np.float64) ** (w / sum(weights)) for each, w in zip(scores, weights)]
    return np.prod(powers, axis=0)


def similarity_to(graph: Graph, images: np.ndarray) -> np.ndarray:
    """Of every image to the nearest of these stored ones, or of a sample of them."""
    return _likeness(graph, graph.corpus.select(sample(images, EXAMPLES)), graph.corpus.modality())


def _likeness(graph: Graph, examples: Corpus, modality: str | None) -> np.ndarray:
    """Parts count together, but each of a clip's scenes by itself."""
    found = np.zeros(len(graph.corpus))
    if modality and modality in examples.layers:
        layer, own = graph.corpus.layers[modality], examples.layers[modality]
        if modality == SCENE:
            each = layer.maxima(_similarity(graph, modality, layer.values, own.values[:]))
        else:
            each = _similarity(graph, modality, layer.by_image(), own.means())
        found[layer.images] = each
    return found


def similarity(graph: Graph, modality: str, vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Vectors × others, which are scaled vectors of this modality."""
    unguided = graph.fit[modality].scaling.unguided
    squares = squared_distances(unguided(vectors), unguided(others))
    return similarity_at(graph, modality, squares)


def similarity_at(graph: Graph, modality: str, squares: np.ndarray) -> np.ndarray:
    """The similarity at these squared distances."""
    scaled = SHARPNESS * squares.astype(np.float64) / graph.variances[modality]
    return np.exp(-np.clip(scaled, 0, 300))


def _similarity(graph: Graph, modality: str, vectors: Vectors, own: np.ndarray) -> np.ndarray:
    return by_row(vectors, lambda rows: similarity(graph, modality, rows, own).max(axis=1))


def _start_at_best(relevance: np.ndarray) -> Start:
    """The few images that are about as relevant as the best."""
    chosen = best(relevance, EXAMPLES)
    return Start(images=chosen[2 * relevance[chosen] > relevance.max()].tolist())


class WalkSearch:
    """The papers' cross-modal query: restart at any nodes, and rank any layer by the walk.

    It walks on the core, with the query's own untagged and new images attached.
    """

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
        self._image_nodes = self.matrix.image_node.copy()
        self._image_nodes[self._untagged] = self.matrix.size + np.arange(len(self._untagged))
        self._operator = graph.walk.operator(self._attached, exact=exact)
        self._restart = self._restart_vector()

    def terms(self) -> np.ndarray:
        importance = self.graph.walk.correction.copy()
        importance[self.start.terms] = 0
        return self._solve(np.arange(len(importance)), importance)[: len(importance)] * importance

    def images(self, wanted: np.ndarray, top: int) -> np.ndarray:
        """A score for each image; zero for those that are not `wanted`."""
        nodes = self._image_nodes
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
        owner, keys, nodes = self._regions(modalities)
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

    def _regions(self, modalities: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's image, key and node, which is negative outside the core and the query."""
        layers = {name: self.corpus.layers[name] for name in modalities}
        owner = np.concatenate([layer.owner for layer in layers.values()])
        keys = _keys(owner, np.concatenate([layer.number for layer in layers.values()]))
        nodes = np.concatenate([self.matrix.region_node[name][:-1] for name in layers])
        if (attached := self._attached) and len(self._untagged):
            rows = np.flatnonzero(attached.owner < len(self._untagged))
            own = _keys(self._untagged[attached.owner[rows]], attached.number[rows])
            ours, theirs = _shared(keys, own)
            nodes[ours] = self.matrix.size + attached.images + rows[theirs]
        return owner, keys, nodes

    def _restart_vector(self) -> np.ndarray:
        first_new = self.matrix.size + len(self._untagged)
        nodes = [*self.start.terms, *range(first_new, first_new + len(self.start.new))]
        nodes += self._image_nodes[self.start.images].tolist()
        nodes += [self._region_node(*region) for region in self.start.regions]
        vector = np.zeros(len(self._operator.degree))
        vector[nodes] = 1
        return vector / (vector.sum() or 1)

    def _region_node(self, image: int, number: int) -> int:
        _, keys, nodes = self._regions(list(self.corpus.layers))
        for node in nodes[(keys == _keys(image, number)) & (nodes >= 0)]:
            return int(node)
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

        pusher, degree = self.graph.walk.pusher, self._operator.degree
        if self._attached:
            weights = self._attached.onto(self.matrix.weights)
            pusher = Pusher(weights, degree, pusher.terms, pusher.restart)
        potential = np.divide(state, pusher.degree, out=np.zeros(len(degree)), where=degree > 0)
        scorer = UntaggedScorer(pusher, potential, self.exact)
        query, room = self.graph.attach_stored(images), max(SHORTLIST, 10 * top)
        if self.exact or len(images) <= room:
            return scorer, images, query
        chosen = np.sort(np.argsort(-scorer.estimates(query), kind="stable")[:room])
        return scorer, images[chosen], query.select(chosen)


def _keys(owner: np.ndarray | int, number: np.ndarray | int) -> np.ndarray:
    """One number for each region, whatever its modality."""
    return np.asarray(owner, np.int64) << 32 | number


def _shared(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)[1:]
