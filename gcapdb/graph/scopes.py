"""Finding the terms that say nothing about a picture, and so must not be learned.

A blanket term is on nearly everything, as from an import preset. An event's term is bound to a
shoot. A subject may be too, when it has been tagged in one shoot only; the pictures and the name
tell the two apart.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gcapdb.errors import GcapError
from gcapdb.graph.corpus import Corpus, sample
from gcapdb.graph.graph import Graph
from gcapdb.graph.names import USUAL_DEVIATION, subject
from gcapdb.images import SCENE
from gcapdb.vocabulary import Scope, TermRecord, Vocabulary

EVENT_LEVEL = re.compile(r"(events?|trips?|shoots?|jobs?)\|")
FEWEST_IMAGES = 20  # in a collection with a blanket term
FEWEST_CARRIERS = 5  # of a term that is taken for an event by its pictures
LARGEST_SHOOT = 5_000
DESCRIBED = 0.9  # if more of its images have a subject too, a term was given photo by photo
EXAMPLES = 200
MIXED = 0.5  # the mean cosine among a term's images, over that of the most alike among them
DISTINCT = 0.15  # in cosine
VISIBLE = 1.0  # the mean z of a name on the images that have it


def scoped(graph: Graph, among: Container[str] | None = None) -> Graph:
    """The graph with its blanket terms and events marked.

    If `among` is given, only the terms with those keys are tested for being events, and the other
    events stay.
    """
    corpus, scopes = graph.corpus, dict[str, Scope]()
    known = scopes_of(corpus.vocabulary)
    if graph.settings.attributes == "learned":
        finder = _ScopeFinder(graph)

        def is_event(term: int) -> bool:
            if among is None or corpus.keys[term] in among:
                return finder.is_event(term)
            return known.get(corpus.keys[term]) == "event"

        events = list(filter(is_event, np.flatnonzero(corpus.frequency).tolist()))
        scopes = {corpus.keys[term]: "event" for term in events}
        scopes |= dict.fromkeys(finder.blankets(events), "blanket")
    return graph if scopes == known else graph.updated(with_scopes(corpus, scopes))


def scopes_of(vocabulary: Vocabulary) -> dict[str, Scope]:
    return {key: record.scope for key, record in vocabulary.items() if record.scope}


def with_scopes(corpus: Corpus, scopes: Mapping[str, Scope]) -> Corpus:
    """With these scopes, by key, and no others."""
    named = {key: TermRecord(name) for key, name in zip(corpus.keys, corpus.terms) if key in scopes}
    records = {**named, **corpus.vocabulary}
    records = {key: replace(record, scope=scopes.get(key)) for key, record in records.items()}
    return replace(corpus, vocabulary={key: x for key, x in records.items() if not x.plain})


class _ScopeFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.corpus = graph, graph.corpus
        self._is_shoot = self.corpus.details.is_shoot

    def _shoots(self, term: int) -> np.ndarray:
        """The shoots in which an image has the term."""
        values = np.unique(self.corpus.facets.take(self.corpus.images_with(term)).members.indices)
        return values[self._is_shoot[values]]

    @cached_property
    def _shoot_counts(self) -> np.ndarray:
        in_shoots = self.corpus.tags.T @ self.corpus.facets.members[:, self._is_shoot]
        return (in_shoots > 0).sum(axis=1)

    @cached_property
    def _described(self) -> np.ndarray:
        """Which images have a term that is neither bound to one shoot nor on nearly everything."""
        rare = self.corpus.frequency < 0.9 * len(self.corpus)
        return self.corpus.tags @ (rare & (self._shoot_counts > 1)) > 0

    def is_event(self, term: int) -> bool:
        shoots, facets = self._shoots(term), self.corpus.facets
        size, count = facets.counts[shoots].max(initial=0), self.corpus.frequency[term]
        if size > min(0.7 * len(self.corpus), LARGEST_SHOOT):  # one folder for nearly everything
            return False
        if EVENT_LEVEL.match(self.corpus.keys[term]):
            return 0 < 2 * len(shoots) <= self._is_shoot.sum() or len(shoots) == 1
        if len(shoots) != 1 or count < max(FEWEST_CARRIERS, size / 5):
            return False
        tagged = self.corpus.images_with(term)
        if np.mean(self._described[tagged]) > DESCRIBED:
            return False
        vectors, shoot = self._vectors(tagged), facets.having(facets.values[shoots[0]])
        if len(vectors) < FEWEST_CARRIERS or self._stands_out(term, shoot):
            return False
        if (match := self._match(term, tagged)) is not None and self._names_are_words:
            return match < VISIBLE
        if self._is_centred_on(term):
            return False
        cosines = _pairwise_cosines(vectors)
        return bool(cosines.mean() < MIXED * np.quantile(cosines, 0.9))

    def blankets(self, events: Sequence[int]) -> list[str]:
        """Terms that go with every other term, and that are all that many images have."""
        corpus, records = self.corpus, self.corpus.vocabulary
        if corpus.frequency.max(initial=0) < max(len(corpus) / 3, FEWEST_IMAGES):
            return []
        muted = [key in records and records[key].muted for key in corpus.keys]
        usable = ~np.array(muted, bool)
        usable[list(events)] = False
        tagged = np.count_nonzero(corpus.tags @ usable)
        common = usable & (corpus.frequency >= max(0.9 * tagged, len(corpus) / 3, FEWEST_IMAGES))
        described = corpus.tags @ (usable & ~common) > 0
        # With no other term, it may just be the first subject that someone has tagged.
        if not (usable & ~common).any() or described.sum() >= 0.9 * tagged:
            return []
        common &= described @ corpus.tags >= 0.9 * described.sum()
        every = np.arange(len(corpus))
        return [
            corpus.keys[term]
            for term in np.flatnonzero(common).tolist()
            if corpus.frequency[term] >= 0.9 * len(corpus) or not self._stands_out(term, every)
        ]

    def _is_centred_on(self, term: int) -> bool:
        """Whether the scaling was fitted mostly on its images, which then always look mixed."""
        corpus, modality = self.corpus, self.corpus.modality() or ""
        tagged, fitted = len(corpus.core_images), self.graph.fit[modality].core
        on_core = tagged >= self.graph.settings.small_core
        is_recent = 2 * fitted > len(corpus.core_rows[modality])
        return bool(
            on_core and is_recent and corpus.learned[term] and 2 * corpus.frequency[term] > tagged
        )

    def _stands_out(self, term: int, among: np.ndarray) -> bool:
        """Whether its images are more like each other than like the rest of these."""
        tagged = self.corpus.images_with(term)
        ours, theirs = self._vectors(tagged), self._vectors(np.setdiff1d(among, tagged))
        enough = min(len(ours), len(theirs)) >= FEWEST_CARRIERS
        return enough and bool(_pairwise_cosines(ours).mean() > (ours @ theirs.T).mean() + DISTINCT)

    def _vectors(self, images: np.ndarray) -> np.ndarray:
        """Unit vectors of a sample of these images."""
        modality, part = self.corpus.modality(), self.corpus.select(sample(images, EXAMPLES))
        if modality is None or modality not in part.layers:
            return np.zeros((0, 0))
        vectors = self.graph.fit[modality].scaling.unguided(part.layers[modality].means())
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)

    def _match(self, term: int, images: np.ndarray) -> float | None:
        """How well the term's name matches these images. None without a text model."""
        scenes = self.corpus.layers.get(SCENE)
        if not (self.graph.embed and scenes and scenes.joint is not None):
            return None
        rows = scenes.rows_of(sample(images, LARGEST_SHOOT))
        try:
            (name,) = self.graph.embed([subject(self.corpus, term)])
        except GcapError:  # a decision must be stored even where the model cannot be had
            return None
        if not len(rows):
            return None
        return float(scenes.joint[rows].mean(axis=0) @ name / USUAL_DEVIATION)

    @cached_property
    def _names_are_words(self) -> bool:
        """Whether common terms match their images. If they are codes, a poor match says nothing."""
        frequency = self.corpus.frequency
        wide = np.flatnonzero((self._shoot_counts > 1) & (3 * frequency < len(self.corpus)))
        commonest = wide[np.argsort(-frequency[wide], kind="stable")[:9]]
        matches = [self._match(t, self.corpus.images_with(t)) or 0 for t in commonest.tolist()]
        return bool(matches) and float(np.median(matches)) > VISIBLE


def _pairwise_cosines(vectors: np.ndarray) -> np.ndarray:
    return (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
