"""The client takes frames, arrays and pixels, gives matrices, and evaluates the user's methods."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from made_up import COLOURS, Palette, draw, random_rows
from PIL import Image

import gcapdb
from gcapdb import GCap, InputError

ROWS, QUERIES = random_rows(40), random_rows(3, 1, prefix="q", tagged=False)


@pytest.fixture
def stored(file_photos):
    file_photos.add(ROWS, QUERIES, preset="paper")
    return file_photos


def test_stored_ids_are_captioned_in_the_order_given(stored):
    new = QUERIES[1] | {"image": "new"}
    found = list(stored.captions(["q001", "i007", "q001"], new, "i002", exact=True))
    assert [each.image for each in found] == ["q001", "i007", "q001", "new", "i002"]
    assert found[0].entries == found[2].entries == found[3].entries
    for each in found[1], found[4]:  # as `explain` has it, which links no image to itself
        assert each[0].score == pytest.approx(stored.explain(each.image, each[0].id).score)
    for method in "knn", "corr", "ridge":
        by_id, by_row = stored.captions("q001", new, method=method)
        assert by_id.ids == by_row.ids != [] and by_id.scores == pytest.approx(by_row.scores)
    assert stored.caption_group("q000", new, "q002") == stored.caption_group(QUERIES)
    problems = []
    assert len(list(stored.captions("q009", "q000", skipped=problems.append))) == 1
    assert "no image in this collection has that id" in str(*problems)


def test_the_score_matrix_holds_the_captions(stored):
    every = stored.scores(exact=True).to_pandas()
    assert list(every.index) == stored.find()
    assert list(every) == [term.term for term in stored.terms()]
    for image in "i003", "q002":
        assert every.loc[image].to_dict() == dict(stored.caption(image, top=99, exact=True))
    assert np.array_equal(stored.scores(QUERIES, exact=True), every[-3:])
    assert stored.scores([]).shape == (0, 8)


def test_region_vectors_are_those_that_were_added(photos):
    rows = [
        row | {"regions": {"region": row["regions"], "sound": [n]}} for n, row in enumerate(ROWS)
    ]
    photos.add(rows)
    found = photos.region_vectors()
    assert np.array_equal(found, np.concatenate([row["regions"] for row in ROWS]))
    assert found.index == [f"{r['image']}#{n}" for r in ROWS for n in range(len(r["regions"]))]
    sounds = photos.region_vectors("i009", rows[5], "i002", modality="sound")
    assert sounds.values.tolist() == [[9], [5], [2]]
    assert sounds.index[0] == f"i009#{len(ROWS[9]['regions'])}"


def test_a_translation_table_has_the_counts_of_terms_beside_blobs(file_photos, tmp_path):
    (tmp_path / "train.csv").write_text("blobs,tags\n1;2,sky\n2;30,sea\n2;30,sea;boat\n")
    file_photos.add(tmp_path / "train.csv")
    table = file_photos.translation_table("corr-unweighted")
    assert table.index == ["boat", "sea", "sky"]
    assert table.columns == ["given:1", "given:2", "given:30"]
    assert pytest.approx(np.array([[0, 0, 12], [3, 6, 3], [4, 8, 0]]) / 12) == table.values.T
    with pytest.raises(InputError, match="'gcap' is not a known translation table"):
        file_photos.translation_table("gcap")


def test_a_table_times_the_blobs_that_cypher_names_is_its_score(stored):
    table = stored.translation_table("svdcos", blobs=12).to_pandas()
    query = "MATCH (:Image {id: 'q000'})-[:HAS_REGION]->()-[:IN_BLOB]->(b) RETURN b.id AS id"
    true = table[[row["id"] for row in stored.cypher(query)]].sum(axis=1)
    assert stored.scores("q000", method="svdcos", blobs=12).values[0] == pytest.approx(true)


def test_arrays_and_frames_are_queries_like_their_rows(stored):
    stack = np.random.default_rng(0).normal(size=(3, 2, 4))
    rows = [{"image": f"image {n}", "regions": x} for n, x in enumerate(stack, 1)]
    true, frame = stored.scores(rows), pd.DataFrame(rows)
    series = [row for _, row in frame.iterrows()]
    twice_indexed = frame.set_index(["image", [7, 8, 9]])
    for form in stack, iter(stack), stack.tolist(), frame, twice_indexed, frame.regions, series:
        found = stored.scores(form)
        assert np.array_equal(found, true) and found.index == true.index
    assert stored.scores(frame[["regions"]][1:]).index == ["1", "2"]
    wide = stored.scores(pd.DataFrame(stack[:, 0], ["a", "b", "c"]))
    assert np.array_equal(wide, stored.scores(*stack[:, 0])) and wide.index == ["a", "b", "c"]
    for form in stack[0], frame[:1], series[0]:
        assert stored.similar(image=form) == stored.similar(image=rows[0])
        assert stored.explain(form, "t1").score == stored.explain(rows[0], "t1").score
    with pytest.raises(InputError, match=r"have 3 numbers.* give them as uint8"):
        stored.caption(np.ones((8, 8, 3)))


def test_a_frame_is_named_by_its_index_and_may_have_empty_cells(file_photos):
    frame = pd.DataFrame({"label": [7, None], "regions": [[1], [2]]}, ["a", "b"])
    assert not file_photos.add(frame.convert_dtypes()[:1], frame.convert_dtypes().iloc[1:]).problems
    assert [(row["image"], row["tags"]) for row in file_photos.export()] == [
        ("a", ["7"]),
        ("b", []),
    ]


def test_bytes_are_vectors_in_a_collection_of_vectors(stored):
    assert stored.caption(np.ones((2, 4), np.uint8)) == stored.caption([[1] * 4] * 2)


def test_pixels_are_added_captioned_and_evaluated_like_their_files(tmp_path):
    paths = {colour: draw(tmp_path / f"{colour}.png", colour) for colour in COLOURS}
    rows = [{"id": c, "image": Image.open(path), "tags": [c]} for c, path in paths.items()]
    new = draw(tmp_path / "new.png", "green", 7)
    pixels = np.asarray(Image.open(new))
    with gcapdb.open(tmp_path / "a.gcap", extractor=Palette(2)) as photos:
        assert photos.add(pd.DataFrame(rows), k=1).added == 3
        assert np.array_equal(photos.region_vectors(*paths), photos.region_vectors(*paths.values()))
        assert np.array_equal(photos.scores(np.stack([pixels] * 2)), photos.scores(new, new))
        assert photos.caption(pixels[..., 0]) == photos.caption(Image.fromarray(pixels[..., 0]))
        assert photos.thumbnail(pixels) == photos.thumbnail(Image.open(new))
        test = [{"image": pixels, "tags": ["green"]}, {"image": Image.open(new), "tags": ["red"]}]
        assert photos.evaluate(test, report=tmp_path / "report.html")[0].accuracy == 0.5
        rows[0]["image"] = pixels
        done = photos.add(rows)
        assert (done.updated, done.unchanged, photos.check()) == (1, 2, [])
        assert np.array_equal(photos.region_vectors("red"), photos.region_vectors(new))


def test_a_stored_file_is_captioned_afresh_and_its_id_is_not(tmp_path):
    rows = [{"image": draw(tmp_path / f"{c}.png", c), "tags": [c]} for c in COLOURS]
    with gcapdb.open(tmp_path / "a.gcap", extractor=Palette(2)) as photos:
        photos.add(rows, k=1, root=tmp_path)
        assert photos.caption(rows[0]["image"]).ids[0] == "red" != photos.caption("red.png").ids[0]


class Commonest:
    """`prior` again, with scores that are all negative, and its columns in an order of its own."""

    def fit(self, regions, tags):
        assert not hasattr(self, "classes_") and regions[0].shape[1] == 4
        counts = Counter(tag for each in tags for tag in each)
        self.classes_ = sorted(counts, reverse=True)
        self.shares = [counts[term] / len(tags) for term in self.classes_]

    def decision_function(self, regions):
        return np.log([self.shares] * len(regions))


@pytest.mark.parametrize(
    "test", [{"folds": 3, "seed": 2}, {"source": random_rows(9, 5, prefix="x")}]
)
def test_own_methods_meet_the_same_images_as_the_built_in_ones(stored, test):
    methods = ["gcap", GCap("paper"), "prior", Commonest()]
    gcap, ours, prior, commonest = stored.evaluate(method=methods, **test)
    assert (ours.method, commonest.method) == ("GCap", "Commonest")
    assert gcap.predictions == ours.predictions != prior.predictions == commonest.predictions
    named = stored.evaluate(method={"walk": "gcap", "k=1": GCap("paper", k=1)}, **test)
    assert [each.method for each in named] == ["walk", "k=1"]
    assert gcap.predictions == named[0].predictions != named[1].predictions


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (GCap, "is not a method"),
        ([GCap(k=1), GCap(k=2)], "Name them in a dictionary"),
        ({"prior": GCap()}, "would be named 'prior'"),
        (type("Flat", (GCap,), {"decision_function": lambda _, X: [0] * len(X)})(), "the shape"),
    ],
)
def test_a_method_that_does_not_fit_the_interface_is_named(stored, method, message):
    with pytest.raises(InputError, match=message):
        stored.evaluate(method=method)
