"""Weighing a query's links by non-negative kernel regression (Shekkizhar and Ortega, 2020).

A vote counts five near-identical neighbours five times. Here the weights w minimise
`½ wᵀ(K + λI)w - wᵀk` over `w ≥ 0`, with K the kernel among the neighbours and k that to the query.
So neighbours that say the same share one weight, and most get none.
"""

import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.vectors import Vectors

RIDGE = 0.1  # λ
FIRST_FREE = 25  # the nearest, which are the likeliest to keep a weight
PATIENCE = 3  # block exchanges that may pass without leaving fewer wrong weights
TOLERANCE = 1e-10


@one_thread()
def regression_shares(vectors: Vectors, links: Links) -> np.ndarray:
    """For each query, the weight of each of its links to rows of `vectors`. They sum to one."""
    shares = np.zeros(links.near.shape, np.float32)
    counts = np.count_nonzero(links.near != NOBODY, axis=1)
    for row in np.flatnonzero(counts):
        count = counts[row]
        matrix = kernel(vectors[links.near[row, :count]]) + RIDGE * np.eye(count)
        # Relative to the nearest, or a far query would have no weight at all.
        squares = np.square(links.distance[row, :count], dtype=np.float64)
        weights = non_negative_solve(matrix, np.exp((squares[0] - squares) / 2))
        shares[row, :count] = weights / weights.sum()
    return shares


def non_negative_solve(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The w ≥ 0 that minimises `½ wᵀ matrix w - wᵀ target`, for a positive definite matrix.

    By block principal pivoting: solve for the free weights, then fix at zero all that came out
    negative, and free all others whose gradient is negative. That can cycle, so when it stops
    gaining, only the last wrong weight is exchanged, which cannot.
    """
    matrix = (matrix + matrix.T) / 2  # or rounding could make one weight wrong both ways, for ever
    free = np.arange(len(target)) < FIRST_FREE
    fewest, patience = len(target) + 1, PATIENCE
    while True:
        chosen = free.nonzero()[0]
        rows = matrix.take(chosen, 0)
        solution = np.linalg.solve(rows.take(chosen, 1), target[chosen])
        slack = solution.dot(rows) - target
        slack[chosen] = solution
        wrong = (slack < -TOLERANCE).nonzero()[0]
        if not len(wrong):
            return np.maximum(slack, 0) * free
        if len(wrong) < fewest:
            fewest, patience = len(wrong), PATIENCE
        else:
            patience -= 1
        free[wrong if patience >= 0 else wrong[-1]] ^= True


def kernel(vectors: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """exp(-d²/2), which for unit vectors is exp(cos - 1)."""
    centre = vectors.mean(axis=0)  # far from the origin, the expansion would lose small gaps
    ours = vectors - centre
    theirs = ours if others is None else others - centre
    lengths = [np.einsum("ij,ij->i", each, each) / 2 for each in (ours, theirs)]
    return np.exp(np.minimum(ours @ theirs.T - lengths[0][:, None] - lengths[1], 0))
