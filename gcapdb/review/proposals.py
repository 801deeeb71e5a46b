"""Terms for some images, and images for a term."""

from collections.abc import Sequence

import numpy as np

from gcapdb.graph.corpus import Only
from gcapdb.graph.graph import Graph
from gcapdb.queries.calibration import CANDIDATES, FEWEST_IMAGES, TooFewTags
from gcapdb.queries.similar import Search, Start
from gcapdb.ranking import rank
from gcapdb.review.likeness import look_alikes, too_few_to_walk
from gcapdb.review.tiles import Json, tiles
from gcapdb.vocabulary import find_term, term_key
from gcapdb.workspace import Workspace

SHOWN = 5
FLOOR = 0.03

Confidences = dict[str, dict[str, float]]  # by image and term, best first


class Proposer:
    """A confidence of None marks a guess from a collection too small to calibrate."""

    def __init__(self) -> None:
        self._too_few_at = -1  # the number of tags at which calibration last failed

    def cards(self, space: Workspace, graph: Graph, ids: Sequence[str]) -> Json:
        found = self._confidences(space, graph, ids, SHOWN)
        cards = tiles(space.store, ids)
        guesses = _guesses(graph, cards) if found is None else {}
        for card in cards:
            terms = (guesses if found is None else found).get(card["id"], {})
            card["suggestions"] = [{"term": t, "confidence": c} for t, c in terms.items()]
        return {"calibrated": found is not None, "tiles": cards}

    def candidates(self, space: Workspace, graph: Graph, term: str, only: Only, top: int) -> Json:
        corpus = graph.corpus
        number = find_term(term, corpus.keys)
        name, search = corpus.terms[number], Search(graph, Start(terms=[number]))
        # Apart, since images that are tagged already would crowd out the others.
        kinds: list[Only] = [only] if only else ["untagged", "tagged"]
        lists = [_undecided(space, search, number, kind, top + 1) for kind in kinds]
        ids = [id_ for each in lists for id_ in each[:top]]
        found = self._confidences(space, graph, ids, CANDIDATES)
        if found is None:
            likely, more = {}, any(len(each) > top for each in lists)
        else:
            likely = {id_: terms[name] for id_, terms in found.items() if name in terms}
            # The walk's order is only roughly that of confidence, so a list's whole tail decides.
            more = any(likely.keys() & each[top * 3 // 4 :] for each in lists if len(each) > top)
            ids = sorted(likely, key=lambda id_: -likely[id_])
        shown = tiles(space.store, ids, [{"confidence": likely.get(id_)} for id_ in ids])
        return {"term": name, "calibrated": found is not None, "more": more, "tiles": shown}

    def _confidences(
        self, space: Workspace, graph: Graph, ids: Sequence[str], top: int
    ) -> Confidences | None:
        corpus = graph.corpus
        # Either way the suggester would read every vector before it gave up.
        if corpus.core.sum() < FEWEST_IMAGES or corpus.tags.nnz == self._too_few_at:
            return None
        try:
            rankings = space.suggester.suggest(graph, _positions(graph, ids), top, FLOOR)
            return {ranking.image or "": dict(ranking.entries) for ranking in rankings}
        except TooFewTags:
            self._too_few_at = corpus.tags.nnz
            return None


def _guesses(graph: Graph, cards: list[Json]) -> dict[str, dict[str, None]]:
    corpus, images = graph.corpus, _positions(graph, [card["id"] for card in cards])
    if not (corpus.terms and len(images)):
        return {}
    settled = {card["id"]: {term_key(term) for term, _ in card["verdicts"]} for card in cards}
    guesses = {}
    for image, scores in zip(images, graph.walk.by_pushes(graph.attach_stored(images))):
        id_ = corpus.ids[image]
        scores[scores < FLOOR * scores.max()] = 0
        scores[[key in settled[id_] for key in corpus.keys]] = 0
        guesses[id_] = dict.fromkeys(rank(corpus.terms, scores, SHOWN).ids)
    return guesses


def _undecided(space: Workspace, search: Search, term: int, only: Only, top: int) -> list[str]:
    """The images nearest to a term that have no verdict on it."""
    key, reach = search.corpus.keys[term], 2 * top
    if only == "tagged":
        reach += int(search.corpus.frequency[term])
    while True:
        ids = _nearest(search, term, only, reach)
        settled = {i.id for i in space.store.images(ids) if key in map(term_key, i.verdicts)}
        if len(ids) < reach or len(ids) - len(settled) >= top:
            return [id_ for id_ in ids if id_ not in settled][:top]
        reach *= 2


def _nearest(search: Search, term: int, only: Only, top: int) -> list[str]:
    if too_few_to_walk(search.graph):
        carriers = np.sort(search.corpus.tags[:, [term]].nonzero()[0])
        return look_alikes(search.corpus, carriers, None, only)[:top]
    return search.images(top, only).ids


def _positions(graph: Graph, ids: Sequence[str]) -> np.ndarray:
    position = graph.corpus.position
    return np.array(sorted({position[id_] for id_ in ids if id_ in position}), int)
