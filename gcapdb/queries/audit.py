"""How good the stored tags are: the doubtful ones, a random check, and a report on both."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.evaluation.report import write_page
from gcapdb.graph.corpus import FEW_EXAMPLES, Mark
from gcapdb.graph.graph import Graph
from gcapdb.progress import slices
from gcapdb.queries.calibration import HeldOut
from gcapdb.queries.suggest import BATCH, Suggester
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import writing
from gcapdb.store.protocol import REJECTED, ImageRecord
from gcapdb.vocabulary import Lexicon, term_key

THRESHOLDS = np.arange(1, 20) / 20
WEAKEST = 15  # terms in a report


@dataclass(frozen=True)
class Doubt:
    """A tag, and its probability by a graph without its image, over that term's usual one.

    For an `unreviewed` tag, it is the confidence with which that was accepted.
    """

    image: str
    term: str
    confidence: float
    unreviewed: bool = False


@dataclass(frozen=True)
class Report:
    """Of the `checked` random draws, the share that was `right`, with its 95% interval."""

    unreviewed: int
    checked: int
    right: float | None
    low: float
    high: float
    waiting: int  # draws that nobody has decided on yet


class Auditor:
    def __init__(self, suggester: Suggester) -> None:
        self.suggester, self.replica = suggester, suggester.replica
        self._auditing = threading.Lock()

    def doubts(self, top: int) -> list[Doubt]:
        """The unreviewed tags and then people's, each with the least likely first."""
        found = _unreviewed(_shown(self.replica, "unreviewed"))
        found.sort(key=lambda doubt: doubt.confidence)
        if len(found) < top:
            try:
                found += self._among_peoples(self.replica.tagged_graph(), top)
            except TooFewTags:
                if not found:
                    raise
        return found[:top]

    def draw(self, count: int) -> list[Doubt]:
        """Random unreviewed tags. They are noted, so that a report can tell them from any that a
        person picked out. What is left undecided of earlier draws is forgotten."""
        with writing(self.replica) as writer:
            images, now = _shown(self.replica, "unreviewed"), time.time_ns()
            every, changed = _unreviewed(images), []
            drawn = random.sample(every, min(count, len(every)))
            chosen = {(doubt.image, term_key(doubt.term)) for doubt in drawn}
            for image in images:
                times = {key: x for key, x in image.drawn.items() if key not in image.confidences}
                times |= {key: now for key in image.confidences if (image.id, key) in chosen}
                changed += [replace(image, drawn=times)] if times != image.drawn else []
            writer.put(changed)
        return drawn

    def report(self, html: Path | None) -> Report:
        """Draws from before the last wholesale accept could not hit its tags, and do not count."""
        from scipy.stats import binomtest

        lexicon, origins = Lexicon(self.replica.store.terms()), Counter[str]()
        latest, draws = 0, list[tuple[int, bool | None]]()
        for image in _shown(self.replica):
            unreviewed = image.unreviewed
            origins.update({**image.verdicts, **dict.fromkeys(unreviewed, "unreviewed")}.values())
            latest = max([latest, *(image.decided.get(term_key(x), 0) for x in unreviewed)])
            for key, when in image.drawn.items():
                if verdict := image.verdicts.get(name := lexicon.term(key)):
                    draws.append((when, None if name in unreviewed else verdict != REJECTED))
        answers = Counter(answer for when, answer in draws if when > latest)
        checked, right, low, high = answers[True] + answers[False], None, 0.0, 1.0
        if checked:
            right = answers[True] / checked
            low, high = map(float, binomtest(answers[True], checked).proportion_ci())
        found = Report(origins["unreviewed"], checked, right, low, high, answers[None])
        if html:
            facts = {"report": found, "origins": origins, "date": date.today()}
            write_page(html, "quality.html", **facts, **self._tested(self.replica.graph()))
        return found

    def _among_peoples(self, graph: Graph, top: int) -> list[Doubt]:
        """A tag that someone accepted has been looked at, and is left out."""
        corpus, tags = graph.corpus, graph.corpus.learned_tags.tocoo()
        chances = self._chances(graph)
        judged = np.flatnonzero(~np.isnan(chances))
        images, terms, chances = tags.row[judged], tags.col[judged], chances[judged]
        # Against the term's own mean, or the list would be of terms that are hard to see anywhere.
        usual = np.bincount(terms, chances)[terms] / np.bincount(terms)[terms]
        chances, accepted = np.minimum(chances / usual, 1), corpus.marked("accepted")
        seen, shown, found = accepted.under(corpus.keys), dict(corpus.pairs[:, ::-1]), []
        for n in np.argsort(chances, kind="stable"):
            image, term = images[n], terms[n]
            if not (seen[image, term] or (image in shown and corpus.tags[shown[image], term])):
                found.append(Doubt(corpus.ids[image], corpus.terms[term], float(chances[n])))
            if len(found) == top:
                break
        return found

    def _chances(self, graph: Graph) -> np.ndarray:
        """For each learned tag, its probability, or NaN if nothing speaks for it or against it."""
        corpus, calibration = graph.corpus, self.suggester.calibration(graph)
        hashes = corpus.verdict_hashes[: corpus.learned_tags.nnz]

        def judge(batches: Iterable[HeldOut]) -> np.ndarray:
            entries, chances = corpus.learned_tags.astype(int), np.full(len(hashes) + 1, np.nan)
            entries.data = np.arange(1, len(chances))
            for held in batches:
                linked = held.scores.values.any(axis=1, keepdims=True)
                pairs = np.nonzero(held.tagged & linked & held.scores.values.any(axis=0))
                images = np.array([corpus.position[id_] for id_ in held.images])[pairs[0]]
                terms = np.searchsorted(corpus.keys, list(map(term_key, held.terms)))[pairs[1]]
                if len(images):
                    chances[entries[images, terms]] = calibration(held.scores.features(*pairs))
            return np.column_stack([hashes.view(float), chances[1:]])

        with self._auditing:
            every = partial(judge, self.suggester.held_out(graph, every_image=True))
            known = graph.cache("audit", every, corpus.verdict_hashes)
        by_hash = dict(zip(known[:, 0].copy().view(int).tolist(), known[:, 1].tolist()))
        chances = np.array([by_hash.get(each, -1) for each in hashes.tolist()], float)
        # The few tags that have come since are judged without building the graph again.
        recent = np.unique(corpus.learned_tags.tocoo().row[chances < 0])
        parts = (recent[part] for part in slices(len(recent), BATCH))
        later = judge(HeldOut.of(graph, *graph.as_queries(part), part) for part in parts)
        return np.where(chances < 0, later[:, 1], chances)

    def _tested(self, graph: Graph) -> dict[str, Any]:
        """What suggestions would have got right, and found, on tagged images that were held out."""
        try:
            calibration = self.suggester.calibration(graph)
        except TooFewTags:
            return {"images": 0}
        images, guesses, given = 0, list[tuple[float, str, bool]](), Counter[str]()
        for held in self.suggester.held_out(graph, every_image=False):
            images, pairs = images + len(held.images), held.scores.candidates()
            chances, terms = calibration(held.scores.features(*pairs)), np.array(held.terms, object)
            guesses += zip(chances.tolist(), terms[pairs[1]], held.tagged[pairs].tolist())
            given.update(terms[held.tagged.nonzero()[1]])
        curve = [
            (floor, sum(hits) / len(hits), sum(hits) / max(given.total(), 1))
            for floor in THRESHOLDS
            if (hits := [hit for chance, _, hit in guesses if chance >= floor])
        ]
        offered = Counter((term, hit) for chance, term, hit in guesses if chance >= 0.5)
        rows = [(x, n, offered[x, True], offered[x, False]) for x, n in given.most_common()]
        rows = [row for row in rows if row[1] >= FEW_EXAMPLES]
        rows.sort(key=lambda row: 2 * row[2] / sum(row[1:]))  # by F1
        return {"images": images, "curve": curve, "weakest": rows[:WEAKEST]}


def _shown(replica: Replica, mark: Mark | None = None) -> list[ImageRecord]:
    """The images with this mark, or all. A RAW+JPEG pair is one photo."""
    corpus = replica.graph().corpus
    chosen = corpus.one_per_pair(corpus.has(mark) if mark else corpus.having(None))
    return sorted(replica.store.images(list(compress(corpus.ids, chosen))), key=lambda x: x.id)


def _unreviewed(images: Iterable[ImageRecord]) -> list[Doubt]:
    return [Doubt(image.id, *tag, True) for image in images for tag in image.unreviewed.items()]
