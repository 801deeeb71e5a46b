"""One revision of a collection in memory: its scaled corpus and all that follows from it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gcapdb.errors import GcapError
from gcapdb.graph.attach import attach
from gcapdb.graph.corpus import Corpus, merge
from gcapdb.graph.fit import Fit, fit_and_scale, outgrown, region_counts, scale
from gcapdb.graph.links import Space
from gcapdb.graph.matrix import Attachment, Matrix
from gcapdb.graph.names import Embed, Names
from gcapdb.graph.search import Links
from gcapdb.graph.walk import ArrayCache, Walk, no_cache
from gcapdb.images import SCENE
from gcapdb.progress import log
from gcapdb.settings import Settings


@dataclass(frozen=True, eq=False)
class Graph:
    """Never changed in place, so that threads can share one: `updated` gives the next."""

    settings: Settings
    fit: Fit
    corpus: Corpus
    spaces: dict[str, Space]  # by modality
    centres: Mapping[str, np.ndarray] = field(default_factory=dict)  # of blobs, by clustering
    cache: ArrayCache = field(default_factory=lambda: no_cache)
    embed: Embed | None = None  # the text model, if the features have one

    @classmethod
    def build(cls, raw: Corpus, settings: Settings) -> "Graph":
        return cls.link(settings, *fit_and_scale(raw, settings))

    @classmethod
    def link(cls, settings: Settings, fit: Fit, corpus: Corpus) -> "Graph":
        spaces = {name: _space(settings, fit, corpus, name) for name in corpus.vector_layers}
        return cls(settings, fit, corpus, spaces)

    def updated(self, touched: Collection[str], fresh: Corpus) -> "Graph":
        """The graph after the `touched` images went, or changed to their raw `fresh` version."""
        merged = merge(self.corpus, touched, self.scale(fresh))
        corpus, spaces = merged.corpus, {}
        for name, layer in corpus.vector_layers.items():
            if name in self.spaces:
                core, previous = corpus.core[layer.owner], merged.previous[name]
                spaces[name] = self.spaces[name].updated(layer.values, core, previous)
            else:
                spaces[name] = _space(self.settings, self.fit, corpus, name)
        return replace(self, corpus=corpus, spaces=spaces, cache=no_cache)

    def outgrown(self, touched: Collection[str], fresh: Corpus) -> bool:
        """Whether that update would call for a refit."""
        if fresh.vocabulary != self.corpus.vocabulary:  # which may move any image into the core
            merged = merge(self.corpus, touched, self.scale(fresh)).corpus
            return outgrown(self.fit, region_counts(merged) | region_counts(fresh))
        gone = [self.corpus.position[id_] for id_ in touched if id_ in self.corpus.position]
        sizes = region_counts(self.corpus)
        sizes.subtract(region_counts(self.corpus, gone))
        sizes.update(region_counts(fresh))
        return outgrown(self.fit, sizes)

    @cached_property
    def matrix(self) -> Matrix:
        links = {name: space.links for name, space in self.spaces.items()}
        return Matrix(self.corpus, links, self.settings)

    @cached_property
    def walk(self) -> Walk:
        return Walk(self.matrix, self.corpus.frequency, self.cache)

    @cached_property
    def regressed(self) -> str | None:
        """The modality in which a query's links are weighed by regression.

        It takes embeddings. Among short vectors of measurements, the regression would blur.
        """
        name = self.corpus.modality()
        return name if name and self.settings.regression and self.fit[name].scaling.unit else None

    @cached_property
    def names(self) -> Names | None:
        scenes = self.corpus.layers.get(SCENE)
        if not (self.embed and self.settings.names and scenes and scenes.joint is not None):
            return None
        try:
            return Names.fit(self.corpus, self.embed, self.settings.names)
        except GcapError as error:
            log.warning(f"The terms' names are left out of the scores: {error}")
            return None

    def warm_up(self) -> None:
        """Does now what the first walk would have to."""
        _ = self.matrix
        _ = [space.index.packed for space in self.spaces.values() if not space.cells]

    def scale(self, raw: Corpus) -> Corpus:
        return scale(raw, self.fit)

    def neighbours(self, queries: Corpus) -> dict[str, Links]:
        """The links of scaled queries."""
        return {
            name: space.index.nearest(queries.layers[name].values, self._k(name))
            for name, space in self.spaces.items()
            if name in queries.layers
        }

    def attach(
        self, queries: Corpus, links: Mapping[str, Links] | None = None, *, facets: bool = True
    ) -> Attachment:
        return attach(self, queries, self.neighbours(queries) if links is None else links, facets)

    def attach_stored(self, images: np.ndarray) -> Attachment:
        return self.attach(*self.as_queries(images))

    def as_queries(self, images: np.ndarray) -> tuple[Corpus, dict[str, Links]]:
        """The stored images at these ascending positions, and their links, as if they were new.

        A tagged one links to other images' regions only, or it would be handed its own tags.
        """
        queries, links = self.with_stored_links(images)
        for name in links:
            layer, space, k = self.corpus.layers[name], self.spaces[name], self._k(name)
            rows = np.flatnonzero(np.isin(layer.owner, images))
            if k > space.k:  # more than are stored
                links[name] = space.foreign_links(rows, layer.owner, k)
            elif len(tagged := np.flatnonzero(space.core[rows])):
                links[name].put(tagged, space.foreign_links(rows[tagged], layer.owner, k))
        return queries, links

    def with_stored_links(self, images: np.ndarray) -> tuple[Corpus, dict[str, Links]]:
        queries, layers = self.corpus.select(images), self.corpus.layers
        return queries, {
            name: self.spaces[name].links.take(np.flatnonzero(np.isin(layers[name].owner, images)))
            for name in queries.vector_layers
        }

    def _k(self, name: str) -> int:
        return max(self.spaces[name].k, self.settings.regression if name == self.regressed else 0)


def _space(settings: Settings, fit: Fit, corpus: Corpus, name: str) -> Space:
    layer, k = corpus.layers[name], settings.modality(name).k
    return Space.build(layer.values, corpus.core[layer.owner], k, fit[name].cells)
