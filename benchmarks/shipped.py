"""Fits the weights and calibration that the package ships: python benchmarks/shipped.py DATA

Many small collections are drawn from the training splits of Corel5k and UC Merced, and from the
real libraries. One regression learns from all of them how often a term is right. For each library
it is also fitted without that library, which is what replay.py then scores it with.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import replay
from harness import build, vectors
from scipy.special import expit

from gcapdb.graph import weights
from gcapdb.graph.corpus import Corpus, tag_matrix
from gcapdb.queries.calibration import Scores
from gcapdb.settings import Settings

SETS = "corel5k", "ucmerced"
ASKED = 100  # images of each draw
BELIEF = 30  # the shipped calibration weighs as much as this many of a collection's own images
FLAT = dict.fromkeys(["near", "far", "category", "words", "named", "tags"], 0.1)

Draw = tuple[np.ndarray, np.ndarray, int]  # the features of candidates, their truth, and the images


def scored(raw: Corpus, settings: Settings, tagged: np.ndarray, asked: np.ndarray) -> Draw:
    both = np.union1d(tagged, asked)
    corpus, places = raw.select(both), np.flatnonzero(np.isin(both, asked))
    graph = build(corpus.without_tags(places), settings)
    queries, links = graph.as_queries(places)
    scores = Scores.of(graph, graph.asked(queries, places), links)
    pairs, truth = scores.candidates(), corpus.labels.under(graph.corpus.keys)[places].toarray()
    return scores.features(*pairs), truth[pairs], len(places)


def draws_of_set(raw: Corpus, settings: Settings) -> Iterator[Draw]:
    """With full tags and with one term each. The asked images may show subjects that none has."""
    stems = (Path(id_).stem for id_ in raw.ids)
    names = [stem[:-3] if stem.isdecimal() else re.sub(r"\d", "", stem) for stem in stems]
    subject, random = np.unique(names, return_inverse=True)[1], np.random.default_rng(0)
    # The term that is most particular to an image's subject.
    counts = np.array([raw.tags[subject == n].sum(axis=0) for n in range(subject.max() + 1)])
    own = (counts**2 / np.maximum(raw.frequency, 1)).argmax(axis=1)[subject]
    has_own = raw.tags[np.arange(len(raw)), own] > 0
    terms, tags = tag_matrix([[raw.terms[term]] for term in own])
    single = replace(raw, terms=terms, tags=tags)
    for corpus, count, each, strangers in product((raw, single), (5, 20), (1, 2, 4, 8), (0, 1)):
        usable = raw.core if corpus is raw else has_own
        known = random.permutation(np.unique(subject[usable]))[: count * (1 + strangers)]
        order = random.permutation(np.flatnonzero(usable & np.isin(subject, known)))
        tagged = np.concatenate([order[subject[order] == n][:each] for n in known[:count]])
        yield scored(corpus, settings, tagged, order[~np.isin(order, tagged)][:ASKED])


def draws_of_library(raw: Corpus, settings: Settings) -> Iterator[Draw]:
    """The photos that follow the tagged ones, soon or late, and photos among them."""
    order, random = np.argsort(raw.details.taken, kind="stable"), np.random.default_rng(0)
    for count in range(10, len(order) - 10, 10):
        yield scored(raw, settings, order[:count], order[count : count + 20])
    for count in 10, 20, 40, 80, 160:
        tagged, others = np.split(random.permutation(order), [count])
        yield scored(raw, settings, tagged, others[:ASKED])


def library(data: Path, name: str, kind: str) -> tuple[Corpus, Settings]:
    photos = replay.with_metadata(replay.photos_of(data, name), kind)
    with replay.collection(photos, len(photos)) as (opened, _):
        graph = opened._replica.graph()
        return opened._replica.raw(graph, np.arange(len(graph.corpus))), graph.settings


def weights_of(raw: Corpus, settings: Settings) -> list[tuple[str, float]]:
    learnt = build(raw, settings).weights
    return [(attribute.kind, x) for attribute, x in zip(learnt.attributes, learnt.overall)]


def mean_weights(learnt: list[tuple[str, float]]) -> dict[str, float]:
    by_kind = defaultdict(list)
    for kind, weight in learnt:
        by_kind[kind].append(weight)
    return FLAT | {kind: round(float(np.mean(its)), 2) for kind, its in by_kind.items()}


def calibration(draws: list[Draw]) -> dict[str, list]:
    """By Newton's method. The steps are a root of the covariance that BELIEF images would leave."""
    features, truth = (np.concatenate([draw[n] for draw in draws]) for n in range(2))
    found, ridge = np.zeros(features.shape[1]), np.eye(features.shape[1])
    for _ in range(30):
        chances = expit(features @ found)
        curvature = (features.T * chances * (1 - chances)) @ features
        found -= np.linalg.solve(curvature + ridge, features.T @ (chances - truth) + found)
    precision = curvature * BELIEF / sum(draw[2] for draw in draws) + ridge / 100
    steps = np.linalg.cholesky(np.linalg.inv(precision))
    return {"calibration": found.round(4).tolist(), "steps": steps.round(4).tolist()}


def main(data: Path) -> None:
    weights.SHIPPED["weights"] = FLAT  # so that the last fit leaves no trace in this one
    common = [draw for name in SETS for draw in draws_of_set(*vectors(data, name))]
    learnt = {name: weights_of(*library(data, name, "captions")) for name in replay.LIBRARIES}
    draws = {}
    for name in replay.LIBRARIES:
        weights.SHIPPED["weights"] = mean_weights(learnt[name])
        draws[name] = list(draws_of_library(*library(data, name, "camera's")))

    def without(left_out: str | None) -> dict:
        names = [name for name in replay.LIBRARIES if name != left_out]
        usual = mean_weights([pair for name in names for pair in learnt[name]])
        return {"weights": usual} | calibration(common + [x for name in names for x in draws[name]])

    for path, content in (
        (Path(weights.__file__).with_name("shipped.json"), without(None)),
        (replay.WITHOUT, {name: without(name) for name in replay.LIBRARIES}),
    ):
        path.write_text(json.dumps(content) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
