"""Terms that images probably lack, and tags that they probably should not have."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.evaluation.holdout import images_to_test_with
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import needs_refit
from gcapdb.graph.graph import Graph
from gcapdb.progress import log, slices
from gcapdb.queries.calibration import (
    Calibration,
    HeldOut,
    hold_out,
    require_enough_tags,
)
from gcapdb.queries.confidence import ConfidenceModel
from gcapdb.queries.relevance import TermPart, similarity_to
from gcapdb.queries.similar import Search
from gcapdb.ranking import Ranking, best, rank
from gcapdb.replica.cache import are_close, tally
from gcapdb.replica.reader import Replica

BATCH = 512


@dataclass(frozen=True)
class Doubt:
    """A tag, and its probability by a graph without its image, over that term's usual one."""

    image: str
    term: str
    confidence: float


class Suggester:
    """Keeps its calibration and its audit while the tags stay much the same."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self._doubts: tuple[_Stamp, set[tuple[str, str]], list[Doubt]] | None = None
        self._calibrating, self._auditing = threading.Lock(), threading.Lock()

    def suggest(
        self, graph: Graph, images: np.ndarray, top: int, floor: float, guess: bool
    ) -> Iterator[Ranking]:
        """For each image at these ascending positions; with a reason if there is nothing."""
        model, corpus = self._model(graph, guess), graph.corpus
        for part in slices(len(images), BATCH):
            batch = images[part]
            found = model(batch)
            uncalibrated = set(compress(corpus.terms, ~found.calibrated))
            for image, row, familiarity in zip(batch, found.values, found.familiarity):
                terms = rank(corpus.terms, np.where(row >= floor, row, 0), top, corpus.ids[image])
                yield replace(
                    terms,
                    uncalibrated=frozenset(uncalibrated.intersection(terms.ids)),
                    reason=None if terms else _reason(corpus, row, familiarity, model),
                )

    def candidates(
        self, graph: Graph, term: int, wanted: np.ndarray, top: int, floor: float
    ) -> Ranking:
        """Of the `wanted` images, those that most probably lack this term."""
        corpus, model = graph.corpus, self._model(graph, guess=True)
        undecided, tagged = wanted.copy(), corpus.images_with(term)
        undecided[tagged] = undecided[corpus.rejected_on(term)] = False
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
        def fit() -> np.ndarray:
            if needs_refit(graph.fit, graph.corpus, graph.settings):
                log.warning("Many tags have changed. Run add or rebuild for better suggestions.")
            return Calibration.fit(self._hold_out(graph, every_image=False)).to_array()

        require_enough_tags(graph.corpus)
        with self._calibrating:
            verdicts = graph.corpus.verdict_hashes
            return Calibration.from_array(graph.cache("calibration", fit, verdicts))

    def audit(self, graph: Graph, top: int) -> list[Doubt]:
        """Least likely first. A tag that someone accepted has been looked at, and is left out."""
        require_enough_tags(graph.corpus)
        ids = graph.corpus.ids
        unchecked = {
            (image.id, term)
            for image in self.replica.store.images(
                [ids[image] for image in graph.corpus.core_images]
            )
            for term, verdict in image.verdicts.items()
            if verdict in ("file", "user")
        }
        with self._auditing:
            stamp, judged, doubts = self._doubts or (None, set(), [])
            if not (stamp and stamp.holds_for(graph) and unchecked <= judged):
                rows = graph.cache("audit", lambda: self._judge(graph))
                terms = graph.corpus.terms
                doubts = [Doubt(ids[int(i)], terms[int(t)], x) for i, t, x in rows.tolist()]
                doubts.sort(key=lambda doubt: doubt.confidence)
                self._doubts = _Stamp.of(graph), unchecked, doubts
        shown = {ids[second]: ids[first] for first, second in graph.corpus.pairs}
        listed = (doubt for doubt in doubts if (doubt.image, doubt.term) in unchecked)
        return [d for d in listed if (shown.get(d.image), d.term) not in unchecked][:top]

    def _model(self, graph: Graph, guess: bool) -> ConfidenceModel:
        try:
            return ConfidenceModel(graph, self.calibration(graph), guess)
        except TooFewTags as error:
            if not (guess or graph.corpus.events.nnz or (graph.corpus.added.any() and graph.names)):
                raise
            if not guess and graph.corpus.core.any():
                log.warning(f"Only events and added terms are suggested: {error}")
            return ConfidenceModel(graph, None, guess)

    def _judge(self, graph: Graph) -> np.ndarray:
        """A row for each tag that can be judged: its image, its term and its confidence."""
        features, tags, corpus = [], [], graph.corpus
        column = {name: n for n, name in enumerate(corpus.terms)}

        def noting_tags(held: HeldOut) -> HeldOut:
            # An image that links nowhere gives no evidence against its tags.
            linked = held.scores.values.any(axis=1, keepdims=True)
            images, terms = np.nonzero(held.tagged & linked & held.scores.values.any(axis=0))
            features.append(held.scores.features(images, terms))
            for image, term in zip(images, terms):
                tags.append((corpus.position[held.images[image]], column[held.terms[term]]))
            return held

        calibration = Calibration.fit(map(noting_tags, self._hold_out(graph, every_image=True)))
        chance = calibration(np.vstack(features))
        images, terms = np.array(tags).T
        # Against the term's own mean, or the list would be of terms that are hard to see anywhere.
        usual = np.bincount(terms, chance)[terms] / np.bincount(terms)[terms]
        return np.column_stack([images, terms, np.minimum(chance / usual, 1)])

    def _hold_out(self, graph: Graph, *, every_image: bool) -> Iterator[HeldOut]:
        with self.replica.progress.stage("Testing on held-out images") as advance:
            raw = self.replica.raw(graph, images_to_test_with(graph))
            for held in hold_out(graph, raw, every_image=every_image):
                yield held
                advance(len(held.images))


def _reason(corpus: Corpus, row: np.ndarray, familiarity: float, model: ConfidenceModel) -> str:
    if familiarity < 0.5:
        return "it is unlike the tagged images. Tag it, or another of its kind"
    if row.max(initial=0) >= 0.01:
        term = corpus.terms[row.argmax()]
        return f"its likeliest term, {term!r}, has a confidence of {row.max():.0%}"
    if not model.calibration:
        return "too few images are tagged"
    return "it has, or you have rejected, every term that fits it"


@dataclass(frozen=True, eq=False)
class _Stamp:
    """What an audit was made for, without keeping that graph in memory."""

    fitted: list[tuple[int, int]]
    verdicts: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "_Stamp":
        fitted = [(each.core, each.total) for each in graph.fit.values()]
        return cls(fitted, tally(graph.corpus.verdict_hashes))

    def holds_for(self, graph: Graph) -> bool:
        now = self.of(graph)
        return now.fitted == self.fitted and are_close(self.verdicts, now.verdicts)
