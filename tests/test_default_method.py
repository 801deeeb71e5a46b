"""Links weighed by regression, edges to terms by name, and searches under the default preset."""

from dataclasses import replace

import numpy as np
import pytest
from made_up import dense_walk
from networkx import from_scipy_sparse_array
from scipy.optimize import minimize

import gcapdb
from gcapdb import Region
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import Index
from gcapdb.graph.regression import RIDGE, regression_shares
from gcapdb.methods import MethodOptions, make_method
from gcapdb.settings import preset
from gcapdb.vocabulary import TermRecord

SUBJECTS = ["bear", "boat", "flower", "horse", "tiger", "tower"]
CENTRES = dict(zip([*SUBJECTS, "water"], np.random.default_rng(99).normal(size=(7, 800))))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def scene(random, *subjects, noise=1.0):
    vector = sum(CENTRES[name] for name in subjects) + noise * random.normal(size=800)
    return unit(vector).astype(np.float32)


def embed(subjects):
    """A text model that knows the subjects, and makes nothing of other words."""
    odd = [np.random.default_rng(list(name.encode())).normal(size=800) for name in subjects]
    return unit(np.array([CENTRES.get(n, x)[:768] for n, x in zip(subjects, odd)], np.float32))


def corpus(shown, tags, seed=0, noise=1.0):
    random = np.random.default_rng(seed)
    regions = [[Region(scene(random, name, noise=noise), "scene")] for name in shown]
    return Corpus.of([f"{n:03}" for n in range(len(shown))], tags, regions)


def graph_of(raw, **changes):
    settings = preset("default", "siglip2")
    features = replace(settings.features, weights="made up")
    return replace(Graph.build(raw, replace(settings, features=features, **changes)), embed=embed)


def accuracy(graph, names, method="gcap"):
    queries = graph.scale(corpus(SUBJECTS * 30, [[]] * 180, seed=1, noise=12))
    scores = make_method(method, graph, MethodOptions()).scores(queries)
    return np.mean([graph.corpus.terms[t] == name for t, name in zip(scores.argmax(1), names * 30)])


def test_regression_weights_minimise_the_stated_objective():
    vectors = unit(np.random.default_rng(0).normal(size=(41, 8))).astype(np.float32)
    links = Index.build(vectors, np.arange(40), None).nearest(vectors[40:], 30)
    near = vectors[links.near[0]].astype(float)
    gram, target = np.exp(near @ near.T - 1) + RIDGE * np.eye(30), np.exp(near @ vectors[40] - 1)
    best = minimize(
        lambda w: w @ gram @ w / 2 - w @ target, np.zeros(30), bounds=[(0, None)] * 30, tol=1e-14
    ).x
    assert regression_shares(vectors, links)[0] == pytest.approx(best / best.sum(), abs=1e-4)
    assert 0 < np.count_nonzero(best) < 30


def test_a_burst_shares_one_vote(file_photos):
    random = np.random.default_rng(0)
    others = [
        {"image": f"o{n}", "tags": ["other"], "regions": {"scene": scene(random, "tower")}}
        for n in range(150)
    ]
    one, burst = scene(random, "bear"), scene(random, "horse")
    frames = [{"image": f"b{n}", "tags": ["burst"], "regions": {"scene": burst}} for n in range(8)]
    file_photos.add(others, frames, {"image": "a", "tags": ["one"], "regions": {"scene": one}})
    found = dict(file_photos.caption({"image": "q", "regions": {"scene": unit(one + burst)}}))
    assert found["burst"] < 2.5 * found["one"]


def test_names_help_one_example_and_codes_do_no_harm():
    named = corpus(SUBJECTS, [[name] for name in SUBJECTS], noise=12)
    without = accuracy(graph_of(named, names=0), SUBJECTS)
    assert accuracy(graph_of(named), SUBJECTS) > without + 0.2
    assert accuracy(graph_of(named), SUBJECTS, "names") > 0.7
    codes = [f"x{n}" for n in range(6)]
    assert accuracy(graph_of(corpus(SUBJECTS, [[c] for c in codes], noise=12)), codes) >= without


