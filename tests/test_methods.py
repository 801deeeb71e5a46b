import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from gcapdb.errors import InputError, Unsuited
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.images import BLOB, SCENE, Region
from gcapdb.methods import (
    METHODS,
    TABLES,
    MethodOptions,
    make_method,
    method_names,
    translation,
    with_blobs,
)
from gcapdb.methods.translation import clustering_for
from gcapdb.methods.voting import Knn, TwoPassKnn
from gcapdb.settings import preset

THEMES = ["desert", "forest", "sea"]
PAPER = preset("paper")


def corpus_of(tags, regions):
    return Corpus.of([f"{n:05}" for n in range(len(tags))], tags, regions)


def token_corpus(tags, blobs):
    return corpus_of(tags, [[Region(None, BLOB, blob=str(b)) for b in row] for row in blobs])


def themed(count, seed, tagged=None):
    """Image n shows theme n % 3, in three regions around that theme's own point."""
    random = np.random.default_rng(seed)
    vectors = 12 * np.eye(3, 4)[np.arange(count) % 3, None] + random.normal(size=(count, 3, 4))
    tags = [[THEMES[n % 3]] if tagged is None or n < tagged else [] for n in range(count)]
    return corpus_of(tags, [[Region(v) for v in image.astype(np.float32)] for image in vectors])


def scores(name, corpus, queries, **options):
    graph = Graph.build(corpus, PAPER)
    return make_method(name, graph, MethodOptions(**options)).scores(graph.scale(queries))


@pytest.mark.parametrize("name", [name for name in METHODS if name != "names"])
class TestContract:
    def test_it_finds_the_theme_unless_it_is_the_prior(self, name):
        found = scores(name, themed(60, 0), themed(9, 1))
        assert found.shape == (9, 3)
        if name == "prior":
            np.testing.assert_allclose(found, 1 / 3)
        else:
            assert found.argmax(axis=1).tolist() == [0, 1, 2] * 3

    def test_a_query_scores_the_same_alone_as_in_a_batch(self, name):
        graph = Graph.build(themed(60, 0), PAPER)
        method = make_method(name, graph, MethodOptions(exact=True))
        queries = graph.scale(themed(5, 1))
        alone = [method.scores(queries.select(np.array([n])))[0] for n in range(5)]
        np.testing.assert_allclose(alone, method.scores(queries), atol=1e-8)

    def test_a_querys_tags_are_not_read(self, name):
        with_tags = scores(name, themed(60, 0), themed(6, 1))
        np.testing.assert_array_equal(with_tags, scores(name, themed(60, 0), themed(6, 1, 0)))

    def test_untagged_images_change_nothing(self, name):
        more = scores(name, themed(80, 0, tagged=60), themed(6, 1))
        np.testing.assert_allclose(more, scores(name, themed(60, 0), themed(6, 1)), atol=1e-7)

    def test_an_image_without_regions_gets_no_caption_but_the_priors(self, name):
        alone = scores(name, themed(60, 0), corpus_of([[]], [[]]))
        mixed = scores(name, themed(60, 0), corpus_of([[], []], [[], [Region(np.ones(4, "f"))]]))
        assert alone.any() == mixed[0].any() == (name == "prior")
        assert mixed[1].any()

    @pytest.mark.filterwarnings("error")
    @pytest.mark.parametrize("images", [1, 2, 40])
    def test_identical_images_give_finite_scores(self, name, images):
        corpus = corpus_of([["sky"]] * images, [[Region(np.ones(4, "f"))]] * images)
        found = scores(name, corpus, themed(3, 1))
        assert found.shape == (3, 1)
        assert np.isfinite(found).all()

    def test_it_says_why_it_cannot_run_without_tags(self, name):
        with pytest.raises(Unsuited, match="no image is tagged"):
            scores(name, themed(6, 0, tagged=0), themed(1, 1))


def table_of(name, tags, blobs):
    """The table, terms × blobs, read off by asking about each blob alone."""
    singles = [[blob] for blob in range(max(map(max, blobs)) + 1)]
    return scores(name, token_corpus(tags, blobs), token_corpus([[]] * len(singles), singles)).T


def test_corr_and_cos_equal_a_case_worked_out_on_paper():
    tags, blobs = [["a"], ["a", "b"], ["b"], ["b"]], [[0, 0], [0, 1], [1], [2]]
    # a meets blobs 0, 1, 2 three, one and no times; b meets them one, two and one times.
    meetings = np.array([[3, 1, 0], [1, 2, 1]])
    for name, per_term in [
        ("corr-unweighted", [1, 1]),
        ("corr", [np.log(4 / 2), np.log(4 / 3)]),
        ("cos-unweighted", [1 / np.sqrt(2), 1 / np.sqrt(3)]),
        ("cos", [1 / np.sqrt(2), 1 / np.sqrt(3)]),
    ]:
        expected = meetings * np.array(per_term)[:, None]
        np.testing.assert_allclose(table_of(name, tags, blobs), expected / expected.sum(axis=0))


