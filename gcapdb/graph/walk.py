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

    def scores(
        self, query: Attachment, *, exact: bool = False, together: bool = False
    ) -> np.ndarray:
        """Walks × terms: one walk from each image, attached alone, or one from all `together`."""
        group, matrix = query.images if together else 1, self.matrix
        if exact:
            return self.by_power(query, group, exact=True)
        walks = query.images // group
        too_large = matrix.weights.nnz > MANY_EDGES or 4 * matrix.size * matrix.terms > TABLE_BYTES
        if too_large or (self._large and walks in PUSHED_QUERIES):
            return self.by_pushes(query, group)
        if walks < TABLE_QUERIES:
            return self.by_power(query, group)
        return self.by_table(query, group)

    def by_table(self, query: Attachment, group: int = 1) -> np.ndarray:
        scores = self.pusher.flows(query, group, self._worth) @ self.table
        # The table counts what a term's edges in the core hold, but not those to the query.
        own = query.links[:, : self.matrix.terms].tocoo()
        gains = np.zeros_like(scores)
        np.add.at(gains, (query.owner[own.row] // group, own.col), own.data / self.degree[own.col])
        return scores * (1 + gains)

    def by_pushes(self, query: Attachment, group: int = 1) -> np.ndarray:
        return self.pusher.local_scores(query, group) * self.correction

    def by_power(self, query: Attachment, group: int = 1, *, exact: bool = False) -> np.ndarray:
        scores = np.zeros((query.images // group, self.matrix.terms))
        for walk in range(len(scores)):
            part = query.select(np.arange(walk * group, (walk + 1) * group))
            whole = self.operator(part, exact=exact)
            start, wanted = np.zeros((2, len(whole.degree)), whole.degree.dtype)
            start[self.matrix.size : self.matrix.size + group] = 1 / group
            wanted[: self.matrix.terms] = self.correction
            state = steady_state(whole, start, self.restart, None if exact else wanted)
            scores[walk] = state[: self.matrix.terms] * self.correction
        return scores

    @cached_property
    def _worth(self) -> np.ndarray:
        return self.table.sum(axis=1)
