"""How well methods caption: running them on images whose true terms are known."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gcapdb.errors import InputError, Unsuited
from gcapdb.evaluation.holdout import graph_without, near_duplicates, split
from gcapdb.evaluation.measures import TOP, Evaluation, Prediction, measure
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.methods import (
    FLOOR,
    Choices,
    Method,
    MethodOptions,
    Own,
    built_in,
    make_method,
    named_methods,
    with_blobs,
)
from gcapdb.progress import batches, log
from gcapdb.ranking import best

BATCH = 512

# Reads a graph's tagged images unscaled, for the user's own methods.
Training = Callable[[], Corpus]


def evaluate(
    graph: Graph,
    queries: Corpus,
    methods: Choices,
    options: MethodOptions,
    training: Training | None = None,
) -> list[Evaluation]:
    """Each method's results on `queries`, which are unscaled and carry their true tags."""
    queries = replace(queries, vocabulary=graph.corpus.vocabulary)
    tagged = np.flatnonzero(queries.core)
    if not len(tagged):
        raise InputError("No image to evaluate has tags to compare with. Give tagged images.")
    if untagged := len(queries) - len(tagged):
        log.warning(f"Left out for having no tags: {untagged:,} of the test images.")
        queries = queries.select(tagged)
    stored = [graph.corpus.position[id_] for id_ in queries.ids if id_ in graph.corpus.position]
    if seen := graph.corpus.core[stored].sum():
        log.warning(
            f"Already tagged in the collection: {seen:,} of the test images, which flatters the "
            "figures. To test on the collection's own images, hold some out instead."
        )
    return _compare([(graph, queries, training)], methods, options)


def cross_validate(
    graph: Graph,
    raw: Corpus,
    methods: Choices,
    options: MethodOptions,
    *,
    holdout: float | None = None,
    folds: int | None = None,
    seed: int = 0,
) -> list[Evaluation]:
    """Each method's results on held-out images, pooled over the folds.

    `raw` has the graph's `images_to_test_with`, before scaling.
    """
    parts = split(raw.core_images, near_duplicates(graph), holdout=holdout, folds=folds, seed=seed)
    rounds = (
        (
            graph_without(held, raw, graph),
            raw.select(held),
            partial(raw.select, np.setdiff1d(raw.core_images, held)),
        )
        for held in parts
    )
    return _compare(rounds, methods, options)


def predict(method: Method, graph: Graph, queries: Corpus) -> Iterator[Prediction]:
    """What `caption` would say of each query, beside its true terms."""
    spelling = dict(zip(queries.keys, queries.terms))
    names = [spelling.get(key, name) for key, name in zip(graph.corpus.keys, graph.corpus.terms)]
    for images in batches(range(len(queries)), BATCH):
        batch = queries.select(np.array(images))
        found = method.scores(batch if isinstance(method, Own) else graph.scale(batch))
        for image, scores in enumerate(found):
            truth = tuple(batch.tags_of(image))
            chosen = best(scores * graph.corpus.learned, max(TOP, len(truth))).tolist()
            yield Prediction(batch.ids[image], truth, tuple(names[term] for term in chosen))


def _compare(
    rounds: Iterable[tuple[Graph, Corpus, Training | None]],
    methods: Choices,
    options: MethodOptions,
) -> list[Evaluation]:
    asked = named_methods(methods)
    found: dict[str, list[Prediction]] = {name: [] for name in (*asked, FLOOR)}
    blind = set[str]()
    for graph, queries, training in rounds:
        graph = with_blobs(graph, built_in({n: asked.get(n, FLOOR) for n in found}), options)
        for name in list(found):
            try:
                if isinstance(choice := asked.get(name, FLOOR), str):
                    method = make_method(choice, graph, options)
                else:
                    assert training
                    method = Own(name, choice, training(), graph.corpus.keys)
                    if graph.weights.speak and not method.takes_attributes:
                        blind.add(name)
                found[name] += predict(method, graph, queries)
            except Unsuited as reason:
                del found[name]
                if not graph.corpus.terms or not found.keys() & asked:
                    raise
                log.warning(f"Left out: {reason}")
    for name in sorted(blind):
        log.warning(f"gcap also uses attributes, which {name} gets only with `takes_attributes`.")
    floor = measure(FLOOR, found[FLOOR])
    return [
        floor if name == FLOOR else measure(name, found[name], floor)
        for name in asked
        if name in found
    ]
