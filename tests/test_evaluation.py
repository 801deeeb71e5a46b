import base64
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from lxml import html
from PIL import Image
from scipy import stats

from gcapdb.errors import InputError, Unsuited
from gcapdb.evaluation import cross_validate, evaluate, holdout
from gcapdb.evaluation.holdout import near_duplicates, split
from gcapdb.evaluation.measures import MEASURES, Prediction, measure
from gcapdb.evaluation.report import write_report
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.images import BLOB, Region
from gcapdb.methods import MethodOptions, method_names
from gcapdb.queries.calibration import Scores
from gcapdb.ranking import rank
from gcapdb.settings import preset

PAPER = preset("paper")
OPTIONS = MethodOptions()


def tokens(prefix, *rows):
    """From rows of (blobs, tags), each a string of one-letter names or a list."""
    regions = [[Region(None, BLOB, blob=blob) for blob in blobs] for blobs, _ in rows]
    return Corpus.of([f"{prefix}{n}" for n in range(len(rows))], [t for _, t in rows], regions)


def noisy(count=60):
    """Vectors that hint at their terms; every tenth image is untagged."""
    random = np.random.default_rng(0)
    terms = random.integers(0, 8, (count, 2))
    vectors = (3 * np.eye(8)[terms] + random.normal(size=(count, 2, 8))).astype(np.float32)
    tags = [[f"t{term}" for term in row] if n % 10 else [] for n, row in enumerate(terms)]
    regions = [[Region(vector) for vector in image] for image in vectors]
    return Corpus.of([f"{n:03}" for n in range(count)], tags, regions)


def held_out(raw, settings, *arguments, **options):
    return cross_validate(Graph.build(raw, settings), raw, *arguments, **options)


@pytest.fixture
def graph():
    return Graph.build(tokens("train", ("1", "a"), ("1", "ab"), ("2", "c"), ("3", "a")), PAPER)


def test_measures_equal_a_case_worked_out_on_paper():
    result = measure(
        "m",
        [
            Prediction("1", tuple("ab"), tuple("axbyz")),  # top two: a, x
            Prediction("2", tuple("a"), tuple("bxyzw")),
            Prediction("3", tuple("abcdef"), tuple("abcdxf")),  # f is sixth: accuracy alone sees it
        ],
    )
    assert result.accuracy == pytest.approx((1 / 2 + 0 + 5 / 6) / 3)
    assert result.terms == (
        ("a", 3, 1, 2 / 3),
        ("b", 2, 2 / 3, 1),
        ("c", 1, 1, 1),
        ("d", 1, 1, 1),
        ("e", 1, 0, 0),
        ("f", 1, 0, 0),
    )
    assert [result.precision, result.recall, result.f1] == pytest.approx([11 / 18] * 3)
    assert (result.images, result.n_plus) == (3, 4)


def test_f1_comes_from_the_two_means():
    result = measure(
        "m", [Prediction("1", ("a",), ("a", "b")), Prediction("2", ("b",), ("a", "b"))]
    )
    assert (result.precision, result.recall, result.f1) == pytest.approx((1 / 2, 1, 2 / 3))


@pytest.mark.filterwarnings("error")
def test_a_method_that_says_nothing_scores_zero_in_a_plain_json_row():
    row = measure("m", [Prediction("1", ("a",), ())]).row()
    assert json.loads(json.dumps(row, allow_nan=False)) == row
    assert (row.pop("method"), row.pop("images")) == ("m", 1)
    assert set(row.values()) == {0}
    assert {"accuracy", "precision", "recall", "f1", "n_plus", "f1_low", "f1_high"} <= set(row)


def test_the_accuracy_interval_is_the_binomial_one():
    result = measure("m", [Prediction(str(n), ("a",), ("ab"[n >= 120],)) for n in range(400)])
    expected = np.array(stats.binom.interval(0.95, 400, 0.3)) / 400
    assert result.intervals["accuracy"] == pytest.approx(expected, abs=0.006)


def test_intervals_hold_their_figure_though_resamples_lose_rare_terms():
    common = [Prediction(f"c{n}", (f"c{n % 20}",), (f"c{n % 20}",)) for n in range(200)]
    rare = [Prediction(f"r{n}", (f"r{n}",), ()) for n in range(200)]
    result = measure("m", common + rare)
    for name in MEASURES:
        assert result.intervals[name].low < getattr(result, name) < result.intervals[name].high


def test_unknown_terms_are_misses_and_spelling_is_not(graph, caplog):
    queries = tokens("test", ("2", "C"), ("2", ["C", "unheard"]), ("1", ""))
    [result] = evaluate(graph, queries, ["corr"], OPTIONS)
    assert (result.images, result.accuracy, result.recall) == (2, 0.75, 0.5)
    assert caplog.messages == ["Left out for having no tags: 1 of the test images."]


