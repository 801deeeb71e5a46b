"""Translation tables, terms × blobs, from counts of terms and of blobs per image.

Pan, Yang, Duygulu and Faloutsos, "Automatic Image Captioning" (2004). Every table's columns are
divided by their sums, so that an entry estimates p(term | blob).
"""

import numpy as np
from scipy import linalg, sparse

KEPT_VARIANCE = 0.9
EM_ROUNDS = 30
NOISE = 1e-10  # relative size below which a result of the decomposition is rounding error


def uniqueness_weighted(counts: sparse.csr_array) -> sparse.csr_array:
    """Column j times log(N / z_j), z_j being the number of images that have it."""
    having = np.bincount(counts.indices, minlength=counts.shape[1])
    return _scale_columns(counts, np.log(counts.shape[0] / np.maximum(having, 1)))


def corr(terms: sparse.csr_array, blobs: sparse.csr_array) -> sparse.csr_array:
    """Co-occurrence: D_Wᵀ D_B."""
    table = sparse.csr_array(terms.T @ blobs)
    return _scale_columns(table, _inverse(table.sum(axis=0)))


def cos(terms: sparse.csr_array, blobs: sparse.csr_array) -> sparse.csr_array:
    """The cosines between columns of D_W and of D_B."""
    # A blob's own length cancels when its column is divided by its sum.
    return corr(_scale_columns(terms, _inverse(np.sqrt(terms.power(2).sum(axis=0)))), blobs)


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
    cells, cell = np.unique(
        tags.col[pairs.row].astype(np.int64) * width + pairs.col, return_inverse=True
    )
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


def _scale_columns(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    data = matrix.data * factors[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
