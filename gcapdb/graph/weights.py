"""How much each attribute counts for each term, learnt from the tags.

A walk that is after a term leaves the image by an attribute with the chance `weight · reach`.
Otherwise it tries the attribute before, and in the end the vectors. So each attribute in turn moves
the term's share by `weight · (yes - reach · share)`. Least squares finds that weight, by predicting
tagged images from the others: first for all terms, from a shipped weight, and from there for each.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from gcapdb.blas import one_thread
from gcapdb.graph import attributes
from gcapdb.graph.attributes import TAGS, VECTORS, Asked, Attribute, Tagged
from gcapdb.graph.corpus import sample
from gcapdb.graph.details import SHOOT, number_for
from gcapdb.graph.labels import ones
from gcapdb.graph.names import Names
from gcapdb.graph.walk import ArrayCache
from gcapdb.images import SCENE, TIME
from gcapdb.settings import Settings

# Where learning starts, here and for the calibration. benchmarks/shipped.py fits it.
SHIPPED = json.loads(Path(__file__).with_name("shipped.json").read_text("utf-8"))

EXAMPLES = 1_000  # tagged images that are predicted
NEIGHBOURS = 30  # tagged images that vote by their vectors
SHARPNESS = 5.0  # of that vote
BURST = 0.25  # of the squared distance to the last neighbour, within which frames of a burst lie
SHIPPED_PULL, OVERALL_PULL = 5.0, 2.0  # in tags: the belief in the weight that a fit starts from
NEGLIGIBLE = 0.05  # an attribute with less weight overall must save a term one whole error
LEAST = 1e-3  # the weight that an attribute keeps for an image with no vectors


@dataclass(frozen=True, eq=False)
class Mixture:
    """Images × terms: a term's share is `kept` times what the vectors give, and `added`."""

    kept: np.ndarray
    added: np.ndarray
    factors: list[tuple[Attribute, np.ndarray]]  # by which each one's `yes` went into `added`
    implied: np.ndarray  # the part that comes by the image's own tags


