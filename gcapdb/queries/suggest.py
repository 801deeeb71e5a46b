"""Terms that images probably lack, and tags that they probably should not have."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.graph.corpus import Only
from gcapdb.graph.fit import Fit
from gcapdb.graph.graph import Graph
from gcapdb.queries.calibration import Calibration, HeldOut, Scores, hold_out, require_enough_tags
from gcapdb.queries.relevance import TermPart, likeness_to
from gcapdb.queries.similar import Search
from gcapdb.ranking import Ranking, best, rank
from gcapdb.replica.reader import Replica
from gcapdb.vocabulary import term_key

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
        """For the images at these ascending positions. Never a term that has a verdict there."""
        calibration = self._calibration_or_none(graph) if guess else self.calibration(graph)
        for ids, confidences in self._confidences(graph, images, calibration):
            for id_, row in zip(ids, confidences):
                found = rank(graph.corpus.terms, np.where(row >= floor, row, 0), top, id_)
                yield found if calibration else replace(found, uncalibrated=frozenset(found.ids))

    def candidates(self, graph: Graph, term: int, only: Only, top: int, floor: float) -> Ranking:
        """The images that most probably lack this term."""
        corpus, calibration = graph.corpus, self._calibration_or_none(graph)
        undecided = corpus.having(only)
        undecided[[*corpus.carriers(term), *corpus.rejecters.get(corpus.keys[term], [])]] = False
        if calibration is None:
            found = rank(corpus.ids, self._nearest(graph, term, undecided, top), top)
            return replace(found, uncalibrated=frozenset(found.ids))
        images = np.sort(best(TermPart(graph, [term]).images() * undecided, 2 * top + 50))
        scores = np.zeros(len(corpus))
        for ids, confidences in self._confidences(graph, images, calibration):
            scores[[corpus.position[id_] for id_ in ids]] = confidences[:, term]
        return rank(corpus.ids, np.where(scores >= floor, scores, 0), top)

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
        return [doubt for doubt in doubts if (doubt.image, doubt.term) in unchecked][:top]

    def _calibration_or_none(self, graph: Graph) -> Calibration | None:
        try:
            return self.calibration(graph)
        except TooFewTags:
            return None

    def _confidences(
        self, graph: Graph, images: np.ndarray, calibration: Calibration | None
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """Batches of ids, and their images × terms: probabilities, or else shares of the scores."""
        column = {key: n for n, key in enumerate(graph.corpus.keys)}
        for start in range(0, len(images), BATCH):
            queries, links = graph.as_queries(images[start : start + BATCH])
            scores = Scores.of(graph, queries, links)
            if calibration:
                pairs, confidence = scores.candidates(), np.zeros(scores.values.shape)
                confidence[pairs] = calibration(scores.features(*pairs))
                confidence[(scores.distance > calibration.distance_threshold) & ~queries.core] = 0
            else:
                confidence = scores.values / np.maximum(scores.values.sum(axis=1)[:, None], 1e-30)
            for image in self.replica.store.images(queries.ids):
                settled = [column[key] for key in map(term_key, image.verdicts) if key in column]
                confidence[queries.position[image.id], settled] = 0
            yield queries.ids, confidence

    def _nearest(self, graph: Graph, term: int, wanted: np.ndarray, top: int) -> np.ndarray:
        carriers = graph.corpus.carriers(term)
        if graph.spaces and len(carriers):  # all links end at a few images, and tell little apart
            return likeness_to(graph, carriers) * wanted
        return Search(graph, [TermPart(graph, [term])], [1]).images(wanted, top)

    def _judge(self, graph: Graph) -> np.ndarray:
        """A row for each tag that can be judged: its image, its term and its confidence."""
        features, tags, corpus = [], [], graph.corpus
        column = {name: n for n, name in enumerate(corpus.terms)}

        def noting_tags(held: HeldOut) -> HeldOut:
            # An image that links nowhere gives no evidence against its tags.
            images, terms = np.nonzero(held.truth & held.scores.values.any(axis=1, keepdims=True))
            features.append(held.scores.features(images, terms))
            for image, term in zip(images, terms):
                row = corpus.position.get(held.images[image], -1)
                tags.append((row, column.get(held.terms[term], -1)))
            return held

        calibration = Calibration.fit(map(noting_tags, self._hold_out(graph, every_image=True)))
        known = np.array(tags).min(axis=1) >= 0  # another client may have written meanwhile
        (images, terms), chance = np.array(tags)[known].T, calibration(np.vstack(features))[known]
        # Against the term's own mean, or the list would be of terms that are hard to see anywhere.
        usual = np.bincount(terms, chance)[terms] / np.bincount(terms)[terms]
        return np.column_stack([images, terms, np.minimum(chance / usual, 1)])

    def _hold_out(self, graph: Graph, *, every_image: bool) -> Iterator[HeldOut]:
        with self.replica.progress.stage("Testing on held-out images") as advance:
            for held in hold_out(self.replica.raw_corpus(), graph, every_image=every_image):
                yield held
                advance(len(held.images))


@dataclass(frozen=True, eq=False)
class _Stamp:
    """What a calibration or an audit was made for, without keeping that graph in memory."""

    fit: Fit
    tags: int

    @classmethod
    def of(cls, graph: Graph) -> "_Stamp":
        return cls(graph.fit, graph.corpus.tags.nnz)

    def holds_for(self, graph: Graph, drift: float) -> bool:
        return self.fit is graph.fit and abs(graph.corpus.tags.nnz - self.tags) <= drift * self.tags
