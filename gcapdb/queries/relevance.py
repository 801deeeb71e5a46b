"""How well each image or region goes with one part of a query, from 0 to 1.

A walk ends where the tags are, so it ranks tagged images first whatever they show. These measures
treat tagged and untagged images alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import expit

from gcapdb.blas import one_thread
from gcapdb.graph.corpus import Corpus, Layer, sample
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY, squared_distances
from gcapdb.graph.matrix import link_weights
from gcapdb.graph.names import USUAL_DEVIATION, USUAL_GAP
from gcapdb.graph.vectors import Vectors, by_row
from gcapdb.images import SCENE
from gcapdb.queries.search import Start
from gcapdb.ranking import best

SHARPNESS = 4.0  # similarity is exp(-SHARPNESS · d²), in units of the vectors' total variance
FLOOR = 1e-3  # so that one part of a query, where it sees nothing, does not silence the others
EXAMPLES = 20  # images that stand for a text, a facet's value or a term that is not learned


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
            relevance[_among(images, corpus.images_with(term)), column] += 0.5
            relevance[_among(images, corpus.rejected_on(term)), column] = 0
        return relevance.max(axis=1)

    def regions(self, modality: str) -> np.ndarray | None:
        if modality not in self.graph.spaces:
            return None
        owner = self.graph.corpus.layers[modality].owner
        return np.sqrt(self.images()[owner] * (FLOOR + self._votes(modality).max(axis=1)))

    def _votes(self, modality: str) -> np.ndarray:
        """Regions × the family: the share of its links that end at images with the term."""
        corpus, layer = self.graph.corpus, self.graph.corpus.layers[modality]
        links = self.graph.spaces[modality].all_links.links
        having = np.zeros((len(self.family), len(layer) + 1), bool)
        for has, term in zip(having, self.family):
            has[layer.rows_of(corpus.images_with(term))] = corpus.learned[term]
        rows = _linked_to(having.max(axis=0), links.near)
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
        votes[np.searchsorted(images, scenes.owner[rows])] += shares


@dataclass(frozen=True, eq=False)
class TextPart:
    graph: Graph
    vector: np.ndarray

    def start(self) -> Start:
        return _start_at_best(self.images())

    def images(self) -> np.ndarray:
        scenes, relevance = self.graph.corpus.layers[SCENE], np.zeros(len(self.graph.corpus))
        assert scenes.joint is not None
        with one_thread():  # or its threads would spin on, and slow the next text's model down
            matches = by_row(scenes.joint, lambda rows: rows @ self.vector)
        z = matches.astype(np.float64) / USUAL_DEVIATION
        relevance[scenes.owner] = FLOOR + (1 - FLOOR) * expit(2 * (z - USUAL_GAP))
        return relevance

    def regions(self, modality: str) -> None:
        return None


@dataclass(frozen=True, eq=False)
class ImagePart:
    """Likeness by the vectors alone: what the tags teach would mislead on an untagged subject."""

    graph: Graph
    query: Corpus  # one image, scaled
    stored: int | None = None

    def start(self) -> Start:
        return Start(new=[self.query]) if self.stored is None else Start(images=[self.stored])

    def images(self) -> np.ndarray:
        corpus, relevance = self.graph.corpus, np.zeros(len(self.graph.corpus))
        every = corpus.modality(), *self.graph.spaces
        if modality := next((name for name in every if name in self.query.layers), None):
            layer, own = corpus.layers[modality], self.query.layers[modality].means()
            relevance[layer.images] = _similarity(self.graph, modality, layer.by_image(), own)
        return relevance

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
    if len(scores) == 1:
        return scores[0].astype(np.float64)
    powers = [each.astype(np.float64) ** (w / sum(weights)) for each, w in zip(scores, weights)]
    return np.prod(powers, axis=0)


def similarity_to(graph: Graph, images: np.ndarray) -> np.ndarray:
    """Of every image to the nearest of these stored ones, or of a sample of them."""
    corpus, found = graph.corpus, np.zeros(len(graph.corpus))
    examples, modality = corpus.select(sample(images, EXAMPLES)), corpus.modality()
    if modality and modality in examples.layers:
        layer, own = corpus.layers[modality], examples.layers[modality].means()
        found[layer.images] = _similarity(graph, modality, layer.by_image(), own)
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


def _among(images: np.ndarray, some: np.ndarray) -> np.ndarray:
    """The places among these ascending images of those of `some` that are there."""
    places = np.searchsorted(images, some)
    return places[np.append(images, -1)[places] == some]


def _linked_to(ends: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The rows of `near` that name a region for which `ends` is true."""
    found = by_row(near, lambda rows: ends.take(rows).ravel())
    return np.unique(np.flatnonzero(found) // near.shape[1])


def _start_at_best(relevance: np.ndarray) -> Start:
    """The few images that are about as relevant as the best."""
    chosen = best(relevance, EXAMPLES)
    return Start(images=chosen[2 * relevance[chosen] > relevance.max()].tolist())