def test_the_floor_is_the_most_frequent_terms(graph):
    queries = tokens("test", ("2", "c"), ("2", "a"))
    [result] = evaluate(graph, queries, ["corr"], OPTIONS)
    assert [each.predicted for each in result.floor.predictions] == [tuple("abc")] * 2
    assert [result.floor] == evaluate(graph, queries, ["prior"], OPTIONS)


def test_testing_on_the_collections_own_images_is_pointed_out(graph, caplog):
    evaluate(graph, graph.corpus, ["corr"], OPTIONS)
    assert caplog.messages[0].startswith("Already tagged in the collection: 4 of")


def test_queries_without_any_tags_are_refused(graph):
    with pytest.raises(InputError, match="Give tagged images"):
        evaluate(graph, tokens("test", ("1", "")), ["corr"], OPTIONS)


def test_an_unsuited_method_is_left_out_among_others_and_fails_alone(graph, caplog):
    queries = tokens("test", ("2", "c"))
    results = evaluate(graph, queries, method_names("all"), OPTIONS)
    unsuited = ["knn", "2pknn", "ridge", "names"]
    assert [each.method for each in results] == [
        m for m in method_names("all") if m not in unsuited
    ]
    assert [note.split()[2] for note in caplog.messages] == unsuited
    for methods in ["knn"], ["knn", "2pknn"]:
        with pytest.raises(Unsuited, match="compares vectors"):
            evaluate(graph, queries, methods, OPTIONS)


def test_the_batch_size_changes_no_result(monkeypatch):
    whole = held_out(noisy(), PAPER, "knn,cos", OPTIONS, holdout=0.5)
    monkeypatch.setattr("gcapdb.evaluation.BATCH", 4)
    assert held_out(noisy(), PAPER, "knn,cos", OPTIONS, holdout=0.5) == whole


def test_folds_cover_each_image_once_and_follow_the_seed():
    images = np.arange(0, 46, 2)
    folds = [fold.tolist() for fold in split(images, folds=4, seed=1)]
    assert sorted(np.concatenate(folds)) == images.tolist()
    assert [len(fold) for fold in folds] == [6, 6, 6, 5]
    assert all(fold == sorted(fold) for fold in folds)
    assert folds == [fold.tolist() for fold in split(images, folds=4, seed=1)]
    assert folds != [fold.tolist() for fold in split(images, folds=4, seed=2)]


@pytest.mark.parametrize(("holdout", "size"), [(None, 4), (0.25, 5), (0.001, 1), (0.999, 19)])
def test_a_holdout_leaves_images_on_both_sides(holdout, size):
    assert [len(part) for part in split(np.arange(20), holdout=holdout)] == [size]


@pytest.mark.parametrize(
    ("images", "arguments", "message"),
    [
        (9, {"holdout": 0.2, "folds": 2}, "not both"),
        (9, {"holdout": 1}, "between 0 and 1"),
        (9, {"holdout": float("nan")}, "between 0 and 1"),
        (9, {"folds": 1}, "from 2 to 9"),
        (9, {"folds": 10}, "from 2 to 9"),
        (9, {"seed": -1}, "seed"),
        (1, {}, "at least 2"),
    ],
)
def test_an_impossible_split_is_refused(images, arguments, message):
    with pytest.raises(InputError, match=message):
        split(np.arange(images), **arguments)


def test_cross_validation_predicts_each_tagged_image_once():
    raw = noisy()
    knn, prior = held_out(raw, PAPER, "knn,prior", OPTIONS, folds=3)
    assert sorted(each.image for each in knn.predictions) == np.array(raw.ids)[raw.core].tolist()
    assert knn.accuracy > prior.accuracy + 0.2


def test_a_term_that_only_its_own_image_has_is_never_found():
    raw = tokens("image", *[([str(n), "shared"], [f"t{n}"]) for n in range(9)])
    for result in held_out(raw, PAPER, "all", OPTIONS, folds=3):
        assert (result.images, result.n_plus) == (9, 0)


def test_held_out_images_are_scored_as_untagged_ones_would_be():
    raw, settings = noisy(), preset("default")
    [held] = split(raw.core_images, near_duplicates(Graph.build(raw, settings)), holdout=0.3)
    graph = Graph.build(raw.without_tags(held), settings)
    queries, links = graph.as_queries(held)
    for_suggest = Scores.of(graph, graph.asked(queries, held), links).values
    [result] = held_out(raw, settings, "gcap", OPTIONS, holdout=0.3)
    expected = [tuple(rank(graph.corpus.terms, row, 5).ids) for row in for_suggest]
    assert [each.predicted for each in result.predictions] == expected