def random_case(images):
    random = np.random.default_rng(images)
    tags = [sorted({n % 5, *random.integers(0, 5, 1).tolist()}) for n in range(images)]
    blobs = [[n % 7, *random.integers(0, 7, 3).tolist()] for n in range(images)]
    return [[f"t{term}" for term in row] for row in tags], blobs


def dense_table(name, tags, blobs):
    """The paper's definitions, word for word, on the whole dense matrix."""
    data = np.array(
        [
            [terms.count(f"t{t}") for t in range(5)] + [tokens.count(b) for b in range(7)]
            for terms, tokens in zip(tags, blobs)
        ],
        float,
    )
    if "unweighted" not in name:
        data *= np.log(len(data) / (data > 0).sum(axis=0))
    if name.startswith("svd"):
        u, s, vt = np.linalg.svd(data, full_matrices=False)
        rank = next(r for r in range(1, 13) if (s[:r] ** 2).sum() >= 0.9 * (s**2).sum())
        data = u[:, :rank] * s[:rank] @ vt[:rank]
    if "cos" in name:
        data /= np.linalg.norm(data, axis=0)
    table = data[:, :5].T @ data[:, 5:]
    return table / table.sum(axis=0)


@pytest.mark.parametrize("images", [9, 40], ids=["wide", "tall"])
@pytest.mark.parametrize("name", [name for name in TABLES if name != "em"])
def test_table_equals_the_dense_definition(name, images):
    case = random_case(images)
    np.testing.assert_allclose(table_of(name, *case), dense_table(name, *case), atol=1e-9)


def test_negative_entries_of_a_cut_table_stay():
    assert table_of("svdcorr", *random_case(9)).min() < -0.01


def test_em_equals_ibm_model_1_in_plain_loops():
    tags, blobs = random_case(20)
    table = dense_table("corr-unweighted", tags, blobs)
    for _ in range(30):
        counts = np.zeros((5, 7))
        for terms, tokens in zip(tags, blobs):
            for term in (int(name[1:]) for name in terms):
                for token in tokens:
                    counts[term, token] += table[term, token] / table[term, tokens].sum()
        table = counts / counts.sum(axis=0)
    np.testing.assert_allclose(table_of("em", tags, blobs), table, atol=1e-12)


def test_a_caption_counts_repeated_blobs_and_skips_unknown_ones():
    case = random_case(20)
    found = scores("corr", token_corpus(*case), token_corpus([[]], [[2, 2, 5, "zebra", "00"]]))
    np.testing.assert_allclose(found[0], dense_table("corr", *case) @ [0, 0, 2, 0, 0, 1, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*TABLES, "gcap"])
def test_a_term_or_blob_on_every_image_or_on_none_gives_no_nan(name):
    tags = [["all", "a"], ["all", "b"], ["all", "a"], []]
    blobs = [["every", 1], ["every", 2], ["every", 1], ["untagged only"]]
    queries = token_corpus([[]] * 4, [["every"], ["untagged only"], ["unknown"], ["every", 1]])
    found = scores(name, token_corpus(tags, blobs), queries)
    assert np.isfinite(found).all()
    assert not found[1:3].any()
    assert found[3, 0] > found[3, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TABLES)
def test_a_term_that_meets_no_blob_is_never_given(name):
    corpus = token_corpus([["a"], ["a"], ["b"], ["lonely"]], [[1], [1], [2], []])
    found = scores(name, corpus, token_corpus([[]], [[1]]))
    np.testing.assert_array_equal(found.round(12), [[1, 0, 0]])


@pytest.mark.parametrize("name", ["svdcorr-unweighted", "svdcos-unweighted"])
def test_a_blob_that_the_cut_removes_gives_zeros_not_noise(name):
    tags, blobs = random_case(40)
    corpus = token_corpus([*tags, ["rare"]], [*blobs, ["35"]])
    assert not scores(name, corpus, token_corpus([[]], [["35"]])).any()


