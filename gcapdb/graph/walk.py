"""Term scores for attached images, from the solver that suits the graph and the batch."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gcapdb.graph.matrix import Attachment, Matrix
from gcapdb.graph.power import Operator, steady_state

if TYPE_CHECKING:
    from gcapdb.graph.push import Pusher

TABLE_BYTES = 512 * 2**20
MANY_EDGES = 4_000_000  # past this many, a solver that visits them all keeps a person waiting
TABLE_QUERIES = 64  # this many power iterations take as long as loading numba and making the table
PUSHED_QUERIES = range(8, 256)  # in a large graph, fewer do not repay numba, and more repay a table


class ArrayCache(Protocol):
    def __call__(self, name: str, make: Callable[[], np.ndarray], *facts: np.ndarray) -> np.ndarray:
        """Keeps an array of this revision from one process to the next.

        `facts` are sets of hashes. With them, later revisions get it too, while few have changed.
        """


def no_cache(name: str, make: Callable[[], np.ndarray], *facts: np.ndarray) -> np.ndarray:
    return make()


class Walk:
    def __init__(
        self, matrix: Matrix, frequency: np.ndarray, cache: ArrayCache, large: bool = False
    ) -> None:
        self.matrix = matrix
        self.degree = matrix.degree
        self.restart = matrix.settings.restart
        self.correction = np.maximum(frequency, 1.0) ** -matrix.settings.rarity
        self._cache = cache
        self._large = large
        self._operators: dict[bool, Operator] = {}

    def operator(self, query: Attachment | None = None, *, exact: bool = False) -> Operator:
        """The core, with the query attached if there is one."""
        if exact not in self._operators:
            weights = self.matrix.weights
            self._operators[exact] = Operator(weights.astype(np.float64) if exact else weights)
        core = self._operators[exact]
        return core.plus(query.edges(core.degree.dtype)) if query else core

    @cached_property
    def pusher(self) -> "Pusher":
        from gcapdb.graph.push import Pusher

        return Pusher(self.matrix.weights, self.degree, self.matrix.terms, self.restart)

    @cached_property
    def table(self) -> np.ndarray:
        """Nodes × terms: the scores that one unit of flow into each node leads to."""

        def make() -> np.ndarray:
            table = self.pusher.term_table()
            table *= self.correction.astype(np.float32)
            return table

        return self._cache("table", make)

    def scores(self, query: Attachment, *, exact: bool = False) -> np.ndarray:
        """Images × terms: one walk from each image, attached alone."""
        matrix = self.matrix
        if exact:
            return self.by_power(query, exact=True)
        too_large = matrix.weights.nnz > MANY_EDGES or 4 * matrix.size * matrix.terms > TABLE_BYTES
        if too_large or (self._large and query.images in PUSHED_QUERIES):
            return self.by_pushes(query)
        return self.by_power(query) if query.images < TABLE_QUERIES else self.by_table(query)

    def by_table(self, query: Attachment) -> np.ndarray:
        scores = self.pusher.flows(query, self._worth) @ self.table
        # The table counts what a term's edges in the core hold, but not those to the query.
        own = query.links[:, : self.matrix.terms].tocoo()
        gains = np.zeros_like(scores)
        np.add.at(gains, (query.owner[own.row], own.col), own.data / self.degree[own.col])
        return scores * (1 + gains)

    def by_pushes(self, query: Attachment) -> np.ndarray:
        return self.pusher.local_scores(query) * self.correction

    def by_power(self, query: Attachment, *, exact: bool = False) -> np.ndarray:
        alone = map(query.select, np.arange(query.images)[:, None])
        scores = np.array([self.together(image, exact=exact) for image in alone], np.float64)
        return scores.reshape(query.images, self.matrix.terms)

    def together(self, query: Attachment, *, exact: bool = False) -> np.ndarray:
        """The terms' scores from one walk, which restarts at all of these images."""
        whole = self.operator(query, exact=exact)
        start, wanted = np.zeros((2, len(whole.degree)), whole.degree.dtype)
        start[self.matrix.size : self.matrix.size + query.images] = 1 / query.images
        wanted[: self.matrix.terms] = self.correction
        state = steady_state(whole, start, self.restart, None if exact else wanted)
        return state[: self.matrix.terms] * self.correction

    @cached_property
    def _worth(self) -> np.ndarray:
        return self.table.sum(axis=1)
