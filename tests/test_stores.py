"""The contract that both stores keep."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from made_up import random_rows

import gcapdb
from gcapdb.store import open_store, protocol
from gcapdb.store.protocol import (
    FORMAT,
    BlobRecord,
    Change,
    Counts,
    FileFacts,
    FileKeywords,
    Header,
    ImageRecord,
    LinkRecord,
    Place,
    RegionRecord,
)
from gcapdb.vocabulary import TermRecord

HOSTILE = "O'Brien\"}) DELETE n //"
HEADER = Header("uuid", FORMAT, "first", "{}", "fit", True, "[]")
FACTS = FileFacts(
    "/photos/a.jpg", 4, 3, 99, 1_700_000_000_123_456_789, "digest", "2024-05-01T09:30:00"
)
IMAGES = [
    ImageRecord("a#1", FACTS, {"Föhr": "file", HOSTILE: "user", "no": "rejected"}, {"": ["Föhr"]}),
    ImageRecord(
        "b",
        verdicts={"Föhr": "accepted"},
        facets={"place": ["Wyk", HOSTILE], "lens": ["Wyk"]},
        withdrawn=["sea"],
        decided={"föhr": 1_700_000_000_123_456_789},
        keywords=FileKeywords(["sand"], ["Föhr"], places={"long": Place({"Föhr": ["flat"]})}),
        serial="serial",
    ),
]
REGIONS = [
    RegionRecord("a#1", 0, "region", b"\0\1\2\xff", (0.0, 0.25, 0.5, 1.0)),
    RegionRecord("a#1", 1, "region", b"\0\0\0\0"),
    RegionRecord("b", 0, "blob", None, token="7"),
]
BLOBS = [BlobRecord("gmeans:0", "gmeans", b"\0\0\x80?")]
LINKS = [LinkRecord("a#1#0", ["b#0", "a#1#1"], [0.5, 1.5], ["gmeans:0"])]


@pytest.fixture
def store(db):
    with closing(open_store(db)) as opened:
        yield opened


def commit(store, revision, **parts):
    with store.writing():
        store.commit(Change(replace(HEADER, revision=revision), **parts))


@pytest.fixture
def filled(store):
    commit(store, "first", images=IMAGES, regions=REGIONS, scaling=b"fit", blobs=BLOBS, links=LINKS)
    return store


def by_id(records):
    return sorted(records, key=lambda record: record.id)


def links(store):
    return [replace(link, distances=list(link.distances)) for link in store.links()]


def test_a_new_store_is_empty_and_writing_nothing_leaves_it_so(store):
    with store.writing():
        pass
    assert (store.header(), store.scaling(), store.counts()) == (None, None, Counts())
    assert [*store.images(), *store.regions(), *store.links(), *store.blobs()] == []


def test_what_is_committed_comes_back(filled):
    assert filled.header() == HEADER
    assert by_id(filled.images()) == IMAGES
    assert list(filled.images(["b", "unknown"])) == IMAGES[1:]
    assert by_id(filled.regions()) == REGIONS
    assert list(filled.regions(["b"])) == REGIONS[2:]
    assert links(filled) == LINKS
    assert by_id(filled.blobs()) == [BlobRecord("given:7", "given", None), *BLOBS]
    assert filled.ids_with(["digest", "other"]) == ["a#1"]
    assert (filled.scaling(), filled.faults()) == (b"fit", [])
    assert filled.counts() == Counts(images=2, tagged=2, regions=3, terms=2, links=2, blobs=2)


def test_overwriting_an_image_keeps_its_regions_and_the_first_spelling(filled):
    commit(filled, "second", images=[ImageRecord("a#1", verdicts={"FÖHR": "user"})])
    assert list(filled.images(["a#1"])) == [ImageRecord("a#1", verdicts={"Föhr": "user"})]
    assert (by_id(filled.regions()), links(filled), filled.faults()) == (REGIONS, LINKS, [])


def test_links_replace_what_the_region_had(filled):
    new = LinkRecord("a#1#0", ["a#1#1"], [2.0], [])
    commit(filled, "second", links=[new])
    assert links(filled) == [new]
    commit(filled, "third", links=[LinkRecord("a#1#0", [], [])])
    assert links(filled) == []


def test_removal_leaves_nothing_behind(filled):
    commit(filled, "second", removed=["a#1", "b"], blobs=[])
    assert (filled.counts(), filled.faults()) == (Counts(), [])


def test_a_term_outlives_its_images_only_with_something_that_a_person_set(filled):
    kept = [
        TermRecord("FÖHR", aliases=("Foehr", HOSTILE), scope="event"),
        TermRecord("a", added=True),
        TermRecord("b", about=HOSTILE),
        TermRecord("c", muted=True),
        TermRecord("d", unmuted=True),
        TermRecord("e", category=True),
    ]
    passing = TermRecord(HOSTILE, scope="blanket")
    commit(filled, "second", terms=[*kept, passing, TermRecord("on no image")])
    assert set(filled.terms()) == {*kept, passing, TermRecord("no")}
    assert next(filled.images(["b"])).tags == ["FÖHR"]
    commit(filled, "third", removed=["a#1", "b"])
    with filled.writing():
        filled.sweep()
    assert (set(filled.terms()), filled.faults()) == (set(kept), [])
    commit(filled, "fourth", terms=[TermRecord(term.name) for term in kept])
    assert filled.terms() == []


def test_entries_of_the_undo_log_are_stored_replaced_and_deleted(filled):
    commit(filled, "second", undo={1: "one", 2: "two", 3: "three"})
    commit(filled, "third", undo={1: None, 3: HOSTILE, 9: None})
    assert (filled.undo_log(), filled.undo_log(1)) == ({2: "two", 3: HOSTILE}, {3: HOSTILE})


def test_cypher_sees_facets_capture_times_and_term_records(filled):
    commit(filled, "second", terms=[TermRecord("new", muted=True, aliases=("neu",))])

    def rows(query):
        return sorted(list(row.values()) for row in filled.cypher(query, {}, 60))

    assert rows("MATCH (i:Image)-[:HAS_FACET]->(f:Facet) RETURN i.id, f.name, f.value") == [
        ["b", "lens", "Wyk"],
        ["b", "place", HOSTILE],
        ["b", "place", "Wyk"],
    ]
    assert rows("MATCH (i:Image) WHERE i.taken > '2024' RETURN i.id") == [["a#1"]]
    assert rows("MATCH (t:Term) WHERE t.muted RETURN t.name, t.aliases") == [["new", ["neu"]]]


def test_other_peoples_facet_nodes_are_neither_read_nor_changed(neo4j_db, by_hand):
    by_hand(
        "CREATE (:Facet {name: 'lens', value: 'Wyk'}), (:Facet {name: 'x'}), (:Undo {number: 1})"
    )
    with closing(open_store(neo4j_db)) as store:
        commit(store, "first", images=IMAGES, undo={1: "one"})
        by_hand("MATCH (i:Image {id: 'b'}), (f:Facet {name: 'x'}) CREATE (i)-[:HAS_FACET]->(f)")
        assert (by_id(store.images()), store.faults()) == (IMAGES, [])
        commit(store, "second", images=[ImageRecord("b")], undo={1: None})
        store.sweep()
    left = by_hand("MATCH (n:Facet|Undo) RETURN coalesce(n.name, 'undo'), COUNT { (n)--() }")
    assert sorted(map(tuple, left)) == [("lens", 0), ("undo", 0), ("x", 1)]


def test_a_commit_that_fails_late_changes_nothing(filled):
    with pytest.raises((TypeError, ValueError, gcapdb.StoreError)):
        commit(filled, "second", removed=["b"], links=[LinkRecord("a#1#0", [object()], [1.0])])
    assert (filled.header(), by_id(filled.images()), links(filled)) == (HEADER, IMAGES, LINKS)


def test_a_second_writer_is_told_who_is_in_the_way(filled, db, monkeypatch):
    monkeypatch.setattr(protocol, "WRITER_WAIT", 0.2)
    with closing(open_store(db)) as other:
        with filled.writing(), pytest.raises(gcapdb.StoreError, match="another writer"):
            commit(other, "second")
        commit(other, "second")
    assert filled.header().revision == "second"


def in_a_thread(work, *arguments, **named):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments, **named).result()


def test_a_thread_that_waits_to_write_disturbs_neither_writer_nor_reader(filled, monkeypatch):
    monkeypatch.setattr(protocol, "WRITER_WAIT", 0.5)
    with filled.writing(), ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(commit, filled, "refused")
        assert in_a_thread(filled.header) == HEADER
        with pytest.raises(gcapdb.StoreError, match="another writer"):
            waiting.result()
        filled.commit(Change(replace(HEADER, revision="second")))
    assert in_a_thread(filled.header).revision == "second"


def test_threads_that_share_a_store_lose_no_update(store):
    def add_one(_):
        with store.writing():
            number = str(store.counts().images)
            store.commit(Change(replace(HEADER, revision=number), images=[ImageRecord(number)]))
        return int(number)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add_one, range(20))) == list(range(20))


def test_threads_get_the_answers_to_their_own_cypher(filled):
    def ask(n):
        return filled.cypher("MATCH (i:Image) RETURN count(i) + $n AS n", {"n": n}, 60)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(12))) == [[{"n": n + 2}] for n in range(12)]


def test_each_thread_reads_its_own_revision_of_a_file(file_db):
    with closing(open_store(file_db)) as store:
        commit(store, "first")
        with store.reading():
            assert store.header().revision == "first"
            in_a_thread(commit, store, "second")
            assert in_a_thread(store.header).revision == "second"
            assert store.header().revision == "first"
        assert store.header().revision == "second"


def test_connections_to_a_file_end_with_their_thread_or_the_store(file_db):
    def is_open():
        return any(file.path.startswith(file_db) for file in psutil.Process().open_files())

    store = open_store(file_db)
    writer = threading.Thread(target=commit, args=[store, "first"])
    writer.start()
    writer.join()
    assert not is_open()
    with ThreadPoolExecutor(1) as pool:
        for _ in "opened", "reopened":
            assert pool.submit(store.header).result() == store.header() == HEADER
            assert is_open()
            store.close()
            assert not is_open()


def test_a_newer_format_is_refused(store, db):
    with store.writing():
        store.commit(Change(replace(HEADER, format=FORMAT + 1)))
    with pytest.raises(gcapdb.StoreError, match=r"format 3.*Upgrade"):
        gcapdb.open(db)


@pytest.mark.parametrize("kind", ["text", "database", "newer"])
def test_a_file_that_cannot_be_ours_is_refused_untouched(file_db, tmp_path, kind):
    if kind == "text":
        Path(file_db).write_text("a letter\n" * 50)
    else:
        if kind == "newer":
            with gcapdb.open(file_db) as photos:
                photos.add(random_rows(3))
        with closing(sqlite3.connect(file_db)) as other:
            other.executescript("CREATE TABLE t (x); PRAGMA user_version = 9")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(gcapdb.StoreError, match="format 9" if kind == "newer" else "not a gcapdb"):
        gcapdb.open(file_db).add(random_rows(3))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "node", ["Image {id: 'x#1', listed: '{}'}", "Region {id: 'x#1', modality: 'rail'}"]
)
def test_neo4j_with_a_node_that_would_pass_for_ours_is_refused(neo4j_db, by_hand, node):
    by_hand(f"CREATE (:{node})")
    with pytest.raises(gcapdb.StoreError, match=f"mistake the node :{node.split()[0]} 'x#1'"):
        gcapdb.open(neo4j_db).add(random_rows(3))
    assert len(by_hand("MATCH (n) RETURN n")) == 1


def test_neo4j_data_under_other_labels_is_left_alone(neo4j_db, by_hand):
    by_hand("CREATE (:Person)")
    with gcapdb.open(neo4j_db) as photos:
        photos.add(random_rows(5))
        photos.rebuild()
    assert len(by_hand("MATCH (n:Person) RETURN n")) == 1


def test_a_writer_that_lost_its_lease_cannot_commit(neo4j_db, by_hand):
    with closing(open_store(neo4j_db)) as store, store.writing():
        by_hand("MATCH (c:Collection) SET c.lease = 'another'")
        with pytest.raises(gcapdb.StoreError, match="took over"):
            store.commit(Change(HEADER, images=IMAGES))
    assert by_hand("MATCH (i:Image) RETURN i") == []


def test_passwords_stay_out_of_messages(neo4j_db):
    with pytest.raises(gcapdb.StoreError, match="wrong user name or password") as wrong:
        gcapdb.open(neo4j_db, auth=("neo4j", "hunter2-secret"))
    with pytest.raises(gcapdb.InputError, match="NEO4J_PASSWORD") as inline:
        gcapdb.open(neo4j_db.replace("//", "//neo4j:hunter2-secret@"))
    assert "hunter2" not in f"{wrong.value} {inline.value}"


def test_a_copy_to_neo4j_and_back_is_whole(file_photos, neo4j_db, tmp_path):
    queries = random_rows(5, 1, prefix="q")
    file_photos.add(random_rows(40), random_rows(5, 2, prefix="u", tagged=False))
    file_photos.reject("u000", "t1")
    file_photos.caption(queries[0], method="corr", blobs=4)
    file_photos.copy(neo4j_db)
    with gcapdb.open(neo4j_db) as there, gcapdb.open(tmp_path / "back.gcap") as back:
        there.copy(tmp_path / "back.gcap")
        for photos in there, back:
            assert (photos.info(), photos.export()) == (file_photos.info(), file_photos.export())
            assert list(photos.captions(queries)) == list(file_photos.captions(queries))
            assert photos.check() == []


def test_a_copy_never_overwrites_a_collection(photos, db, tmp_path):
    photos.add(random_rows(5))
    photos.copy(tmp_path / "backup.gcap")
    photos.copy(tmp_path / "backup.gcap")  # the same revision: nothing left to do
    photos.remove("i000")
    with pytest.raises(gcapdb.StoreError, match="collection here already"):
        photos.copy(tmp_path / "backup.gcap")
    with pytest.raises(gcapdb.StoreError, match="collection itself"):
        photos.copy(db)
