"""Terms that images probably lack, and tags that they probably should not have."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.graph.corpus import Corpus, Only
from gcapdb.graph.fit import Fit
from gcapdb.graph.graph import Graph
from gcapdb.progress import log
from gcapdb.queries.calibration import Calibration, HeldOut, hold_out, require_enough_tags
from gcapdb.queries.confidence import Estimator
from gcapdb.queries.relevance import TermPart, likeness_to
from gcapdb.queries.similar import Search
from gcapdb.ranking import Ranking, best, rank
from gcapdb.replica.reader import Replica

BATCH = 512
DRIFT = 0.1  # the share by which the number of tags may move before images are held out again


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
        self._calibration: tuple[_Stamp, Calibration | TooFewTags] | None = None
        self._doubts: tuple[_Stamp, set[tuple[str, str]], list[Doubt]] | None = None
        self._calibrating, self._auditing = threading.Lock(), threading.Lock()

    def suggest(
        self, graph: Graph, images: np.ndarray, top: int, floor: float, guess: bool
    ) -> Iterator[Ranking]:
        """For each image at these ascending positions; with a reason if there is nothing."""
        estimate, corpus = self._estimator(graph, guess), graph.corpus
        for start in range(0, len(images), BATCH):
            batch = images[start : start + BATCH]
            found = estimate(batch)
            uncalibrated = set(compress(corpus.terms, ~found.calibrated))
            for image, row, familiarity in zip(batch, found.values, found.familiarity):
                terms = rank(corpus.terms, np.where(row >= floor, row, 0), top, corpus.ids[image])
                yield replace(
                    terms,
                    uncalibrated=frozenset(uncalibrated.intersection(terms.ids)),
                    reason=None if terms else _reason(corpus, row, familiarity, estimate),
                )

    def candidates(self, graph: Graph, term: int, only: Only, top: int, floor: float) -> Ranking:
        """The images that most probably lack this term."""
        corpus, estimate = graph.corpus, self._estimator(graph, guess=True)
        undecided, carriers = corpus.having(only), corpus.carriers(term)
        undecided[[*carriers, *corpus.rejecters.get(corpus.keys[term], [])]] = False
        undecided[corpus.pairs[:, 1]] = False
        if not estimate.calibration and corpus.learned[term] and len(carriers) and graph.spaces:
            # All links end at the same few images, and tell little apart.
            scores, calibrated = likeness_to(graph, carriers) * undecided, False
        else:
            near = Search(graph, [TermPart(graph, [term])], [1]).images(undecided, top)
            images, scores = np.sort(best(near, 2 * top + 20)), np.zeros(len(corpus))
            found = estimate(images)
            scores[images] = np.where(found.values[:, term] >= floor, found.values[:, term], 0)
            calibrated = found.calibrated[term]
        ranking = rank(corpus.ids, scores, top)
        return ranking if calibrated else replace(ranking, uncalibrated=frozenset(ranking.ids))

    def calibration(self, graph: Graph) -> Calibration:
        def fit() -> np.ndarray:
            return Calibration.fit(self._hold_out(graph, every_image=False)).to_array()

        require_enough_tags(graph.corpus)
        with self._calibrating:
            stamp, found = self._calibration or (None, None)
            drift = DRIFT if isinstance(found, Calibration) else 0
            if not (stamp and found and stamp.holds_for(graph, drift)):
                try:
                    found = Calibration.from_array(graph.cache("calibration", fit))
                except TooFewTags as error:
                    found = TooFewTags(str(error))
                self._calibration = _Stamp.of(graph), found
        if isinstance(found, TooFewTags):
            raise TooFewTags(str(found))
        return found

    def audit(self, graph: Graph, top: int) -> list[Doubt]:
        """Least likely first. A tag that someone accepted has been looked at, and is left out."""
        require_enough_tags(graph.corpus)
        unchecked = {
            (image.id, term)
            for image in self.replica.store.images()
            for term, verdict in image.verdicts.items()
            if verdict in ("file", "user")
        }
        with self._auditing:
            stamp, judged, doubts = self._doubts or (None, set(), [])
            if not (stamp and stamp.holds_for(graph, DRIFT) and unchecked <= judged):
                rows = graph.cache("audit", lambda: self._judge(graph))
                ids, terms = graph.corpus.ids, graph.corpus.terms
                doubts = [Doubt(ids[int(i)], terms[int(t)], x) for i, t, x in rows.tolist()]
                doubts.sort(key=lambda doubt: doubt.confidence)
                self._doubts = _Stamp.of(graph), unchecked, doubts
        ids = graph.corpus.ids
        shown = {ids[second]: ids[first] for first, second in graph.corpus.pairs}
        listed = (doubt for doubt in doubts if (doubt.image, doubt.term) in unchecked)
        return [d for d in listed if (shown.get(d.image), d.term) not in unchecked][:top]

    def _estimator(self, graph: Graph, guess: bool) -> Estimator:
        try:
            return Estimator(graph, self.calibration(graph), guess)
        except TooFewTags as error:
            added = any(record.added for record in graph.corpus.vocabulary.values())
            if not (guess or graph.corpus.events.nnz or (added and graph.names)):
                raise
            if not guess and graph.corpus.core.any():
                log.warning(f"Only events and added terms are suggested: {error}")
            return Estimator(graph, None, guess)

    def _judge(self, graph: Graph) -> np.ndarray:
        """A row for each tag that can be judged: its image, its term and its confidence."""
        features, contexts, tags, corpus = [], [], [], graph.corpus
        column = {name: n for n, name in enumerate(corpus.terms)}

        def noting_tags(held: HeldOut) -> HeldOut:
            # An image that links nowhere gives no evidence against its tags.
            linked = held.scores.values.any(axis=1, keepdims=True)
            images, terms = np.nonzero(held.tagged & linked & held.scores.values.any(axis=0))
            features.append(held.scores.features(images, terms))
            contexts.append(held.scores.in_context[images])
            for image, term in zip(images, terms):
                row = corpus.position.get(held.images[image], -1)
                tags.append((row, column.get(held.terms[term], -1)))
            return held

        calibration = Calibration.fit(map(noting_tags, self._hold_out(graph, every_image=True)))
        known = np.array(tags).min(axis=1) >= 0  # another client may have written meanwhile
        chance = calibration(np.vstack(features), np.concatenate(contexts))[known]
        images, terms = np.array(tags)[known].T
        # Against the term's own mean, or the list would be of terms that are hard to see anywhere.
        usual = np.bincount(terms, chance)[terms] / np.bincount(terms)[terms]
        return np.column_stack([images, terms, np.minimum(chance / usual, 1)])

    def _hold_out(self, graph: Graph, *, every_image: bool) -> Iterator[HeldOut]:
        with self.replica.progress.stage("Testing on held-out images") as advance:
            for held in hold_out(graph, self.replica.raw_corpus(), every_image=every_image):
                yield held
                advance(len(held.images))


def _reason(corpus: Corpus, row: np.ndarray, familiarity: float, estimate: Estimator) -> str:
    if familiarity < 0.5:
        return "it is unlike the tagged images. Tag it, or another of its kind"
    if row.max(initial=0) >= 0.01:
        term = corpus.terms[row.argmax()]
        return f"its likeliest term, {term!r}, has a confidence of {row.max():.0%}"
    if not estimate.calibration:
        return "too few images are tagged"
    return "it has, or you have rejected, every term that fits it"


@dataclass(frozen=True, eq=False)
class _Stamp:
    """What a calibration or an audit was made for, without keeping that graph in memory."""

    fit: Fit
    tags: int  # those that are learned, and the rejections

    @classmethod
    def of(cls, graph: Graph) -> "_Stamp":
        return cls(
            graph.fit,
            graph.corpus.learned_tags.nnz + sum(map(len, graph.corpus.rejecters.values())),
        )

    def holds_for(self, graph: Graph, drift: float) -> bool:
        return self.fit is graph.fit and abs(self.of(graph).tags - self.tags) <= drift * self.tags
