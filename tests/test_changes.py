"""Following changes at little cost: the answers must be those of a graph made afresh."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from made_up import random_rows

import gcapdb
from gcapdb.files import cache_folder
from gcapdb.graph.details import Described, Details
from gcapdb.graph.labels import Labels
from gcapdb.replica import cache, journal, load, reader


def library(count, seed=0, tagged=0.3, length=40):
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(8, length))
    for n, topic in enumerate(random.integers(8, size=count)):
        regions = centres[topic] + random.normal(size=(3, length))
        yield {
            "image": f"shoot {n % 17}/{seed}-{n:04}",
            "tags": [f"t{topic}"] * (random.random() < tagged),
            "regions": {"region": regions[:2], "scene": regions[2:]},
        }


@pytest.fixture
def mapped(monkeypatch):
    """As in a large collection: the arrays lie in files, and the scaling is fitted on a sample."""
    monkeypatch.setattr(cache, "MAPPED_BYTES", 2_000)
    monkeypatch.setattr(load, "SMALL", 100)


def captions(photos):
    return [dict(photos.caption(row, top=20, exact=True)) for row in library(5, seed=7)]


def afresh(db):
    shutil.rmtree(cache_folder("collections"))
    return gcapdb.open(db)


def test_a_decision_reads_no_vectors_and_writes_no_links(photos, db, monkeypatch):
    photos.add(library(100))
    image, store = photos.find(only="untagged")[0], type(photos._store)
    links = photos.info()["links"], photos._replica.header().linked
    with gcapdb.open(db) as other, monkeypatch.context() as patch:
        patch.delattr(reader.Replica, "revision")
        patch.delattr(store, "regions")
        other.tag(image, "t1")
        other.reject("shoot 3", "t2")
        other.undo()
    assert (photos.info()["links"], photos._replica.header().linked) == links
    assert photos.info()["pending"]
    assert photos.check() == []
    near = "MATCH (:Region)-[:NEAR]->(r:Region)<-[:HAS_REGION]-(i:Image {id: $id}) RETURN r.id"
    assert photos.cypher(near, {"id": image})
    assert (photos.info()["pending"], photos.check()) == (False, [])


@pytest.mark.parametrize("capacity", [journal.CAPACITY, 3])
def test_clients_that_follow_changes_agree_with_a_new_one(file_db, mapped, monkeypatch, capacity):
    monkeypatch.setattr(journal, "CAPACITY", capacity)
    monkeypatch.setattr(reader, "WORTH_CACHING_AT_START", 4)
    random = np.random.default_rng(capacity)
    with gcapdb.open(file_db) as one, gcapdb.open(file_db) as other:
        one.add(library(300))
        for step in range(25):
            client, image = random.choice([one, other]), random.choice(one.find())
            match random.integers(6):
                case 0:
                    client.add(library(5, seed=step + 10))
                case 1:
                    client.add(next(library(1, seed=step + 100)) | {"image": image})
                case 2:
                    client.remove(image)
                case 3:
                    client.untag(image, *client.images(image)[image].tags)
                case _:
                    client.tag(image, f"t{random.integers(10)}")
            with gcapdb.open(file_db) as passing:
                random.choice([one, other, passing]).caption(next(library(1)))
        found = captions(one), captions(other)
        assert one.check(repair=False) == []
        one.to_networkx()
        assert one.check() == []
    with afresh(file_db) as photos:
        expected = [pytest.approx(caption, rel=1e-4) for caption in captions(photos)]
    assert found == (expected, expected)


def test_catching_up_past_the_journal_reads_only_the_new_vectors(photos, db, monkeypatch):
    photos.add(library(100))
    monkeypatch.setattr(journal, "CAPACITY", 2)
    photos.tag("shoot 3", "t1")
    photos.tag("shoot 4", "t2")
    monkeypatch.delattr(type(photos._store), "regions")
    with gcapdb.open(db) as other:
        assert set(other.find(under="shoot 3")) <= set(other.find(term="t1"))


def test_clients_of_a_large_collection_agree_at_each_revision(file_db, mapped, approximate):
    with gcapdb.open(file_db) as photos:
        photos.add(library(1_000))
        untagged = photos.find(only="untagged")
        changes = [
            lambda: photos.tag(untagged[0], "t1"),
            lambda: photos.decide({(image, "t2"): "accepted" for image in untagged[1:40]}),
            lambda: photos.untag(untagged[0], "t1"),
            lambda: photos.remove(untagged[1]),
            lambda: photos.add(library(10, seed=1)),
            lambda: photos.tag(untagged[50], "t3"),
        ]
        for step, change in enumerate(changes):
            change()
            weights, labels = photos.to_scipy()
            with gcapdb.open(file_db) if step % 2 else afresh(file_db) as other:
                theirs, their_labels = other.to_scipy()
                assert labels == their_labels
                assert abs(weights - theirs).max() < 1e-5
                assert captions(photos) == [pytest.approx(x, rel=1e-4) for x in captions(other)]
        photos.add()
        assert (photos.info()["pending"], photos.check()) == (False, [])


def test_a_large_collection_puts_a_refit_off_until_add(file_photos, mapped, caplog):
    file_photos.add(library(600, tagged=0.15))
    fitted = file_photos._replica.revision().position.fit
    ids = file_photos.find()[::4]
    file_photos.decide({(image, "t1"): "user" for image in ids}, reviewed=ids)
    assert file_photos.suggest(*file_photos.find(limit=20))
    assert "Run add or rebuild" in caplog.text
    assert file_photos._replica.revision().position.fit == fitted
    file_photos.add()
    assert file_photos._replica.header().fit not in (fitted, "")


def test_a_reader_fits_a_first_add_only_when_it_has_doubled(file_photos, file_db):
    fits = set()

    def rows():
        for number, row in enumerate(library(1_500)):
            if number % 200 == 50 and number > 200:
                with gcapdb.open(file_db) as other:
                    fits.add(other._replica.revision().position.fit)
            yield row

    file_photos.add(rows())
    assert 1 < len(fits) < 5


def test_calibration_serves_later_processes_until_the_tags_have_grown(file_db, monkeypatch):
    with gcapdb.open(file_db) as photos:
        photos.add(library(300))
        photos.suggest()
        untagged = photos.find(only="untagged")
        photos.tag(untagged[0], "t1")
    monkeypatch.delattr("gcapdb.queries.calibration.hold_out")
    with gcapdb.open(file_db) as photos:
        assert photos.suggest()
        photos.decide({(image, "t1"): "user" for image in untagged[:30]}, reviewed=untagged[:30])
        with pytest.raises(AttributeError, match="hold_out"):
            photos.suggest()


def test_a_translation_table_stores_its_blobs(photos):
    photos.add(random_rows(60))
    photos.caption(random_rows(1, 5)[0], method="corr", blobs=4)
    (row,) = photos.cypher("MATCH (r:Region)-[:IN_BLOB]->(:Blob) RETURN count(r) AS n")
    assert (row["n"], photos.check()) == (photos.info()["regions"], [])


def test_a_decision_during_relinking_is_kept_and_linked_later(photos, db, monkeypatch):
    from gcapdb.replica import relink

    records = relink._records

    def interrupted(*arguments):
        monkeypatch.undo()
        with gcapdb.open(db) as other:
            other.tag("u000", "late")
        return records(*arguments)

    monkeypatch.setattr(relink, "_records", interrupted)
    photos.add(random_rows(30), random_rows(5, 1, prefix="u", tagged=False))
    assert (photos.find(term="late"), photos.info()["pending"]) == (["u000"], True)
    photos.add()
    assert (photos.info()["pending"], photos.check()) == (False, [])


@pytest.mark.parametrize("seed", range(5))
def test_replaced_labels_are_those_of_plain_lists(seed):
    random = np.random.default_rng(seed)

    def some(count, names):
        return [random.choice(list(names), random.integers(3)).tolist() for _ in range(count)]

    rows, fresh = some(30, "bcde"), some(8, "acf")
    images = np.sort(random.choice(30, 8, replace=False))
    order = np.arange(30)
    order[images] = 30 + np.arange(8)
    found = Labels.of(rows).merged(order, Labels.of(fresh)).pruned()
    for image, row in zip(images, fresh):
        rows[image] = row
    for value in "abcdef":
        assert found.having(value).tolist() == [n for n, row in enumerate(rows) if value in row]
    assert found.values == sorted({value for row in rows for value in row})


def test_a_folder_is_split_into_shoots_at_long_gaps():
    hours = {"a/1": 0, "a/2": 80, "a/3": 30, "a/4": None, "b/1": 5, "b/2": 40, "c": 500}
    start = datetime(2024, 5, 1)
    taken = ["" if h is None else (start + timedelta(hours=h)).isoformat() for h in hours.values()]
    ids = list(hours)
    facets = Details.of(ids, [Described(taken=x) for x in taken]).with_shoots(ids).facets
    assert {name: facets.having((facet, name)).tolist() for facet, name in facets.values} == {
        ".": [6],
        "a": [3],
        "a 2024-05-01": [0, 2],
        "a 2024-05-04": [1],
        "b": [4, 5],
    }


@pytest.fixture
def one_folder_tagged(file_photos):
    """Six subjects in a folder each. Five images of each are tagged, and then all of one."""
    random = np.random.default_rng(1)
    vectors = np.tile(random.normal(size=(6, 48)), (250, 1)) + random.normal(size=(1_500, 48))
    file_photos.add({"image": f"f{n % 6}/{n:04}", "regions": [x]} for n, x in enumerate(vectors))
    file_photos.decide({(f"f{n % 6}/{n:04}", f"c{n % 6}"): "user" for n in range(30)})
    file_photos.tag("f1", "c1")
    return file_photos


def test_a_subject_that_is_most_of_the_core_is_not_taken_for_an_event(one_folder_tagged):
    for _ in range(3):
        assert [term.scope for term in one_folder_tagged.terms("c1")] == [None]
        one_folder_tagged.rebuild()


def test_a_large_collection_is_fitted_again_when_its_core_has_leapt(mapped, one_folder_tagged):
    found = one_folder_tagged.suggest(*one_folder_tagged.find(under="f0", offset=5, limit=100))
    assert sum(each.ids[0] == "c0" for each in found) >= 90
