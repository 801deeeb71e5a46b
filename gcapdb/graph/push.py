"""The fast solver: local pushes around the query, finished with the term table.

With W the weights, D their row sums, a = 1-c and x = u/D, the walk is `(D - aW) x = c v`. A push
at node i moves its residual r into x, and hands `a w x` to the residual of each neighbour. Once
every `r/D` is under ε, x is short of the truth by at most ε/c everywhere, and x + r/D by at
most aε/c.

A query changes only the few dozen rows S of the core that it links to. So with G the inverse of
the core's `D - aW`, the core's solution is `G[:, S] s`, where s is the net flow along the query's
links. Pushes give s, and `D[terms] G[terms, :]`, the term table, is the same for every query.

Importing this module loads numba, which takes a moment.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import ROUNDS, TOLERANCE

# The columns of Scratch.state, side by side so that a visit to a node reads one cache line.
RESIDUAL, X, DEGREE, MARK = range(4)
UNSEEN, SEEN, QUEUED = range(3)
TABLE_SHARE = 0.1  # of the tolerance; the pushes get the rest
LOCAL_TOLERANCE = 5e-6  # of the flows, for walks with no table
LEFT = 0.02  # the share of such a walk that is not followed, and roughly the error of its scores


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `njit`. The machine code is kept for later runs if numba has a folder to write it to."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, and no home
            return njit(**options)(function)

    return decorate


class Rows(NamedTuple):
    """A CSR matrix."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class Scratch(NamedTuple):
    """Working memory for one walk at a time, left clean after each."""

    state: np.ndarray
    degree: np.ndarray
    seen: np.ndarray
    queue: np.ndarray

    @classmethod
    def sized(cls, degree: np.ndarray) -> "Scratch":
        state = np.zeros((len(degree), 4))
        state[:, DEGREE] = degree
        return cls(state, degree, *np.zeros((2, len(degree) + 1), np.int32))


class Queries(NamedTuple):
    """An attachment's images with their regions, and where the walks restart."""

    regions: np.ndarray  # image i has the regions from regions[i] up to regions[i + 1]
    weight: np.ndarray
    links: Rows
    image_start: float
    region_start: np.ndarray


@compiled(nogil=True, fastmath=True)
def sweep(weights: Rows, onward: np.ndarray, table: np.ndarray, terms: int) -> None:
    """One Gauss-Seidel round of `table = I[:, terms] + a D⁻¹ W table`, in place.

    A table of one column takes the sum over all terms.
    """
    width = table.shape[1]
    row = np.empty(width, table.dtype)
    for node in range(len(table)):
        row[:] = 0
        for edge in range(weights.indptr[node], weights.indptr[node + 1]):
            weight, other = weights.data[edge], table[weights.indices[edge]]
            for column in range(width):
                row[column] += weight * other[column]
        for column in range(width):
            table[node, column] = onward[node] * row[column]
        if node < terms:
            table[node, min(node, width - 1)] += 1


@compiled(nogil=True, fastmath=True)
def push_walks(
    weights: Rows,
    scratch: Scratch,
    restart: float,
    queries: Queries,
    importance: np.ndarray,
    tolerance: float,
    arrived: np.ndarray,
    left: float,
) -> np.ndarray:
    """The net flow along each link into the core, for one walk from each image.

    The flows' errors, weighted by the `importance` of their nodes, stay within `tolerance` of their
    total. Given `left`, the residuals also end below that share of the total, and the visits to
    each term are counted in `arrived`.
    """
    state, links = scratch.state, queries.links
    flow = np.zeros(len(links.data))
    x = np.zeros(len(queries.weight))
    for image in range(len(queries.regions) - 1):
        first, last = queries.regions[image], queries.regions[image + 1]
        ends = links.indices[links.indptr[first] : links.indptr[last]]
        seen, capacity = 0, 0.0
        for edge in range(links.indptr[first], links.indptr[last]):
            node = links.indices[edge]
            if state[node, MARK] == UNSEEN:
                state[node, MARK], scratch.seen[seen] = SEEN, node
                seen += 1
            state[node, DEGREE] += links.data[edge]
            capacity += links.data[edge] * importance[node]
        pushed, share = capacity > 0, tolerance * restart / (1 - restart)
        while pushed:
            _solve_image(state, queries, image, restart, x)
            total = 0.0
            for region in range(first, last):
                for edge in range(links.indptr[region], links.indptr[region + 1]):
                    node = links.indices[edge]
                    back = state[node, X] + state[node, RESIDUAL] / state[node, DEGREE]
                    flow[edge] = links.data[edge] * ((1 - restart) * x[region] - back)
                    total += flow[edge] * importance[node]
            epsilon = max(share * total / capacity, 1e-18)
            seen, pushed = _drain(weights, scratch, seen, ends, restart, epsilon)
            if left and not pushed and state[scratch.seen[:seen], RESIDUAL].sum() > left * total:
                pushed, share = epsilon > 1e-18, share / 2
        if left:
            _collect(weights, scratch, seen, restart, arrived[image])
        for node in scratch.seen[:seen]:
            state[node, RESIDUAL] = state[node, X] = state[node, MARK] = 0
        for node in ends:
            state[node, DEGREE] = scratch.degree[node]
    return flow


