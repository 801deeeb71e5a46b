"""From scores to probabilities, learnt on tagged images that were held out of the graph.

People type only some of an image's true terms, so a missing tag is not a no. The model is
`P(typed) = c · P(right)`, with P(right) a logistic function of the scores, and c the share of true
terms that get typed. The hit rate at which the surest guesses level off gives c (Elkan and Noto,
2008). Where tags are thin, c varies: it is high for an image with many tags, or with little in it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from gcapdb.blas import one_thread
from gcapdb.errors import TooFewTags
from gcapdb.evaluation.holdout import graph_without, held_out_rounds
from gcapdb.graph.corpus import Corpus, sample
from gcapdb.graph.details import number_for
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY, Links
from gcapdb.images import SCENE
from gcapdb.limits import FEWEST_TAGGED

ENOUGH_IMAGES = 800
FOLDS = 5
CANDIDATES = 25  # terms for each image; the rest are too unlikely to matter
FEWEST_HITS = 10
THIN = 0.8  # below this mean c, tags are thin
TYPED_PRIOR = 1.0  # guesses' worth of belief that every true term is typed
RIDGE = 0.3
WAY_OUT = "Tag more, or ask for a caption, which gives plain scores."


@dataclass(frozen=True, eq=False)
class Scores:
    """A graph's evidence on images, without their own tags. Arrays are images × terms."""

    values: np.ndarray  # the walk's
    votes: np.ndarray
    names: np.ndarray  # the log of the factor by which the name raises the odds
    frequency: np.ndarray  # for each term, the share of tagged images that have it
    distance: np.ndarray  # for each image, to the nearest tagged one
    in_context: np.ndarray  # for each image, whether it shares a facet's value with tagged ones

    @classmethod
    def of(
        cls, graph: Graph, queries: Corpus, links: Mapping[str, Links], *, facets: bool = True
    ) -> "Scores":
        corpus, attached = graph.corpus, graph.attach(queries, links, facets=facets)
        in_use = corpus.learned & (corpus.frequency > 0)
        values = graph.walk.scores(attached).astype(np.float64) * in_use
        names = np.zeros(values.shape)
        if graph.names and (scenes := queries.layers.get(SCENE)) and scenes.joint is not None:
            names[scenes.owner] = graph.names.evidence(scenes.joint[:])
        to_facets = attached.links[:, graph.matrix.facet_node[graph.matrix.facet_node != NOBODY]]
        return cls(
            values,
            graph.matrix.votes(attached),
            names,
            np.maximum(corpus.frequency, 1) / max(len(corpus.core_images), 1),
            nearest_distances(graph, queries, links),
            attached.to_regions @ to_facets.sum(axis=1) > 0,
        )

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
        name = self.names[images, terms].clip(-8, 8)
        return np.column_stack([of_best, of_all, vote, *logs, name, self.distance[images]])


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The scores of held-out images, beside their verdicts."""

    images: list[str]
    terms: list[str]
    scores: Scores
    out_of_context: Scores  # as they would be in a new shoot
    tagged: np.ndarray
    rejected: np.ndarray

    def sizes(self) -> np.ndarray:
        """For each image, the logs of its count of tags and of the terms that its vote spans."""
        votes = self.scores.votes
        spanned = votes.sum(axis=1) ** 2 / np.maximum(np.square(votes).sum(axis=1), 1e-12)
        return np.log(np.column_stack([self.tagged.sum(axis=1), spanned]).clip(min=1))


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logistic regression on the scores' features, for images out of context and in it."""

    weights: np.ndarray  # 2 × (the features and an intercept)
    distances: np.ndarray  # of the held-out images, ascending

    @classmethod
    def fit(cls, batches: Iterable[HeldOut]) -> "Calibration":
        rows: tuple[list[tuple[np.ndarray, ...]], ...] = ([], [])
        distances = []
        for held in batches:  # one at a time, so that their dense scores need not be kept
            distances.append(held.scores.distance)
            for its, scores in zip(rows, (held.out_of_context, held.scores)):
                pairs = scores.candidates()
                features, sizes = scores.features(*pairs), held.sizes()[pairs[0]]
                its.append((features, sizes, held.tagged[pairs], held.rejected[pairs]))
        weights = [_fit(*map(np.concatenate, zip(*its))) for its in rows]
        return cls(np.array(weights), np.sort(np.concatenate(distances)))

    def __call__(self, features: np.ndarray, in_context: np.ndarray) -> np.ndarray:
        weights, features = self.weights[in_context.astype(int)], features.copy()
        # Nothing was learnt of images nearer or farther than the held-out ones.
        features[:, -1] = features[:, -1].clip(self.distances[0], self.distances[-1])
        return expit(np.einsum("ij,ij->i", features, weights[:, :-1]) + weights[:, -1])

    def to_array(self) -> np.ndarray:
        return np.concatenate([[self.weights.size], self.weights.ravel(), self.distances])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Calibration":
        weights, distances = np.split(array[1:], [int(array[0])])
        return cls(weights.reshape(2, -1), distances)