@dataclass(frozen=True, eq=False)
class Weights:
    tagged: Tagged
    settings: Settings
    names: Names | None
    cache: ArrayCache

    @cached_property
    def attributes(self) -> list[Attribute]:
        """Those whose weight the user has set come last, where no other can overrule them."""
        how, chosen = self.settings.attributes, self.settings.weights
        if how == "none" and not chosen:
            return []
        built_in = {SHOOT, TIME, TAGS, *self.tagged.corpus.details.from_files}
        others = {*built_in, *self.tagged.modalities}  # those are in the paper's walk already
        return [
            each
            for each in sorted(self.tagged.attributes(), key=lambda each: each.name in chosen)
            if how == "learned"
            or each.name in chosen
            or (how == "equal" and each.name not in others)
        ]

    @property
    def speak(self) -> bool:
        """Whether a new image may get more than its vectors give it."""
        corpus, others = self.tagged.corpus, any(x.kind != "tags" for x in self.attributes)
        return bool(corpus.events.nnz or len(corpus.partly_tagged) or others)

    def mixture(self, asked: Asked, linked: np.ndarray) -> Mixture:
        """`linked` is false where an image's vectors lead nowhere."""
        corpus, parts = self.tagged.corpus, list[tuple[Attribute, np.ndarray]]()
        shape = asked.given.shape
        if len(corpus.partly_tagged):
            parts.append((attributes.Partly(self.tagged), corpus.learned))
        for column, attribute in enumerate(self.attributes):
            if attribute.kind != "tags" or asked.given.nnz:
                weight = self._by_term[:, column]
                if not linked.all() and attribute.name not in self.settings.weights:
                    weight = np.maximum(weight, LEAST * ~linked[:, None])
                parts.append((attribute, weight * corpus.learned))
        parts += [(attributes.Events(corpus), np.ones(1))] if corpus.events.nnz else []
        kept, (added, implied), factors = np.ones(shape), np.zeros((2, *shape)), []
        for attribute, weight in reversed(parts):
            if weight.any():
                yes, reach = attribute.votes(asked)
                factors.append((attribute, kept * weight))
                added += kept * weight * yes
                implied += kept * weight * yes * (attribute.kind == "tags")
                kept *= 1 - weight * reach
        if not linked.all():  # then the walks that the vectors would take start again
            total = np.where(linked[:, None] | (kept == 1) | ~corpus.learned, 1, 1 - kept)
            added, factors = added / total, [(each, x / total) for each, x in factors]
        return Mixture(kept, added, factors, implied)

    @property
    def overall(self) -> list[float]:
        """For each of `attributes`, its weight for a term of which nothing more is known."""
        return self._table[1, 1:].tolist()

    @cached_property
    def of_facets(self) -> np.ndarray:
        """For each facet's value its attribute's overall weight, or 0 if no walk passes it."""
        corpus = self.tagged.corpus
        overall = {
            each.name: self.settings.weights.get(each.name, max(self.overall[column], LEAST))
            for column, each in enumerate(self.attributes)
            if each.kind == "category"
        }
        weights = np.array([overall.get(name, 0) for name, _ in corpus.facets.values], np.float32)
        return weights * (corpus.facets.take(corpus.core_images).counts > 0)

    def shares(self) -> dict[str, float]:
        """By attribute, its part in the scores of tagged images, largest first."""
        if not len(self.tagged.corpus.core_images):
            return {}
        found = {VECTORS: float(self._table[0, 0])}
        for attribute, share in zip(self.attributes, self._table[0, 1:].tolist()):
            found[attribute.name] = found.get(attribute.name, 0) + share
        total = sum(found.values())
        ordered = sorted(found, key=lambda name: -found[name])
        return {name: found[name] / total for name in ordered} if total else {VECTORS: 1.0}

    @cached_property
    def _by_term(self) -> np.ndarray:
        """Terms × attributes. A term that came after they were learnt has the overall weights."""
        if self.settings.attributes != "learned":
            return np.tile(self._start, (len(self.tagged.corpus.terms), 1))
        row = {number: row for row, number in enumerate(self._table[2:, 0].tolist(), 2)}
        return self._table[[row.get(number, 1) for number in self._term_numbers], 1:]

    @cached_property
    def _term_numbers(self) -> list[int]:
        return [number_for(key) >> 11 for key in self.tagged.corpus.keys]  # a float can hold these

    @cached_property
    def _start(self) -> list[float]:
        if self.settings.attributes == "learned":
            usual = [SHIPPED["weights"][each.kind] for each in self.attributes]
        else:  # the nth takes as much as each before it keeps
            names = list(dict.fromkeys(each.name for each in self.attributes))
            usual = [1 / (names.index(each.name) + 2) for each in self.attributes]
        return [self.settings.weights.get(each.name, x) for each, x in zip(self.attributes, usual)]

    @cached_property
    def _table(self) -> np.ndarray:
        """A row of shares, one of overall weights, and one for each term, after its number."""
        which = number_for(*(f"{each.kind} {each.name}" for each in self.attributes))
        verdicts = self.tagged.corpus.verdict_hashes
        return self.cache("weights", self._learn, np.array([which]), verdicts)

    @one_thread()
    def _learn(self) -> np.ndarray:
        tagged = self.tagged
        own = sample(sample(np.arange(tagged.tags.shape[0]), attributes.CANDIDATES), EXAMPLES)
        # Every third is asked as if its shoot were new, and each has about half of its tags.
        anew = sparse.diags_array(np.float32(np.arange(len(own)) % 3 == 0))
        hidden = ones(own, np.ones_like(own), tagged.tags.shape[0])
        hidden = (hidden + anew @ tagged.shoots[own] @ tagged.shoots.T).sign()
        untold, shares = vote_on_tagged(tagged, self.names, own, hidden)
        truth = tagged.tags[own].toarray()
        given = truth * (np.random.default_rng(0).random(truth.shape) < 0.5)
        asked = replace(untold, given=sparse.csr_array(given))
        known = tagged.tags.sum(axis=0) > (asked.hidden @ tagged.tags).toarray()
        # Drawn towards each term's share of all images, or noise would earn a weight by doing so.
        step = (tagged.rates - shares) * known
        shares += _fitted(step, truth - shares, 0)[0] * step
        columns, parts = [[0, *self._term_numbers]], [shares.sum(axis=0)]
        for attribute, start in zip(self.attributes, self._start):
            # Only its own layer is told an image's tags, since it alone keeps a term from itself.
            yes, reach = attribute.votes(asked if attribute.kind == "tags" else untold)
            step, weights = yes - reach * shares, np.full(len(tagged.rates) + 1, start)
            if (
                self.settings.attributes == "learned"
                and attribute.name not in self.settings.weights
            ):
                weights = _fitted(step * known, truth - shares, start)
            # For each term, the part that comes by this attribute is taken from all before it.
            before, added = np.maximum(shares.sum(axis=0), 1e-30), weights[1:] * yes.sum(axis=0)
            shares += weights[1:] * step
            parts = [
                *(part * (shares.sum(axis=0) - added).clip(min=0) / before for part in parts),
                added,
            ]
            columns.append(weights.tolist())
        return np.vstack([np.sum(parts, axis=1), np.transpose(columns)])


