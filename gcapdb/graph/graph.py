"""One revision of a collection in memory: its scaled corpus and all that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gcapdb.errors import GcapError
from gcapdb.graph.attach import attach
from gcapdb.graph.attributes import TAGS, Asked, Tagged
from gcapdb.graph.changes import Moves
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import Fit, fit_scalings, scale, scalings_of, with_cells
from gcapdb.graph.index import Links
from gcapdb.graph.labels import ones
from gcapdb.graph.links import Space
from gcapdb.graph.matrix import Attachment, Matrix
from gcapdb.graph.names import Embed, Names
from gcapdb.graph.walk import ArrayCache, Walk, no_cache
from gcapdb.graph.weights import Mixture, Weights
from gcapdb.images import SCENE
from gcapdb.progress import log
from gcapdb.settings import Settings

USUAL_SCORE = 1e-3  # of a sure term, for an image whose vectors reach no tagged one


@dataclass(frozen=True, eq=False)
class Walked:
    values: np.ndarray  # images × terms: the scores
    votes: np.ndarray  # the same, as the share of the first tagged images reached that have it
    unit: np.ndarray  # for each image, the score that goes with a share of one
    mixture: Mixture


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
        scalings = fit_scalings(raw, settings)
        corpus = replace(raw, layers=scale(raw.layers, scalings))
        return cls.link(settings, with_cells(scalings, corpus, settings), corpus)

    @classmethod
    def link(cls, settings: Settings, fit: Fit, corpus: Corpus) -> "Graph":
        return cls(settings, fit, corpus, {}).updated(corpus)

    def updated(self, corpus: Corpus, moves: Moves | None = None) -> "Graph":
        """The graph of a changed corpus. Links and the matrix follow when they are asked for."""
        spaces, moves = {}, moves or {}
        for name, layer in corpus.vector_layers.items():
            core, modality = corpus.core_rows[name], self.settings.modality(name)
            own = modality.metric if callable(modality.metric) else None
            if name in self.spaces and not own:
                spaces[name] = self.spaces[name].updated(layer.values, core, moves.get(name))
            else:
                cells = self.fit[name].cells
                spaces[name] = Space(layer.values, core, modality.k, cells, similarity=own)
        return replace(self, corpus=corpus, spaces=spaces, cache=no_cache)

    @cached_property
    def matrix(self) -> Matrix:
        links = {name: space.core_links.links for name, space in self.spaces.items()}
        return Matrix(self.corpus, links, self.settings)

    @cached_property
    def walk(self) -> Walk:
        large = any(fitted.cells for fitted in self.fit.values())
        return Walk(self.matrix, self.corpus.frequency, self.cache, large)

    @cached_property
    def regressed(self) -> str | None:
        """The modality in which a query's links are weighed by regression.

        Only embeddings suit it. On short vectors of measurements, it would blur the vote.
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

    @cached_property
    def variances(self) -> dict[str, float]:
        """By modality, the total variance of a sample of the vectors, had no tags guided them."""
        samples = {name: x.vectors[:: len(x.vectors) // 500 + 1] for name, x in self.spaces.items()}
        return {
            name: self.fit[name].scaling.unguided(vectors).var(axis=0).sum() or 1
            for name, vectors in samples.items()
        }

    @cached_property
    def weights(self) -> Weights:
        tagged = Tagged(self.corpus, self.fit, self.variances, self.spaces)
        return Weights(tagged, self.settings, self.names, self.cache)

    @property
    def attribute_names(self) -> list[str]:
        """Those that a user may give a weight."""
        details = self.corpus.details
        labelled = {name for each in (details.facets, details.words) for name, _ in each.values}
        return sorted({*details.points, *labelled, *self.weights.tagged.modalities, TAGS})

    def warm_up(self) -> None:
        """Builds the matrix and the indexes now, so that the first walk need not."""
        _ = self.matrix, [space.index for space in self.spaces.values() if not space.similarity]

    def scale(self, raw: Corpus) -> Corpus:
        return replace(raw, layers=scale(raw.layers, scalings_of(self.fit)))

    def neighbours(self, queries: Corpus) -> dict[str, Links]:
        """The links of scaled queries."""
        return {
            name: space.nearest(queries.layers[name].values[:], self._k(name))
            for name, space in self.spaces.items()
            if name in queries.layers
        }

    def asked(
        self, queries: Corpus, stored: np.ndarray | None = None, *, own_tags: bool = False
    ) -> Asked:
        """`stored` has the queries' positions, if they are this graph's own images."""
        corpus, core = self.corpus, self.corpus.core_images
        tagged = np.zeros(len(queries), bool) if stored is None else corpus.core[stored]
        places = core[:0] if stored is None else np.searchsorted(core, stored[tagged])
        given = sparse.csr_array((len(queries), len(corpus.terms)), dtype=np.float32)
        if own_tags:
            given = queries.labels.under(corpus.keys).multiply(corpus.learned).tocsr()
        return Asked(queries, ones(places, tagged, len(core)), given)

    def walked(self, asked: Asked, attached: Attachment, *, exact: bool = False) -> "Walked":
        """The walks that leave the images by their vectors, with those by their attributes."""
        values, votes = self.walk.scores(attached, exact=exact), self.matrix.votes(attached)
        total, expected = values.sum(axis=1), votes.sum(axis=1)
        # What a walk by the vectors brings to a term that all of the linked images have.
        unit = np.where(expected > 0, total / np.maximum(expected, 1e-30), USUAL_SCORE)
        mixture = self.weights.mixture(asked, total > 0)
        values = mixture.kept * values + mixture.added * unit[:, None]
        return Walked(values, mixture.kept * votes + mixture.added, unit, mixture)

    def attach(self, queries: Corpus, links: Mapping[str, Links] | None = None) -> Attachment:
        links = self.neighbours(queries) if links is None else links
        return attach(self.matrix, queries, links, self.names, self.regressed)

    def attach_stored(self, images: np.ndarray) -> Attachment:
        return self.attach(*self.as_queries(images))

    def as_queries(self, images: np.ndarray) -> tuple[Corpus, dict[str, Links]]:
        """The stored images at these ascending positions, and their links, as if they were new.

        A tagged one links to other images' regions only, or it would be handed its own tags.
        """
        queries, links = self.corpus.select(images), {}
        for name in queries.vector_layers:
            layer, space, k = self.corpus.layers[name], self.spaces[name], self._k(name)
            rows = layer.rows_of(images)
            search = self.corpus.core[layer.owner[rows]] | (k > space.k)  # else its links will do
            links[name] = Links.none(len(rows), k)
            if len(places := np.flatnonzero(search)):
                links[name].put(places, space.foreign_links(rows[places], layer.owner, k))
            if len(places := np.flatnonzero(~search)):
                links[name].put(places, space.links_of(rows[places]))
        return queries, links

    def _k(self, name: str) -> int:
        return max(self.spaces[name].k, self.settings.regression if name == self.regressed else 0)