@pytest.mark.parametrize("settings", [PAPER, replace(preset("default"), small_core=50)])
def test_a_held_out_image_reaches_no_link_scaling_or_blob(settings, monkeypatch):
    # The outlier must not change which images are held out.
    monkeypatch.setattr(holdout, "_leaders", lambda near, close: np.arange(len(near)))

    def captions(raw):
        options = MethodOptions(blobs=8)
        results = held_out(raw, settings, "all", options, holdout=0.3)
        return [result.predictions[1:] for result in results]

    def with_outlier(raw, image):
        layer = raw.layers["region"]
        shift = np.float32([1e3, 0, 0, 0, 0, 0, 0, 0]) * (layer.owner == image)[:, None]
        return replace(raw, layers={"region": replace(layer, values=layer.values + shift)})

    raw = noisy()
    [held] = split(np.flatnonzero(raw.core), holdout=0.3)
    kept = np.setdiff1d(np.flatnonzero(raw.core), held)
    assert captions(with_outlier(raw, held[0])) == captions(raw)
    assert captions(with_outlier(raw, kept[0])) != captions(raw)


def report_of(tmp_path, results, thumbnail=lambda image: None):
    write_report(tmp_path / "report.html", results, thumbnail)
    return html.parse(tmp_path / "report.html").getroot()


def test_the_report_shows_methods_floor_terms_and_pictures(tmp_path):
    results = held_out(noisy(), PAPER, "knn,em", OPTIONS, folds=2)
    jpeg = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(jpeg, "JPEG")
    page = report_of(tmp_path, results, lambda image: jpeg.getvalue())
    rows = [row.text_content().split() for row in page.xpath("//table[@class='methods']/tbody/tr")]
    assert [row[0] for row in rows] == ["knn", "em", "prior"]
    assert rows[0][1] == f"{results[0].accuracy:.3f}"
    assert len(page.xpath("//table[@class='terms']//div[@class='bar recall']")) == 8 * 3
    embedded = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    assert page.xpath("//@src | //@href") == [embedded] * 12
    predictions = {each.image: each for each in results[0].predictions}
    for figure in page.xpath("//figure"):
        shown = predictions[figure.findtext("figcaption/bdi")]
        true, first = (tuple(dd.text_content().split()) for dd in figure.xpath(".//dd")[:2])
        assert (true, first) == (shown.truth, shown.predicted)
        assert set(figure.xpath(".//dd[2]/mark//text()")) == set(true) & set(first)


def test_the_report_keeps_terms_and_ids_as_text(tmp_path):
    term, image = '"><script>Föhr</script>{{ 7 * 7 }}', "<b>a&b.jpg"
    results = [measure("gcap", [Prediction(image, (term,), (term,))])]
    page = report_of(tmp_path, results, lambda image: b"jpeg")
    assert not page.xpath("//script | //b")
    assert set(page.xpath("//bdi/text()")) == {term, image}
    assert page.xpath("//img/@alt") == [term]


def test_a_report_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match=r"report\.html: cannot be written"):
        report_of(tmp_path, [measure("gcap", [Prediction("a", ("a",), ())])])


def as_jsonl(path, corpus, images):
    layer = corpus.layers["region"]
    lines = (
        {
            "image": corpus.ids[image],
            "tags": corpus.tags_of(image),
            "regions": layer.values[layer.rows_of(image)].tolist(),
        }
        for image in images
    )
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_either_store_gives_the_rows_of_a_graph_built_in_memory(photos, tmp_path):
    raw, train, test = noisy(), np.arange(40), np.arange(40, 60)
    photos.add(as_jsonl(tmp_path / "train.jsonl", raw, train), preset="paper")
    options, graph = MethodOptions(exact=True, blobs=8), Graph.build(raw.select(train), PAPER)
    expected = evaluate(graph, raw.select(test), "all", options)
    source = as_jsonl(tmp_path / "test.jsonl", raw, test)
    assert photos.evaluate(source, method="all", exact=True, blobs=8) == expected
    expected = held_out(raw.select(train), PAPER, "all", options, folds=2)
    assert photos.evaluate(method="all", exact=True, blobs=8, folds=2) == expected


def test_blobs_are_stored_on_first_use_and_new_regions_get_theirs(photos, tmp_path):
    raw = noisy()
    later = as_jsonl(tmp_path / "later.jsonl", raw, range(50, 60))
    photos.add(as_jsonl(tmp_path / "first.jsonl", raw, range(50)), preset="paper")
    query = "MATCH (r:Region)-[:IN_BLOB]->(b:Blob) RETURN count(r) AS r, count(DISTINCT b) AS b"
    photos.evaluate(later, method="em", blobs=8)
    assert list(photos.cypher(query)) == [{"r": 100, "b": 8}]
    photos.add(later)
    assert list(photos.cypher(query)) == [{"r": 120, "b": 8}]
