"""Times G-means and the five translation tables on Corel5k, beside scikit-learn's KMeans.

python benchmarks/blobs.py DATA
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness
import numpy as np
from papers import FIVE_TABLES, show

from gcapdb.errors import GcapError
from gcapdb.graph.blobs import GMEANS, assign, find_centres, kmeans
from gcapdb.graph.graph import Graph
from gcapdb.images import REGION
from gcapdb.methods import MethodOptions, make_method

REPEATS = 3


def timed(work: Callable[[], object]) -> tuple[float, object]:
    """The best of a few runs, and the result."""
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main(data: Path) -> None:
    graph = Graph.build(*harness.vectors(data, "paper"))
    vectors = graph.corpus.layers[REGION].values

    def error(centres: np.ndarray) -> float:
        return float(np.square(vectors - centres[assign(vectors, centres)]).sum(axis=1).mean())

    seconds, centres = timed(partial(find_centres, graph.corpus, GMEANS))
    graph, count = replace(graph, centres={GMEANS: centres}), len(centres)
    rows = [["G-means, which also finds the count", seconds, error(centres)]]
    for name in FIVE_TABLES:
        rows.append([name, timed(partial(make_method, name, graph, MethodOptions()))[0], ""])
    rows.append(["G-means and all five tables", sum(row[1] for row in rows), ""])
    peak = peak_megabytes()

    from sklearn.cluster import KMeans  # only now, to keep it out of the peak

    seconds, centres = timed(partial(kmeans, vectors, count))
    rows.append(["k-means, given the count", seconds, error(centres)])
    seconds, model = timed(partial(KMeans(count, n_init=1, random_state=0).fit, vectors))
    rows.append(["scikit-learn's KMeans, given the count", seconds, error(model.cluster_centers_)])
    title = f"{len(vectors):,} regions, {count} blobs"
    show(title, ["step", "seconds", "mean squared distance to the centre"], rows)
    print(f"\nPeak memory of the process, with the graph, G-means and the tables: {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds corel5k")
    try:
        main(parser.parse_args().data)
    except GcapError as error:
        sys.exit(str(error))
