"""The later rivals: tagged images vote for their terms, the nearer ones with more weight."""

from abc import ABC, abstractmethod

import numpy as np

from gcapdb.graph.corpus import Corpus
from gcapdb.images import REGION, SCENE
from gcapdb.methods.protocol import Unsuited
from gcapdb.methods.translation import tagged_with

CELLS = 2**22  # distances held at once
TIE = 1e-9  # images this close to the last voter vote too, so that order never decides


class Vote(ABC):
    """A voter weighs exp(-sharpness (d² - d₁²)), d₁ being the distance to the nearest image.

    Squared distances are in units of the tagged images' total variance, so that one sharpness
    suits any features. A term's score is its share of the weight.
    """

    def __init__(self, name: str, corpus: Corpus, k: int, sharpness: float) -> None:
        self._k, self._sharpness = k, sharpness
        self._modality = _modality(name, corpus)
        images, vectors = _image_vectors(corpus, self._modality, corpus.core)
        self._tags = corpus.tags[images].astype(np.float64)
        self._mean = vectors.mean(axis=0)
        vectors -= self._mean
        lengths = np.einsum("ij,ij->i", vectors, vectors)
        self._variance = lengths.mean() or 1.0
        self._vectors, self._lengths = vectors, lengths[:, None]

    def scores(self, queries: Corpus) -> np.ndarray:
        scores = np.zeros((len(queries), self._tags.shape[1]))
        if self._modality in queries.layers:
            images, vectors = _image_vectors(queries, self._modality, np.ones(len(queries), bool))
            step = max(1, CELLS // len(self._vectors))
            for start in range(0, len(images), step):
                scores[images[start : start + step]] = self._vote(vectors[start : start + step])
        return scores

    def _vote(self, vectors: np.ndarray) -> np.ndarray:
        gaps = self._lengths - 2 * (self._vectors @ (vectors - self._mean).T)
        gaps = (gaps - gaps.min(axis=0)) / self._variance
        weights = np.exp(-self._sharpness * gaps, where=self._voters(gaps), out=np.zeros_like(gaps))
        return (self._tags.T @ weights / weights.sum(axis=0)).T

    @abstractmethod
    def _voters(self, gaps: np.ndarray) -> np.ndarray:
        """Which tagged images (rows) vote on which queries (columns)."""


class Knn(Vote):
    """The k nearest images vote."""

    def __init__(self, corpus: Corpus, k: int = 20, sharpness: float = 8.0) -> None:
        super().__init__("knn", corpus, k, sharpness)

    def _voters(self, gaps: np.ndarray) -> np.ndarray:
        return _nearest(gaps, self._k)


class TwoPassKnn(Vote):
    """The k nearest images of each term vote, so that rare terms are heard.

    Verma and Jawahar's 2PKNN (2012), without their learned metric.
    """

    def __init__(self, corpus: Corpus, k: int = 8, sharpness: float = 6.0) -> None:
        super().__init__("2pknn", corpus, k, sharpness)
        by_term = self._tags.tocsc()
        groups = np.split(by_term.indices, by_term.indptr[1:-1])
        self._groups = [images for images in groups if len(images) > k]
        self._always = self._tags @ (np.diff(by_term.indptr) <= k) > 0

    def _voters(self, gaps: np.ndarray) -> np.ndarray:
        voters = np.repeat(self._always[:, None], gaps.shape[1], axis=1)
        for images in self._groups:
            voters[images] |= _nearest(gaps[images], self._k)
        return voters


def _nearest(gaps: np.ndarray, k: int) -> np.ndarray:
    last = min(k, len(gaps)) - 1
    return gaps <= np.partition(gaps, last, axis=0)[last] + TIE


def _modality(name: str, corpus: Corpus) -> str:
    """The modality that most tagged images have; scenes first, then regions."""
    having = {modality: tagged_with(corpus, modality) for modality in corpus.vector_layers}
    if not any(having.values()):
        raise Unsuited(
            f"{name} compares vectors, and no tagged image in this collection has any. "
            "On blob tokens, use gcap or a translation table."
        )
    return max(having, key=lambda m: (having[m], m == SCENE, m == REGION))


def _image_vectors(
    corpus: Corpus, modality: str, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The wanted images that have this modality, and the mean of each one's vectors."""
    layer = corpus.layers[modality]
    layer = layer.take(np.flatnonzero(wanted[layer.owner]))
    images, starts, counts = np.unique(layer.owner, return_index=True, return_counts=True)
    means = np.add.reduceat(layer.values, starts, dtype=np.float64)
    means /= counts[:, None]
    return images, means
