"""From scores to probabilities, learnt on tagged images that were held out of the graph."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from gcapdb.errors import TooFewTags
from gcapdb.evaluation.holdout import graph_without, sample, split
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.search import Links
from gcapdb.limits import FEWEST_TAGGED

ENOUGH_IMAGES = 800
FOLDS = 5
CANDIDATES = 25  # terms for each image; the rest are too unlikely to matter
FEWEST_HITS = 10
FAMILIAR = 0.95  # the share of held-out images that sets how far an outlier is
WAY_OUT = "Tag more, or ask for a caption, which gives plain scores."


@dataclass(frozen=True, eq=False)
class Scores:
    """What a graph makes of some images, with nothing of them in it."""

    values: np.ndarray  # images × terms
    frequency: np.ndarray  # the share of tagged images that have each term
    distance: np.ndarray  # from each image to the nearest tagged one

    @classmethod
    def of(cls, graph: Graph, queries: Corpus, links: dict[str, Links]) -> "Scores":
        corpus, distance = graph.corpus, np.zeros(len(queries))
        if (modality := corpus.modality()) in links:
            layer, nearest = queries.layers[modality], links[modality].distance[:, :1]
            distance[layer.images] = replace(
                layer, values=np.nan_to_num(nearest, posinf=0)
            ).means()[:, 0]
        values = graph.walk.scores(graph.attach(queries, links))
        return cls(values, corpus.frequency / corpus.core.sum(), distance)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The (image, term) pairs worth a probability."""
        count = min(CANDIDATES, self.values.shape[1])
        terms = np.argpartition(-self.values, count - 1, axis=1)[:, :count].ravel()
        images = np.repeat(np.arange(len(self.values)), count)
        scored = self.values[images, terms] > 0
        return images[scored], terms[scored]

    def features(self, images: np.ndarray, terms: np.ndarray) -> np.ndarray:
        score, tiny = self.values[images, terms].astype(np.float64), 1e-300
        of_best = score / (self.values.max(axis=1).astype(np.float64)[images] + tiny)
        of_all = score / (self.values.sum(axis=1, dtype=np.float64)[images] + tiny)
        logs = np.log([of_best + 1e-5, of_all + 1e-6, self.frequency[terms]])
        return np.column_stack([of_best, of_all, *logs, self.distance[images]])


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The scores of held-out images, beside their true tags."""

    images: list[str]
    terms: list[str]
    scores: Scores
    truth: np.ndarray


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logistic regression on the scores' features."""

    weights: np.ndarray
    intercept: float
    distance_threshold: float  # past it, an untagged image gets no suggestions

    @classmethod
    def fit(cls, batches: Iterable[HeldOut]) -> "Calibration":
        rows = []
        for held in batches:  # one at a time, so that their dense scores need not be kept
            pairs = held.scores.candidates()
            rows.append((held.scores.features(*pairs), held.truth[pairs], held.scores.distance))
        features, right, distance = map(np.concatenate, zip(*rows))
        if right.sum() < FEWEST_HITS:
            raise TooFewTags(
                f"too few tags to calibrate: each term needs several images. {WAY_OUT}"
            )
        far, usual = np.quantile(distance, [FAMILIAR, 0.5])
        return cls(*_logistic(features, right), far + (far - usual) / 4)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return expit(features @ self.weights + self.intercept)

    def to_array(self) -> np.ndarray:
        return np.append(self.weights, [self.intercept, self.distance_threshold])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Calibration":
        return cls(array[:-2], *array[-2:])


def require_enough_tags(corpus: Corpus) -> None:
    tagged = np.count_nonzero(corpus.core)
    if tagged < FEWEST_TAGGED or len(corpus.terms) < 2:
        raise TooFewTags(
            f"too few tags to calibrate: it takes {FEWEST_TAGGED} tagged images and 2 terms, "
            f"and there are {tagged} and {len(corpus.terms)}. {WAY_OUT}"
        )


def hold_out(raw: Corpus, model: Graph, *, every_image: bool) -> Iterator[HeldOut]:
    """Fold by fold, until every image has been scored, or enough to calibrate on."""
    column, done = {key: n for n, key in enumerate(raw.keys)}, 0
    for held in split(np.flatnonzero(raw.core), folds=FOLDS):
        held = held if every_image else sample(held, 2 * ENOUGH_IMAGES)
        graph = graph_without(held, raw, model.settings, model.embed)
        terms = np.array([column[key] for key in graph.corpus.keys])
        for part in np.array_split(held, -(-len(held) // ENOUGH_IMAGES)):
            queries = graph.scale(raw.select(part))
            scores = Scores.of(graph, queries, graph.neighbours(queries))
            truth = raw.tags[part][:, terms].toarray() > 0
            yield HeldOut(queries.ids, graph.corpus.terms, scores, truth)
        done += len(held)
        if done >= ENOUGH_IMAGES and not every_image:
            return


def _logistic(features: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, float]:
    """Newton's method on standardised features, with a ridge and Platt's softened targets."""
    mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 0.05)
    inputs = np.column_stack([(features - mean) / spread, np.ones(len(features))])
    target = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    ridge, weights = np.diag([*np.full(len(mean), 0.1), 0.01]), np.zeros(inputs.shape[1])
    for _ in range(50):
        guess = expit(inputs @ weights)
        curvature = (inputs.T * (guess * (1 - guess))) @ inputs + ridge
        step = np.linalg.solve(curvature, inputs.T @ (guess - target) + ridge @ weights)
        weights -= step / max(1, np.abs(step).max())
    return weights[:-1] / spread, weights[-1] - weights[:-1] @ (mean / spread)
