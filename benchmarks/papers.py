"""Redoes the experiments of both papers, and prints the tables of docs/papers.md.

python benchmarks/papers.py DATA [--plots FOLDER]

DATA holds corel16k, corel5k and corel5k_regions500, as docs/papers.md describes them.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import scratch, vectors

import gcapdb
from gcapdb.errors import GcapError
from gcapdb.evaluation import Evaluation, evaluate
from gcapdb.files import replacing
from gcapdb.graph.blobs import GMEANS
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.images import Problem
from gcapdb.methods import TABLES, UNWEIGHTED, WEIGHTED_TABLES, MethodOptions, with_blobs
from gcapdb.settings import preset
from gcapdb.sources import ReadOptions, read_items

PAPER = preset("paper")
SETS = [f"{number:03}" for number in range(1, 11)]
FIVE_TABLES = (*WEIGHTED_TABLES, "em")
RESTARTS = (0.1, 0.2, 0.35, 0.5, 0.66, 0.8, 0.9)
NEIGHBOURS = (1, 2, 3, 5, 10, 20)
TABLE_2 = "branch", "bridge", "cactus", "car", "f-16", "market"  # the terms of the GCap paper's
DOCUMENTS = "test_1_document_words"

Results = dict[str, Evaluation]


def load(table: Path) -> Corpus:
    """A list of blob tokens."""
    items = list(read_items(table, ReadOptions()))
    for item in items:
        if isinstance(item, Problem):
            raise GcapError(str(item))
    return Corpus.of_items(items)


def note(text: str) -> None:
    print(text, file=sys.stderr)


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)


def run(graph: Graph, test: Corpus, methods: Sequence[str], blobs: int | None = None) -> Results:
    results = evaluate(graph, test, methods, MethodOptions(blobs=blobs))
    return {result.method: result for result in results}


def ten_sets(folder: Path) -> None:
    sets = []
    for name in SETS:
        graph = Graph.build(load(folder / name / "train.csv"), PAPER)
        sets.append(run(graph, load(folder / name / "test.csv"), ["gcap", *TABLES, "prior"]))

    def over_sets(method: str, measure: str = "accuracy") -> np.ndarray:
        return np.array([getattr(results[method], measure) for results in sets])

    def mean(method: str, measure: str = "accuracy", digits: int = 4) -> str:
        return f"{over_sets(method, measure).mean():.{digits}f}"

    methods = ["gcap", *FIVE_TABLES, "prior"]
    show(
        "The ten Corel sets: accuracy",
        ["method", *SETS, "mean", "variance"],
        ([m, *over_sets(m), mean(m), f"{over_sets(m).var(ddof=1):.5f}"] for m in methods),
    )
    show(
        "Weighted against unweighted: mean accuracy",
        ["method", "weighted", "unweighted"],
        ([m, mean(m), mean(m + UNWEIGHTED)] for m in WEIGHTED_TABLES),
    )
    show(
        "Words predicted, recall and precision: means of the ten sets",
        ["method", "words predicted", "recall", "precision"],
        ([m, mean(m, "n_plus", 1), mean(m, "recall"), mean(m, "precision")] for m in methods),
    )


def similar_terms(table: Path) -> None:
    with scratch() as folder, gcapdb.open(folder / "set.gcap") as stored:
        stored.add(table, preset="paper")
        found = {term: stored.similar(term=term, find="terms", top=5).ids for term in TABLE_2}
    show("Similar terms", ["term", "found"], ([x, ", ".join(ids)] for x, ids in found.items()))


def original_vectors(folder: Path) -> None:
    words, counts = (
        (folder / "words").read_text().split(),
        np.loadtxt(folder / "test_1_blob_counts"),
    )
    regions = np.split(np.loadtxt(folder / "test_1_blobs"), np.cumsum(counts, dtype=int)[:-1])
    tags = ([words[n - 1] for n in x if n > 0] for x in np.loadtxt(folder / DOCUMENTS, int))
    rows = [
        {"image": str(n), "regions": x, "tags": t} for n, (x, t) in enumerate(zip(regions, tags))
    ]
    with scratch() as scratched, gcapdb.open(scratched / "set.gcap") as stored:
        stored.add(rows, preset="paper")
        results = stored.evaluate(method=["gcap", *FIVE_TABLES, "prior"], folds=10)
    found = ([each.method, each.accuracy, interval(each)] for each in results)
    show("500 images with the original vectors", ["method", "accuracy", "95% interval"], found)


def photos(graph: Graph, test: Corpus) -> None:
    graph = with_blobs(graph, FIVE_TABLES, MethodOptions())
    adaptive, found = run(graph, test, ["all"]), len(graph.centres[GMEANS])
    fixed = {count: run(graph, test, FIVE_TABLES, count) for count in (found, 500, 1000, 2000)}
    show(
        "The Corel5k photos",
        ["method", "accuracy", "95% interval", "precision", "recall", "F1", "N+"],
        (
            [name, r.accuracy, interval(r), r.precision, r.recall, r.f1, r.n_plus]
            for name, r in adaptive.items()
        ),
    )
    show(
        "Adaptive against 500 blobs: accuracy on the Corel5k photos",
        ["method", f"G-means, {found}", *(f"k-means, {count}" for count in fixed)],
        ([m, *(r[m].accuracy for r in (adaptive, *fixed.values()))] for m in FIVE_TABLES),
    )


def interval(result: Evaluation) -> str:
    return "{:.3f}–{:.3f}".format(*result.intervals["accuracy"])


def against_restart(graph: Graph, test: Corpus) -> list[Evaluation]:
    graphs = (replace(graph, settings=replace(PAPER, restart=c)) for c in RESTARTS)
    return [run(each, test, ["gcap"])["gcap"] for each in graphs]


def against_k(graph: Graph, test: Corpus) -> list[Evaluation]:
    graphs = (Graph.link(PAPER.with_k(k), graph.fit, graph.corpus) for k in NEIGHBOURS)
    return [run(each, test, ["gcap"])["gcap"] for each in graphs]


def plot(path: Path, label: str, xs: Sequence[float], lines: dict[str, list[Evaluation]]) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    rows = ([name, *(result.accuracy for result in results)] for name, results in lines.items())
    show(f"GCap's accuracy against {label}", ["data", *map(str, xs)], rows)
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, results in lines.items():
        axes.plot(xs, [result.accuracy for result in results], marker="o", label=name)
        axes.fill_between(xs, *zip(*(r.intervals["accuracy"] for r in results)), alpha=0.15)
    axes.set(xlabel=label, ylabel="accuracy", xticks=xs, ylim=(0, 0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower right", frameon=False)
    with mpl.rc_context({"svg.hashsalt": "gcapdb"}), replacing(path) as file:
        figure.savefig(file, format="svg", metadata={"Date": None})


def main(data: Path, plots: Path) -> None:
    train, test = (vectors(data, "paper", split)[0] for split in ("train", "test"))
    start = time.perf_counter()
    ten_sets(data / "corel16k")
    similar_terms(data / "corel16k/001/train.csv")
    original_vectors(data / "corel5k_regions500")
    graph = Graph.build(train, PAPER)
    photos(graph, test)
    tokens = Graph.build(load(data / "corel16k/006/train.csv"), PAPER)
    lines = {
        "Corel5k photos": against_restart(graph, test),
        "set 006, blob tokens": against_restart(tokens, load(data / "corel16k/006/test.csv")),
    }
    plot(plots / "gcap-restart.svg", "restart probability c", RESTARTS, lines)
    lines = {"Corel5k photos": against_k(graph, test)}
    plot(plots / "gcap-neighbours.svg", "neighbours k", NEIGHBOURS, lines)
    note(f"{time.perf_counter() - start:.0f} s without feature extraction; plots are in {plots}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds corel16k and corel5k")
    parser.add_argument("--plots", type=Path, default=Path(__file__).parents[1] / "docs/img")
    try:
        main(**vars(parser.parse_args()))
    except GcapError as error:
        sys.exit(str(error))
