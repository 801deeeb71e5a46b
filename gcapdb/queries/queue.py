"""Which photos to review next: those whose answers settle the most others.

Think of each term as a Gaussian process over the photos' vectors. An answer lowers the variance at
every photo that is alike, whatever it says. So the queue takes, one by one, the photo that lowers
the summed variance most (Cohn, 1996), which needs no tags. Tags only add doubt: a photo that they
leave open counts for more in that sum.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from gcapdb.errors import TooFewTags
from gcapdb.graph.graph import Graph
from gcapdb.graph.regression import kernel
from gcapdb.queries.stacks import stacks
from gcapdb.queries.suggest import Suggester

OPEN, KNOWN = 1_500, 1_000  # the most images of each kind that one choice looks at
CHOSEN = 200  # the most that are ordered with care
NOISE = 0.1
WIDTH = 0.6  # of the kernel, in units of the vectors' spread
SETTLED = 0.1  # what a photo with no doubt still counts
LIKELY = 0.5  # a tagged photo is half done while it has a suggestion with this confidence
BATCH = 32


def queue(
    suggester: Suggester, graph: Graph, wanted: np.ndarray, after: Sequence[str], top: int
) -> list[str]:
    """Of the `wanted` images, one frame of each burst. Those `after` count as answered.

    First come those that nobody has tagged one by one, and then the half done.
    """
    corpus, begun = graph.corpus, graph.corpus.has("begun")
    shown = np.zeros(len(corpus), bool)
    shown[[corpus.position[id_] for stack in stacks(graph, after) for id_ in stack]] = True
    # A term that went to a whole folder is no answer about any one of its photos.
    answered = (corpus.core & ~begun) | (begun & corpus.has("accepted"))
    known = answered | corpus.has("reviewed") | shown
    wanted = corpus.one_per_pair(wanted) & ~(corpus.has("reviewed") | shown)

    def candidates() -> Iterator[int]:
        yield from _by_worth(graph, _shuffled(graph, wanted & ~known), _shuffled(graph, known))
        for kind in begun, ~begun:
            yield from _half_done(suggester, graph, _shuffled(graph, wanted & answered & kind))
        yield from _shuffled(graph, wanted & begun).tolist()  # nobody has said that these are done

    def first_frames() -> Iterator[str]:
        taken = set[str]()
        for id_ in (corpus.ids[image] for image in candidates()):
            if id_ not in taken:
                taken.update(*stacks(graph, [id_]))
                yield id_

    return list(islice(first_frames(), top))


def _shuffled(graph: Graph, mask: np.ndarray) -> np.ndarray:
    """In an order that stays, so that a decision does not change the sample."""
    images = np.flatnonzero(mask)
    return images[np.argsort(graph.corpus.details.hashes[images])]


def _by_worth(graph: Graph, unknown: np.ndarray, known: np.ndarray) -> Iterator[int]:
    corpus, chosen = graph.corpus, list[int]()
    images = np.union1d(unknown[:OPEN], known[:KNOWN])
    points = graph.weights.tagged.vectors(corpus, images, corpus.modality()) / WIDTH
    images, points = (x[~np.isnan(points[:, 0])] for x in (images, points))
    if (is_open := np.isin(images, unknown[:OPEN])).any():
        order, count = np.argsort(is_open, kind="stable"), int(np.sum(~is_open))
        images, alike = images[order], kernel(points[order])
        root = cholesky(alike[:count, :count] + NOISE * np.eye(count, dtype="f4"), lower=True)
        explained = solve_triangular(root, alike[:count, count:], lower=True)
        covariance = alike[count:, count:] - explained.T @ explained
        tags = corpus.tags[images[:count]][:, corpus.learned].toarray()
        guesses = (explained.T @ solve_triangular(root, tags, lower=True)).clip(0, 1)
        doubt = SETTLED + 1 - np.square(guesses).sum(axis=1) / (guesses.sum(axis=1) + 1e-9)
        for place in islice(_greedy(covariance, doubt), CHOSEN):
            chosen.append(images[count + place])
            yield chosen[-1]
    yield from unknown[~np.isin(unknown, chosen)].tolist()


def _greedy(covariance: np.ndarray, weights: np.ndarray) -> Iterator[int]:
    """Each row in turn that lowers the weighted sum of the variances most. It overwrites them."""
    free = np.ones(len(weights), bool)
    while free.any():
        gains = np.square(covariance) @ weights.astype("f4") / (covariance.diagonal() + NOISE)
        yield (best := int(np.argmax(np.where(free, gains, -1))))
        free[best] = False
        covariance -= np.outer(row := covariance[best], row / (row[best] + NOISE))


def _half_done(suggester: Suggester, graph: Graph, images: np.ndarray) -> Iterator[int]:
    for start in range(0, len(images), BATCH):
        batch = np.sort(images[start : start + BATCH])
        try:
            yield from batch[list(map(bool, suggester.suggest(graph, batch, 1, LIKELY, False)))]
        except TooFewTags:  # then nothing says that a photo is done
            yield from batch