@pytest.mark.parametrize("name", ["corr", "cos", "svdcorr", "svdcos", "em"])
def test_no_table_holds_a_dense_matrix_of_all_images(name):
    images = 6_000
    corpus = token_corpus([[f"t{n % 199}"] for n in range(images)], np.c_[:images] % 200)
    graph = Graph.build(corpus, PAPER)
    tracemalloc.start()
    make_method(name, graph, MethodOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images * 399 * 8 / 2


def test_a_decomposition_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(translation, "DENSE_CELLS", 100)
    with pytest.raises(Unsuited, match="Use cos, which stays sparse"):
        table_of("svdcos", *random_case(40))


def voted(corpus, query, k, sharpness, per_term):
    vectors = corpus.layers[SCENE].values.astype(float)
    squares = ((vectors - query) ** 2).sum(axis=1) / vectors.var(axis=0).sum()
    order = np.argsort(squares).tolist()
    groups = [[i for i in order if term in corpus.tags_of(i)] for term in corpus.terms]
    voters = {image for group in (groups if per_term else [order]) for image in group[:k]}
    votes = Counter()
    for image in voters:
        for term in corpus.tags_of(image):
            votes[term] += np.exp(-sharpness * squares[image])
    total = sum(np.exp(-sharpness * squares[image]) for image in voters)
    return [votes[term] / total for term in corpus.terms]


@pytest.mark.parametrize("k", [1, 3, 100])
@pytest.mark.parametrize("method", [Knn, TwoPassKnn])
def test_votes_equal_plain_loops_over_scene_vectors(method, k):
    vectors = np.random.default_rng(0).normal(size=(35, 2, 5)).astype(np.float32)
    regions = [[Region(part), Region(scene, SCENE)] for part, scene in vectors]
    corpus = corpus_of([*random_case(29)[0], ["rare"]], regions[:30])
    found = method(corpus, k, 2.0).scores(corpus_of([[]] * 5, regions[30:]))
    expected = [voted(corpus, scene, k, 2.0, method is TwoPassKnn) for scene in vectors[30:, 1]]
    np.testing.assert_allclose(found, expected)


def test_without_scenes_knn_compares_mean_regions():
    regions = [[Region(np.float32([x])) for x in xs] for xs in ([-9, 9], [1], [-3, 3])]
    method = Knn(corpus_of([["wide"], ["near"]], regions[:2]), k=1)
    assert method.scores(corpus_of([[]], regions[2:])).tolist() == [[0, 1]]


def test_equally_near_images_all_vote():
    corpus = corpus_of([["a"], ["b"]], [[Region(np.ones(2))]] * 2)
    assert Knn(corpus, k=1).scores(corpus).tolist() == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(
    ("name", "blobs", "options", "why"),
    [
        ("knn", [[1]], {}, "compares vectors"),
        ("2pknn", [[1]], {}, "compares vectors"),
        ("em", [[1]], {"blobs": 5}, "came as tokens"),
        ("corr", [[]], {}, "no tagged image has regions"),
    ],
)
def test_a_method_says_why_the_data_does_not_suit_it(name, blobs, options, why):
    corpus = token_corpus([["a"]], blobs)
    assert clustering_for(corpus, options.get("blobs")) is None
    with pytest.raises(Unsuited, match=why):
        scores(name, corpus, corpus, **options)


def test_tables_use_the_graphs_blobs_and_never_change_it():
    graph = Graph.build(themed(60, 0), PAPER)
    make_method("corr", graph, MethodOptions())
    clustered = with_blobs(graph, ["knn", "corr"], MethodOptions())
    assert not graph.centres
    assert not with_blobs(graph, ["gcap", "knn"], MethodOptions()).centres
    assert {name: len(centres) for name, centres in clustered.centres.items()} == {"gmeans": 3}
    graph = replace(graph, centres={"gmeans": clustered.centres["gmeans"][:1]})
    found = make_method("em", graph, MethodOptions()).scores(graph.scale(themed(3, 1)))
    np.testing.assert_allclose(found, 1)


def test_given_blobs_are_used_unless_more_images_have_vectors():
    vectors = themed(6, 0)
    for tokened, clustering in (6, None), (1, "gmeans"):
        tokens = token_corpus([[]] * tokened, [[1]] * tokened)
        both = replace(vectors, layers=tokens.layers | vectors.layers)
        assert (clustering_for(both, None), clustering_for(both, 2)) == (clustering, "kmeans2")


def test_method_lists_are_split_expanded_and_checked():
    assert method_names("EM, gcap,em,") == method_names(["em", "gcap"]) == ["em", "gcap"]
    assert method_names("all") == [name for name in METHODS if "unweighted" not in name]
    for spec, message in (
        ("svdcor", "Did you mean 'svdcorr'"),
        ("x", "are gcap,"),
        ("", "No method"),
    ):
        with pytest.raises(InputError, match=message):
            method_names(spec)


@pytest.mark.parametrize("count", [0, -1, 2.5, "7", True])
def test_a_bad_number_of_blobs_is_refused(count):
    with pytest.raises(InputError, match="number of blobs"):
        MethodOptions(blobs=count)