def require_enough_tags(corpus: Corpus) -> None:
    tagged, terms = len(corpus.core_images), np.count_nonzero(corpus.learned * corpus.frequency)
    if tagged < FEWEST_TAGGED or terms < 2:
        raise TooFewTags(
            f"too few tags to calibrate: it takes {FEWEST_TAGGED} tagged images and 2 terms, "
            f"and there are {tagged} and {terms}. {WAY_OUT}"
        )


def verdict_hashes(corpus: Corpus) -> np.ndarray:
    """A hash for each learned tag and each rejection, by which a cached calibration expires."""
    hashes = []
    for kind, keys, members in (
        ("tag", corpus.keys, corpus.learned_tags),
        ("rejection", corpus.rejections.values, corpus.rejections.members),
    ):
        verdicts, odd = members.tocoo(), np.array([number_for(kind, key) | 1 for key in keys], int)
        hashes.append(corpus.details.stamps[verdicts.row] * odd[verdicts.col])
    return np.concatenate(hashes)


def hold_out(model: Graph, raw: Corpus, *, every_image: bool) -> Iterator[HeldOut]:
    """Fold by fold, until every image has been scored, or enough to calibrate on."""
    column, done = {key: n for n, key in enumerate(raw.keys)}, 0
    for held in held_out_rounds(model, raw, holdout=None, folds=FOLDS, seed=0):
        graph = graph_without(held, raw, model)
        held = held if every_image else sample(held, 2 * ENOUGH_IMAGES)
        terms = np.array([column[key] for key in graph.corpus.keys])
        for part in np.array_split(held, -(-len(held) // ENOUGH_IMAGES)):
            queries = graph.scale(raw.select(part))
            links = graph.neighbours(queries)
            scores = alone = Scores.of(graph, queries, links)
            if scores.in_context.any():
                alone = Scores.of(graph, queries, links, facets=False)
            tagged = raw.learned_tags[part][:, terms].toarray() > 0
            rejected = queries.rejections.under(graph.corpus.keys).toarray() > 0
            yield HeldOut(queries.ids, graph.corpus.terms, scores, alone, tagged, rejected)
        done += len(held)
        if done >= ENOUGH_IMAGES and not every_image:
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
        distances[layer.images] = replace(layer, values=nearest[:, None]).means()[:, 0]
    return distances


def _fit(
    features: np.ndarray, sizes: np.ndarray, tagged: np.ndarray, rejected: np.ndarray
) -> np.ndarray:
    """The weights and the intercept of P(right)."""
    if tagged.sum() < FEWEST_HITS:
        raise TooFewTags(f"too few tags to calibrate: each term needs several images. {WAY_OUT}")
    mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 0.05)
    inputs = (features - mean) / spread
    weights, typed = _most_likely(inputs, sizes, tagged, rejected)
    if typed > THIN:  # then an image with few tags has few true terms, and the guesses were wrong
        weights, _ = _most_likely(inputs, sizes[:, :0], tagged, rejected)
    return np.append(weights[:-1] / spread, weights[-1] - weights[:-1] @ (mean / spread))


@one_thread()
def _most_likely(
    features: np.ndarray, sizes: np.ndarray, tagged: np.ndarray, rejected: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weights of P(right), and the mean of c, which is a logistic function of the sizes.

    A rejection is known to be wrong, so c plays no part in it.
    """
    from scipy.optimize import minimize

    features, sizes = (np.column_stack([each, np.ones(len(each))]) for each in (features, sizes))
    count = features.shape[1]
    # Platt's softened targets, so that a few images that are all right do not give certainty.
    target = np.where(tagged, 1 - 1 / (tagged.sum() + 2), 1 / ((~tagged).sum() + 2))
    ridge = np.full(count + sizes.shape[1], RIDGE)
    ridge[count - 1], ridge[-1] = 0.01, 0  # for the two intercepts

    def chances(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right = expit(features @ parameters[:count]).clip(1e-12, 1 - 1e-12)
        return right, np.where(rejected, 1, expit(sizes @ parameters[count:]).clip(min=1e-12))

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
    return found[:count], float(typed @ right / right.sum())
