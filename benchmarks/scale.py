"""From 10,000 generated images to 100,000: python benchmarks/scale.py [--neo4j] [SIZE ...]

Each size runs in a process of its own, whose peak memory is reported.
"""

import argparse
import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import numpy as np
from harness import neo4j_server, scratch, seconds, show, top_five_agreement

import gcapdb
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.search import Index

TERMS, THEMES, LENGTH, REGIONS, LOOKS = 5_000, 200, 384, 9, 12


def generate(count: int, seed: int) -> Iterator[dict]:
    """Images of nine regions and a scene, with two to five terms each.

    Terms follow Zipf's law, and half of an image's come from its theme. A region shows one of the
    image's terms: its theme's centre, its own offset, a dozen ways that it varies, and noise.
    """
    world = np.random.default_rng(0)
    spectrum = np.arange(1, LENGTH + 1, dtype=np.float32) ** -0.5

    def normal(random: np.random.Generator, *shape: int) -> np.ndarray:
        return random.standard_normal((*shape, LENGTH), np.float32) * spectrum

    centres = normal(world, THEMES)[np.arange(TERMS) % THEMES] + 0.8 * normal(world, TERMS)
    looks = 0.2 * normal(world, THEMES, LOOKS)
    shares = np.cumsum(1 / np.arange(1, TERMS + 1))
    random = np.random.default_rng(seed)
    for number in range(count):
        terms = np.searchsorted(shares, random.uniform(0, shares[-1], random.integers(2, 6)))
        terms[1::2] += terms[0] % THEMES - terms[1::2] % THEMES
        shown = np.resize(terms, REGIONS)
        mix = random.standard_normal((REGIONS, 1, LOOKS), np.float32)
        regions = (
            centres[shown] + (mix @ looks[shown % THEMES])[:, 0] + 0.4 * normal(random, REGIONS)
        )
        yield {
            "image": f"{seed}/{number:06}",
            "tags": [f"term {term}" for term in terms],
            "regions": {"region": regions, "scene": regions.mean(axis=0, keepdims=True)},
        }


def link_recall(graph: Graph) -> float:
    space = graph.spaces["region"]
    rows = np.random.default_rng(1).choice(len(space.core), 2_000, replace=False)
    true = Index(space.vectors, np.flatnonzero(space.core)).nearest(
        space.vectors[rows], space.k, rows
    )
    return float((true.near[:, :, None] == space.links.near[rows][:, None]).any(axis=2).mean())


def measure(size: int, location: str) -> dict:
    queries = list(generate(100, 2))
    with gcapdb.open(location, progress=True) as photos:
        generating = seconds(lambda: sum(1 for _ in generate(size // 10, 1))) * 10
        build = seconds(lambda: photos.add(generate(size, 1))) - generating
        photos.caption(queries[0])
        caption = np.median([seconds(lambda row=row: photos.caption(row)) for row in queries])
        change = np.median(
            [
                seconds(lambda row=row: (photos.add(row), photos.caption(queries[0])))
                for row in generate(5, 3)
            ]
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )

        graph = photos._replica.graph()
        attached = graph.attach(graph.scale(Corpus.of_items(photos._inputs.all(graph, queries))))
        agreement = top_five_agreement(
            graph.walk.scores(attached), graph.walk.scores(attached, exact=True)
        )
        recall, terms = link_recall(graph), len(graph.corpus.terms)
        del graph
        row = {
            "images": size,
            "terms": terms,
            "build, s": build,
            "caption, ms": 1e3 * float(caption),
            "peak, GB": peak / 1e9,
            "link recall": recall,
            "top five agree": agreement,
            "add and caption, s": float(change),
        }
        if "://" not in location:  # on Neo4j the first add's own fitting and linking must do
            row["rebuild, s"] = seconds(photos.rebuild)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--neo4j", action="store_true")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with (
            scratch() as folder,
            neo4j_server() if arguments.neo4j else nullcontext() as server,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            location = server.uri if server else str(folder / "photos.gcap")
            show("Neo4j" if server else "file", [process.submit(measure, size, location).result()])


if __name__ == "__main__":
    main()
