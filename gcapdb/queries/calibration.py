"""From scores to probabilities, learnt on tagged images that were held out of the graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from gcapdb.errors import InputError
from gcapdb.evaluation.holdout import split
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import fit_and_scale, scale
from gcapdb.graph.graph import Graph
from gcapdb.graph.search import Links
from gcapdb.images import SCENE

FEWEST_HITS = 10
FAMILIAR = 0.95  # the share of held-out images that sets how far a stranger is


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logistic regression on the clues."""

    weights: np.ndarray
    intercept: float
    horizon: float  # the strangeness past which an image gets no suggestions

    def __call__(self, clues: np.ndarray) -> np.ndarray:
        return expit(clues @ self.weights + self.intercept)

    def to_array(self) -> np.ndarray:
        return np.append(self.weights, [self.intercept, self.horizon])

    @classmethod
    def from_array(cls, array: np.ndarray) -> Calibration:
        return cls(array[:-2], *array[-2:])


class Lessons:
    """What trials teach, gathered one at a time so that their dense scores need not be kept."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, trial: Trial) -> None:
        pairs = trial.guesses.candidates()
        self._parts.append(
            (trial.guesses.clues(*pairs), trial.truth[pairs], trial.guesses.strangeness)
        )

    def calibration(self) -> Calibration:
        clues, right, strangeness = map(np.concatenate, zip(*self._parts))
        if right.sum() < FEWEST_HITS:
            raise TooFewTags(
                f"too few tags to calibrate: each term needs several images. {WAY_OUT}"
            )
        far, usual = np.quantile(strangeness, [FAMILIAR, 0.5])
        return Calibration(*_logistic(clues, right), far + (far - usual) / 4)


def _logistic(clues: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, float]:
    """Newton's method on standardised clues, with a ridge and Platt's softened targets."""
    mean, spread = clues.mean(axis=0), np.maximum(clues.std(axis=0), 0.05)
    inputs = np.column_stack([(clues - mean) / spread, np.ones(len(clues))])
    target = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    ridge, weights = np.diag([*np.full(len(mean), 0.1), 0.01]), np.zeros(inputs.shape[1])
    for _ in range(50):
        guess = expit(inputs @ weights)
        curvature = (inputs.T * (guess * (1 - guess))) @ inputs + ridge
        step = np.linalg.solve(curvature, inputs.T @ (guess - target) + ridge @ weights)
        weights -= step / max(1, np.abs(step).max())
    return weights[:-1] / spread, weights[-1] - weights[:-1] @ (mean / spread)


FEWEST_IMAGES = 20
ENOUGH_IMAGES = 800
CANDIDATES = 25  # terms for each image; the rest are too unlikely to matter
FOLDS = 5
WAY_OUT = "Tag more, or use 'gcapdb caption' for plain scores."


class TooFewTags(InputError):
    """The collection cannot yet tell how often its suggestions are right."""


@dataclass(frozen=True, eq=False)
class Guesses:
    """What a graph makes of some images, with nothing of them in it."""

    scores: np.ndarray  # images × terms
    frequency: np.ndarray  # the share of tagged images that have each term
    strangeness: np.ndarray  # each image's distance from what the graph knows

    @classmethod
    def about(cls, graph: Graph, queries: Corpus, links: dict[str, Links]) -> Guesses:
        scores = graph.walk.by_pushes(graph.matrix.attach(queries, links))
        return cls(
            scores, graph.corpus.frequency / graph.corpus.core.sum(), _strangeness(queries, links)
        )

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The (image, term) pairs worth a probability."""
        count = min(CANDIDATES, self.scores.shape[1])
        terms = np.argpartition(-self.scores, count - 1, axis=1)[:, :count].ravel()
        images = np.repeat(np.arange(len(self.scores)), count)
        scored = self.scores[images, terms] > 0
        return images[scored], terms[scored]

    def clues(self, images: np.ndarray, terms: np.ndarray) -> np.ndarray:
        score, tiny = self.scores[images, terms], 1e-300
        of_best = score / (self.scores.max(axis=1)[images] + tiny)
        of_all = score / (self.scores.sum(axis=1)[images] + tiny)
        logs = np.log([of_best + 1e-5, of_all + 1e-6, self.frequency[terms]])
        return np.column_stack([of_best, of_all, *logs, self.strangeness[images]])


@dataclass(frozen=True, eq=False)
class Trial:
    """Guesses about held-out images, beside their true tags."""

    images: list[str]
    terms: list[str]
    guesses: Guesses
    truth: np.ndarray


def trials(raw: Corpus, model: Graph, *, every_image: bool) -> Iterator[Trial]:
    """Each fold's tags leak into nothing of the graph that guesses at them, built like `model`."""
    core = np.flatnonzero(raw.core)
    if len(core) < FEWEST_IMAGES or len(raw.terms) < 2:
        raise TooFewTags(
            f"too few tags to calibrate: it takes {FEWEST_IMAGES} tagged images and 2 terms, "
            f"and there are {len(core)} and {len(raw.terms)}. {WAY_OUT}"
        )
    column, done = {key: n for n, key in enumerate(raw.keys)}, 0
    for held in split(core, folds=FOLDS, seed=0):
        held = held if every_image else _thinned(held, 2 * ENOUGH_IMAGES)
        graph = _without(held, raw, model)
        terms = np.array([column[key] for key in graph.corpus.keys])
        for part in np.array_split(held, -(-len(held) // ENOUGH_IMAGES)):
            queries = graph.scale(raw.select(part))
            guesses = Guesses.about(graph, queries, graph.neighbours(queries))
            yield Trial(
                queries.ids, graph.corpus.terms, guesses, raw.tags[part][:, terms].toarray() > 0
            )
        done += len(held)
        if done >= ENOUGH_IMAGES and not every_image:
            return


def _strangeness(queries: Corpus, links: dict[str, Links]) -> np.ndarray:
    """The mean distance from an image's scene, or else its regions, to the nearest known."""
    total, count = np.zeros((2, len(queries)))
    for name in [SCENE] if SCENE in links else links:
        nearest, owner = links[name].distance[:, 0], queries.layers[name].owner
        found = np.isfinite(nearest)
        total += np.bincount(owner[found], nearest[found], len(queries))
        count += np.bincount(owner[found], minlength=len(queries))
    return total / np.maximum(count, 1)


def _thinned(images: np.ndarray, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(images)[:most])


def _without(held: np.ndarray, raw: Corpus, model: Graph) -> Graph:
    rest = np.setdiff1d(np.flatnonzero(raw.core), held)
    if all(fitted.core >= model.settings.small_core for fitted in model.fit.values()):
        return Graph.build(raw.select(rest), replace(model.settings, small_core=1))
    # A small core's scaling was fitted on the untagged too, so the held-out stand among those.
    untagged = _thinned(np.flatnonzero(~raw.core), 2 * ENOUGH_IMAGES)
    sample = raw.select(np.union1d(np.flatnonzero(raw.core), untagged))
    settings = replace(model.settings, small_core=len(raw) + 1)
    fit, _ = fit_and_scale(sample, settings)
    return Graph.link(settings, fit, scale(raw.select(rest), fit))
