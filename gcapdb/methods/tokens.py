"""Images as counts of blob tokens, whether those came with the data or from clustering."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gcapdb.graph.blobs import assign, clustered_modality, clustering_name
from gcapdb.graph.corpus import Corpus
from gcapdb.items import BLOB


@dataclass(frozen=True, eq=False)
class GivenBlobs:
    tokens: np.ndarray  # sorted

    @classmethod
    def of(cls, corpus: Corpus) -> "GivenBlobs":
        layer = corpus.layers[BLOB]
        return cls(np.unique(layer.values[corpus.core[layer.owner]]))

    def counts(self, corpus: Corpus) -> sparse.csr_array:
        """Images × blobs. A token that no tagged image has is left out."""
        shape = (len(corpus), len(self.tokens))
        if (layer := corpus.layers.get(BLOB)) is None:
            return sparse.csr_array(shape)
        blobs = np.searchsorted(self.tokens, layer.values).clip(max=len(self.tokens) - 1)
        known = self.tokens[blobs] == layer.values
        return _count(layer.owner[known], blobs[known], shape)


@dataclass(frozen=True, eq=False)
class FoundBlobs:
    modality: str
    centres: np.ndarray

    def counts(self, corpus: Corpus) -> sparse.csr_array:
        """Images × blobs."""
        shape = (len(corpus), len(self.centres))
        if (layer := corpus.layers.get(self.modality)) is None:
            return sparse.csr_array(shape)
        return _count(layer.owner, assign(layer.values, self.centres), shape)


def clustering_for(corpus: Corpus, count: int | None) -> str | None:
    """Given blobs are used unless a count is asked for, or more tagged images have vectors."""
    with_vectors = tagged_with(corpus, clustered_modality(corpus))
    if not with_vectors or (count is None and tagged_with(corpus, BLOB) >= with_vectors):
        return None
    return clustering_name(count)


def tagged_with(corpus: Corpus, modality: str | None) -> int:
    """How many tagged images have a region of this modality."""
    if modality is None or modality not in corpus.layers:
        return 0
    return int(np.count_nonzero(corpus.core[np.unique(corpus.layers[modality].owner)]))


def _count(images: np.ndarray, blobs: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(images)), (images, blobs)), shape)
