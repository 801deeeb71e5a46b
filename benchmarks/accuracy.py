"""Accuracy on the test splits of Corel5k and UC Merced: python benchmarks/accuracy.py DATA"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from harness import (
    build,
    collection,
    rows_of,
    run_tables,
    scratch,
    seconds,
    top_five_agreement,
    vectors,
    words,
)
from sklearn.metrics import average_precision_score

import gcapdb
from gcapdb.evaluation import Evaluation, evaluate, predict
from gcapdb.evaluation.holdout import split
from gcapdb.evaluation.measures import measure
from gcapdb.features import load_text_encoder
from gcapdb.graph.changes import merge
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.methods import MethodOptions, make_method
from gcapdb.methods.voting import Knn
from gcapdb.queries.relevance import TermPart, TextPart
from gcapdb.queries.similar import Search
from gcapdb.settings import Settings

SETS = ("corel5k", "ucmerced")
COLUMNS = ("method", "accuracy", "precision", "recall", "f1")
DRAWS = {"corel5k": 3, "ucmerced": 20}  # a draw of UC Merced may have only eleven images


def captions(data: Path, sets: tuple[str, ...] = SETS) -> Iterator[dict]:
    """With each rival's paired 95% interval for gcap's lead in accuracy."""
    for name in sets:
        (train, settings), test = vectors(data, name), vectors(data, name, "test")[0]
        graph = build(train, settings)
        methods = ["gcap", "ridge", "knn", "2pknn", *["names"] * bool(graph.embed), "prior"]
        results = evaluate(graph, test, methods, MethodOptions())
        tuned, title = _tuned_knn(train, settings, graph)
        results.insert(2, measure(title, list(predict(tuned, graph, test))))
        for each in results:
            row = {key: each.row()[key] for key in COLUMNS}
            yield {"set": name} | row | {"gcap's lead": _lead(results[0], each)}


def dinov2(data: Path) -> Iterator[dict]:
    return captions(data, ("corel5k-dinov2",))


def _tuned_knn(train: Corpus, settings: Settings, graph: Graph) -> tuple[Knn, str]:
    """With the k and the sharpness that do best on a fifth of the training images."""
    [held] = split(np.flatnonzero(train.core))
    rest = build(train.select(np.setdiff1d(np.flatnonzero(train.core), held)), settings)

    def accuracy(setting: tuple[int, int]) -> float:
        found = predict(Knn(rest.corpus, *setting), rest, train.select(held))
        return float(np.mean([each.accuracy for each in found]))

    k, sharpness = max(product((10, 20, 40, 80), (4, 6, 8, 12)), key=accuracy)
    return Knn(graph.corpus, k, sharpness), f"knn tuned: k {k}, sharpness {sharpness}"


def _lead(ours: Evaluation, theirs: Evaluation) -> str:
    gaps = np.array([a.accuracy - b.accuracy for a, b in zip(ours.predictions, theirs.predictions)])
    means = np.random.default_rng(0).choice(gaps, (2_000, len(gaps))).mean(axis=1)
    return "{:+.3f} to {:+.3f}".format(*np.quantile(means, [0.025, 0.975])) if gaps.any() else ""


def few_tags(data: Path) -> Iterator[dict]:
    """Tagged images are drawn at random until each term has so many, or all that it has."""
    for name, count in product(SETS, (1, 2, 5, 10)):
        (train, settings), test = vectors(data, name), vectors(data, name, "test")[0]
        methods, results = ["gcap", "ridge", "knn"], []
        for seed in range(DRAWS[name]):
            graph = build(train.select(_draw(train, count, seed)), settings)
            found = evaluate(graph, test, methods, MethodOptions())
            results.append([len(graph.corpus), *(each.accuracy for each in found)])
        images, *means = np.mean(results, axis=0).tolist()
        yield {"set": name, "per term": count, "images": round(images)} | dict(zip(methods, means))


def _draw(corpus: Corpus, count: int, seed: int) -> np.ndarray:
    have, chosen = np.zeros(len(corpus.terms)), []
    for image in np.random.default_rng(seed).permutation(len(corpus)):
        if (have[corpus.tag_numbers(image)] < count).any():
            have[corpus.tag_numbers(image)] += 1
            chosen.append(image)
    return np.sort(chosen)


def codes(data: Path) -> Iterator[dict]:
    """Every term renamed to a meaningless code, against names switched off."""
    for name, count in product(SETS, (1, None)):
        (train, settings), test = vectors(data, name), vectors(data, name, "test")[0]
        code = {term: f"x{n:03}" for n, term in enumerate(train.terms)}
        train, test = (replace(c, terms=[code[term] for term in c.terms]) for c in (train, test))
        results = []
        for seed in range(DRAWS[name] if count else 1):
            graph = build(train.select(_draw(train, count, seed)) if count else train, settings)
            pair = graph, replace(graph, embed=None)
            results.append([evaluate(g, test, "gcap", MethodOptions())[0].accuracy for g in pair])
        means = dict(zip(("codes", "names off"), np.mean(results, axis=0).tolist()))
        yield {"set": name, "per term": count or "all"} | means


def search(data: Path) -> Iterator[dict]:
    """Mean average precision of finding the test images, added untagged, by each term.

    The search by words is in a collection of the test images alone, with no tags.
    """
    for name in SETS:
        (train, settings), test = vectors(data, name), vectors(data, name, "test")[0]
        graph, untagged = build(train, settings), test.without_tags(np.arange(len(test)))
        knn = make_method("knn", graph, MethodOptions()).scores(graph.scale(test))
        graph = graph.updated(*merge(graph.corpus, test.ids, graph.scale(untagged)))
        bare = build(untagged, settings)
        rows = [graph.corpus.position[id_] for id_ in test.ids]
        is_test = np.isin(graph.corpus.ids, test.ids)
        text, precisions = words(settings.features), []
        # Every term's shortlist is all the test images, so they are attached once.
        attached = graph.attach_stored(np.array(rows))
        vars(graph)["attach_stored"] = lambda images, attached=attached: attached
        for column, key in enumerate(test.keys):
            term, truth = graph.corpus.keys.index(key), test.tags[:, [column]].toarray().ravel()
            by_term = Search(graph, [TermPart(graph, [term])], [1]).images(is_test, len(test))
            by_words = TextPart(bare, text.search(key)).images()
            rivals = by_term[rows], knn[:, term], by_words
            precisions.append([average_precision_score(truth, scores) for scores in rivals])
        means = np.mean(precisions, axis=0).tolist()
        yield {"set": name} | dict(zip(["by term", "knn", "by words, no tags"], means))


def search_time(data: Path) -> Iterator[dict]:
    """A search by words among Corel5k's 4,500 images, in an open client."""
    encoder = load_text_encoder(vectors(data, "corel5k")[1].features)
    with _copy(data, "corel5k") as photos:
        ours = seconds(lambda: photos.similar(text="a tiger in the water"), 20)
    bare = seconds(lambda: encoder.encode(["this is a photo of a tiger in the water."]), 20)
    yield {"search, ms": 1e3 * ours, "text tower, ms": 1e3 * bare, "ratio": ours / bare}


