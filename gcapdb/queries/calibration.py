"""From scores to probabilities, learnt on tagged images that were held out of the graph.

People type only some of an image's true terms, so a missing tag is not a no. The model is
`P(typed) = c · P(right)`, with P(right) a logistic function of the scores, and c the share of true
terms that get typed. The hit rate at which the surest guesses level off gives c (Elkan and Noto,
2008). Where tags are thin, c varies: it is high for an image with many tags, or with little in it.

An accepted or rejected term is a true label, and so is every term on a reviewed image: c is one.

The fit starts from shipped weights, and leaves them as far as the collection gives it reason to.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gcapdb.blas import one_thread
from gcapdb.errors import TooFewTags
from gcapdb.evaluation.holdout import graph_without, near_duplicates, split
from gcapdb.graph.attributes import Asked
from gcapdb.graph.corpus import Corpus, Mark, sample
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.weights import SHIPPED
from gcapdb.images import SCENE
from gcapdb.limits import FEWEST_TAGGED
from gcapdb.progress import counted

ENOUGH_IMAGES = 800
FOLDS = 5
JUDGED_IMAGES = 200
RIGHT_PER_WRONG = 10
MARKS: tuple[Mark, ...] = "accepted", "rejected", "unreviewed"
ANEW = 2  # one in this many shoots is held out whole
CANDIDATES = 25  # terms for each image; the rest are too unlikely to matter
THIN = 0.8  # below this mean c, tags are thin
TYPED_PRIOR = 1.0  # guesses' worth of belief that every true term is typed
RIDGE = 0.3
TAKING_OVER = 30  # held-out images, with which a fit may leave the shipped weights twice as far
FARTHEST = 1.5  # of distances, in units of the vectors' spread; unrelated images lie √2 apart


@dataclass(frozen=True, eq=False)
class Scores:
    """A graph's evidence on images. Arrays are images × terms."""

    values: np.ndarray  # the walk's
    votes: np.ndarray
    by_attributes: np.ndarray  # the part of the walk that left by them, and not by the vectors
    attributed: np.ndarray  # the part of each score that came by them
    implied: np.ndarray  # the part of each vote that came by the image's own tags
    names: np.ndarray  # the log of the factor by which the name raises the odds
    frequency: np.ndarray  # for each term, the share of tagged images that have it
    distance: np.ndarray  # for each image, to the nearest tagged one

    @classmethod
    def of(cls, graph: Graph, asked: Asked, links: Mapping[str, Links]) -> "Scores":
        corpus, queries = graph.corpus, asked.queries
        walked = graph.walked(asked, graph.attach(queries, links))
        values = walked.values.astype(np.float64) * (corpus.learned & (corpus.frequency > 0))
        names = np.zeros(values.shape)
        if graph.names and (scenes := queries.layers.get(SCENE)) and scenes.joint is not None:
            names[scenes.images] = scenes.maxima(graph.names.evidence(scenes.joint[:]))
        # An image's own tags tell which other terms it has, but not that it has more of them.
        votes, mixture = walked.votes, walked.mixture
        untold = (votes - mixture.implied) / (1 - mixture.implied).clip(min=1e-6)
        return cls(
            values,
            _summing_like(untold, votes),
            1 - mixture.kept,
            mixture.added / (votes + 1e-30),
            mixture.implied,
            names,
            np.maximum(corpus.frequency, 1) / max(len(corpus.core_images), 1),
            nearest_distances(graph, queries, links),
        )

    def as_among(self, whole: Corpus, part: Corpus) -> "Scores":
        """From the graph of a `part` of the tagged images, as the `whole` might have given them.

        A held-out image's own terms are the ones that have just lost an example. With few examples
        that would teach doubt of the right term, so each term gets one back.
        """
        counts = whole.frequency[np.searchsorted(whole.keys, part.keys)].clip(min=1)
        factors = np.minimum(counts, part.frequency + 1) / part.frequency.clip(min=1)
        votes = _summing_like(self.votes, self.votes * factors)
        frequency, values = counts / len(whole.core_images), self.values * factors
        return replace(self, values=values, votes=votes.clip(max=1), frequency=frequency)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The (image, term) pairs worth a probability."""
        count = min(CANDIDATES, self.values.shape[1])
        terms = np.argpartition(-self.values, count - 1, axis=1)[:, :count].ravel()
        images = np.repeat(np.arange(len(self.values)), count)
        scored = self.values[images, terms] > 0
        return images[scored], terms[scored]

    def features(self, images: np.ndarray, terms: np.ndarray) -> np.ndarray:
        score, vote, tiny = self.values[images, terms], self.votes[images, terms], 1e-300
        of_best = score / (self.values.max(axis=1)[images] + tiny)
        of_all = score / (self.values.sum(axis=1)[images] + tiny)
        logs = np.log([of_best + 1e-5, of_all + 1e-6, vote + 0.01, self.frequency[terms]])
        name, away = self.names[images, terms].clip(-8, 8), self.by_attributes[images, terms]
        lead = np.log((score + tiny) / (self._rivals(images, score) + tiny)).clip(-3, 3)
        far = self.distance[images].clip(max=FARTHEST)
        return np.column_stack([of_best, of_all, vote, *logs, name, away, lead, far, far * 0 + 1])

    def _rivals(self, images: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The score that each must beat, to be among as many terms as the linked images have."""
        ordered = np.pad(-np.sort(-self.values, axis=1), ((0, 0), (0, 1)))
        counts = self.votes.sum(axis=1).round().clip(1, self.values.shape[1]).astype(int)[images]
        last_in, first_out = ordered[images, counts - 1], ordered[images, counts]
        return np.where(scores >= last_in, first_out, last_in)


