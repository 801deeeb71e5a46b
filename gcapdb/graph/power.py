"""The random walk with restart, by power iteration: u = (1-c) A u + c v (Pan et al., 2004)."""

import copy

import numpy as np
from scipy import sparse

from gcapdb.errors import GcapError

EXACT = 1e-9
TOLERANCE = 1e-3  # the fast solvers' promise: relative L1 error of the ranked scores
ROUNDS = 10_000
FIRST_ROUNDS = 4  # in which a walk may still be on few nodes


def degrees(weights: sparse.csr_array | sparse.coo_array) -> np.ndarray:
    return weights @ np.ones(weights.shape[1], weights.dtype)


def padded(matrix: sparse.csr_array, shape: tuple[int, ...]) -> sparse.csr_array:
    """With more rows and columns, which are empty. The entries are shared, not copied."""
    indptr = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, indptr), shape)


class Operator:
    """Symmetric weights, laid out for many products with a vector."""

    def __init__(self, weights: sparse.csr_array) -> None:
        self.degree = degrees(weights)
        self._weights = weights
        self._extra: sparse.coo_array | None = None
        # Among rows of one length the processor predicts each loop's end, which halves the time.
        order = np.argsort(np.diff(weights.indptr).astype(np.uint16), kind="stable")
        self._by_length, self._place = weights[order], np.empty_like(order)
        self._place[order] = np.arange(len(order))

    def plus(self, extra: sparse.coo_array) -> "Operator":
        """With more edges, which may lead to more nodes. The weights are shared, not copied."""
        whole = copy.copy(self)
        whole._extra, whole.degree = extra, degrees(extra)
        whole.degree[: len(self.degree)] += self.degree
        return whole

    def __call__(self, vector: np.ndarray, *, concentrated: bool = False) -> np.ndarray:
        own = vector[: len(self._place)]
        if concentrated and len(rows := np.flatnonzero(own > 0)) < len(own) // 20:
            product = self._weights[rows].T @ own[rows]
        else:
            product = (self._by_length @ own).take(self._place)
        if self._extra is None:
            return product
        whole = self._extra @ vector
        whole[: len(own)] += product
        return whole


def steady_state(
    weights: Operator, start: np.ndarray, restart: float, wanted: np.ndarray | None = None
) -> np.ndarray:
    """The probability u of each node, for the restart vector `start`.

    Each round adds the walks that are one step longer, so the mass still missing is known. It
    stops when that is under EXACT or, given `wanted`, within TOLERANCE of `wanted @ u`.

    >>> path = Operator(sparse.csr_array([[0.0, 1.0], [1.0, 0.0]]))
    >>> steady_state(path, np.array([1.0, 0.0]), 0.5).round(3).tolist()
    [0.667, 0.333]
    """
    degree = weights.degree
    onward = np.divide(1 - restart, degree, out=np.zeros_like(degree), where=degree > 0)
    step = (restart * start).astype(degree.dtype)
    state, missing = step.copy(), 1 - restart
    heaviest = 0 if wanted is None else wanted.max(initial=0)
    for round_ in range(ROUNDS):
        if missing < EXACT:
            return state
        close = wanted is not None and missing <= TOLERANCE
        if close and missing * heaviest <= TOLERANCE * (wanted * state).sum():
            return state
        step = weights(step * onward, concentrated=round_ < FIRST_ROUNDS)
        state += step
        missing *= 1 - restart
    raise GcapError(
        f"the walk did not settle in {ROUNDS} rounds; use a restart probability above {restart}"
    )
