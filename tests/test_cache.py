"""Whatever happens to the cache, the answers and the store stay those of a client with none."""

import os
import shutil
from functools import partial

import numpy as np
import pytest
from made_up import random_rows
from test_systems import python

import gcapdb
from gcapdb.replica import cache, load

LENGTH = 16
rows = partial(random_rows, length=LENGTH)
QUERIES = rows(2, 1, prefix="q")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """As in a large collection: vectors are read in several pages, and arrays lie in files."""
    monkeypatch.setattr(cache, "MAPPED_BYTES", 2_000)
    monkeypatch.setattr(load, "PAGE", 100)
    monkeypatch.setattr(load, "SMALL", 100)
    monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def filled(file_photos):
    file_photos.add(rows(300))
    return file_photos


def captions(photos):
    return [pytest.approx(dict(photos.caption(row, top=20, exact=True))) for row in QUERIES]


def captions_at_start(db):
    with gcapdb.open(db) as photos:
        return [dict(photos.caption(row, top=20, exact=True)) for row in QUERIES]


def vectors_file(folder):
    found = (path for path in folder.rglob("*.npy") if np.load(path).shape[1:] == (LENGTH,))
    return max(found, key=lambda path: path.stat().st_size)


def zero(path):
    """In place, and with the file's time put back."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(status.st_size // 4)
        file.write(bytes(status.st_size // 2))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut(path):
    os.truncate(path, 200)


@pytest.fixture
def rot(monkeypatch):
    """A disk that changes bytes by itself leaves the file's times alone."""
    monkeypatch.setattr(cache, "file_stamp", lambda path: "unchanged")
    return zero


@pytest.mark.parametrize("damage", [zero, cut, os.unlink])
@pytest.mark.parametrize("first", ["open client", "new client"])
def test_damage_to_a_large_array_changes_no_answer(filled, file_db, folder, damage, first):
    before = captions(filled)
    for n in range(3):
        damage(sorted(folder.rglob("*.npy"), key=lambda path: -path.stat().st_size)[n])
        if first == "new client":
            assert captions_at_start(file_db) == before
        assert [dict(filled.caption(row, top=20, exact=True)) for row in QUERIES] == before
        assert captions_at_start(file_db) == before


def test_check_finds_damage_that_left_no_trace(rot, filled, file_db, folder, caplog):
    def scores():
        with gcapdb.open(file_db) as photos:
            return dict(photos.similar(image=QUERIES[0], find="regions", top=50))

    before = scores()
    rot(vectors_file(folder))
    scores()
    assert "damaged" not in caplog.text  # so a start does not read every vector
    with gcapdb.open(file_db) as photos:
        assert photos.check() == []
    assert "this cache was damaged" in caplog.text
    assert scores() == pytest.approx(before)


@pytest.mark.parametrize("added", [10, 200])
def test_damage_that_left_no_trace_is_never_stored_as_links(rot, filled, file_db, folder, added):
    rot(vectors_file(folder))
    with gcapdb.open(file_db) as photos:
        photos.add(rows(added, 2, prefix="n"))
    shutil.rmtree(folder)
    assert filled.check() == []


def test_a_damaged_cache_that_cannot_be_deleted_is_passed_over(filled, file_db, folder):
    zero(vectors_file(folder))
    for path in folder.glob("*/*"):
        path.chmod(0o555)
    code = """
import sys, gcapdb
photos = gcapdb.open(sys.argv[1])
photos.tag("i000", "new")
print(photos.check(repair=True))
"""
    assert python(code, file_db) == "[]\n"


def test_a_copied_cache_still_serves(filled, file_db, folder, tmp_path, monkeypatch):
    before = captions(filled)
    monkeypatch.setenv("GCAPDB_CACHE", str(shutil.copytree(folder, tmp_path / "copy")))
    monkeypatch.delattr(type(filled._store), "regions")
    assert captions_at_start(file_db) == before


def test_an_unwritable_cache_changes_no_answer(filled, file_db, monkeypatch):
    before = captions(filled)
    monkeypatch.setenv("GCAPDB_CACHE", file_db)
    assert captions_at_start(file_db) == before


def test_adds_share_the_vectors_file_and_leave_no_others_behind(filled, folder):
    vectors, counts = vectors_file(folder), []
    for seed in range(1, 5):
        filled.add(rows(5, seed, prefix=f"n{seed}"))
        assert filled.check() == []
        counts.append(len(list(folder.rglob("*.*"))))
    assert vectors.exists()
    assert counts[-1] <= counts[1] + 4
