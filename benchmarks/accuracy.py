"""Accuracy on the test splits of Corel5k and UC Merced: python benchmarks/accuracy.py DATA"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import collection, rows_of, run_tables, scratch, top_five_agreement, vectors
from sklearn.metrics import average_precision_score

import gcapdb
from gcapdb.evaluation import evaluate
from gcapdb.features.dinov2 import Dinov2
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.methods import MethodOptions, make_method
from gcapdb.queries.similar import Search, Start
from gcapdb.settings import DINOV2

DEFAULT_SETS = ("corel5k", "ucmerced")
DRAWS = 3


def captions(data: Path) -> Iterator[dict]:
    for name in ("paper", *DEFAULT_SETS):
        graph, test = Graph.build(*vectors(data, name)), vectors(data, name, "test")[0]
        methods = ["gcap"] if name == "paper" else ["gcap", "knn", "2pknn", "prior"]
        for each in evaluate(graph, test, methods, MethodOptions(), print):
            row = each.row()
            yield {"set": name} | {key: row[key] for key in list(row)[:9]}


def few_tags(data: Path) -> Iterator[dict]:
    """Tagged images are drawn at random until each term has so many, or all that it has."""
    for name in DEFAULT_SETS:
        (train, settings), test = vectors(data, name), vectors(data, name, "test")[0]
        for count in 1, 2, 5, 10:
            results = []
            for seed in range(DRAWS):
                graph = Graph.build(train.select(_draw(train, count, seed)), settings)
                found = evaluate(graph, test, ["gcap", "knn"], MethodOptions(), print)
                results.append([len(graph.corpus), *(each.accuracy for each in found)])
            images, gcap, knn = np.mean(results, axis=0).tolist()
            yield {
                "set": name,
                "per term": count,
                "images": round(images),
                "gcap": gcap,
                "knn": knn,
            }


def _draw(corpus: Corpus, count: int, seed: int) -> np.ndarray:
    have, chosen = np.zeros(len(corpus.terms)), []
    for image in np.random.default_rng(seed).permutation(len(corpus)):
        if (have[corpus.tag_numbers(image)] < count).any():
            have[corpus.tag_numbers(image)] += 1
            chosen.append(image)
    return np.sort(chosen)


def search(data: Path) -> Iterator[dict]:
    """Mean average precision of finding the test images, added untagged, by each term."""
    for name in DEFAULT_SETS:
        graph, test = Graph.build(*vectors(data, name)), vectors(data, name, "test")[0]
        knn = make_method("knn", graph, MethodOptions()).scores(graph.scale(test))
        graph = graph.updated(test.ids, replace(test, terms=[], tags=test.tags[:, :0]))
        precisions = []
        for column, key in enumerate(test.keys):
            term, truth = graph.corpus.keys.index(key), test.tags[:, [column]].toarray().ravel()
            found = dict(Search(graph, Start([term])).images(len(graph.corpus), "untagged"))
            rivals = [found.get(id_, 0) for id_ in test.ids], knn[:, term]
            precisions.append([average_precision_score(truth, scores) for scores in rivals])
        yield {"set": name} | dict(zip(["gcap", "knn"], np.mean(precisions, axis=0).tolist()))


def suggestions(data: Path) -> Iterator[dict]:
    for name in DEFAULT_SETS:
        train, test = (vectors(data, name, split)[0] for split in ("train", "test"))
        with scratch() as folder, gcapdb.open(folder / "photos.gcap") as photos:
            photos.add(rows_of(train), rows_of(test, tagged=False))
            for confidence in 0.5, 0.8, 0.9:
                found = photos.suggest(*test.ids, min_confidence=confidence)
                right = [t in test.tags_of(test.position[s.image]) for s in found for t in s.ids]
                yield {
                    "set": name,
                    "confidence": confidence,
                    "precision": float(np.mean(right)),
                    "images covered": len(found) / len(test),
                    "true tags found": sum(right) / test.tags.nnz,
                }


def audit(data: Path) -> Iterator[dict]:
    """5% of the tags are each swapped for a term that the image does not have."""
    train, random = vectors(data, "ucmerced")[0], np.random.default_rng(0)
    rows, planted = list(rows_of(train)), set()
    for row in rows:
        others = [term for term in train.terms if term not in row["tags"]]
        for place in np.flatnonzero(random.random(len(row["tags"])) < 0.05):
            row["tags"][place] = others.pop(random.integers(len(others)))
            planted.add((row["image"], row["tags"][place]))
    with scratch() as folder, gcapdb.open(folder / "photos.gcap") as photos:
        photos.add(rows)
        found = sum((doubt.image, doubt.term) in planted for doubt in photos.audit(top=100))
    yield {"planted": len(planted), "among the top 100": found}


def precision(data: Path) -> Iterator[dict]:
    """The int8 model against fp32, by five folds of the training images. Extracts them anew."""
    name, table = "ucmerced", data / "ucmerced/train.csv"
    with scratch() as folder:
        full = gcapdb.open(
            folder / "fp32.gcap", extractor=Dinov2(replace(DINOV2, precision="fp32"))
        )
        full.add(table)
        for kind, photos in {"int8": gcapdb.open(collection(data, name)), "fp32": full}.items():
            with photos:
                yield {"set": name, "model": kind, "accuracy": photos.evaluate(folds=5)[0].accuracy}


def pushes(data: Path) -> Iterator[dict]:
    """How the solver for collections too large for a term table agrees with the exact one."""
    for name in ("paper", *DEFAULT_SETS):
        graph, test = Graph.build(*vectors(data, name)), vectors(data, name, "test")[0]
        queries = graph.attach(graph.scale(test))
        found, true = graph.walk.by_pushes(queries), graph.walk.scores(queries, exact=True)
        yield {"set": name, "top five agree": top_five_agreement(found, true)}


if __name__ == "__main__":
    tables = [captions, few_tags, search, suggestions, audit, pushes, precision]
    run_tables(__doc__, {table.__name__: table for table in tables})
