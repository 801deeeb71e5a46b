"""`gcapdb.GCap` against a dense solve, a collection, and scikit-learn itself."""

import doctest
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from made_up import dense_walk, paper_graph, random_rows
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

import gcapdb
from gcapdb import GCap, estimator

ROWS, QUERIES = random_rows(40), random_rows(5, 1, prefix="q")


def arrays(rows):
    return [np.array(row["regions"]) for row in rows]


def tags(rows):
    return [row["tags"] for row in rows]


def paper_scores(X, y, queries):
    return GCap("paper", exact=True).fit(X, y).decision_function(queries)


def test_the_paper_preset_equals_a_dense_solve():
    model = GCap(preset="paper").fit(arrays(ROWS), tags(ROWS))
    walks = [dense_walk(paper_graph(ROWS, [q]), {f"image:{q['image']}"}) for q in QUERIES]
    true = np.array([[walk[f"term:{term}"] for term in model.classes_] for walk in walks])
    gaps = np.abs(model.decision_function(arrays(QUERIES)) - true)
    assert (gaps.sum(axis=1) < 1e-3 * true.sum(axis=1)).all()
    exact = model.set_params(exact=True).decision_function(arrays(QUERIES))
    assert exact == pytest.approx(true, abs=2e-9)


@pytest.mark.parametrize("count", [60, 330], ids=["small core", "guided"])
def test_the_default_preset_scores_as_a_collection_does(file_photos, count):
    """With three modalities, some of them missing, untagged images, and a term on everything."""
    rows, queries = random_rows(count, length=40), random_rows(5, 1, prefix="q", length=40)
    for n, row in enumerate(rows + queries):
        vectors = np.array(row["regions"])
        row["regions"] = {"region": vectors, "scene": vectors.mean(axis=0)}
        row["regions"] |= {"sound": vectors[:1, :3]} if n % 3 else {}
        row["tags"] = [] if n % 20 == 0 else ["mine", *row["tags"][: 9 * (n % 4)]]
    settings = {"restart": 0.7, "modalities": {"sound": {"k": 2, "weight": 3}}}
    file_photos.add(rows, **settings)
    assert file_photos.terms("mine")[0].scope == "blanket"
    model = GCap(**settings).fit([row["regions"] for row in rows], tags(rows))
    stored = file_photos.scores(queries)
    assert stored.columns == model.classes_.tolist()
    found = model.decision_function([row["regions"] for row in queries])
    assert found == pytest.approx(stored.values, rel=1e-5)
    assert found.max(axis=1).all()


def test_blob_tokens_score_as_a_collection_does(file_photos, tmp_path):
    (tmp_path / "train.csv").write_text("blobs,tags\n1;2,sky\n2;3,sea\n3;4,sea;boat\n")
    (tmp_path / "test.csv").write_text("blobs,tags\n1;3;9,sky\n")
    file_photos.add(tmp_path / "train.csv", preset="paper")
    X, y = {"blob": [[1, 2], [2, 3], [3, 4]]}, [["sky"], ["sea"], ["sea", "boat"]]
    true = file_photos.scores(tmp_path / "test.csv", exact=True).values
    assert paper_scores(X, y, [{"blob": [1, 3, 9]}]) == pytest.approx(true)


def test_every_form_of_x_gives_the_same_scores():
    stack = np.random.default_rng(0).normal(size=(40, 2, 3))
    y, flat = tags(ROWS), stack[:, 0]
    regions = [[gcapdb.Region(vector) for vector in image] for image in stack]
    both = [{"a": one, "b": other} for one, other in stack]
    for forms in (
        [stack, stack.tolist(), pd.Series(list(stack), range(40, 0, -1)), regions],
        [flat[:, None], flat, pd.DataFrame(flat), sparse.csr_array(flat)],
        [
            both,
            [{"image": "a", "regions": each} for each in both],
            pd.DataFrame(both),
            {"a": flat, "b": stack[:, 1]},
        ],
    ):
        first, *others = (paper_scores(X, y, X) for X in forms)
        assert first.any() and all(np.array_equal(first, other) for other in others)


