"""Captioning and evaluating sources with any method."""

import os
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gcapdb.errors import InputError
from gcapdb.methods import MethodOptions, make_method, method_names
from gcapdb.methods.gcap import Gcap
from gcapdb.progress import log
from gcapdb.queries.inputs import Skipped, corpus_of
from gcapdb.ranking import Ranking, rank
from gcapdb.replica.reader import read_corpus
from gcapdb.sources import ReadOptions, Source
from gcapdb.workspace import Workspace

if TYPE_CHECKING:
    from gcapdb.evaluation import Evaluation


class Captioner:
    def __init__(
        self,
        space: Workspace,
        method: MethodOptions,
        options: ReadOptions | None,
        skipped: Skipped | None,
    ) -> None:
        self.space, self.method, self.skipped = space, method, skipped
        self.options = options or ReadOptions()
        self._files: dict[str | None, Path | None] = {}

    def each(
        self, sources: Iterable[Source], name: str, top: int
    ) -> Generator[Ranking, None, None]:
        names = method_names(name)
        if len(names) > 1:
            raise InputError("a caption comes from one method; evaluate compares several")
        graph = self.space.graph_for(names, self.method)
        method = make_method(names[0], graph, self.method)
        asker = self.space.asker(graph, replace(self.options, keywords=False), self.skipped)
        # The matrix is assembled on another core while the model loads and reads the images.
        with ThreadPoolExecutor(1) as aside:
            ready = aside.submit(graph.warm_up) if names == ["gcap"] else None
            for items in asker.batches(sources):
                queries = graph.scale(corpus_of(items))
                if ready:
                    ready.result()
                for id_, scores in zip(queries.ids, method.scores(queries)):
                    yield rank(graph.corpus.terms, scores, top, id_)

    def together(self, sources: Iterable[Source], top: int) -> Ranking:
        graph = self.space.tagged_graph()
        items = self.space.asker(graph, replace(self.options, keywords=False), self.skipped).all(
            sources
        )
        scores = Gcap(graph, self.method.exact).group_scores(graph.scale(corpus_of(items)))
        return rank(graph.corpus.terms, scores, top, f"{len(items)} images")

    def evaluate(self, source: Source, names: Sequence[str]) -> "list[Evaluation]":
        from gcapdb.evaluation import evaluate

        graph = self.space.graph_for(names, self.method)
        items = self.space.asker(graph, self.options, self.skipped).all([source])
        self._files = {item.id: item.path for item in items}
        corpus = graph.corpus
        known = [corpus.position[item.id] for item in items if item.id in corpus.position]
        if seen := int(corpus.core[known].sum()):
            log.warning(
                f"{seen} of these images are tagged in the collection too, which flatters the "
                "figures. Leave out the source to test on held-out images."
            )
        return evaluate(graph, corpus_of(items), names, self.method, log.warning)

    def cross_validate(
        self, names: Sequence[str], holdout: float | None, folds: int | None, seed: int
    ) -> "list[Evaluation]":
        from gcapdb.evaluation import cross_validate

        space, settings = self.space, self.space.tagged_graph().settings
        raw = space.replica.consistently(lambda _: read_corpus(space.store, settings))
        with space.progress.stage("Testing on held-out images"):
            return cross_validate(
                raw,
                settings,
                names,
                self.method,
                log.warning,
                holdout=holdout,
                folds=folds,
                seed=seed,
            )

    def report(self, path: str | os.PathLike[str], evaluations: "list[Evaluation]") -> None:
        from gcapdb.evaluation.report import write_report
        from gcapdb.media.draw import jpeg

        write_report(
            Path(path),
            evaluations,
            lambda id_: jpeg(self._files.get(id_) or self.space.file_of(id_)),
        )
