"""The floor: the most frequent terms, whatever the image shows."""

import numpy as np

from gcapdb.graph.corpus import Corpus


class Prior:
    """A term's score is the share of tagged images that have it."""

    def __init__(self, corpus: Corpus) -> None:
        self._shares = corpus.frequency / np.count_nonzero(corpus.core)

    def scores(self, queries: Corpus) -> np.ndarray:
        return np.tile(self._shares, (len(queries), 1))
