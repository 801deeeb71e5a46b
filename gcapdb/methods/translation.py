"""Captioning with a translation table, from an image's counts of given or found blobs."""

import math

import numpy as np
from scipy import sparse

from gcapdb.errors import Unsuited
from gcapdb.graph.blobs import assign, clustering_name, find_centres
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.images import BLOB
from gcapdb.methods import tables

UNWEIGHTED = "-unweighted"
WEIGHTED_TABLES = ("corr", "cos", "svdcorr", "svdcos")
FORMULAS = {
    "corr": tables.corr,
    "cos": tables.cos,
    "svdcorr": tables.svdcorr,
    "svdcos": tables.svdcos,
    "em": tables.em,
}
DENSE_CELLS = 100_000_000  # the largest dense matrix that a decomposition may hold


class Translation:
    """Scores are T q: the table times the image's raw blob counts."""

    def __init__(self, name: str, graph: Graph, count: int | None = None) -> None:
        core = graph.corpus
        if not core.core.all():
            core = core.select(np.flatnonzero(core.core))
        self._modality, self._blobs = _blobs(name, graph, count)
        terms, blobs = core.learned_tags.astype(np.float64), self._counts(core)
        if name.startswith("svd"):
            _check_size(name, len(core), len(core.terms), blobs.shape[1])
        if name in WEIGHTED_TABLES:
            terms, blobs = tables.uniqueness_weighted(terms), tables.uniqueness_weighted(blobs)
        table = FORMULAS[name.removesuffix(UNWEIGHTED)](terms, blobs)
        self._by_blob = table.T.tocsr() if sparse.issparse(table) else table.T.copy()

    def scores(self, queries: Corpus) -> np.ndarray:
        scores = self._counts(queries) @ self._by_blob
        return scores.toarray() if sparse.issparse(scores) else scores

    def table(self) -> tuple[np.ndarray, list[str]]:
        """Terms × blobs, and each blob's token or number."""
        table = self._by_blob.T
        if math.prod(table.shape) > DENSE_CELLS:
            terms, count = table.shape
            raise Unsuited(
                f"a table of {terms:,} terms by {count:,} blobs would need too much memory."
            )
        names = self._blobs.tolist() if self._modality == BLOB else range(table.shape[1])
        return table.toarray() if sparse.issparse(table) else table, list(map(str, names))

    def _counts(self, corpus: Corpus) -> sparse.csr_array:
        """Images × blobs. A token that no tagged image has is left out."""
        shape = (len(corpus), len(self._blobs))
        if (layer := corpus.layers.get(self._modality)) is None:
            return sparse.csr_array(shape)
        if self._modality == BLOB:
            blobs = np.searchsorted(self._blobs, layer.values[:]).clip(max=shape[1] - 1)
            known = self._blobs[blobs] == layer.values
            images, blobs = layer.owner[known], blobs[known]
        else:
            images, blobs = layer.owner, assign(layer.values, self._blobs)
        return sparse.csr_array((np.ones(len(images)), (images, blobs)), shape)


def _blobs(name: str, graph: Graph, count: int | None) -> tuple[str, np.ndarray]:
    """A modality and its blobs: the centres of its vectors, or the given tokens, sorted."""
    corpus = graph.corpus
    clustering, modality = clustering_for(corpus, count), corpus.modality(parts=True)
    if clustering and modality:
        centres = graph.centres.get(clustering)
        return modality, find_centres(corpus, clustering) if centres is None else centres
    if not corpus.tagged_with(BLOB):
        raise Unsuited(
            f"{name} translates blobs into terms, and no tagged image has regions to make blobs "
            "from. Add tagged images that have regions, or use the method prior."
        )
    if count is not None:
        raise Unsuited(
            f"{name} cannot make {count} blobs: this collection's blobs came as tokens, with no "
            "vectors to cluster. Leave out the number of blobs."
        )
    return BLOB, np.unique(corpus.layers[BLOB].values[corpus.core_rows[BLOB]])


def _check_size(name: str, images: int, terms: int, blobs: int) -> None:
    if max(min(images, terms + blobs) * (terms + blobs), terms * blobs) > DENSE_CELLS:
        raise Unsuited(
            f"{name} would need too much memory to decompose {images:,} images by {terms:,} terms "
            f"and {blobs:,} blobs. Use {name.removeprefix('svd')}, which stays sparse."
        )


def clustering_for(corpus: Corpus, count: int | None) -> str | None:
    """Given blobs are used unless a count is asked for, or more tagged images have vectors."""
    with_vectors = corpus.tagged_with(corpus.modality(parts=True))
    if not with_vectors or (count is None and corpus.tagged_with(BLOB) >= with_vectors):
        return None
    return clustering_name(count)
