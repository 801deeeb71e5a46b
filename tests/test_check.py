"""Damage to the store and to its caches."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from made_up import random_rows

import gcapdb
from gcapdb.files import cache_folder

ROWS, QUERIES = random_rows(60), random_rows(3, 1, prefix="q")


def captions(db):
    with gcapdb.open(db) as photos:
        return list(photos.captions(QUERIES, exact=True))


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ("DELETE FROM links WHERE image = 'i003'", "wrong links"),
        (
            "UPDATE links SET near = json_replace(near, '$[0]', 'i059#0') WHERE image = 'i003'",
            "wrong links",
        ),
        (
            "INSERT INTO regions VALUES ('gone', 0, 'region', zeroblob(16), NULL, NULL)",
            "belong to nothing",
        ),
        ("INSERT INTO terms (key, name) VALUES ('stray', 'stray')", "on no image"),
        ("UPDATE scaling SET archive = x'00'", "scaling is damaged"),
        ("UPDATE regions SET vector = x'00' WHERE image = 'i003'", "damaged vector"),
        (
            "UPDATE regions SET vector = x'0000c07f0000c07f0000c07f0000c07f' WHERE image = 'i003'",
            "damaged vector",
        ),
    ],
)
def test_damage_to_the_file_is_found_and_mended(file_photos, file_db, edit, fault):
    file_photos.add(ROWS)
    before = captions(file_db)
    with closing(sqlite3.connect(file_db)) as by_hand:
        by_hand.executescript(edit)
    assert fault in " ".join(file_photos.check())
    assert file_photos.check(repair=True) == []
    if file_photos.add(ROWS).updated:
        file_photos.rebuild()
    assert captions(file_db) == before


@pytest.mark.parametrize(
    "edit",
    [
        "MATCH (:Region {id: 'i003#0'})-[n:NEAR]->() DELETE n",
        "MATCH (a:Region {id: 'i003#0'}), (b:Region {id: 'i050#0'}) CREATE (a)-[:NEAR]->(b)",
        "MATCH (i:Image {id: 'i003'}) DETACH DELETE i",
        "MATCH (t:Term {key: 't1'}) DETACH DELETE t",
        "MATCH (t:Term {key: 't1'}) SET t.name = 'T2'",
        "MATCH (t:Term {key: 't1'}) REMOVE t.name",
        "MATCH (r:Region {id: 'i003#0'}) SET r.vector = 'text'",
        "MATCH (i:Image {id: 'i003'}) SET i.id = 'renamed'",
        "MATCH (i:Image {id: 'i003'}) REMOVE i.id",
    ],
)
def test_edits_by_hand_in_neo4j_are_found_and_a_rebuild_copes(neo4j_db, by_hand, edit):
    with gcapdb.open(neo4j_db) as photos:
        photos.add(ROWS)
        by_hand(edit)
        assert photos.check()
        photos.rebuild()
        assert photos.check() == []


def test_a_tag_made_by_hand_in_neo4j_counts_after_a_rebuild(neo4j_db, by_hand):
    with gcapdb.open(neo4j_db) as photos:
        photos.add(ROWS)
        by_hand("MATCH (i:Image {id: 'i003'}) CREATE (i)-[:HAS_TERM]->(:Term {name: 'Mine'})")
        assert photos.check(repair=True) == []
        assert photos.similar(term="mine").ids[0] == "i003"


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_a_damaged_cache_is_made_again(file_photos, file_db, damage):
    earlier = set(cache_folder("collections").glob("*/*"))
    file_photos.add(ROWS)
    before = captions(file_db)
    (path,) = set(cache_folder("collections").glob("*/*")) - earlier
    for share in 0.1, 0.3, 0.5, 0.7, 0.9, 0.99:
        data = bytearray(path.read_bytes())
        at = int(len(data) * share)
        data[at] ^= 0xFF
        path.unlink()
        if damage != "delete":
            path.write_bytes(data if damage == "flip" else data[:at])
        assert captions(file_db) == before


def test_a_restored_backup_does_not_meet_the_cache_of_its_future(file_db, tmp_path):
    with gcapdb.open(file_db) as photos:
        photos.add(ROWS)
    backup = shutil.copy(file_db, tmp_path / "backup.gcap")
    for location, term in (file_db, "one"), (backup, "other"):
        with gcapdb.open(location) as photos:
            photos.add([row | {"tags": [term]} for row in ROWS])
    assert (captions(file_db)[0].ids, captions(backup)[0].ids) == (["one"], ["other"])


def test_a_fresh_client_catches_up_from_the_cache_without_a_full_export(photos, db, monkeypatch):
    photos.add(ROWS)
    photos.add(QUERIES[0] | {"image": "new", "tags": ["novel"]})
    photos.remove("i001")
    with monkeypatch.context() as patch:
        patch.delattr("gcapdb.replica.reader.Replica.export")
        caught_up = captions(db)
    shutil.rmtree(cache_folder("collections"))
    assert caught_up == captions(db)
    assert "novel" in caught_up[0].ids