def test_integer_labels_and_matrices_are_terms_too():
    X, queries, binarizer = arrays(ROWS), arrays(QUERIES), MultiLabelBinarizer()
    true, matrix = paper_scores(X, tags(ROWS), queries), binarizer.fit_transform(tags(ROWS))
    numbers = [np.array([5 * int(tag[1]) - 5 for tag in each]) for each in tags(ROWS)]
    frame = pd.DataFrame(matrix.astype(bool), columns=binarizer.classes_)
    for y in numbers, matrix, matrix.tolist(), sparse.csr_array(matrix), frame:
        assert np.array_equal(paper_scores(X, y, queries), true)
    model = GCap("paper", top=3).fit(X, numbers)
    assert model.classes_.tolist() == list(range(-5, 35, 5))
    assert model.predict(queries) == (5 * np.argsort(-true)[:, :3] - 5).tolist()
    unused = GCap("paper", top=3, exact=True).fit(X, np.pad(matrix, ((0, 0), (1, 0))))
    assert np.array_equal(unused.decision_function(queries), np.pad(true, ((0, 0), (1, 0))))
    assert np.array_equal(unused.predict(queries)[:, 1:], true >= np.sort(true)[:, -3:-2])


def test_terms_are_kept_as_they_are_spelt():
    y = ["Cat", "cat", "a;b ", None]
    model = GCap("paper", k=1).fit([[0], [10], [20], [30]], y)
    assert model.predict([[1], [11], [21]]).tolist() == y[:3]


def test_score_is_the_accuracy_of_evaluate(file_photos):
    test = [*random_rows(20, 2, prefix="q", terms=9), *random_rows(2, 3, tagged=False)]
    file_photos.add(ROWS)
    model = GCap().fit(arrays(ROWS), tags(ROWS))
    accuracy = file_photos.evaluate(test)[0].accuracy
    assert 0.3 < model.score(arrays(test), tags(test)) == pytest.approx(accuracy)


def test_grid_search_finds_what_a_loop_finds():
    X, y = arrays(ROWS), tags(ROWS)
    grid = {"k": np.array([1, 12]), "restart": np.float32([0.3, 0.9])}
    search = GridSearchCV(GCap(preset="paper"), grid, cv=2, error_score="raise").fit(X, y)
    halves = slice(20), slice(20, 40)
    means = [
        np.mean([GCap("paper", **each).fit(X[a], y[a]).score(X[b], y[b]) for a, b in pairs])
        for each in search.cv_results_["params"]
        for pairs in [(halves, halves[::-1])]
    ]
    assert search.cv_results_["mean_test_score"] == pytest.approx(means)
    assert len(set(means)) > 1 and search.best_estimator_.k == search.best_params_["k"]
    assert search.decision_function(arrays(QUERIES)).shape == (5, 8)


def test_one_label_for_each_vector_works_in_a_pipeline():
    X, y = load_iris(return_X_y=True)
    pipeline, folds = (
        make_pipeline(StandardScaler(), GCap()),
        KFold(2, shuffle=True, random_state=0),
    )
    assert accuracy_score(y, cross_val_predict(pipeline, X, y, cv=folds)) > 0.9
    assert pipeline.fit(X, y).score(X, y) == accuracy_score(y, pipeline.predict(X))


def test_a_frames_columns_go_by_their_names():
    frame = pd.DataFrame({"a": [0.0, 0.1, 5, 5.1], "b": [5, 5.1, 0, 0.1]})
    model = gcapdb.GCap("paper", k=1).fit(frame, ["x", "x", "y", "y"])
    assert model.predict(frame[["b", "a"]]).tolist() == ["x", "x", "y", "y"]
    with pytest.raises(ValueError, match="only one has 'b'"):
        model.predict(frame.rename(columns={"b": "c"}))