def _fitted(steps: np.ndarray, errors: np.ndarray, start: float) -> np.ndarray:
    """The weight from 0 to 1 by which the steps best mend the errors: overall, then by term."""
    products, squares = (steps * errors).sum(axis=0), np.square(steps).sum(axis=0)
    overall = ((products.sum() + SHIPPED_PULL * start) / (squares.sum() + SHIPPED_PULL)).clip(0, 1)
    by_term = ((products + OVERALL_PULL * overall) / (squares + OVERALL_PULL)).clip(0, 1)
    if overall < NEGLIGIBLE:
        overall, by_term = 0, by_term * (by_term**2 * squares >= 1)
    return np.append(overall, by_term)


def vote_on_tagged(
    tagged: Tagged, names: Names | None, own: np.ndarray, hidden: sparse.csr_array
) -> tuple[Asked, np.ndarray]:
    """What their vectors say of these tagged images, whose own bursts are then `hidden` too.

    The walk itself would flatter the vectors, since these very tags have guided its links. So a
    vote of the nearest by unguided vectors stands in for it.
    """
    corpus, tags = tagged.corpus, tagged.tags
    images, (voters, their_points) = corpus.core_images[own], tagged.voters
    points = tagged.vectors(corpus, images, corpus.modality())
    votes = np.zeros((len(own), tags.shape[1]), np.float32)
    asked = Asked(corpus.select(images), hidden, sparse.csr_array(votes))
    if not (len(rows := np.flatnonzero(~np.isnan(points[:, 0]))) and len(voters)):
        return asked, votes

    count = min(NEIGHBOURS + np.diff(hidden.indptr).max(), len(voters))
    links = their_points.nearest(points[rows], int(count))
    squares, near = np.square(links.distance), links.near
    seen = asked.visible(rows, voters[near], NEIGHBOURS)
    places = rows[seen.nonzero()[0]], voters[near[seen]]
    frames = (squares <= BURST * (squares * seen).max(axis=1, keepdims=True))[seen]
    frames &= abs(tags[own[places[0]]] - tags[places[1]]).sum(axis=1) == 0
    hidden = hidden + sparse.csr_array((frames, places), hidden.shape)
    weights = np.exp(-SHARPNESS * squares[seen].clip(max=15)) * ~frames
    weights /= np.maximum(np.bincount(places[0], weights)[places[0]], 1e-37)
    votes += (sparse.csr_array((weights, places), hidden.shape) @ tags).toarray()
    if names and (scenes := asked.queries.layers.get(SCENE)) and scenes.joint is not None:
        total = votes.sum(axis=1, keepdims=True)  # as in the walk, names take their part of it
        votes[scenes.images] += replace(scenes, values=names.shares(scenes.joint[:])).means()
        votes *= total / np.maximum(votes.sum(axis=1, keepdims=True), 1e-30)
    return replace(asked, hidden=hidden), votes
