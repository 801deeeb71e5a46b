"""Captioning sources with any method, and measuring those captions."""

from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.evaluation import Evaluation, cross_validate, evaluate
from gcapdb.evaluation.holdout import images_to_test_with
from gcapdb.evaluation.report import write_report
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.methods import MethodOptions, make_method, method_names, missing_clusterings
from gcapdb.progress import log
from gcapdb.queries.inputs import Inputs, Picture
from gcapdb.ranking import Ranking, rank
from gcapdb.replica.lookup import file_of
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import with_stored_blobs
from gcapdb.sources import Source


def captions(
    inputs: Inputs, sources: Iterable[Source | Picture], name: str, options: MethodOptions, top: int
) -> Generator[Ranking, None, None]:
    names = method_names(name)
    if len(names) > 1:
        raise InputError("a caption comes from one method; evaluate compares several")
    graph = _graph_for(inputs.replica, names, options)
    method = make_method(names[0], graph, options)
    # The matrix is assembled on another core while the model loads and reads the images.
    with ThreadPoolExecutor(1) as aside:
        ready = aside.submit(graph.warm_up) if names == ["gcap"] else None
        for items in inputs.batches(graph, sources):
            queries = graph.scale(Corpus.of_items(items))
            if ready:
                ready.result()
            for id_, scores in zip(queries.ids, method.scores(queries)):
                yield rank(graph.corpus.terms, scores, top, id_)


def group_caption(
    inputs: Inputs, sources: Iterable[Source | Picture], exact: bool, top: int
) -> Ranking:
    graph = inputs.replica.tagged_graph()
    queries = graph.scale(Corpus.of_items(inputs.all(graph, sources)))
    (scores,) = graph.walk.scores(graph.attach(queries), exact=exact, together=True)
    return rank(graph.corpus.terms, scores, top, f"{len(queries)} images")


def evaluate_source(
    inputs: Inputs, source: Source, names: Sequence[str], options: MethodOptions
) -> tuple[list[Evaluation], dict[str | None, Path | None]]:
    """Also gives the test images' files, by id."""
    graph = _graph_for(inputs.replica, names, options)
    items = inputs.all(graph, [source])
    evaluations = evaluate(graph, Corpus.of_items(items), names, options, log.warning)
    return evaluations, {item.id: item.path for item in items}


def evaluate_held_out(
    replica: Replica,
    names: Sequence[str],
    options: MethodOptions,
    holdout: float | None,
    folds: int | None,
    seed: int,
) -> list[Evaluation]:
    graph = replica.tagged_graph()
    raw = replica.raw(graph, images_to_test_with(graph))
    with replica.progress.stage("Testing on held-out images"):
        return cross_validate(
            graph, raw, names, options, log.warning, holdout=holdout, folds=folds, seed=seed
        )


def report(
    replica: Replica,
    path: Path,
    evaluations: list[Evaluation],
    files: dict[str | None, Path | None],
) -> None:
    from gcapdb.media.draw import jpeg

    write_report(path, evaluations, lambda id_: jpeg(files.get(id_) or file_of(replica, id_)))


def _graph_for(replica: Replica, methods: Sequence[str], options: MethodOptions) -> Graph:
    """The graph, with the blobs that these methods need stored in it."""
    graph = replica.tagged_graph()
    clusterings = missing_clusterings(graph, methods, options)
    return with_stored_blobs(replica, clusterings) if clusterings else graph
