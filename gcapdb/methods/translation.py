"""Captioning with a translation table, terms × blobs, from counts of terms and of blobs per image.

Pan, Yang, Duygulu and Faloutsos, "Automatic Image Captioning" (2004). Every table's columns are
divided by their sums, so that an entry estimates p(term | blob).
"""

import math

import numpy as np
from scipy import linalg, sparse

from gcapdb.errors import Unsuited
from gcapdb.graph.blobs import GMEANS, KMEANS, assign, find_centres
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.images import BLOB
from gcapdb.progress import log

UNWEIGHTED = "-unweighted"
WEIGHTED_TABLES = ("corr", "cos", "svdcorr", "svdcos")
DENSE_CELLS = 100_000_000  # the largest dense matrix that a decomposition may hold

KEPT_VARIANCE = 0.9
EM_ROUNDS = 30
NOISE = 1e-10  # relative size below which a result of the decomposition is rounding error


class Translation:
    """Scores are T q: the table times the image's raw blob counts."""

    def __init__(self, name: str, graph: Graph, count: int | None = None) -> None:
        core = graph.corpus
        if not core.core.all():
            core = core.select(np.flatnonzero(core.core))
        self._modality, self._blobs = _blobs(name, graph, count)
        terms, blobs = core.learned_tags.astype(np.float64), self._counts(core)
        if blobs.shape[1] == 1:
            log.warning(f"{name} tells no images apart: all regions are in one blob. Set `blobs`.")
        if name.startswith("svd"):
            _check_size(name, len(core), len(core.terms), blobs.shape[1])
        if name in WEIGHTED_TABLES:
            terms, blobs = uniqueness_weighted(terms), uniqueness_weighted(blobs)
        formulas = {"corr": corr, "cos": cos, "svdcorr": svdcorr, "svdcos": svdcos, "em": em}
        table = formulas[name.removesuffix(UNWEIGHTED)](terms, blobs)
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
    return GMEANS if count is None else f"{KMEANS}{count}"


def uniqueness_weighted(counts: sparse.csr_array) -> sparse.csr_array:
    """Column j times log(N / z_j), z_j being the number of images that have it."""
    having = np.bincount(counts.indices, minlength=counts.shape[1])
    return (counts * np.log(counts.shape[0] / np.maximum(having, 1))).tocsr()


def corr(terms: sparse.csr_array, blobs: sparse.csr_array) -> sparse.csr_array:
    """Co-occurrence: D_Wᵀ D_B."""
    table = sparse.csr_array(terms.T @ blobs)
    return (table * _inverse(table.sum(axis=0))).tocsr()


def cos(terms: sparse.csr_array, blobs: sparse.csr_array) -> sparse.csr_array:
    """The cosines between columns of D_W and of D_B."""
    # A blob's own length cancels when its column is divided by its sum.
    return corr((terms * _inverse(np.sqrt(terms.power(2).sum(axis=0)))).tocsr(), blobs)


def svdcorr(terms: sparse.csr_array, blobs: sparse.csr_array) -> np.ndarray:
    """`corr` on D cut to its leading singular values."""
    return _product(*_loadings(terms, blobs))


def svdcos(terms: sparse.csr_array, blobs: sparse.csr_array) -> np.ndarray:
    """`cos` on D cut to its leading singular values."""
    of_terms, of_blobs = _loadings(terms, blobs)
    return _product(of_terms * _inverse(np.linalg.norm(of_terms, axis=1))[:, None], of_blobs)


def em(terms: sparse.csr_array, blobs: sparse.csr_array) -> sparse.csr_array:
    """IBM model 1 with no null blob (Duygulu et al., 2002), started from `corr`.

    Each round shares every tag among its image's blobs in proportion to the table.
    """
    tags, width = terms.tocoo(), blobs.shape[1]
    pairs = blobs[tags.row].tocoo()  # for each tag, the blobs of its image
    places = tags.col[pairs.row].astype(np.int64) * width + pairs.col
    cells, cell = np.unique(places, return_inverse=True)
    term, blob = np.divmod(cells, width)
    sources = sparse.csr_array((pairs.data, (pairs.row, cell)), (tags.nnz, len(cells)))

    def normalised(counts: np.ndarray) -> np.ndarray:
        return counts * _inverse(np.bincount(blob, counts, width))[blob]

    table = normalised(tags.data @ sources)
    for _ in range(EM_ROUNDS):
        table = normalised(table * ((tags.data * _inverse(sources @ table)) @ sources))
    return sparse.csr_array((table, (term, blob)), (terms.shape[1], width))


def _loadings(terms: sparse.csr_array, blobs: sparse.csr_array) -> list[np.ndarray]:
    """The rows of V Σ for terms and for blobs, where U Σ Vᵀ is the cut D.

    U is orthonormal, so these rows have the inner products of the cut D's columns, and that dense
    matrix is never needed.
    """
    data = sparse.hstack([terms, blobs], format="csr")
    tall = data.shape[0] >= data.shape[1]
    gram = (data.T @ data if tall else data @ data.T).toarray()
    squares, vectors = linalg.eigh(gram, overwrite_a=True, driver="evd")
    squares, vectors = squares[::-1].clip(min=0), vectors[:, ::-1]
    held = np.cumsum(squares)
    rank = np.searchsorted(held, KEPT_VARIANCE * held[-1] * (1 - NOISE)) + 1
    kept = vectors[:, :rank]
    loadings = kept * np.sqrt(squares[:rank]) if tall else data.T @ kept
    # Normalising would blow up what rounding leaves of a column that the cut removed.
    loadings[np.linalg.norm(loadings, axis=1) <= NOISE * np.sqrt(squares[0])] = 0
    return np.split(loadings, [terms.shape[1]])


def _product(of_terms: np.ndarray, of_blobs: np.ndarray) -> np.ndarray:
    table = of_terms @ of_blobs.T
    noise = NOISE * np.linalg.norm(of_terms, axis=1).max() * np.linalg.norm(of_blobs, axis=1)
    table[np.abs(table) <= noise] = 0
    sums = table.sum(axis=0)
    table *= _inverse(np.where(np.abs(sums) > noise, sums, 0))
    return table


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(len(values)), where=values != 0)
