"""How good the stored tags are: the doubtful ones, a random check, and a report on both."""

import random
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.evaluation.report import write_page
from gcapdb.graph.corpus import FEW_EXAMPLES
from gcapdb.graph.graph import Graph
from gcapdb.graph.labels import ones
from gcapdb.graph.weights import vote_on_tagged
from gcapdb.images import SCENE
from gcapdb.progress import slices
from gcapdb.queries.calibration import require_enough_tags
from gcapdb.queries.suggest import Suggester
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import writing
from gcapdb.store.protocol import REJECTED, ImageRecord
from gcapdb.vocabulary import Lexicon, term_key

BATCH = 2_048
THRESHOLDS = np.arange(1, 20) / 20
WEAKEST = 15  # terms in a report


@dataclass(frozen=True)
class Doubt:
    """A tag, and the other images' vote for it, over that term's usual vote.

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

    def doubts(self, top: int) -> list[Doubt]:
        """The unreviewed tags and then people's, each with the least likely first."""
        found = _unreviewed(_shown(self.replica))
        found.sort(key=lambda doubt: doubt.confidence)
        if len(found) < top:
            try:
                found += _among_peoples(self.replica.tagged_graph(), top)
            except TooFewTags:
                if not found:
                    raise
        return found[:top]

    def draw(self, count: int) -> list[Doubt]:
        """Random unreviewed tags. They are noted, so that a report can tell them from any that a
        person picked out. What is left undecided of earlier draws is forgotten."""
        with writing(self.replica) as writer:
            images, now = _shown(self.replica), time.time_ns()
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
        for image in _shown(self.replica, every=True):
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

    def _tested(self, graph: Graph) -> dict[str, Any]:
        """What suggestions would have got right, and found, on tagged images that were held out."""
        try:
            calibration = self.suggester.calibration(graph)
        except TooFewTags:
            return {"images": 0}
        images, guesses, given = 0, list[tuple[float, str, bool]](), Counter[str]()
        for held in self.suggester.held_out(graph):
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


def _among_peoples(graph: Graph, top: int) -> list[Doubt]:
    """A tag that someone accepted has been looked at, and is left out."""
    require_enough_tags(corpus := graph.corpus)
    tags, votes = corpus.learned_tags.tocoo(), _kept_votes(graph)
    judged = np.flatnonzero(~np.isnan(votes) & (corpus.frequency[tags.col] > 1))
    images, terms, votes = tags.row[judged], tags.col[judged], votes[judged] + 1e-9
    # Against the term's own mean, or the list would be of terms that are hard to see anywhere.
    usual = np.bincount(terms, votes)[terms] / np.bincount(terms)[terms]
    chances, accepted = np.minimum(votes / usual, 1), corpus.marked("accepted")
    seen, shown, found = accepted.under(corpus.keys), dict(corpus.pairs[:, ::-1]), []
    for n in np.argsort(chances, kind="stable"):
        image, term = images[n], terms[n]
        if not (seen[image, term] or (image in shown and corpus.tags[shown[image], term])):
            found.append(Doubt(corpus.ids[image], corpus.terms[term], float(chances[n])))
        if len(found) == top:
            break
    return found


def _kept_votes(graph: Graph) -> np.ndarray:
    """For each learned tag. They are kept by its hash, so a decision costs only its own."""
    tags = graph.weights.tagged.tags.tocoo()
    hashes = graph.corpus.verdict_hashes[: tags.nnz]

    def every() -> np.ndarray:
        return np.stack([hashes, _votes(graph, np.unique(tags.row)).view(int)])

    known_hashes, known = graph.cache("votes", every, graph.corpus.verdict_hashes)
    by_hash = dict(zip(known_hashes.tolist(), known.view(float).tolist()))
    votes = np.array([by_hash.get(each, -1) for each in hashes.tolist()], float)
    if len(recent := np.unique(tags.row[votes < 0])):
        votes[np.isin(tags.row, recent)] = _votes(graph, recent)
    return votes


def _votes(graph: Graph, images: np.ndarray) -> np.ndarray:
    """For each tag of these tagged images, its share by the others, or NaN if none speaks."""
    tagged, found = graph.weights.tagged, []
    for own in (images[batch] for batch in slices(len(images), BATCH)):
        itself = ones(own, np.ones_like(own), tagged.tags.shape[0])
        asked, votes = vote_on_tagged(tagged, graph.names, own, itself)
        if graph.corpus.modality() != SCENE:  # with no vector for a whole image, it takes a walk
            votes = graph.walk.scores(graph.attach_stored(graph.corpus.core_images[own]))
            votes /= votes.max(axis=1, keepdims=True).clip(min=1e-30)
        mixture = graph.weights.mixture(asked, votes.sum(axis=1) > 0)
        votes = mixture.kept * votes + mixture.added
        votes[~votes.any(axis=1)] = np.nan
        # A burst does not vote for itself, but it defines a term that few other images have.
        votes[2 * (asked.hidden @ tagged.tags).toarray() - 1 > graph.corpus.frequency] = 1
        found.append(votes[tagged.tags[own].nonzero()])
    return np.concatenate(found)


def _shown(replica: Replica, *, every: bool = False) -> list[ImageRecord]:
    """The images with an unreviewed tag, or `every` one with a verdict. A pair is one photo."""
    corpus = replica.graph().corpus
    decided = (corpus.tags.sum(axis=1) > 0) | corpus.has("rejected")
    chosen = corpus.one_per_pair(corpus.has("unreviewed") | (decided & every))
    return sorted(replica.store.images(list(compress(corpus.ids, chosen))), key=lambda x: x.id)


def _unreviewed(images: Iterable[ImageRecord]) -> list[Doubt]:
    return [Doubt(image.id, *tag, True) for image in images for tag in image.unreviewed.items()]