def _summing_like(model: np.ndarray, votes: np.ndarray) -> np.ndarray:
    return votes * (model.sum(axis=1) / votes.sum(axis=1).clip(min=1e-30))[:, None]


class Guesses(NamedTuple):
    """A row for each candidate of held-out images."""

    features: np.ndarray
    sizes: np.ndarray  # the logs of its image's count of tags, and of the terms that its vote spans
    tagged: np.ndarray
    judged: np.ndarray
    fair: np.ndarray  # false if its image's terms all left the graph with it
    distance: np.ndarray  # its image's, in the first of that one's rows; else NaN

    @classmethod
    def of(cls, table: np.ndarray) -> "Guesses":
        features, rest = np.hsplit(table, [len(SHIPPED["calibration"])])
        *sizes, tagged, judged, fair, distance = rest.T
        return cls(features, np.transpose(sizes), tagged > 0, judged > 0, fair > 0, distance)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The scores of images by a graph that has not seen their tags, beside their verdicts."""

    images: list[str]
    terms: list[str]
    scores: Scores
    tagged: np.ndarray
    judged: np.ndarray  # where someone has said yes or no

    @classmethod
    def of(
        cls,
        graph: Graph,
        queries: Corpus,
        links: Mapping[str, Links],
        stored: np.ndarray | None = None,
    ) -> "HeldOut":
        tagged, accepted, rejected, unreviewed = (
            labels.under(graph.corpus.keys).toarray() > 0
            for labels in (queries.labels, *map(queries.marked, MARKS))
        )
        judged = accepted | rejected | queries.has("reviewed")[:, None] & ~unreviewed
        scores = Scores.of(graph, graph.asked(queries, stored), links)
        tagged &= graph.corpus.learned
        return cls(queries.ids, graph.corpus.terms, scores, tagged, judged)

    def guesses(self) -> np.ndarray:
        """As a table, with the columns of `Guesses`."""
        (images, terms), votes = self.scores.candidates(), self.scores.votes
        spanned = votes.sum(axis=1) ** 2 / np.maximum(np.square(votes).sum(axis=1), 1e-12)
        sizes = np.log(np.column_stack([self.tagged.sum(axis=1), spanned]).clip(min=1))
        distance = np.where(np.diff(images, prepend=-1), self.scores.distance[images], np.nan)
        tagged, judged = self.tagged[images, terms], self.judged[images, terms]
        verdicts = tagged, judged, judged | (self.tagged.sum(axis=1)[images] > 0)
        features = self.scores.features(images, terms)
        return np.column_stack([features, sizes[images], *verdicts, distance])


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logistic regression on the scores' features."""

    weights: np.ndarray  # of the features
    distances: np.ndarray  # of the held-out images, ascending

    @classmethod
    def of(cls, fitted: np.ndarray) -> "Calibration":
        return cls(*np.split(fitted, [len(SHIPPED["calibration"])]))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return expit(features @ self.weights)


def calibrate(held_out: np.ndarray, graph: Graph) -> np.ndarray:
    """A calibration's fields in one array: from these guesses, and the verdicts that they lack."""
    guesses = Guesses.of(held_out)
    distances = np.sort(guesses.distance[~np.isnan(guesses.distance)])
    guesses = Guesses.of(np.vstack([held_out[guesses.fair], *_verdicts(graph)]))
    return np.append(_fit(guesses), distances if len(distances) else 0)


def judged_images(corpus: Corpus) -> np.ndarray:
    """Those with a verdict on a suggestion, unless `hold_out` is sure to test them."""
    judged = corpus.has("accepted", "rejected", "reviewed")
    return np.flatnonzero(judged & ~(corpus.core & (len(corpus.core_images) <= ENOUGH_IMAGES)))


def _verdicts(graph: Graph) -> Iterator[np.ndarray]:
    """Guesses that people have judged, each scored as if its image were new."""
    if len(images := sample(judged_images(graph.corpus), JUDGED_IMAGES)):
        rows = HeldOut.of(graph, *graph.as_queries(images), images).guesses()
        guesses = Guesses.of(rows)
        wrong, right = (np.flatnonzero(guesses.judged & (guesses.tagged == x)) for x in (0, 1))
        # Someone who accepts what is right and passes over the rest proves nothing by it.
        yield rows[np.append(wrong, sample(right, RIGHT_PER_WRONG * len(wrong)))]


