import doctest

import networkx as nx
import numpy as np
import pytest
from made_up import dense_walk, layer, paper_graph, random_rows, relative_error
from scipy import sparse

from gcapdb import GcapError, Modality, Region
from gcapdb.graph import power, walk
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.settings import CLASSIC, Settings


def corpus(rows):
    regions = [[Region(np.float32(vector)) for vector in row["regions"]] for row in rows]
    return Corpus.of([row["image"] for row in rows], [row["tags"] for row in rows], regions)


def random_graph(images, k, restart, weighted):
    modality = Modality(k, weight=2.5, link_weight=0.4, sharpness=1.5) if weighted else Modality(k)
    settings = Settings("test", CLASSIC, restart, rarity=0.2 * weighted, other=modality)
    graph = Graph.build(corpus(random_rows(images, seed=k, terms=20)), settings)
    return graph, graph.attach(graph.scale(corpus(random_rows(6, seed=100 + k, terms=20))))


def errors(found, true):
    return np.abs(found - true).sum(axis=1) / true.sum(axis=1)


def test_exact_caption_equals_a_dense_solve_of_the_papers_graph(photos):
    rows, queries = random_rows(40), random_rows(3, 1, prefix="q")
    photos.add(rows, preset="paper")
    for query in queries:
        true = layer(dense_walk(paper_graph(rows, [query]), {f"image:{query['image']}"}), "term")
        assert relative_error(photos.caption(query, top=99, exact=True), true) < 1e-6
        assert relative_error(photos.caption(query, top=99), true) < 1e-3


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("k", "restart"), [(1, 0.9), (3, 0.66), (10, 0.15)])
def test_exact_solver_equals_networkx_pagerank_and_a_dense_solve(k, restart, weighted):
    graph, queries = random_graph(40, k, restart, weighted)
    query, terms, start = queries.select(np.array([0])), graph.matrix.terms, graph.matrix.size
    whole = nx.from_scipy_sparse_array(query.onto(graph.matrix.weights).astype(float))
    found = graph.walk.scores(query, exact=True)[0] / graph.walk.correction
    ranks = nx.pagerank(whole, 1 - restart, {start: 1}, max_iter=1000, tol=1e-14)
    for oracle in ranks, dense_walk(whole, {start}, restart):
        assert found == pytest.approx([oracle[term] for term in range(terms)], abs=2e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("restart", [0.15, 0.4, 0.66, 0.9])
@pytest.mark.parametrize("k", range(1, 11))
def test_fast_solvers_stay_within_a_thousandth(k, restart, weighted):
    graph, queries = random_graph([4, 30, 200][k % 3], k, restart, weighted)
    solver, true = graph.walk, graph.walk.by_power(queries, exact=True)
    assert errors(solver.by_table(queries), true).max() < 1e-3
    assert errors(solver.by_power(queries), true).max() < 1e-3
    assert errors(solver.together(queries)[None], solver.together(queries, exact=True)[None]) < 1e-3


def test_past_the_memory_budget_of_the_table_the_top_five_agree(monkeypatch):
    monkeypatch.setattr(walk, "TABLE_BYTES", 0)
    graph, _ = random_graph(600, 10, 0.8, weighted=True)
    queries = graph.attach(graph.scale(corpus(random_rows(60, seed=7, terms=20))))
    found, true = (
        np.argsort(-graph.walk.scores(queries, exact=exact))[:, :5] for exact in (False, True)
    )
    assert np.mean([np.isin(one, other) for one, other in zip(found, true)]) >= 0.99


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("restart", [0.05, 0.15, 0.4, 0.66, 0.9])
def test_local_pushes_stay_near_a_dense_solve_at_any_restart(restart, weighted):
    graph, queries = random_graph(150, 5, restart, weighted)
    for image, found in enumerate(graph.walk.by_pushes(queries) / graph.walk.correction):
        whole = queries.select(np.array([image])).onto(graph.matrix.weights).astype(float)
        true = dense_walk(nx.from_scipy_sparse_array(whole), {graph.matrix.size}, restart)
        assert errors(found[None], np.array([[*true.values()][: len(found)]])) < 0.02


def test_weights_follow_the_documented_formula(file_photos):
    modality = Modality(k=2, weight=5, link_weight=0.5, sharpness=0.1, scaling="none")
    places = {"a": 0, "b": 1, "c": 3, "d": 7}
    rows = [{"image": id_, "tags": ["t"], "regions": [[x]]} for id_, x in places.items()]
    file_photos.add(rows, modalities={"region": modality})
    weights, labels = file_photos.to_scipy()

    def weight(one, other):
        return weights[labels.index(one), labels.index(other)]

    assert weight("image:a", "region:a#0") == 5
    assert weight("image:a", "term:t") == 1
    # a and c choose each other second; c's nearest is the farther off, so its weight counts.
    assert weight("region:a#0", "region:c#0") == pytest.approx(0.5 * np.exp(-0.1 * (9 - 4)))
    assert weight("region:b#0", "region:d#0") == pytest.approx(0.5 * np.exp(-0.1 * (36 - 16)))
    assert weight("region:a#0", "region:d#0") == 0


def test_tokens_are_walked_through_their_blobs(photos, tmp_path):
    (tmp_path / "train.csv").write_text("blobs,tags\n1;2,sky\n2;3,sea\n3;4,sea;boat\n")
    (tmp_path / "test.csv").write_text("blobs,tags\n1;3;9,sky\n")
    photos.add(tmp_path / "train.csv", preset="paper")
    graph = nx.Graph([("a", "term:sky"), ("b", "term:sea"), ("c", "term:sea"), ("c", "term:boat")])
    for image, blobs in {"a": "12", "b": "23", "c": "34", "q": "13"}.items():
        for blob in blobs:
            nx.add_path(graph, [image, image + blob, blob])
    found = photos.caption(tmp_path / "test.csv", exact=True)
    assert relative_error(found, layer(dense_walk(graph, {"q"}), "term")) < 1e-5


def test_an_untagged_image_never_changes_a_caption(file_photos):
    query = random_rows(1, 1)[0]
    file_photos.add(random_rows(30))
    before = file_photos.caption(query, exact=True)
    file_photos.add(random_rows(100, 2, prefix="u", tagged=False))
    assert file_photos.caption(query, exact=True) == before


def test_an_image_with_no_regions_is_stored_and_gets_an_empty_caption(file_photos):
    file_photos.add(random_rows(10), {"image": "bare", "tags": ["t1"], "regions": []})
    assert file_photos.info()["tagged"] == 11
    for exact in False, True:
        assert file_photos.caption({"image": "q", "regions": []}, exact=exact).ids == []


def test_a_walk_that_does_not_settle_is_an_error():
    pair = power.Operator(sparse.csr_array([[0.0, 1], [1, 0]]))
    with pytest.raises(GcapError, match="did not settle"):
        power.steady_state(pair, np.array([1.0, 0]), 1e-6)


def test_the_example_in_the_docstring_runs():
    assert doctest.testmod(power) == (0, 2)


def test_a_caption_does_not_depend_on_the_calls_before_it(file_photos):
    queries = random_rows(200, 1, prefix="q")
    file_photos.add(random_rows(300))
    first = file_photos.caption(queries[0])
    assert len(list(file_photos.captions(queries))) == 200
    assert file_photos.caption(queries[0]) == first
