"""The client's own promises: threads, batches of decisions, and arguments that are checked."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from made_up import COLOURS, draw, random_rows
from PIL import Image

import gcapdb
from gcapdb import InputError


def test_threads_share_one_client_and_lose_no_decision(photos):
    rows, query = random_rows(60), random_rows(1, 1, prefix="q")[0]
    photos.add(rows)

    def work(n):
        photos.tag(rows[n]["image"], f"by {n % 4}")
        photos.add(query | {"image": f"new{n}", "tags": []})
        assert photos.caption(query) and photos.similar(term="t1") and photos.suggest(f"new{n}")
        assert photos.cypher("MATCH (i:Image) RETURN count(i) AS n")[0]["n"] > 60

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert [term.images for term in photos.terms("by 0", "by 3")] == [2, 2]
    assert (len(photos.find(only="untagged")), photos.check()) == (8, [])


def test_a_batch_of_decisions_is_all_or_none_and_can_be_taken_back(file_photos):
    file_photos.add(random_rows(5))
    before = file_photos.images(*file_photos.find())
    batch = {("i000", "cat"): "user", ("i001", before["i001"].tags[0]): "rejected"}
    for bad in {("nobody", "cat"): "user"}, {("i002", "cat"): "acepted"}:
        with pytest.raises(InputError):
            file_photos.decide(batch | bad)
    assert file_photos.images(*before) == before
    earlier = file_photos.decide(batch)
    assert "cat" in file_photos.images("i000")["i000"].tags
    file_photos.decide(earlier)
    assert file_photos.images(*before) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda photos: photos.suggest(only="taged"), "Did you mean 'tagged'"),
        (lambda photos: photos.find(only="taged"), "Did you mean 'tagged'"),
        (lambda photos: photos.similar(term="t1", find="image"), "Did you mean 'images'"),
        (lambda photos: photos.similar(term="t1", modality="regoin"), "Did you mean 'region'"),
        (lambda photos: photos.similar(term=5), "a term is text"),
        (lambda photos: photos.add([], features="dinov"), "Did you mean 'dinov2'"),
        (lambda photos: photos.rebuild(modalities={"sound": {"k": 2}}), "not a known modality"),
        (lambda photos: photos.rebuild(modalities={"region": {"wieght": 2}}), "mean 'weight'"),
        (lambda photos: photos.add(random_rows(1, 5), modalities={"regoin": {}}), "'region'"),
        (lambda photos: photos.caption(random_rows(1)[0], top="5"), "`top`"),
        (lambda photos: photos.tag("i000", ["a", "b"]), "unpack a list"),
        (lambda photos: photos.images(["i000"]), "unpack a list"),
        (lambda photos: photos.decide({"i000": "user"}), "decisions look like"),
        (lambda photos: photos.rebuild(restart="0.5"), "restart probability"),
        (lambda photos: photos.rebuild(modalities={"region": {"weight": "2"}}), "numbers"),
    ],
)
def test_a_misspelt_value_is_refused_and_changes_nothing(file_photos, call, message):
    file_photos.add(random_rows(30))
    revision = file_photos.revision
    with pytest.raises(InputError, match=message):
        call(file_photos)
    assert file_photos.revision == revision


def test_one_field_of_a_modality_changes_alone(file_photos):
    file_photos.add(random_rows(30))
    before, labels = file_photos.to_scipy()
    file_photos.rebuild(modalities={"region": {"weight": 2}})
    changed = (file_photos.to_scipy()[0] - before).tocoo()
    kinds = {labels[node].partition(":")[0] for node in changed.row}
    assert (kinds, set(changed.data)) == ({"image", "region"}, {1})


def test_a_refused_row_fixes_no_length(file_photos):
    refused = {"image": "a", "regions": {"audio": [[1.0]], "frame": [[1, 2, 3]]}}
    file_photos.add({"image": "first", "regions": {"frame": [[0, 1]]}})
    assert file_photos.add(refused, {"image": "b", "regions": {"frame": [[1, 1]]}}).problems
    assert file_photos.add({"image": "a", "regions": {"audio": [[1, 2, 3]]}}).added == 1


def test_an_image_in_memory_is_a_query_like_its_file(file_photos, tmp_path):
    rows = [{"image": draw(tmp_path / f"{c}.png", c), "tags": [c]} for c in COLOURS]
    file_photos.add(rows, features="classic")
    path = draw(tmp_path / "new.png", "green", 7)
    for image in Image.open(path), io.BytesIO(path.read_bytes()):
        assert file_photos.caption(image).entries == file_photos.caption(path).entries
    assert file_photos.similar(image=Image.open(path)) == file_photos.similar(image=path)
    file_photos.explain(Image.open(path), "green").save(tmp_path / "why.png")
    with pytest.raises(InputError, match="not a readable"):
        file_photos.caption(io.BytesIO(b"text"))


def test_evaluating_on_stored_images_warns_once(file_photos, caplog):
    file_photos.add(random_rows(30))
    file_photos.evaluate(random_rows(10))
    assert len(caplog.records) == 1


def test_look_alikes_are_the_nearest_vectors_with_no_tags_at_all(file_photos):
    places = np.random.default_rng(0).normal(size=30)
    file_photos.add({"image": f"{n:02}", "regions": [[x]]} for n, x in enumerate(places))
    nearest = [f"{n:02}" for n in np.argsort(abs(places - places[0]))[1:6]]
    assert file_photos.similar(image="00", top=5).ids == nearest
    assert file_photos.regions("00")[0].vector == pytest.approx(places[:1])


def test_guesses_are_marked_while_there_are_too_few_tags(file_photos):
    file_photos.add(random_rows(4), random_rows(1, 1, prefix="u", tagged=False))
    (found,) = file_photos.suggest("u000", min_confidence=0, guess=True)
    assert found.uncalibrated == set(found.ids) != set()
    assert isinstance(found, gcapdb.Ranking)


def test_every_result_turns_into_json_with_one_call(file_photos):
    def plain(result):
        return json.loads(gcapdb.to_json(result), parse_constant=pytest.fail)

    rows = random_rows(40)
    added = file_photos.add(rows, {"image": "gone.jpg"})
    assert plain(added)["problems"][0]["cause"] == added.problems[0].cause
    caption = file_photos.caption("i000")
    assert plain(caption)["entries"] == [{"id": id_, "score": score} for id_, score in caption]
    assert plain(file_photos.captions("i000")) == [plain(caption)]
    why = file_photos.explain("i000", caption.ids[0])
    assert plain(why)["evidence"][0]["pairs"][0]["match"] == why.evidence[0].pairs[0].match
    assert plain(file_photos.decide({("i000", "new"): "user"})) == [["i000", "new", None]]
    assert plain(file_photos.scores("i000"))["values"] == file_photos.scores("i000").values.tolist()
    assert plain(file_photos.evaluate())[0]["method"] == "gcap"
    others = file_photos.terms(), file_photos.suggest(), file_photos.similar(term="t1")
    others += file_photos.report(), file_photos.write_xmp(), file_photos.regions("i000")
    assert " at 0x" not in gcapdb.to_json(others)
