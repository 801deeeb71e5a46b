"""What a graph makes of images that it has never seen, such as held-out ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gcapdb.errors import InputError
from gcapdb.evaluation.splits import split
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import fit_and_scale, scale
from gcapdb.graph.graph import Graph
from gcapdb.graph.search import Links
from gcapdb.items import SCENE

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
    def about(cls, graph: Graph, queries: Corpus, links: dict[str, Links]) -> "Guesses":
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