@compiled(fastmath=True)
def _solve_image(
    state: np.ndarray, queries: Queries, image: int, restart: float, x: np.ndarray
) -> None:
    """Solves one image and its regions exactly, given the core, and passes on what changed."""
    a, links = 1 - restart, queries.links
    first, last = queries.regions[image], queries.regions[image + 1]
    inflow, degree = np.empty(last - first), np.empty(last - first)
    above, below = restart * queries.image_start, 0.0
    for at, region in enumerate(range(first, last)):
        weight = queries.weight[region]
        inflow[at], degree[at] = restart * queries.region_start[region], weight
        for edge in range(links.indptr[region], links.indptr[region + 1]):
            inflow[at] += a * links.data[edge] * state[links.indices[edge], X]
            degree[at] += links.data[edge]
        above += a * weight * inflow[at] / degree[at]
        below += weight - (a * weight) ** 2 / degree[at]
    for at, region in enumerate(range(first, last)):
        new = (inflow[at] + a * queries.weight[region] * above / below) / degree[at]
        for edge in range(links.indptr[region], links.indptr[region + 1]):
            state[links.indices[edge], RESIDUAL] += a * links.data[edge] * (new - x[region])
        x[region] = new


@compiled(fastmath=True)
def _drain(
    weights: Rows, scratch: Scratch, seen: int, ends: np.ndarray, restart: float, epsilon: float
) -> tuple[int, bool]:
    """Pushes until no node is over `epsilon`. Tells whether any was."""
    state, queue, visited = scratch.state, scratch.queue, scratch.seen
    indptr, indices, data = weights
    head, tail = 0, 0
    # The ends go first; then whatever an earlier, larger epsilon left behind.
    for nodes in (ends, visited[:seen]):
        for node in nodes:
            over = state[node, RESIDUAL] > epsilon * state[node, DEGREE]
            if over and state[node, MARK] != QUEUED:
                state[node, MARK] = QUEUED
                queue[tail] = node
                tail += 1
    pushed = tail > 0
    while head != tail:
        node = queue[head]
        head = head + 1 if head + 1 < len(queue) else 0
        step = state[node, RESIDUAL] / state[node, DEGREE]
        state[node, X] += step
        state[node, RESIDUAL], state[node, MARK] = 0, SEEN
        step *= 1 - restart
        for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            other = np.uint32(indices[edge])
            mark = state[other, MARK]
            residual = state[other, RESIDUAL] + step * data[edge]
            state[other, RESIDUAL] = residual
            visited[seen] = other
            seen += mark == UNSEEN
            state[other, MARK] = max(mark, SEEN)
            if residual > epsilon * state[other, DEGREE] and mark != QUEUED:
                state[other, MARK] = QUEUED
                queue[tail] = other
                tail = tail + 1 if tail + 1 < len(queue) else 0
    return seen, pushed


@compiled(fastmath=True)
def _collect(weights: Rows, scratch: Scratch, seen: int, restart: float, terms: np.ndarray) -> None:
    """The visits to the terms, with those that the residuals make in one more step."""
    state = scratch.state
    for node in scratch.seen[:seen]:
        if node < len(terms):
            terms[node] += state[node, RESIDUAL] + state[node, X] * state[node, DEGREE]
            continue
        step = (1 - restart) * state[node, RESIDUAL] / state[node, DEGREE]
        for edge in range(weights.indptr[node], weights.indptr[node + 1]):
            if weights.indices[edge] < len(terms):
                terms[weights.indices[edge]] += step * weights.data[edge]


