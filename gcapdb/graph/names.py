"""What a term's name says about an image, in the space that a text model shares with images.

z is the match between an image and a name, in deviations from the collection's mean. Images with
the term lie a `gap` higher in z than the rest, which by Bayes' rule gives the chance that an image
has it. The gap is learnt from the tags, so a name such as 'to print' counts for nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from gcapdb.graph.corpus import Corpus
from gcapdb.images import SCENE
from gcapdb.vocabulary import leaf

Embed = Callable[[Sequence[str]], np.ndarray]  # a centred unit vector for each subject

USUAL_GAP = 3.0  # of the name of something that a picture shows
WORDS_GAP = 0.5  # with a lower mean gap, the terms are taken for codes
USUAL_DEVIATION = 0.04  # of the match, in a varied collection
NEW_TERM_SHARE = 0.02  # of the images, assumed to show a term that none has yet
PRIOR_TAGS = 5  # the weight of the other terms' gap in a term's own
PRIOR_IMAGES = 10  # the weight of the usual deviation
SIGNIFICANT = 2.0  # standard errors
FEW_IMAGES = 20  # with about this many tagged, names count as much as the vote
SAMPLE = 2_000  # images that the deviations are measured on


@dataclass(frozen=True, eq=False)
class Names:
    vectors: np.ndarray  # terms × joint space, each over its deviation
    gap: np.ndarray
    prior: np.ndarray  # the share of the tagged images that have each term
    weight: float  # of all names, beside the vote

    @classmethod
    def fit(cls, corpus: Corpus, embed: Embed, weight: float) -> "Names":
        layer, learned = corpus.layers[SCENE], np.flatnonzero(corpus.learned)
        assert layer.joint is not None
        vectors = np.zeros((len(corpus.terms), layer.joint.shape[1]), np.float32)
        vectors[learned] = embed([subject(corpus, term) for term in learned.tolist()])
        rows = corpus.core_rows[SCENE]
        joint, tags = layer.joint[rows], corpus.learned_tags[layer.owner[rows]]
        count = tags.sum(axis=0)
        deviation = _deviations(joint[:: len(rows) // SAMPLE + 1] @ vectors.T)
        vectors /= np.where(count > 0, deviation, USUAL_DEVIATION)[:, None]

        # The mean z of all images is zero, so that of the images with a term gives the gap.
        gap = np.einsum("ij,ij->i", tags.T @ joint, vectors) / np.maximum(count, 1)
        gap *= len(rows) / np.maximum(len(rows) - count, 1)
        evidence = np.where(count < len(rows), count, 0)
        usual = gap[evidence > 0].mean() if evidence.any() else USUAL_GAP
        gap = (evidence * gap + PRIOR_TAGS * usual) / (evidence + PRIOR_TAGS)
        by_chance = gap * np.sqrt(evidence + PRIOR_TAGS) < SIGNIFICANT
        gap[by_chance] = 0
        if usual < WORDS_GAP:  # among codes, some match a subject by chance, but only weakly
            gap[gap < USUAL_GAP - 1] = 0
        gap = np.where(count > 0, gap, USUAL_GAP) * corpus.learned
        prior = np.where(count > 0, (count + 0.5) / (len(rows) + 1), NEW_TERM_SHARE)
        return cls(vectors, gap, prior, weight + FEW_IMAGES / (len(rows) + FEW_IMAGES))

    def of(self, terms: list[int]) -> "Names":
        return Names(self.vectors[terms], self.gap[terms], self.prior[terms], self.weight)

    def as_new(self) -> "Names":
        """As if no image had the terms yet."""
        lengths = np.linalg.norm(self.vectors, axis=1, keepdims=True)
        vectors = self.vectors / np.maximum(lengths * USUAL_DEVIATION, 1e-30)
        ones = np.ones(len(lengths))
        return Names(vectors, USUAL_GAP * ones, NEW_TERM_SHARE * ones, self.weight)

    def evidence(self, joint: np.ndarray) -> np.ndarray:
        """Images × terms: the log of the factor by which a name raises the odds of its term."""
        z = joint @ self.vectors.T
        return np.minimum(self.gap, USUAL_GAP) * (z - self.gap * (0.5 - self.prior))

    def chance(self, joint: np.ndarray) -> np.ndarray:
        """Images × terms: the probability of each term, by its name alone."""
        return expit(logit(self.prior) + self.evidence(joint))

    def shares(self, joint: np.ndarray) -> np.ndarray:
        """Images × terms: what each name adds to its term's share of the vote."""
        return self.weight * self.chance(joint) * (self.gap > 0)


def subject(corpus: Corpus, term: int) -> str:
    """What the text model reads for a term: its description, or else its last part.

    A concept's scope note often only says what it is not for, so its label comes first.
    """
    record = corpus.vocabulary.get(corpus.keys[term])
    name = leaf(corpus.terms[term]).replace("_", " ").strip()
    if record and record.about:
        return f"{name}: {record.about}" if record.uri else record.about
    return name


def _deviations(matches: np.ndarray) -> np.ndarray:
    squares = np.square(matches).sum(axis=0) + PRIOR_IMAGES * USUAL_DEVIATION**2
    return np.sqrt(squares / (len(matches) + PRIOR_IMAGES))
