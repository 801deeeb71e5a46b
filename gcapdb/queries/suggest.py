"""Terms that images probably lack."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.evaluation.holdout import images_to_test_with
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.details import number_for
from gcapdb.graph.fit import needs_refit
from gcapdb.graph.graph import Graph
from gcapdb.graph.walk import TABLE_QUERIES
from gcapdb.progress import log, slices
from gcapdb.queries import calibration
from gcapdb.queries.calibration import Calibration, HeldOut
from gcapdb.queries.confidence import ConfidenceModel
from gcapdb.queries.relevance import TermPart, similarity_to
from gcapdb.queries.similar import Search
from gcapdb.ranking import Ranking, best, rank
from gcapdb.replica.reader import Replica

BATCH = 512
GROWTH = 1.3  # of the number of judged images, after which the calibration is fitted again


class Suggester:
    """Keeps its calibration while the tags stay much the same."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self._calibrating = threading.Lock()

    def suggest(
        self, graph: Graph, images: np.ndarray, top: int, floor: float, guess: bool
    ) -> Iterator[Ranking]:
        """For each image at these ascending positions; with a reason if there is nothing."""
        model, corpus = self._model(graph, guess), graph.corpus
        for part in slices(len(images), BATCH):
            batch = images[part]
            found = model(batch)
            uncalibrated = set(compress(corpus.terms, ~found.calibrated))
            for image, row, strange in zip(batch, found.values, found.strange):
                terms = rank(corpus.terms, np.where(row >= floor, row, 0), top, corpus.ids[image])
                yield replace(
                    terms,
                    uncalibrated=frozenset(uncalibrated.intersection(terms.ids)),
                    reason=None if terms else _reason(corpus, row, strange, model),
                )

    def prepare(self) -> None:
        """Does what the first suggestions would wait for: reading terms, compiling, calibrating."""
        graph = self.replica.graph()
        with self.replica.progress.stage("Preparing suggestions"):
            _ = graph.names
            if graph.corpus.terms:
                self._model(graph, guess=True)(np.arange(len(graph.corpus))[:TABLE_QUERIES])

    def candidates(
        self, graph: Graph, term: int, wanted: np.ndarray, top: int, floor: float
    ) -> Ranking:
        """Of the `wanted` images, those that most probably lack this term."""
        corpus, model = graph.corpus, self._model(graph, guess=True)
        undecided, tagged = wanted.copy(), corpus.images_with(term)
        for labels in corpus.all_tags, corpus.rejections:
            undecided[labels.having(corpus.keys[term])] = False
        undecided[corpus.pairs[:, 1]] = False
        if not model.calibration and corpus.learned[term] and len(tagged) and graph.spaces:
            # All links end at the same few images, and tell little apart.
            scores, calibrated = similarity_to(graph, tagged) * undecided, False
        else:
            near = Search(graph, [TermPart(graph, [term])], [1]).images(undecided, top)
            images, scores = np.sort(best(near, 2 * top + 20)), np.zeros(len(corpus))
            found = model(images)
            scores[images] = np.where(found.values[:, term] >= floor, found.values[:, term], 0)
            calibrated = found.calibrated[term]
        ranking = rank(corpus.ids, scores, top)
        return ranking if calibrated else replace(ranking, uncalibrated=frozenset(ranking.ids))

    def calibration(self, graph: Graph) -> Calibration:
        def test() -> np.ndarray:
            if needs_refit(graph.fit, graph.corpus, graph.settings):
                log.warning("Many tags have changed. Run add or rebuild for better suggestions.")
            return np.vstack([held.guesses() for held in self.held_out(graph)])

        def fit() -> np.ndarray:
            return calibration.calibrate(graph.cache("guesses", test, verdicts), graph)

        calibration.require_enough_tags(graph.corpus)
        verdicts = graph.corpus.verdict_hashes
        # The tests take long and age slowly. The fit is quick, and follows each few new verdicts.
        judged = len(calibration.judged_images(graph.corpus))
        step = number_for(int(np.log1p(judged / 10) / np.log(GROWTH)))
        with self._calibrating:
            return Calibration.of(graph.cache("calibration", fit, verdicts, np.array([step])))

    def _model(self, graph: Graph, guess: bool) -> ConfidenceModel:
        try:
            return ConfidenceModel(graph, self.calibration(graph), guess)
        except TooFewTags as error:
            if not (guess or graph.corpus.events.nnz or (graph.corpus.added.any() and graph.names)):
                raise
            if not guess and graph.corpus.core.any():
                log.warning(f"Only events and added terms are suggested: {error}")
            return ConfidenceModel(graph, None, guess)

    def held_out(self, graph: Graph) -> Iterator[HeldOut]:
        with self.replica.progress.stage("Testing on held-out images") as advance:
            raw = self.replica.raw(graph, images_to_test_with(graph))
            for held in calibration.hold_out(graph, raw):
                yield held
                advance(len(held.images))


def _reason(corpus: Corpus, row: np.ndarray, strange: bool, model: ConfidenceModel) -> str:
    if strange:
        return "it is unlike the tagged images. Tag it, or another of its kind"
    if row.max(initial=0) >= 0.01:
        term = corpus.terms[row.argmax()]
        return f"its likeliest term, {term!r}, has a confidence of {row.max():.0%}"
    if not model.calibration:
        return "too few images are tagged"
    return "it has, or you have rejected, every term that fits it"