def require_enough_tags(corpus: Corpus) -> None:
    tagged, terms = len(corpus.core_images), np.count_nonzero(corpus.learned * corpus.frequency)
    if tagged < FEWEST_TAGGED or terms < 2:
        raise TooFewTags(
            f"too few tags to calibrate: it takes {FEWEST_TAGGED} tagged images and 2 terms, "
            f"not {counted(tagged)} and {counted(int(terms), 'term')}. A caption needs fewer."
        )


def hold_out(model: Graph, raw: Corpus) -> Iterator[HeldOut]:
    """Fold by fold, until every image has been scored, or enough to calibrate on."""
    groups, done = near_duplicates(model), 0
    whole = model.weights.tagged.shoots[:, ::ANEW].tocoo()  # asked about as next week's will be
    groups[whole.row] = len(model.corpus) + whole.col
    for held in split(raw.core_images, groups, folds=FOLDS):
        graph, held = graph_without(held, raw, model), sample(held, 2 * ENOUGH_IMAGES)
        for part in np.array_split(held, -(-len(held) // ENOUGH_IMAGES)):
            queries = graph.scale(raw.select(part))
            found = HeldOut.of(graph, queries, graph.neighbours(queries))
            yield replace(found, scores=found.scores.as_among(raw, graph.corpus))
        done += len(held)
        if done >= ENOUGH_IMAGES:
            return


def nearest_distances(graph: Graph, queries: Corpus, links: Mapping[str, Links]) -> np.ndarray:
    """To the nearest tagged image. Unguided, since guidance draws any subject to a known one."""
    distances, modality = np.zeros(len(queries)), graph.corpus.modality()
    if modality and modality in links:
        layer, near = queries.layers[modality], links[modality].near[:, :3]
        unguided, vectors = graph.fit[modality].scaling.unguided, graph.spaces[modality].vectors
        own = layer.values[:]
        gaps = [np.linalg.norm(unguided(vectors[rows] - own), axis=1) for rows in near.T]
        nearest = np.nan_to_num(np.where(near.T == NOBODY, np.inf, gaps).min(axis=0), posinf=0)
        if not graph.fit[modality].scaling.unit:
            nearest /= np.sqrt(graph.variances[modality])
        distances[layer.images] = replace(layer, values=nearest[:, None]).means()[:, 0]
    return distances


def _fit(guesses: Guesses) -> np.ndarray:
    """The weights of P(right)."""
    if not guesses.tagged.any():
        return np.array(SHIPPED["calibration"])
    weights, typed = _most_likely(guesses)
    if typed > THIN:  # then an image with few tags has few true terms, and the guesses were wrong
        weights, _ = _most_likely(guesses._replace(sizes=guesses.sizes[:, :0]))
    return weights


@one_thread()
def _most_likely(guesses: Guesses) -> tuple[np.ndarray, float]:
    """The weights of P(right), and the mean of c, which is a logistic function of the sizes."""
    from scipy.optimize import minimize

    features, sizes, tagged, judged, *_ = guesses
    # The parameters are steps from the shipped weights, in units of how far those may be off.
    start, steps = np.array(SHIPPED["calibration"]), np.array(SHIPPED["steps"])
    # Thin tags say so little of the steepness that a fixed belief would hold it down for good.
    steps = steps * (1 + np.count_nonzero(~np.isnan(guesses.distance)) / TAKING_OVER)
    shipped, features = features @ start, features @ steps
    sizes, count = np.column_stack([sizes, np.ones(len(sizes))]), len(start)
    # Platt's softened targets, so that a few images that are all right do not give certainty.
    target = np.where(tagged, 1 - 1 / (tagged.sum() + 2), 1 / ((~tagged).sum() + 2))
    ridge = np.concatenate([np.ones(count), np.full(sizes.shape[1] - 1, RIDGE), [0]])

    def chances(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right = expit(shipped + features @ parameters[:count]).clip(1e-12, 1 - 1e-12)
        return right, np.where(judged, 1, expit(sizes @ parameters[count:]).clip(min=1e-12))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        right, typed = chances(parameters)
        seen, prior = typed * right, TYPED_PRIOR / len(target)
        likelihood = target @ np.log(seen) + (1 - target) @ np.log1p(-seen)
        value = -likelihood - prior * np.log(typed).sum()
        slope = (seen - target) / (1 - seen)  # of the loss, by the log of `seen`
        by_right, by_typed = slope * (1 - right), (slope - prior) * (1 - typed)
        gradient = np.append(by_right @ features, by_typed @ sizes)
        return value + ridge @ parameters**2 / 2, gradient + ridge * parameters

    found = minimize(loss, np.append(np.zeros(len(ridge) - 1), 1), jac=True, method="L-BFGS-B").x
    right, typed = chances(found)
    return start + steps @ found[:count], float(np.average(typed, weights=right * ~judged + 1e-300))