def suggestions(data: Path) -> Iterator[dict]:
    for name in SETS:
        test = vectors(data, name, "test")[0]
        with _copy(data, name) as photos:
            photos.add(rows_of(test, tagged=False))
            found = photos.suggest(*test.ids, top=99)
        for confidence in 0.5, 0.8, 0.9:
            kept = [(s.image, term) for s in found for term, x in s if x >= confidence]
            right = [term in test.tags_of(test.position[image]) for image, term in kept]
            yield {
                "set": name,
                "confidence": confidence,
                "precision": float(np.mean(right)),
                "images covered": len(dict(kept)) / len(test),
                "true tags found": sum(right) / test.tags.nnz,
            }


def audit(data: Path) -> Iterator[dict]:
    """5% of the tags are each swapped for a term that the image does not have."""
    train, random = vectors(data, "ucmerced")[0], np.random.default_rng(0)
    planted, decisions = set(), {}
    for image, id_ in enumerate(train.ids):
        others = [term for term in train.terms if term not in train.tags_of(image)]
        for tag in train.tags_of(image):
            if random.random() < 0.05:
                planted.add(wrong := (id_, others.pop(random.integers(len(others)))))
                decisions |= {(id_, tag): None, wrong: "user"}
    with _copy(data, "ucmerced") as photos:
        photos.decide(decisions)
        photos.rebuild()  # or the scaling would still know the true tags
        found = sum((doubt.image, doubt.term) in planted for doubt in photos.audit(top=100))
    yield {"planted": len(planted), "among the top 100": found}


@contextmanager
def _copy(data: Path, name: str) -> Iterator[gcapdb.Collection]:
    """Of the training images, with today's settings."""
    with scratch() as folder, gcapdb.open(shutil.copy(collection(data, name), folder)) as photos:
        photos.rebuild(features="siglip2")
        yield photos


def pushes(data: Path) -> Iterator[dict]:
    """How the solver for collections too large for a term table agrees with the exact one."""
    for name in ("paper", *SETS):
        graph, test = build(*vectors(data, name)), vectors(data, name, "test")[0]
        queries = graph.attach(graph.scale(test))
        found, true = graph.walk.by_pushes(queries), graph.walk.scores(queries, exact=True)
        yield {"set": name, "top five agree": top_five_agreement(found, true)}


if __name__ == "__main__":
    tables = [captions, few_tags, codes, search, search_time, suggestions, audit, pushes, dinov2]
    run_tables(__doc__, {table.__name__: table for table in tables})
