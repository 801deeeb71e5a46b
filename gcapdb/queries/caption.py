"""Captioning sources with any method, and measuring those captions."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import TypeAlias

import numpy as np

from gcapdb.errors import InputError
from gcapdb.evaluation import Evaluation, cross_validate, evaluate
from gcapdb.evaluation.holdout import images_to_test_with
from gcapdb.evaluation.report import write_report
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.images import Item, Pixels
from gcapdb.media.draw import jpeg
from gcapdb.methods import (
    Choice,
    MethodOptions,
    built_in,
    make_method,
    missing_clustering,
    named_methods,
)
from gcapdb.queries.inputs import Inputs, Picture
from gcapdb.ranking import Ranking, rank
from gcapdb.replica.lookup import file_of
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import with_stored_blobs
from gcapdb.sources import Source

Pictures: TypeAlias = "Mapping[str | None, Pixels | None]"  # by id


def captions(
    inputs: Inputs, sources: Iterable[Source | Picture], name: str, options: MethodOptions, top: int
) -> Generator[Ranking, None, None]:
    name = one_method(name)
    graph = graph_for(inputs.replica, [name], options)
    given = replace(inputs, files_first=True).batches(graph, sources)
    for ids, scores in scored(graph, given, name, options):
        for id_, row in zip(ids, scores):
            yield rank(graph.corpus.terms, row, top, id_)


def scored(
    graph: Graph, batches: Iterable[np.ndarray | list[Item]], name: str, options: MethodOptions
) -> Iterator[tuple[list[str], np.ndarray]]:
    """For each batch of stored or of new images, their ids, and images × terms."""
    method = make_method(name, graph, options)
    # The matrix is assembled on another core while the model loads and reads the images.
    with ThreadPoolExecutor(1) as aside:
        ready = aside.submit(graph.warm_up) if name == "gcap" else None
        for batch in batches:
            if ready:
                ready.result()
            if isinstance(batch, list):
                queries = graph.scale(Corpus.of_items(batch))
                yield queries.ids, method.scores(queries)
                continue
            images, order = np.unique(batch, return_inverse=True)
            if name == "gcap":
                queries, links = graph.as_queries(images)
                asked, attached = graph.asked(queries, images), graph.attach(queries, links)
                scores = graph.walked(asked, attached, exact=options.exact).values
            else:
                scores = method.scores(graph.corpus.select(images))
            yield [graph.corpus.ids[image] for image in batch], scores[order]


def group_caption(
    inputs: Inputs, sources: Iterable[Source | Picture], exact: bool, top: int
) -> Ranking:
    graph, options = inputs.replica.tagged_graph(), MethodOptions(exact)
    given = replace(inputs, files_first=True).batches(graph, sources)
    # With attributes, each image has its own mixture of walks, and so its own scores.
    if graph.weights.speak and (each := [x for _, x in scored(graph, given, "gcap", options)]):
        scores = np.vstack(each)
        return rank(graph.corpus.terms, scores.mean(axis=0), top, f"{len(scores)} images")
    parts = [
        graph.attach(graph.scale(Corpus.of_items(batch)))
        if isinstance(batch, list)
        else graph.attach_stored(np.unique(batch))
        for batch in given
    ]
    if not parts:
        raise InputError("no usable image was given")
    query = reduce(Attachment.joined, parts)
    scores = graph.walk.together(query, exact=exact)
    return rank(graph.corpus.terms, scores, top, f"{query.images} images")


def evaluate_source(
    inputs: Inputs, source: Source, methods: Mapping[str, Choice], options: MethodOptions
) -> tuple[list[Evaluation], Pictures]:
    """Also gives the test images' pictures."""
    graph = graph_for(inputs.replica, built_in(methods), options)
    items = inputs.all(graph, [source])
    training = partial(inputs.replica.raw, graph, graph.corpus.core_images)
    evaluations = evaluate(graph, Corpus.of_items(items), methods, options, training)
    return evaluations, {item.id: item.path or item.pixels for item in items}


def evaluate_held_out(
    replica: Replica,
    methods: Mapping[str, Choice],
    options: MethodOptions,
    holdout: float | None,
    folds: int | None,
    seed: int,
) -> list[Evaluation]:
    graph = replica.tagged_graph()
    raw = replica.raw(graph, images_to_test_with(graph))
    with replica.progress.stage("Testing on held-out images"):
        return cross_validate(graph, raw, methods, options, holdout=holdout, folds=folds, seed=seed)


def report(replica: Replica, path: Path, evaluations: list[Evaluation], files: Pictures) -> None:
    write_report(path, evaluations, lambda id_: jpeg(files.get(id_) or file_of(replica, id_)))


def one_method(spec: str) -> str:
    methods = named_methods(spec)
    if len(methods) > 1 or not (names := built_in(methods)):
        raise InputError(
            "a caption comes from one built-in method; evaluate compares several, and your own"
        )
    return names[0]


def graph_for(replica: Replica, methods: Sequence[str], options: MethodOptions) -> Graph:
    """The graph, with the blobs that these methods need stored in it."""
    graph = replica.tagged_graph()
    clustering = missing_clustering(graph, methods, options)
    return with_stored_blobs(replica, clustering) if clustering else graph
