"""The walk's speed on Corel5k's paper graph, on one thread: python benchmarks/walk.py DATA"""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import igraph
import networkx as nx
import numpy as np
from harness import collection, run_tables, seconds, vectors
from scipy import sparse
from sknetwork.ranking import PageRank
from threadpoolctl import threadpool_limits

import gcapdb
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.methods import Gcap
from gcapdb.ranking import rank

RIVAL_QUERIES = 10  # each needs its own copy of the graph, made outside the timing

Solver = Callable[[], np.ndarray]


@functools.cache
def corel(data: Path) -> tuple[Graph, Corpus]:
    return Graph.build(*vectors(data, "paper")), vectors(data, "paper", "test")[0]


def by_scipy(weights: sparse.csr_array, start: int, c: float, rounds: int) -> Solver:
    operator = sparse.csr_array(weights.multiply((1 - c) / weights.sum(axis=0)), dtype=np.float32)

    def solve() -> np.ndarray:
        state = np.zeros(weights.shape[0], np.float32)
        state[start] = 1
        for _ in range(rounds):
            state = operator @ state
            state[start] += c
        return state

    return solve


def by_igraph(weights: sparse.csr_array, start: int, c: float) -> Solver:
    edges = np.column_stack(sparse.triu(weights).coords)
    graph = igraph.Graph(weights.shape[0], edges.tolist())
    return lambda: graph.personalized_pagerank(damping=1 - c, reset_vertices=start)


def by_sknetwork(weights: sparse.csr_array, start: int, c: float, rounds: int) -> Solver:
    matrix, ranker = sparse.csr_matrix(weights), PageRank(1 - c, n_iter=rounds, tol=0)
    return lambda: ranker.fit_predict(matrix, {start: 1})


def by_networkx(weights: sparse.csr_array, start: int, c: float) -> Solver:
    graph = nx.from_scipy_sparse_array(weights)
    return lambda: list(nx.pagerank(graph, 1 - c, {start: 1}, tol=1e-6 / len(graph)).values())


def errors(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.abs(found - true).sum(axis=-1) / true.sum(axis=-1)


def new_image(data: Path) -> Iterator[dict]:
    """Neighbours are known. Iterating rivals get the fewest rounds that keep within 1e-3."""
    graph, test = corel(data)
    walk, queries, terms = graph.walk, graph.attach(graph.scale(test)), graph.matrix.terms
    true = walk.scores(queries, exact=True)
    walk.pusher.term_table()  # compiles
    table = seconds(lambda: walk.table)
    ours = seconds(lambda: walk.by_table(queries), 20) / len(test)
    our_error = float(errors(walk.by_table(queries), true).max())
    some = np.linspace(0, len(test) - 1, RIVAL_QUERIES).astype(int)
    wholes = [queries.select(some[[n]]).onto(graph.matrix.weights) for n in range(len(some))]

    def rival(
        make: Callable[..., Solver], *more: int, count: int = len(some)
    ) -> tuple[float, float]:
        solvers = [make(whole, graph.matrix.size, walk.restart, *more) for whole in wholes[:count]]
        found = np.array([solve()[:terms] for solve in solvers])
        time = np.mean([seconds(solve, 3) for solve in solvers])
        return float(time), float(errors(found, true[some[:count]]).max())

    def fewest(make: Callable[..., Solver], error: float) -> tuple[float, float]:
        return next(each for n in range(6, 40) if (each := rival(make, n))[1] <= error)

    timings = {
        "gcapdb, in a batch": (ours, our_error),
        "scipy, error under 1e-3": fewest(by_scipy, 1e-3),
        "scipy, error under gcapdb's": fewest(by_scipy, our_error),
        "scikit-network": fewest(by_sknetwork, 1e-3),
        "igraph": rival(by_igraph),
        "networkx": rival(by_networkx, count=1),
    }
    singles = [queries.select(np.array([n])) for n in range(len(test))]
    timings["gcapdb, one call each"] = (
        seconds(lambda: list(map(walk.by_table, singles)), 5) / len(test),
        our_error,
    )

    def from_vectors() -> list:
        return [rank(graph.corpus.terms, row, 5) for row in Gcap(graph).scores(graph.scale(test))]

    with threadpool_limits(os.cpu_count()):
        timings["igraph, on all cores"] = rival(by_igraph)
        timings["gcapdb from vectors, on all cores"] = (
            seconds(from_vectors, 5) / len(test),
            our_error,
        )
    timings["gcapdb from vectors"] = seconds(from_vectors, 5) / len(test), our_error
    best_igraph = min(timings["igraph"][0], timings["igraph, on all cores"][0])
    for name, (time, error) in timings.items():
        yield {
            "solver": name,
            "ms": 1e3 * time,
            "worst error": error,
            "times gcapdb's": time / ours,
            "igraph's over it": best_igraph / time,
        }
    repaid = table / (timings["scipy, error under 1e-3"][0] - ours)
    print(f"The term table took {table:.2f} s, which {repaid:.0f} queries repay.")


def similar(data: Path) -> Iterator[dict]:
    with gcapdb.open(collection(data, "paper")) as photos:
        weights, labels = photos.to_scipy()
        image = next(label for label in labels if label.startswith("image:"))
        for start, find in ("term:tiger", "terms"), ("term:tiger", "images"), (image, "regions"):
            kind, _, name = start.partition(":")
            ask = functools.partial(photos.similar, **{kind: name}, find=find)
            true, found = dict(ask(top=len(labels), exact=True)), dict(ask(top=len(labels)))
            error = errors(
                np.array([found.get(id_, 0) for id_ in true]), np.array([*true.values()])
            )
            ours = seconds(ask, 20)
            theirs = seconds(by_igraph(weights, labels.index(start), 0.66), 10)
            yield {
                "query": f"{kind} to {find}",
                "ms": 1e3 * ours,
                "error": float(error),
                "igraph's over it": theirs / ours,
            }


if __name__ == "__main__":
    with threadpool_limits(1):
        run_tables(__doc__, {"new_image": new_image, "similar": similar})