def test_a_name_that_the_pictures_do_not_bear_out_gets_no_trust():
    tags = [[name, *["water"] * (n % 5 == 0)] for n, name in enumerate(SUBJECTS * 40)]
    graph = graph_of(corpus(SUBJECTS * 40, tags))
    gaps = dict(zip(graph.corpus.terms, graph.names.gap))
    assert gaps.pop("water") == 0 < min(gaps.values())


def test_every_solver_equals_a_dense_solve_with_names_and_a_term_on_no_image():
    raw = corpus(SUBJECTS * 8, [[name] * (name != "tiger") for name in SUBJECTS * 8], noise=3)
    terms = [*raw.terms[:4], "tiger", "tower"]
    tags = raw.tags[:, [0, 1, 2, 3, 0, 4]].multiply([1, 1, 1, 1, 0, 1]).tocsr().astype(np.float32)
    tags.eliminate_zeros()
    vocabulary = {"tiger": TermRecord("tiger", added=True)}
    graph = graph_of(replace(raw, terms=terms, tags=tags, vocabulary=vocabulary))
    query = graph.attach(graph.scale(corpus(["tiger"], [[]], seed=5, noise=3)))
    whole = from_scipy_sparse_array(query.onto(graph.matrix.weights).astype(float))
    dense = dense_walk(whole, {graph.matrix.size}, graph.settings.restart)
    true = np.array([dense[term] for term in range(6)])
    assert query.links[0, 4] > 0
    assert graph.walk.scores(query, exact=True)[0] == pytest.approx(true, rel=1e-4)
    walk = graph.walk
    for solver, error in (walk.by_power, 1e-3), (walk.by_table, 1e-3), (walk.by_pushes, 1e-2):
        assert np.abs(solver(query)[0] - true).sum() < error * true.sum()


@pytest.fixture
def library(file_photos):
    """Ten images of each subject, half of them with water. No bear is tagged."""
    random, rows = np.random.default_rng(0), []
    for name in SUBJECTS:
        for n in range(10):
            shown = [name, *["water"] * (n % 2)]
            parts = [scene(random, each) for each in (*shown, "tower")]
            regions = {"scene": scene(random, name, *shown), "region": parts}
            tags = shown if name != "bear" and n < 8 else []
            rows.append({"image": f"{name}{n}", "tags": tags, "regions": regions})
    file_photos.add(rows, rows[0] | {"image": "copy"})
    return file_photos


def test_look_alikes_come_first_whatever_is_tagged(library):
    first, *rest = library.similar(image="bear0", top=10).ids
    assert first == "copy"
    assert {id_[:-1] for id_ in rest} == {"bear"}


def test_an_image_and_a_term_both_count_and_can_be_weighed(library):
    both = library.similar(image="horse0", term="water", top=4).ids
    assert sorted(both) == ["horse1", "horse3", "horse5", "horse7"]
    by_image = library.similar(image="horse0", term="tiger", weights={"image": 9}, top=3).ids
    by_term = library.similar(image="horse0", term="tiger", weights={"term": 9}, top=3).ids
    assert ({id_[:-1] for id_ in by_image}, {id_[:-1] for id_ in by_term}) == ({"horse"}, {"tiger"})


def test_a_terms_regions_are_the_parts_that_show_it(library):
    found = library.similar(term="water", find="regions", top=10)
    assert all(int(id_[-3]) % 2 and id_.endswith("#2") for id_ in found.ids)  # after the scene


def test_a_term_finds_its_images_then_the_untagged_but_never_the_rejected(library):
    assert set(library.similar(term="tiger").ids[8:]) == {"tiger8", "tiger9"}
    library.reject("tiger9", "tiger")
    assert "tiger9" not in library.similar(term="tiger", top=99).ids


def test_a_search_by_words_says_what_it_takes(library):
    with pytest.raises(gcapdb.InputError, match="features='siglip2'"):
        library.similar(text="a bear")
