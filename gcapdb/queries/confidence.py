"""The chance that a term is right for a stored image.

Calibration gives it for images like the tagged ones. It is then lowered for an image that may show
a subject that nobody has tagged, and for one near images on which the term was rejected.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from gcapdb.blas import one_thread
from gcapdb.graph.corpus import FEW_EXAMPLES, Corpus, sample
from gcapdb.graph.graph import Graph
from gcapdb.images import SCENE
from gcapdb.queries.calibration import Calibration, Scores, nearest_distances
from gcapdb.queries.relevance import similarity

SAMPLE = 2_000  # untagged images whose distances are compared with the held-out ones'
BANDS = np.array([0, 0.5, 0.75, 0.9, 0.97, 1])  # quantiles of the held-out images' distances
PRIOR_IMAGES = 20  # the weight of the belief that all untagged images are like the tagged
FAR = 1e-5  # the weight of an image that is not alike; rejections farther away change little
REJECTIONS = 500  # of one term, that are compared with an image


@dataclass(frozen=True, eq=False)
class Confidences:
    """Images × terms, with what else a suggestion says."""

    values: np.ndarray
    calibrated: np.ndarray  # for each term
    strange: np.ndarray  # which images are untagged, and probably unlike the tagged ones


class ConfidenceModel:
    """For one graph. With no calibration, `guess` gives each term its share of the scores."""

    def __init__(self, graph: Graph, calibration: Calibration | None, guess: bool) -> None:
        self.graph, self.corpus = graph, graph.corpus
        self.calibration, self.guess = calibration, guess

    @one_thread()
    def __call__(self, images: np.ndarray) -> Confidences:
        """For the images at these ascending positions. Zero for a term that has a verdict there."""
        corpus = self.corpus
        queries, links = self.graph.as_queries(images)
        scores = Scores.of(self.graph, self.graph.asked(queries, images, own_tags=True), links)
        values, familiarity = np.zeros(scores.values.shape), np.ones(len(images))
        if self.calibration:
            rows, _ = pairs = scores.candidates()
            values[pairs] = self.calibration(scores.features(*pairs))
            familiarity = np.interp(scores.distance, *self._familiarity)
            # A name that matches speaks for an unfamiliar image, and one that does not against it.
            doubt = expit(-logit(familiarity[rows]) - scores.names[pairs].clip(-4, 4))
            # Its time and place hold whatever it shows, so the doubt fades where attributes speak.
            values[pairs] *= 1 - doubt * (1 - scores.attributed[pairs]) ** 2
            values = np.maximum(values, scores.implied)  # which no held-out image was told
        elif self.guess:
            values = scores.values / np.maximum(scores.values.sum(axis=1, keepdims=True), 1e-300)
        new = corpus.learned & (corpus.frequency == 0)
        if self.graph.names and (scenes := queries.layers.get(SCENE)) and scenes.joint is not None:
            # Until a term has a few images, its name says more than they do.
            new = corpus.learned & (corpus.frequency < FEW_EXAMPLES) & corpus.added
            by_name = self.graph.names.as_new().chance(scenes.joint[:]) * new
            values[scenes.images] = np.maximum(values[scenes.images], scenes.maxima(by_name))
        self._lower_near_rejections(queries, values)
        events = (queries.facets.members @ corpus.events).toarray().clip(max=1)
        decided = queries.all_tags.under(corpus.keys) + queries.rejections.under(corpus.keys)
        values = np.maximum(values, events) * (decided.toarray() == 0)
        calibrated = ~corpus.learned | (~new & (self.calibration is not None))
        return Confidences(values, calibrated, (familiarity < 0.5) & ~corpus.core[images])

    @cached_property
    def _familiarity(self) -> tuple[np.ndarray, np.ndarray]:
        """Distances to the nearest tagged image, and the chance there that the subject is known.

        The untagged images are a mixture: some lie as the held-out ones did, and the others
        farther. Those nearer than half of the held-out give the share of the first kind.
        """
        assert self.calibration
        graph, held = self.graph, self.calibration.distances
        edges = np.quantile(held, BANDS)
        beyond = edges[-1] + (edges[-1] - edges[1]) / 2 + 1e-6
        hashes, core = self.corpus.details.hashes, self.corpus.core
        distances = graph.cache("distances", self._untagged_distances, hashes[core], hashes[~core])
        expected = np.diff(BANDS)
        bands = np.bincount(np.searchsorted(edges[1:-1], distances), minlength=len(expected))
        found = (bands + PRIOR_IMAGES * expected) / (len(distances) + PRIOR_IMAGES)
        known = min(found[0] / expected[0], 1)
        # Chance alone makes a band fuller than expected by this factor.
        slack = 1 + 1.5 / np.sqrt(expected * min(len(held), len(distances) + PRIOR_IMAGES))
        # A near band that is too full shows unknown subjects only if the farther ones are too.
        onward = np.cumsum(expected[::-1])[::-1] / np.cumsum(found[::-1])[::-1]
        chances = (slack * known * np.maximum(expected / found, onward)).clip(max=1)
        chances = np.minimum.accumulate(chances)
        middles = (edges[:-1] + edges[1:]) / 2
        # By the rule of three, this share of familiar images may lie beyond all that were held out.
        chances = np.append(chances, [chances[-1], 0]).clip(min=min(3 / len(held), 1))
        return np.append(middles, [edges[-1], beyond]), chances

    def _untagged_distances(self) -> np.ndarray:
        graph, modality = self.graph, self.corpus.modality()
        untagged = sample(np.flatnonzero(~self.corpus.core), SAMPLE)
        queries, links = self.corpus.select(untagged), {}
        if modality and modality in queries.layers:
            rows = self.corpus.layers[modality].rows_of(untagged)
            links[modality] = graph.spaces[modality].links_of(rows)
        return nearest_distances(graph, queries, links)

    def _lower_near_rejections(self, queries: Corpus, values: np.ndarray) -> None:
        """Scales each value by the term's share of a vote between its images and its rejections."""
        corpus, modality = self.corpus, self.corpus.modality()
        if modality is None or modality not in queries.layers:
            return
        layer, own = queries.layers[modality], queries.layers[modality].means()
        reviewed = corpus.has("reviewed") & corpus.core  # these have had their say in the walk
        for term in np.flatnonzero(values.any(axis=0)).tolist():
            if len(rejected := (its := corpus.rejected_on(term))[~reviewed[its]]):
                sides = corpus.images_with(term), rejected
                having, refusing = (self._weight(modality, own, images) for images in sides)
                values[layer.images, term] *= (having + FAR) / (having + refusing + FAR)

    def _weight(self, modality: str, vectors: np.ndarray, images: np.ndarray) -> np.ndarray:
        layer = self.corpus.layers[modality]
        chosen = replace(layer, joint=None).take(layer.rows_of(sample(images, REJECTIONS)))
        if not len(chosen):
            return np.zeros(len(vectors))
        each = similarity(self.graph, modality, vectors, chosen.means()) ** 2
        return each.sum(axis=1) * max(len(images) / REJECTIONS, 1)
