"""Collections of format 1, which every later release must open."""

import shutil
from contextlib import closing
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from made_up import draw
from released import FORMAT_1, answers, restore

import gcapdb
from gcapdb.store import open_store
from gcapdb.store.protocol import Change, LinkRecord

EXPECTED = answers(FORMAT_1)


@pytest.fixture
def old_db(restored):
    return restored(FORMAT_1)


def test_format_1_opens_whole_and_takes_writes(old_db, tmp_path):
    with gcapdb.open(old_db) as photos:
        assert photos.check() == []
        assert photos.info().items() >= EXPECTED["info"].items()
        assert all(
            new.items() >= old.items() for new, old in zip(photos.export(), EXPECTED["export"])
        )
        found = photos.caption(EXPECTED["query"], exact=True)
        assert dict(found) == pytest.approx(EXPECTED["captions"]["gcap"], rel=1e-4)
        assert photos.caption(draw(tmp_path / "new.png", "blue", 40)).ids[0] == "blue"
        photos.add(EXPECTED["query"] | {"tags": ["new"]})
        assert photos.check() == []


def test_the_first_write_migrates_under_another_client_and_keeps_the_captions(old_db):
    with gcapdb.open(old_db) as photos, gcapdb.open(old_db) as other:
        before = other.export(), other.caption(EXPECTED["query"], exact=True)
        assert other.info()["format"] == 1
        photos.add_terms("t1", about="the first")
        assert other.info() == photos.info() | EXPECTED["info"] | {"format": 3, "pending": True}
        assert (other.export(), other.caption(EXPECTED["query"], exact=True)) == before
        other.add_terms("new")
        assert [term.about for term in photos.terms("t1", "new")] == ["the first", None]
        assert photos.check() == []


def test_a_copy_of_format_1_has_format_3_and_leaves_the_original(old_db, tmp_path):
    with gcapdb.open(old_db) as photos, gcapdb.open(tmp_path / "copy.gcap") as copy:
        photos.copy(tmp_path / "copy.gcap")
        assert (photos.info()["format"], copy.info()) == (1, photos.info() | {"format": 3})
        assert (copy.export(), copy.terms(), copy.check()) == (photos.export(), photos.terms(), [])


def test_reading_a_read_only_file_of_format_1_leaves_it_untouched(file_db, tmp_path):
    restore(FORMAT_1, file_db)
    before = Path(file_db).read_bytes()
    Path(file_db).chmod(0o444)
    tmp_path.chmod(0o555)
    with gcapdb.open(file_db) as photos:
        assert (photos.check(), len(photos.terms())) == ([], EXPECTED["info"]["terms"])
        assert photos.cypher("MATCH (t:Term) WHERE t.muted RETURN t") == []
    tmp_path.chmod(0o755)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_first_write_that_fails_late_leaves_format_1(old_db):
    with closing(open_store(old_db)) as store:
        header = store.header()
        broken = [LinkRecord("i000#0", [object()], [1.0])]
        with store.writing(), pytest.raises((TypeError, ValueError, gcapdb.StoreError)):
            store.commit(Change(replace(header, format=3, revision="next"), links=broken))
        assert store.header() == header
    with gcapdb.open(old_db) as photos:
        photos.add_terms("new")
        assert photos.check() == []


@pytest.fixture
def dinov2_db(file_db):
    """Five of scikit-image's photos, as the first release extracted them."""
    restore(FORMAT_1, file_db, name="dinov2")
    return file_db


def stored_vectors(db):
    with closing(open_store(db)) as store:
        return {r.id: np.frombuffer(r.vector, "<f2").astype(float) for r in store.regions()}


def test_dinov2_still_gives_the_vectors_that_collections_hold(dinov2_db, tmp_path):
    old = stored_vectors(dinov2_db)
    for name in {region.partition("#")[0] for region in old}:
        shutil.copy(files("skimage.data") / name, tmp_path)
    with gcapdb.open(tmp_path / "new.gcap") as photos:
        photos.add(tmp_path, features="dinov2")
    new = stored_vectors(tmp_path / "new.gcap")
    assert {id_: len(x) for id_, x in new.items()} == {id_: len(x) for id_, x in old.items()}

    def error(region):
        image, vector = region.partition("#")[0], old[region]
        own = [x for id_, x in new.items() if id_.startswith(f"{image}#") and len(x) == len(vector)]
        return np.linalg.norm(own - vector, axis=1).min() / np.linalg.norm(vector)

    # Processors round int8 differently, which can move a patch from one region to another, and
    # so change the regions' order. Another pooling or block would change every one of them.
    assert max(error(id_) for id_ in old if id_.endswith("#6")) < 0.1
    assert np.quantile([error(id_) for id_ in old if not id_.endswith("#6")], 0.25) < 0.1


def test_a_dinov2_collection_keeps_its_captions(dinov2_db):
    ((name, expected),) = answers(FORMAT_1, "dinov2").items()
    with gcapdb.open(dinov2_db) as photos:
        assert photos.check() == []
        found = photos.caption(files("skimage.data") / name, exact=True)
    assert dict(found) == pytest.approx(expected, abs=0.02 * max(expected.values()))
