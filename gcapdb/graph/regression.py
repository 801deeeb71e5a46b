"""Weighing a query's links by non-negative kernel regression (Shekkizhar and Ortega, 2020).

A vote counts five near-identical neighbours five times. Here the weights w minimise
`½ wᵀ(K + λI)w - wᵀk` over `w ≥ 0`, with K the kernel among the neighbours and k that to the query.
So neighbours that say the same share one weight, and most get none.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from gcapdb.blas import one_thread
from gcapdb.graph.search import NOBODY, Links

RIDGE = 0.1  # λ


@one_thread()
def regression_shares(vectors: np.ndarray, links: Links) -> np.ndarray:
    """For each query, the weight of each of its links to rows of `vectors`. They sum to one."""
    from scipy.optimize import nnls

    shares = np.zeros(links.near.shape, np.float32)
    for row, (near, distance) in enumerate(zip(links.near, links.distance)):
        if count := int(np.count_nonzero(near != NOBODY)):
            root = cholesky(
                kernel(vectors[near[:count]]) + RIDGE * np.eye(count), check_finite=False
            )
            # Relative to the nearest, or a far query would have no weight at all.
            squares = np.square(distance[:count], dtype=np.float64)
            target = solve_triangular(
                root, np.exp((squares[0] - squares) / 2), trans="T", check_finite=False
            )
            weights = nnls(root, target)[0]
            shares[row, :count] = weights / weights.sum()
    return shares


def kernel(vectors: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """exp(-d²/2), which for unit vectors is exp(cos - 1)."""
    centre = vectors.mean(axis=0)  # far from the origin, the expansion would lose small gaps
    ours = vectors - centre
    theirs = ours if others is None else others - centre
    lengths = [np.einsum("ij,ij->i", each, each) / 2 for each in (ours, theirs)]
    return np.exp(np.minimum(ours @ theirs.T - lengths[0][:, None] - lengths[1], 0))
