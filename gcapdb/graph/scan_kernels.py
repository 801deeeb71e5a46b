"""The search's compiled loops. Importing this module loads numba, which takes a moment.

Each query has a max-heap of its least `values` so far, and beside it the vectors that are `near`.
"""

import numpy as np

from gcapdb.graph.jit import compiled

TILE = 2**16  # products that stay in the cache until the heaps have read them
ROWS = 256
AXES = 4  # that a leaf's distances gain in one pass


@compiled(nogil=True)
def scan_spans(
    factors: np.ndarray,
    vectors: np.ndarray,
    norms: np.ndarray,
    asking: np.ndarray,
    spans: np.ndarray,
    values: np.ndarray,
    near: np.ndarray,
) -> None:
    """For each span, offers the vectors `start:stop` to the queries `asking[first:last]`."""
    gathered = np.empty((ROWS, factors.shape[1]), np.float32)
    products = np.empty(TILE, np.float32)
    flags = np.zeros(TILE + 8, np.uint8)
    words = flags.view(np.uint64)
    for span in range(len(spans)):
        first, last, start, stop = spans[span]
        for at in range(first, last, ROWS):
            count = min(ROWS, last - at)
            for row in range(count):
                source, target = factors[asking[at + row]], gathered[row]
                for axis in range(len(source)):
                    target[axis] = source[axis]
            for begin in range(start, stop, TILE // count):
                size = min(TILE // count, stop - begin)
                tile = products[: count * size].reshape(count, size)
                np.dot(gathered[:count], vectors[begin : begin + size].T, tile)
                own = norms[begin : begin + size]
                for row in range(count):
                    query = asking[at + row]
                    worst = values[query, 0]
                    # Comparing without a branch is vectorised. Then eight flags are read at once.
                    for n in range(size):
                        flags[n] = tile[row, n] + own[n] < worst
                    for word in range((size + 7) // 8):
                        if words[word]:
                            for n in range(8 * word, min(8 * word + 8, size)):
                                value = tile[row, n] + own[n]
                                if value < worst:
                                    _replace_worst(values, near, query, value, begin + n)
                                    worst = values[query, 0]


@compiled(nogil=True, fastmath={"contract"})
def scan_leaves(
    queries: np.ndarray,
    leaves: np.ndarray,
    places: np.ndarray,
    hidden: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    close: float,
    values: np.ndarray,
    near: np.ndarray,
) -> None:
    """Offers each query the vectors of the leaves whose boxes it reaches. See `tree.Tree`."""
    passes, count, _, size = leaves.shape
    bounds, sums = np.empty(count, np.float32), np.empty(size, np.float32)
    order = np.empty(count + 1, np.int64)
    for query in range(len(queries)):
        bounds[:] = 0
        for axis in range(len(low)):
            x = queries[query, axis]
            for leaf in range(count):
                gap = max(low[axis, leaf] - x, x - high[axis, leaf], np.float32(0))
                bounds[leaf] += gap * gap
        # The nearest boxes go first, so that the others meet a short radius.
        for ring in range(2):
            found, reach = 0, values[query, 0]
            for leaf in range(count):
                order[found] = leaf
                found += (bounds[leaf] < reach) & ((bounds[leaf] > close) == ring)
            for turn in range(found):
                leaf, worst = order[turn], values[query, 0]
                if bounds[leaf] >= worst:
                    continue
                for n in range(size):
                    sums[n] = hidden[leaf, n]
                for step in range(passes):
                    a, b = queries[query, AXES * step], queries[query, AXES * step + 1]
                    c, d = queries[query, AXES * step + 2], queries[query, AXES * step + 3]
                    within = np.int32(0)
                    for n in range(size):
                        e, f = leaves[step, leaf, 0, n] - a, leaves[step, leaf, 1, n] - b
                        g, h = leaves[step, leaf, 2, n] - c, leaves[step, leaf, 3, n] - d
                        sums[n] += e * e + f * f + g * g + h * h
                        within = np.int32(within | (sums[n] < worst))
                    if not within:
                        break
                else:
                    for n in range(size):
                        if sums[n] < values[query, 0]:
                            _replace_worst(values, near, query, sums[n], places[leaf, n])


@compiled(nogil=True, inline="always")
def _replace_worst(
    values: np.ndarray, near: np.ndarray, query: int, value: float, place: int
) -> None:
    at, width = 0, values.shape[1]
    while 2 * at + 1 < width:
        left = 2 * at + 1
        child = left + (values[query, min(left + 1, width - 1)] > values[query, left])
        if values[query, child] <= value:
            break
        values[query, at], near[query, at] = values[query, child], near[query, child]
        at = child
    values[query, at], near[query, at] = value, place
