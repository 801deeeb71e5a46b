"""The later rivals, which compare whole images: neighbours' votes, and kernel ridge regression."""

import numpy as np
from scipy import linalg

from gcapdb.errors import Unsuited
from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.graph import Graph
from gcapdb.graph.regression import kernel
from gcapdb.progress import slices

CELLS = 2**22  # distances held at once
TIE = 1e-9  # images this close to the last voter vote too, so that order never decides
RIDGE = 0.3
MOST_REGRESSED = 15_000  # ridge holds a square matrix over the tagged images


class Knn:
    """The k nearest images vote.

    A voter weighs exp(-sharpness (d² - d₁²)), d₁ being the distance to the nearest image.

    Squared distances are in units of the tagged images' total variance, so that one sharpness
    suits any features. A term's score is its share of the weight.
    """

    name = "knn"

    def __init__(self, corpus: Corpus, k: int = 20, sharpness: float = 8.0) -> None:
        self._k, self._sharpness = k, sharpness
        self._modality, layer = _tagged_layer(self.name, corpus)
        vectors = layer.means().astype(np.float64)
        self._tags = corpus.learned_tags[layer.images].astype(np.float64)
        self._mean = vectors.mean(axis=0)
        vectors -= self._mean
        lengths = np.einsum("ij,ij->i", vectors, vectors)
        self._variance = lengths.mean() or 1.0
        self._vectors, self._lengths = vectors, lengths[:, None]

    def scores(self, queries: Corpus) -> np.ndarray:
        scores = np.zeros((len(queries), self._tags.shape[1]))
        if layer := queries.layers.get(self._modality):
            images, vectors = layer.images, layer.means()
            for part in slices(len(images), CELLS // len(self._vectors)):
                scores[images[part]] = self._vote(vectors[part])
        return scores

    def _vote(self, vectors: np.ndarray) -> np.ndarray:
        gaps = self._lengths - 2 * (self._vectors @ (vectors - self._mean).T)
        gaps = (gaps - gaps.min(axis=0)) / self._variance
        weights = np.exp(-self._sharpness * gaps, where=self._voters(gaps), out=np.zeros_like(gaps))
        return (self._tags.T @ weights / weights.sum(axis=0)).T

    def _voters(self, gaps: np.ndarray) -> np.ndarray:
        """Which tagged images (rows) vote on which queries (columns)."""
        return _nearest(gaps, self._k)


class TwoPassKnn(Knn):
    """The k nearest images of each term vote, so that rare terms are heard.

    Verma and Jawahar's 2PKNN (2012), without their learned metric.
    """

    name = "2pknn"

    def __init__(self, corpus: Corpus, k: int = 8, sharpness: float = 6.0) -> None:
        super().__init__(corpus, k, sharpness)
        by_term = self._tags.tocsc()
        groups = np.split(by_term.indices, by_term.indptr[1:-1])
        self._groups = [images for images in groups if len(images) > k]
        self._always = self._tags @ (np.diff(by_term.indptr) <= k) > 0

    def _voters(self, gaps: np.ndarray) -> np.ndarray:
        voters = np.repeat(self._always[:, None], gaps.shape[1], axis=1)
        for images in self._groups:
            voters[images] |= _nearest(gaps[images], self._k)
        return voters


class Ridge:
    """Kernel ridge regression onto the tags, with the kernel of the regression links."""

    def __init__(self, graph: Graph) -> None:
        self._modality, layer = _tagged_layer("ridge", graph.corpus)
        if len(layer.images) > MOST_REGRESSED:
            raise Unsuited(
                f"ridge would need too much memory past {MOST_REGRESSED:,} tagged images."
            )
        # Guidance is itself a regression onto the tags, and applying both does worse.
        self._unguided = graph.fit[self._modality].scaling.unguided
        vectors = self._unguided(layer.means())
        self._scale = np.sqrt(vectors.var(axis=0).sum()) or 1
        self._vectors = vectors / self._scale
        gram = kernel(self._vectors)
        gram[np.diag_indices_from(gram)] += RIDGE
        tags = graph.corpus.learned_tags[layer.images].toarray()
        self._weights = linalg.solve(gram, tags, assume_a="pos", overwrite_a=True)

    def scores(self, queries: Corpus) -> np.ndarray:
        scores = np.zeros((len(queries), self._weights.shape[1]))
        if layer := queries.layers.get(self._modality):
            vectors = self._unguided(layer.means()).astype(np.float64) / self._scale
            scores[layer.images] = kernel(self._vectors, vectors).T @ self._weights
        return scores


def _tagged_layer(method: str, corpus: Corpus) -> tuple[str, Layer]:
    modality = corpus.modality()
    if modality is None or not corpus.tagged_with(modality):
        raise Unsuited(
            f"{method} compares vectors, and no tagged image in this collection has any. "
            "On blob tokens, use gcap or a translation table."
        )
    layer = corpus.layers[modality]
    return modality, layer.take(corpus.core_rows[modality])


def _nearest(gaps: np.ndarray, k: int) -> np.ndarray:
    last = min(k, len(gaps)) - 1
    return gaps <= np.partition(gaps, last, axis=0)[last] + TIE
