"""Finding the terms that say nothing about a picture, and so must not make an image a teacher.

A blanket term is on nearly everything, as from an import preset. An event's term is bound to a
shoot. A subject may be too, when it has been tagged in one shoot only; the pictures and the name
tell the two apart.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from gcapdb.errors import GcapError
from gcapdb.graph.corpus import Corpus, sample
from gcapdb.graph.graph import Graph
from gcapdb.graph.names import USUAL_DEVIATION, subject
from gcapdb.images import SCENE
from gcapdb.vocabulary import Scope

EVENT_NAME = re.compile(r"(?<![\w.])(19|20)\d\d(?![^\W_])|^(events?|trips?|shoots?|jobs?)\|")
FEWEST_IMAGES = 20  # in a collection with a blanket term
FEWEST_CARRIERS = 5  # of a term that is taken for an event by its pictures
LARGEST_SHOOT = 5_000
EXAMPLES = 200
MIXED = 0.35  # the mean likeness of a term's images, over that of the most alike among them
VISIBLE = 1.0  # the mean z of a name on the images that have it


def find_scopes(graph: Graph) -> dict[str, Scope]:
    """By key. It depends on the tags and the pictures, and not on the scopes found before."""
    if not graph.settings.facet_weight:
        return {}
    corpus, judge = graph.corpus, _Judge(graph)
    events = [
        term for term in np.flatnonzero(corpus.frequency > 1).tolist() if judge.is_event(term)
    ]
    scopes: dict[str, Scope] = {corpus.keys[term]: "event" for term in events}
    return scopes | dict.fromkeys(_blankets(corpus, events), "blanket")


def _blankets(corpus: Corpus, events: Sequence[int]) -> list[str]:
    """The terms on most images and nearly all tagged ones, if many images have no other."""
    muted = [key in corpus.vocabulary and corpus.vocabulary[key].muted for key in corpus.keys]
    usable = ~np.array(muted, bool) & ~np.isin(np.arange(len(corpus.terms)), events)
    tagged = np.count_nonzero(corpus.tags @ usable)
    common = usable & (corpus.frequency >= max(0.9 * tagged, len(corpus) / 3, FEWEST_IMAGES))
    described = np.count_nonzero(corpus.tags @ (usable & ~common))
    # With no other term, it may just be the first subject that someone has tagged.
    return list(compress(corpus.keys, common)) if 0 < described < 0.9 * tagged else []


class _Judge:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.corpus = graph, graph.corpus
        self._shoots = self.corpus.facets.members[:, np.flatnonzero(self.corpus.facets.is_shoot)]
        self._sizes = self._shoots.sum(axis=0)
        self._given = (self.corpus.tags.T @ self._shoots).tocsr()  # terms × shoots
        self._spread = np.diff(self._given.indptr)

    def is_event(self, term: int) -> bool:
        shoots = self._given.indices[self._given.indptr[term] : self._given.indptr[term + 1]]
        size, count = self._sizes[shoots].max(initial=0), self.corpus.frequency[term]
        if size > min(0.7 * len(self.corpus), LARGEST_SHOOT):  # one folder for nearly everything
            return False
        if EVENT_NAME.search(self.corpus.keys[term]):
            return 0 < 2 * len(shoots) <= len(self._sizes) or len(shoots) == 1
        if len(shoots) != 1 or count < max(FEWEST_CARRIERS, size / 5):
            return False
        carriers = self.corpus.carriers(term)
        others = np.setdiff1d(self._shoots[:, shoots].nonzero()[0], carriers)
        ours, theirs = self._vectors(carriers), self._vectors(others)
        if len(ours) < FEWEST_CARRIERS:
            return False
        likeness = (ours @ ours.T)[np.triu_indices(len(ours), 1)]
        if len(theirs) >= FEWEST_CARRIERS and likeness.mean() > (ours @ theirs.T).mean() + 0.15:
            return False  # it picks out something within the shoot
        if (match := self._match(term)) is not None and self._names_are_words:
            return match < VISIBLE
        return bool(likeness.mean() < MIXED * np.quantile(likeness, 0.9))

    def _vectors(self, images: np.ndarray) -> np.ndarray:
        """Unit vectors of a sample of these images."""
        modality, part = self.corpus.modality(), self.corpus.select(sample(images, EXAMPLES))
        if modality is None or modality not in part.layers:
            return np.zeros((0, 0))
        vectors = self.graph.fit[modality].scaling.unguided(part.layers[modality].means())
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)

    def _match(self, term: int) -> float | None:
        """How well the term's name matches its images. None without a text model."""
        scenes = self.corpus.layers.get(SCENE)
        if not (self.graph.embed and scenes and scenes.joint is not None):
            return None
        rows = np.isin(scenes.owner, self.corpus.carriers(term))
        try:
            (name,) = self.graph.embed([subject(self.corpus, term)])
        except GcapError:  # a decision must be stored even where the model cannot be had
            return None
        return (
            float(scenes.joint[rows].mean(axis=0) @ name / USUAL_DEVIATION) if rows.any() else None
        )

    @cached_property
    def _names_are_words(self) -> bool:
        """If the terms that span shoots are codes, a name that matches nothing is no sign."""
        wide = np.flatnonzero((self._spread > 1) & (3 * self.corpus.frequency < len(self.corpus)))
        commonest = wide[np.argsort(-self.corpus.frequency[wide], kind="stable")[:9]]
        matches = [self._match(term) or 0 for term in commonest.tolist()]
        return bool(matches) and float(np.median(matches)) > VISIBLE