class Pusher:
    """Walks on one matrix, whose first `terms` nodes are the terms."""

    def __init__(
        self, weights: sparse.csr_array, degree: np.ndarray, terms: int, restart: float
    ) -> None:
        self.degree = degree
        self.terms = terms
        self.restart = restart
        self._rows = _rows(weights)
        self._push = partial(push_walks, self._rows, Scratch.sized(degree), restart)
        self._scratch_lock = threading.Lock()
        self._even = np.ones(len(degree), np.float32)

    def term_table(self) -> np.ndarray:
        """Nodes × terms, each row within its share of the tolerance."""
        onward = ((1 - self.restart) / self.degree).astype(np.float32)
        table = np.zeros((len(onward), self.terms), np.float32)
        # Entries only grow, so a row's error is what its sum still lacks: one column tells.
        goal, sums = np.zeros((2, len(onward), 1))
        for _ in range(min(ROUNDS, int(np.log(1e-12) / np.log1p(-self.restart)) + 4)):
            sweep(self._rows, onward, goal, self.terms)
        while (sums < goal * (1 - TABLE_SHARE * TOLERANCE)).any():
            sweep(self._rows, onward, sums, self.terms)
            sweep(self._rows, onward, table, self.terms)
        return table

    def flows(
        self,
        query: Attachment,
        importance: np.ndarray | None = None,
        tolerance: float = (1 - 2 * TABLE_SHARE) * TOLERANCE,
        region_start: np.ndarray | None = None,
    ) -> sparse.csr_array:
        """Images × nodes: s for each image, restarting at it or at `region_start`."""
        queries, unused = _queries(query, region_start), np.zeros((0, 0))
        importance = self._even if importance is None else importance
        with self._scratch_lock:
            flow = self._push(queries, importance, tolerance, unused, 0.0)
        starts = query.links.indptr[queries.regions]
        entries = flow.astype(np.float32), query.links.indices, starts
        return sparse.csr_array(entries, (query.images, len(self.degree)))

    def local_scores(self, query: Attachment) -> np.ndarray:
        """Term scores with no table, from the part of the graph that most of the walk stays in.

        The lower the restart probability, the larger is that part.
        """
        queries, arrived = _queries(query, None), np.zeros((query.images, self.terms))
        with self._scratch_lock:
            self._push(queries, self._even, LOCAL_TOLERANCE, arrived, LEFT)
        return arrived


def _rows(matrix: sparse.csr_array) -> Rows:
    # One set of dtypes, so that numba compiles each loop once.
    return Rows(
        matrix.indptr.astype(np.int32, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


def _queries(query: Attachment, region_start: np.ndarray | None) -> Queries:
    return Queries(
        np.searchsorted(query.owner, np.arange(query.images + 1)),
        query.weight.astype(np.float64, copy=False),
        _rows(query.links),
        1.0 if region_start is None else 0.0,
        np.zeros(len(query.owner)) if region_start is None else region_start,
    )


@dataclass(frozen=True, eq=False)
class UntaggedScorer:
    """What a walk would leave on images outside the graph, were each attached alone.

    The system is symmetric. So u/D at such a node equals what a walk from that node would leave
    at the restart nodes: its flows into the graph, times the graph's own solution.
    """

    pusher: Pusher
    potential: np.ndarray  # u/D, without these images
    exact: bool

    def images(self, query: Attachment) -> np.ndarray:
        return self._reached(query) * np.bincount(query.owner, query.weight, query.images)

    def regions(self, query: Attachment) -> np.ndarray:
        place = np.arange(len(query.owner)) - np.searchsorted(query.owner, query.owner)
        scores = np.zeros(len(place))
        for turn in range(place.max(initial=-1) + 1):
            start = place == turn
            scores[start] = self._reached(query, start.astype(float))[query.owner[start]]
        return scores * (query.weight + query.links.sum(axis=1))

    def estimates(self, query: Attachment) -> np.ndarray:
        """In proportion to `images`, to the first order, and far cheaper."""
        inflow = query.links @ self.potential[: query.links.shape[1]]
        return query.to_regions @ (inflow / (query.weight + query.links.sum(axis=1)))

    def _reached(self, query: Attachment, region_start: np.ndarray | None = None) -> np.ndarray:
        tolerance = 1e-11 if self.exact else TOLERANCE / 30
        flows = self.pusher.flows(query, tolerance=tolerance, region_start=region_start)
        return flows @ self.potential / self.pusher.restart
