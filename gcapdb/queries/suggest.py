"""Terms that images probably lack, and tags that they probably should not have."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gcapdb.graph.graph import Graph
from gcapdb.progress import Progress
from gcapdb.queries.calibration import Calibration, Guesses, Lessons, Trial, trials
from gcapdb.ranking import Ranking, rank
from gcapdb.replica.reader import Replica, read_corpus
from gcapdb.vocabulary import term_key

BATCH = 512
DRIFT = 0.1  # the share by which the number of tags may move before trials are run again


@dataclass(frozen=True)
class Doubt:
    """A tag, and its probability by a graph without its image, over that term's usual one."""

    image: str
    term: str
    confidence: float


class Suggester:
    def __init__(self, replica: Replica, progress: Progress) -> None:
        self.replica = replica
        self.progress = progress
        self._calibration: tuple[Graph, Calibration] | None = None
        self._doubts: tuple[Graph, list[Doubt]] | None = None

    def suggest(
        self, graph: Graph, images: np.ndarray, top: int, floor: float
    ) -> Iterator[Ranking]:
        """For the images at these ascending positions. Never a term that has a verdict there."""
        calibration, corpus = self.calibration(graph), graph.corpus
        column = {key: n for n, key in enumerate(corpus.keys)}
        for start in range(0, len(images), BATCH):
            queries, links = graph.as_queries(images[start : start + BATCH])
            guesses = Guesses.about(graph, queries, links)
            pairs = guesses.candidates()
            confidence = np.zeros_like(guesses.scores)
            confidence[pairs] = calibration(guesses.clues(*pairs))
            confidence[(guesses.strangeness > calibration.horizon) & ~queries.core] = 0
            confidence[confidence < floor] = 0
            for image in self.replica.store.images(queries.ids):
                settled = [column[key] for key in map(term_key, image.verdicts) if key in column]
                confidence[queries.position[image.id], settled] = 0
            yield from (
                rank(corpus.terms, row, top, id_) for id_, row in zip(queries.ids, confidence)
            )

    def calibration(self, graph: Graph) -> Calibration:
        def learn() -> np.ndarray:
            lessons = Lessons()
            for trial in self._trials(graph, every_image=False):
                lessons.add(trial)
            return lessons.calibration().to_array()

        if self._calibration is None or _drifted(self._calibration[0], graph):
            array = graph.shelf("calibration", learn)
            self._calibration = graph, Calibration.from_array(array)
        return self._calibration[1]

    def audit(self, graph: Graph, top: int, *, reuse: bool = False) -> list[Doubt]:
        """Least likely first. A tag that someone accepted has been looked at, and is left out.

        With `reuse`, an earlier revision's judgement serves until the tags have drifted.
        """
        if not (reuse and self._doubts and not _drifted(self._doubts[0], graph)):
            rows = graph.shelf("audit", lambda: self._judge(graph))
            ids, terms = graph.corpus.ids, graph.corpus.terms
            doubts = [Doubt(ids[int(i)], terms[int(t)], x) for i, t, x in rows.tolist()]
            self._doubts = graph, sorted(doubts, key=lambda doubt: doubt.confidence)
        assert self._doubts
        standing = {
            (image.id, term)
            for image in self.replica.store.images()
            for term, verdict in image.verdicts.items()
            if verdict in ("file", "user")
        }
        return [doubt for doubt in self._doubts[1] if (doubt.image, doubt.term) in standing][:top]

    def _judge(self, graph: Graph) -> np.ndarray:
        """A row for each tag that can be judged: its image, its term and its confidence."""
        lessons, clues, tags, corpus = Lessons(), [], [], graph.corpus
        column = {name: n for n, name in enumerate(corpus.terms)}
        for trial in self._trials(graph, every_image=True):
            lessons.add(trial)
            # An image that links nowhere gives no evidence against its tags.
            images, terms = np.nonzero(
                trial.truth & trial.guesses.scores.any(axis=1, keepdims=True)
            )
            clues.append(trial.guesses.clues(images, terms))
            for image, term in zip(images, terms):
                tags.append(
                    (
                        corpus.position.get(trial.images[image], -1),
                        column.get(trial.terms[term], -1),
                    )
                )
        chance = lessons.calibration()(np.concatenate(clues))
        known = np.array(tags).min(axis=1) >= 0  # another client may have written meanwhile
        (images, terms), chance = np.array(tags)[known].T, chance[known]
        # Against the term's own mean, or the list would be of terms that are hard to see anywhere.
        usual = np.bincount(terms, chance)[terms] / np.bincount(terms)[terms]
        return np.column_stack([images, terms, np.minimum(chance / usual, 1)])

    def _trials(self, graph: Graph, *, every_image: bool) -> Iterator[Trial]:
        with self.progress.stage("Testing on held-out images") as advance:
            raw = self.replica.consistently(
                lambda _: read_corpus(self.replica.store, graph.settings)
            )
            for trial in trials(raw, graph, every_image=every_image):
                yield trial
                advance(len(trial.images))


def _drifted(then: Graph, now: Graph) -> bool:
    tags = then.corpus.tags.nnz
    return then.fit is not now.fit or abs(now.corpus.tags.nnz - tags) > DRIFT * tags
