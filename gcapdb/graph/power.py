"""The random walk with restart, by power iteration: u = (1-c) A u + c v (Pan et al., 2004)."""

import numpy as np
from scipy import sparse

from gcapdb.errors import GcapError

EXACT = 1e-9
TOLERANCE = 1e-3  # the fast solvers' promise: relative L1 error of the ranked scores
ROUNDS = 10_000


def degrees(weights: sparse.csr_array) -> np.ndarray:
    return weights @ np.ones(weights.shape[1], weights.dtype)


def steady_state(
    weights: sparse.csr_array,
    start: np.ndarray,
    restart: float,
    wanted: np.ndarray | None = None,
    degree: np.ndarray | None = None,
) -> np.ndarray:
    """The probability u of each node, for symmetric `weights` and the restart vector `start`.

    Each round adds the walks that are one step longer, so the mass still missing is known. It
    stops when that is under EXACT or, given `wanted`, within TOLERANCE of `wanted @ u`.

    >>> path = sparse.csr_array([[0.0, 1.0], [1.0, 0.0]])
    >>> steady_state(path, np.array([1.0, 0.0]), 0.5).round(3).tolist()
    [0.667, 0.333]
    """
    if wanted is None:
        weights = weights.astype(np.float64, copy=False)
    if wanted is None or degree is None:
        degree = degrees(weights)
    onward = np.divide(1 - restart, degree, out=np.zeros_like(degree), where=degree > 0)
    step = (restart * start).astype(weights.dtype)
    state, missing = step.copy(), 1 - restart
    heaviest = 0 if wanted is None else wanted.max(initial=0)
    for _ in range(ROUNDS):
        if missing < EXACT:
            return state
        if wanted is not None and missing * heaviest <= TOLERANCE * (wanted * state).sum():
            return state
        step = weights @ (step * onward)
        state += step
        missing *= 1 - restart
    raise GcapError(
        f"the walk did not settle in {ROUNDS} rounds; use a restart probability above {restart}"
    )