def test_a_clone_is_unfitted_and_a_pickle_is_not():
    model = GCap(k=4, modalities={"region": gcapdb.Modality(weight=2)})
    queries = arrays(random_rows(70, 1, length=40))  # enough for the compiled solver
    scores = model.fit(arrays(random_rows(40, length=40)), tags(ROWS)).decision_function(queries)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).decision_function(queries), scores)
    assert clone(model).get_params() == model.get_params() and repr(GCap(k=4)) == "GCap(k=4)"
    with pytest.raises(ValueError, match="not fitted"):
        clone(model).predict(queries)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GCap().fit([[1], [2]], ["a"]), "X has 2 images, and y has 1"),
        (lambda: GCap().fit([[1], [np.nan]], "ab"), "y must have an entry for each image"),
        (lambda: GCap().fit([[1], [np.nan]], [1, 2]), r"X\[1\]: .*NaN"),
        (lambda: GCap().fit([[1, 2], [1], [2]], [1, 2, 3]), r"X\[0\]: .*2 numbers"),
        (lambda: GCap().fit(["a.jpg"], ["a"]), r"X\[0\]: expected vectors"),
        (lambda: GCap().fit([[1], [2]], [0.5, 1]), r"y\[0\]: a term is a text or an integer"),
        (lambda: GCap().fit([[1], [2]], ["a", 1]), "mixes texts and numbers"),
        (lambda: GCap().fit([[1], [2]], [[1, -1], [-1, 1]]), "Make each cell 0 or 1"),
        (lambda: GCap().fit([[1]], ["1"]).score([[1]], [1]), "not of the kind that fit got"),
        (lambda: GCap().fit([{"name": "a"}], [1]), "the modality 'name' must hold a list"),
        (lambda: GCap().fit([[1], [2]], [[], []]), "nothing to learn from"),
        (lambda: GCap().fit([[1], [2]], [1, 2]).predict([[1, 2]]), "this model's have 1"),
        (lambda: GCap(modalities={"regoin": {}}).fit([[1]], [1]), "Did you mean 'region'"),
        (lambda: GCap("papre").fit([[1]], [1]), "Did you mean 'paper'"),
        (lambda: GCap(top=0).fit([[1]], [1]), "`top`"),
        (lambda: GCap().set_params(restrat=0.5), "Did you mean 'restart'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gcapdb.InputError, match=message) as raised:
        call()
    assert isinstance(raised.value, ValueError)


def test_neither_pandas_nor_scikit_learn_is_needed(file_db):
    program = f"""
import sys
sys.modules.update(pandas=None, sklearn=None)
import gcapdb, numpy
model = gcapdb.GCap(k=1).fit([[0], [9]], ["low", "high"])
with gcapdb.open({file_db!r}) as photos:
    photos.add({{"image": "a", "tags": ["b"], "regions": [1]}})
    print(*model.predict([[8]]), photos.scores(numpy.ones(1)).shape)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "high (1, 1)\n"


def test_the_docstring_runs():
    assert tuple(doctest.testmod(estimator)) == (0, 3)


def test_a_modality_links_by_the_users_own_similarity(file_photos):
    """Each vector is only a row number, by which the similarity looks up the real one."""
    real = np.vstack(arrays(ROWS + QUERIES))
    ends = np.cumsum([len(each) for each in arrays(ROWS + QUERIES)])[:-1]
    numbers = np.split(np.arange(len(real))[:, None], ends)

    def similarity(a, b):
        return 2 - np.linalg.norm(real[int(a[0])] - real[int(b[0])])

    def scores(X, **modality):
        model = GCap("paper", exact=True, modalities={"region": modality})
        return model.fit(X[: len(ROWS)], tags(ROWS)).decision_function(X[len(ROWS) :])

    true = scores(arrays(ROWS + QUERIES), scaling="none")
    assert scores(numbers, metric=similarity) == pytest.approx(true) != scores(numbers)
    with pytest.raises(gcapdb.InputError, match="NaN"):
        scores(numbers, metric=lambda a, b: np.nan)
    with pytest.raises(gcapdb.InputError, match="stores no function"):
        file_photos.add(ROWS, modalities={"region": {"metric": similarity}})
    assert file_photos.add(ROWS).added == len(ROWS)
