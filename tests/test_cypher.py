"""Cypher on both stores, against values computed in Python from the same records."""

import enum
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

import networkx as nx
import numpy as np
import psutil
import pytest
from made_up import random_rows

from gcapdb.errors import InputError, StoreError
from gcapdb.replica import journal, relink
from gcapdb.store import cypher, open_store
from gcapdb.store.cypher import engine, mirror
from gcapdb.store.cypher.named import named_queries, named_query
from gcapdb.store.protocol import (
    FORMAT,
    BlobRecord,
    Change,
    FileFacts,
    Header,
    ImageRecord,
    LinkRecord,
    RegionRecord,
)
from gcapdb.store.sqlite import SqliteStore
from gcapdb.vocabulary import Lexicon

ROOT = Path(__file__).parents[1]
HOSTILE = "O'Brien\"}) DELETE n //"
WORDS = ["Tiger", "grass", "Straße", HOSTILE, "2024", "sky", "sea", "beach", "[1, 2]", "palm"]
RUNAWAYS = [
    "UNWIND range(1, 100000) AS a UNWIND range(1, 100000) AS b UNWIND range(1, 100000) AS c "
    "WITH a, b, c WHERE a + b + c < 0 RETURN count(*) AS n",
    "UNWIND range(1, 100000000000) AS a WITH a WHERE a < 0 RETURN count(*) AS n",
]


def random_graph():
    """Each image takes its tags from a stretch of WORDS, so that some terms are far apart."""
    rng = np.random.default_rng(0)
    images = []
    for n in range(60):
        start = int(rng.integers(len(WORDS) - 1))
        words = rng.permutation(WORDS[start : start + 3]).tolist()
        verdicts = {word: str(rng.choice(["file", "user", "accepted"])) for word in words[:2]}
        verdicts = {} if n % 4 == 0 else verdicts
        verdicts |= dict.fromkeys(words[2:] if n % 3 == 0 else [], "rejected")
        verdicts |= {"rare": "file"} if n in (1, 2) else {}
        facts = FileFacts(f"/p/{n}.jpg", 4, 3, 99, 2**60 + n, f"d{n % 55}")
        images.append(ImageRecord(f"{n}.jpg", facts, verdicts))
    regions = [
        RegionRecord(image.id, n, "region", rng.bytes(8), (0.0, 0.25, 0.5, 1.0))
        for image in images
        for n in range(3)
    ]
    core = [r.id for r in regions if int(r.image.removesuffix(".jpg")) % 4]
    links = [
        LinkRecord(
            region.id,
            rng.choice([other for other in core if other != region.id], 3, replace=False).tolist(),
            (np.sort(rng.integers(64, size=3)) / 16).tolist(),
            [f"gmeans:{rng.integers(4)}"],
        )
        for region in regions
    ]
    return Change(
        Header("uuid", FORMAT, "first", "{}"),
        images=[*images, ImageRecord("tokens:1", verdicts={"sky": "file"})],
        regions=[*regions, RegionRecord("tokens:1", 0, "blob", None, token="7")],
        blobs=[BlobRecord(f"gmeans:{n}", "gmeans", rng.bytes(8)) for n in range(4)],
        links=links,
    )


GRAPH = random_graph()
TAGS = {image.id: image.tags for image in GRAPH.images}
VERDICTS = {image.id: image.verdicts for image in GRAPH.images}
OWNER = {region.id: region.image for region in GRAPH.regions}
NEAR = [(k.region, n, d) for k in GRAPH.links for n, d in zip(k.near, k.distances)]


@pytest.fixture
def store(db):
    with closing(open_store(db)) as store:
        with store.writing():
            store.commit(GRAPH)
        yield store


def ask(store, text, **parameters):
    return store.cypher(text, parameters, 60)


def images_of(term):
    return sorted(image for image, tags in TAGS.items() if term in tags)


def commonest(things):
    return sorted(Counter(things).items(), key=lambda pair: (-pair[1], pair[0]))


def term_images(term, top=100):
    return [(image, VERDICTS[image][term]) for image in images_of(term)][:top]


def image_terms(image):
    return [(term, VERDICTS[image][term], len(images_of(term))) for term in TAGS[image]]


def common_terms(top=20):
    return commonest(term for tags in TAGS.values() for term in tags)[:top]


def rare_terms(most=2):
    rare = sorted((count, term) for term, count in common_terms() if count <= most)
    return [(term, count, images_of(term)[0]) for count, term in rare]


def rejected_terms():
    return commonest(term for image in GRAPH.images for term in image.rejected)


def co_occurring_terms(term):
    others = commonest(t for image in images_of(term) for t in TAGS[image] if t != term)
    return [(other, count, count / len(images_of(term))) for other, count in others]


def term_path(term, other, top=5):
    graph = nx.Graph((image, tag) for image, tags in TAGS.items() for tag in tags)
    paths = nx.all_shortest_paths(graph, term, other)
    return sorted((" > ".join(p), len(p) // 2) for p in paths if 1 < len(p) <= 7)[:top]


def region_neighbours(region):
    links = [(near, distance) for start, near, distance in NEAR if start == region]
    return [(rank, near, OWNER[near], d) for rank, (near, d) in enumerate(links, 1)]


def image_neighbours(image):
    links = [(OWNER[b], d) for a, b, d in NEAR if OWNER[a] == image != OWNER[b]]
    counts = commonest(other for other, _ in links)
    return [(other, n, min(d for o, d in links if o == other)) for other, n in counts]


def hub_regions():
    return [(r, OWNER[r], "region", n) for r, n in commonest(b for _, b, _ in NEAR)][:20]


def untagged_near_term(term):
    pairs = [(OWNER[a], OWNER[b]) for a, b, _ in NEAR]
    return commonest(a for a, b in pairs if not TAGS[a] and term in TAGS[b])


def blob_terms(blob):
    images = {OWNER[link.region] for link in GRAPH.links if blob in link.blobs}
    images |= {region.image for region in GRAPH.regions if blob == f"given:{region.token}"}
    return commonest(term for image in images for term in TAGS[image])


def duplicate_images():
    return sorted(tuple(sorted([f"{n}.jpg", f"{n + 55}.jpg"])) for n in range(5))


CASES = [
    *((term_images, {"term": term}) for term in WORDS),
    (term_images, {"term": "sky", "top": 3}),
    *((image_terms, {"image": f"{n}.jpg"}) for n in range(1, 4)),
    (common_terms, {}),
    (common_terms, {"top": 4}),
    (rare_terms, {}),
    (rare_terms, {"most": 9}),
    (rejected_terms, {}),
    *((co_occurring_terms, {"term": term}) for term in WORDS),
    *((term_path, {"term": "Straße", "other": other, "top": 1000}) for other in WORDS),
    (term_path, {"term": "Tiger", "other": "palm"}),
    *((region_neighbours, {"region": f"{n}.jpg#1"}) for n in range(3)),
    *((image_neighbours, {"image": f"{n}.jpg"}) for n in range(8)),
    (hub_regions, {}),
    *((untagged_near_term, {"term": term}) for term in WORDS),
    *((blob_terms, {"blob": blob}) for blob in ("gmeans:0", "gmeans:3", "given:7", "given:8")),
    (duplicate_images, {}),
]


def test_every_named_query_gives_the_rows_computed_in_python(store, photos):
    answered = set()
    for oracle, parameters in CASES:
        name = oracle.__name__.replace("_", "-")
        rows = [tuple(row.values()) for row in photos.cypher(None, parameters, named=name)]
        assert rows == oracle(**parameters), (name, parameters)
        answered |= {name} if rows else set()
    of_publish = {name for name, each in named_queries().items() if each.is_about_published}
    assert answered == named_queries().keys() - of_publish - {"why-term"}  # see test_publish.py


def test_a_hostile_term_is_stored_queried_and_exported_as_text(photos, tmp_path):
    items = [
        {"image": "a", "tags": [HOSTILE, "sky"], "regions": [[0, 0]]},
        {"image": "b", "tags": ["sky"], "regions": [[9, 9]]},
        {"image": "c", "tags": [], "regions": [[0, 1]]},
    ]
    source = tmp_path / "items.jsonl"
    source.write_text("\n".join(map(json.dumps, items)))
    photos.add(source, preset="paper", k=1)
    for name, rows in {
        "term-images": [{"image": "a", "origin": "file"}],
        "co-occurring-terms": [{"term": "sky", "images": 1, "share": 1}],
        "untagged-near-term": [{"image": "c", "links": 1}],
    }.items():
        assert photos.cypher(named=name, parameters={"term": HOSTILE.upper()}) == rows
    free = "MATCH (t:Term) WHERE t.name = $name RETURN t.name AS name"
    assert photos.cypher(free, {"name": HOSTILE}) == [{"name": HOSTILE}]
    assert {row["image"]: sorted(row["tags"]) for row in photos.export()} == {
        item["image"]: item["tags"] for item in items
    }


def test_graph_values_come_as_plain_python(store):
    (row,) = ask(
        store,
        "MATCH p = (i:Image {id: 'tokens:1'})-[h:HAS_TERM]->(t:Term), (r:Region {id: '0.jpg#0'}) "
        "RETURN p, h, r, {terms: [t]} AS nested",
    )
    sky, tag = {"key": "sky", "name": "sky"}, {"origin": "file"}
    region = {"id": "0.jpg#0", "modality": "region", "vector": GRAPH.regions[0].vector}
    assert row == {
        "p": [{"id": "tokens:1", "listed": "{}", "stamp": "first"}, tag, sky],
        "h": tag,
        "r": region | {"box": [0, 0.25, 0.5, 1]},
        "nested": {"terms": [sky]},
    }
    (row,) = ask(store, "MATCH (i:Image) RETURN sum(i.width) AS w, max(i.mtime) AS t")
    assert repr(row) == repr({"w": 240, "t": 2**60 + 59})
    assert ask(store, "RETURN date('2020-01-02') AS day") == [{"day": "2020-01-02"}]
    steps = "MATCH (:Image {id: 'tokens:1'})-[hs:HAS_TERM*1..1]->(:Term) RETURN hs"
    assert ask(store, steps) == [{"hs": [tag]}]


def test_parameters_keep_their_values(store):
    for value in HOSTILE, "[1, 2]", "", -3, 2**62, 0.5, True, None, b"\0\xff", ["a"], {"a": 1}:
        assert ask(store, "RETURN $v AS v", v=value) == [{"v": value}]
    assert ask(store, "RETURN $n*$n AS a, 1-$m AS b", n=np.int64(100), m=-2) == [
        {"a": 10_000, "b": 3}
    ]
    member = enum.Enum("Local", {"SKY": "sky"}, type=str).SKY
    assert ask(store, "RETURN $v AS v", v={member: member}) == [{"v": {"sky": "sky"}}]
    with pytest.raises(InputError, match=r"\$v, which has no value"):
        ask(store, "RETURN $v AS v")
    for value in 2**64, object(), {1: 2}, "\udc80":
        with pytest.raises(InputError, match="cannot take"):
            ask(store, "RETURN $v AS v", v=value)


def test_writes_files_and_administration_are_refused(store, tmp_path):
    table, out = tmp_path / "secret.csv", tmp_path / "out.csv"
    table.write_text("a\n1\n")
    for text in [
        "CREATE (:Term {key: 'new', name: 'new'})",
        "MATCH (t:Term) DETACH DELETE t",
        "MATCH (t:Term) SET t.name = 'x' RETURN t",
        "MATCH (t:Term {key: 'absent'}) SET t.name = 'x'",
        "WITH 1 AS one MERGE (t:Term {key: 'new'})",
        "RETURN 1 AS one; MATCH (t:Term) DETACH DELETE t",
        f"COPY (MATCH (t:Term) RETURN t.key) TO '{out}'",
        f"EXPORT DATABASE '{out}'",
        f"ATTACH '{out}' AS other (dbtype lbug)",
        f"WITH 1 AS one LOAD FROM '{table}' RETURN *",
        f"WITH 1 AS one lOaD/**/WITH HEADERS (a INT64) FROM '{table}' RETURN *",
        f"WITH 1 AS one // note\nLOAD CSV FROM '{table.as_uri()}' AS row RETURN row",
        f"WITH 1 AS one CALL read_csv_serial('{table}') RETURN *",
        "CALL threads = 1",
        "CALL `dbms`.listConfig()",
        "RETURN apoc.version() AS v",
        "SHOW USERS",
        "DROP TABLE NEAR",
        "COMMIT",
    ]:
        with pytest.raises(InputError, match=r"refused|several statements"):
            ask(store, text)
    assert not out.exists()
    assert {image.id: image.verdicts for image in store.images()} == VERDICTS


@pytest.mark.parametrize(
    "text",
    [
        "INSTALL json",
        "/* RETURN */ LOAD EXTENSION json",
        "WITH 1 AS a \\u004cOAD CSV FROM 'x' AS row RETURN row",
        "WITH 'a\\u0027 AS a LOAD CSV FROM \\u0027x' AS row RETURN row",
        "WITH 1 AS a WHERE a = 1e0LOAD CSV FROM 'x' AS row RETURN row",
        "WITH 1 AS a LOAD\u180eFROM 'x' RETURN *",
        "WITH 1 AS with CALL dbms . listConfig",
        "RETURN 'open",
        "RETURN 1 /* open",
        " // nothing\n;",
    ],
)
def test_the_guard_is_not_misled_by_spelling(text):
    with pytest.raises(InputError):
        cypher.checked(text, {}, 60, ())


def test_forbidden_words_in_strings_comments_and_names_are_only_words(store):
    for text, row in {
        "RETURN 'a; LOAD CSV \\' CALL x.y()' AS s;": {"s": "a; LOAD CSV ' CALL x.y()"},
        "// DELETE; it's\nRETURN /* COPY ' TO **/ 'http://' AS s /* ; */": {"s": "http://"},
        "WITH 1 AS load, 2 AS copy RETURN load, copy AS `CALL x; y`": {"load": 1, "CALL x; y": 2},
        "WITH {call: 1} AS m WITH m.call AS call RETURN call ORDER BY call": {"call": 1},
        "RETURN '$absent' AS s": {"s": "$absent"},
    }.items():
        assert ask(store, text) == [row]


def test_a_mistake_gets_the_engines_message_and_the_next_query_runs(store):
    for text in "RETURN 1 +", "RETURN 1 / 0 AS x", "RETURN nobody", "RETURN 1 AS a, 2 AS a":
        with pytest.raises(InputError, match=r"query failed: \S|two columns"):
            ask(store, text)
    assert ask(store, "MATCH (c:Collection) RETURN c.revision AS r") == [{"r": "first"}]


def test_a_query_sees_the_latest_commit(store):
    count = "MATCH (:Image)-[:HAS_REGION]->(:Region)-[n:NEAR]->(:Region) RETURN count(n) AS n"
    assert ask(store, count) == [{"n": len(NEAR)}]
    with store.writing():
        store.commit(Change(replace(GRAPH.header, revision="next", pending=True), ["1.jpg"]))
    left = [link for link in NEAR if "1.jpg" not in (OWNER[link[0]], OWNER[link[1]])]
    assert ask(store, count) == [{"n": len(left)}]


def engines():
    found = psutil.process_iter(["ppid", "cmdline"])
    ours = (process for process in found if process.info["ppid"] == os.getpid())
    return {p.pid for p in ours if engine.__file__ in (p.info["cmdline"] or ())}


def assert_nothing_runs_on(store, earlier):
    if store.dialect == "neo4j":
        running = store.read("SHOW TRANSACTIONS YIELD currentQuery")
        assert not any("UNWIND range" in text for (text,) in running)
    else:
        assert engines() <= earlier
    assert ask(store, "RETURN 1 AS one") == [{"one": 1}]


@pytest.mark.parametrize("text", RUNAWAYS, ids=["product", "range"])
def test_a_runaway_query_stops_at_the_time_limit(store, text):
    earlier = engines()
    with pytest.raises(InputError, match=r"(time|memory) limit"):
        store.cypher(text, {}, 0.5)
    assert_nothing_runs_on(store, earlier)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_a_runaway_query_stops_on_ctrl_c(store):
    earlier = engines()
    ask(store, "RETURN 1 AS one")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            store.cypher(RUNAWAYS[0], {}, 600)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert_nothing_runs_on(store, earlier)


def test_an_engine_that_dies_is_reported_and_replaced(file_db):
    earlier = engines()
    with closing(open_store(file_db)) as store:
        ask(store, "RETURN 1 AS one")
        (pid,) = engines() - earlier
        threading.Timer(0.5, psutil.Process(pid).kill).start()
        with pytest.raises(StoreError, match="engine ended"):
            ask(store, RUNAWAYS[0])
        assert_nothing_runs_on(store, earlier)


def test_cypher_runs_in_a_daemon_process_of_a_script_with_no_main_guard(file_db, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, sys\n"
        "from gcapdb.store import open_store\n"
        "multiprocessing.current_process().daemon = True\n"
        "print(open_store(sys.argv[1]).cypher('RETURN 1 AS one', {}, 60))\n"
    )
    assert subprocess.check_output([sys.executable, script, file_db]).strip() == b"[{'one': 1}]"


def test_a_copy_is_loaded_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "BATCH", 50)
    with closing(open_store(tmp_path / "a.gcap")) as store:
        with store.writing():
            store.commit(GRAPH)
        rows = ask(store, "MATCH (a:Region)-[n:NEAR]->(b:Region) RETURN a.id, b.id, n.distance")
    assert sorted(tuple(row.values()) for row in rows) == sorted(NEAR)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A collection with a cache of its own."""
    monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path / "cache"))
    with closing(open_store(tmp_path / "a.gcap")) as store, store.writing():
        store.commit(replace(GRAPH, header=replace(GRAPH.header, linked="first")))
    return tmp_path / "a.gcap"


@pytest.fixture
def scans(monkeypatch):
    """The names of the store's methods that have read all their rows."""
    names = set()

    def noting(method):
        def read(store, ids=None):
            names.update([method.__name__] if ids is None else [])
            return method(store, ids)

        return read

    for name in "images", "regions", "links":
        monkeypatch.setattr(SqliteStore, name, noting(getattr(SqliteStore, name)))
    return names


COMMON = named_query("common-terms").text["ladybug"]


def ask_anew(file, text=COMMON):
    with closing(open_store(file)) as store:
        return [tuple(row.values()) for row in ask(store, text, top=20)]


def commit(file, header=(), **parts):
    with closing(open_store(file)) as store, store.writing():
        old = store.header()
        new = journal.next_header(old, Change(old, **parts).touched)
        store.commit(Change(replace(new, **dict(header)), **parts))


def copies(file):
    return list(file.parent.glob("cache/collections/*/*"))


def reaches_regions(text):
    return cypher.may_reach(text, mirror.OF_REGIONS)


def test_named_queries_about_terms_copy_no_regions():
    for name, query in named_queries().items():
        about_regions = re.search("neighbours|hub|near|blob|why", name)
        for text in query.text.values():
            assert reaches_regions(text) == bool(about_regions), name


REACHING = [
    "MATCH (a)-[:NEAR]->(b) RETURN a.id, b.id",
    "MATCH (a)-[:REJECTED|`NEAR`]->(b) RETURN a.id, b.id",
    "MATCH (a:Region)-->(b) RETURN a.id, b.id",
    "MATCH (a:Region)<- /**/ -(b) RETURN a.id, b.id",
    "MATCH (a:Region)\u2010\u2010>(b) RETURN a.id, b.id",
    "MATCH (a:Region)-[e]->(b) RETURN a.id, b.id",
    "MATCH (a:Region)-[{rank: 1}]->(b) RETURN a.id, b.id",
    "MATCH (a:Image)-[*2..2]->(b:Region) RETURN a.id, b.id",
    "MATCH (a:Image)-[:HAS_REGION]->(r)--(b:Region) RETURN a.id, b.id",
    "MATCH (a:Image), (b:Region)-[]->(c) WHERE a.id = 'u000' RETURN b.id, c.id",
    "MATCH (a:Region) RETURN a.id, COUNT { MATCH (a)<--() }",
    "MATCH (a:Region) WHERE (a)<--(:Region) RETURN a.id",
]
PROCEDURE = {"neo4j": "db.relationshipTypes()", "ladybug": "show_tables() RETURN name"}
ONLY_ON_NEO4J = [
    "MATCH (a)-[:`N\\u0045AR`]->(b) RETURN a.id, b.id",
    "MATCH (a)-[:!HAS_TERM]->(b:Region) RETURN a.id, b.id",
    "MATCH (a)-[:%]->(b:Region) RETURN a.id, b.id",
    "MATCH (a)-[:$('NE' + 'AR')]->(b) RETURN a.id, b.id",
    "MATCH (a:Image) (()-->()){2} (b) RETURN a.id, b.id",
    "MATCH (a:Region) RETURN a.id, COUNT { (a)<--() }",
    "MATCH (a:Region) RETURN a.id, size([(a)<-[e]-() | e])",
    "MATCH (a:Region) CALL (a) { MATCH (a)-[e]->(b) RETURN b } RETURN a.id, b.id",
    "MATCH (a:Region {id: 'i000#0'}), (b:Region {id: 'u000#0'}) "
    "RETURN shortestPath((a)-[*]-(b)) IS NULL, COUNT { (b)--() }",
]


def test_a_query_that_can_reach_a_link_never_sees_a_stale_one(photos):
    photos.add(random_rows(12), random_rows(1, 1, prefix="u", tagged=False))
    store = photos._store

    def decide():
        (photos.untag if photos.images("u000")["u000"].tags else photos.tag)("u000", "t1")

    assert all(cypher.may_reach(text, relink.LAGGING) for text in REACHING)
    # Each copy of a file takes a second, so a file is asked only one.
    for text in REACHING + ONLY_ON_NEO4J if store.dialect == "neo4j" else REACHING[2:3]:
        decide()
        stale, found = ask(store, text), photos.cypher(text)
        assert sorted(map(repr, stale)) != sorted(map(repr, found)), text
        assert (photos.info()["pending"], photos.check()) == (False, [])
    for asked in (
        {"named": "hub-regions"},
        {"query": f"CALL {PROCEDURE[store.dialect]}"},
        {"query": "MATCH (n) RETURN count(n)"},
        {"query": "MATCH (t:Term) RETURN t.scope"},
    ):
        decide()
        assert photos.cypher(**asked) and not photos.info()["pending"]


def test_a_query_that_reads_no_links_sees_the_decision_and_stores_nothing(photos):
    photos.add(random_rows(12))
    photos.tag("i000", "new")
    revision = photos.revision
    assert {"term": "new", "images": 1} in photos.cypher(named="common-terms")
    assert photos.cypher(named="term-path", parameters={"term": "new", "other": "t1"})
    regions = "MATCH (:Term {key: 'new'})<-[:HAS_TERM]-(i)-[:HAS_REGION]->(r) RETURN i.width - 1"
    assert len(photos.cypher(regions)) == len(photos.regions("i000"))
    assert photos.revision == revision


def test_a_region_named_on_the_small_copy_is_an_error_and_not_an_empty_answer(file, monkeypatch):
    monkeypatch.setattr(cypher, "may_reach", lambda text, names: False)
    for text in (
        "MATCH (r:Region) RETURN r",
        "MATCH (i:Image) OPTIONAL MATCH (i)-[:NEAR]-() RETURN i",
    ):
        with pytest.raises(InputError, match="does not exist"):
            ask_anew(file, text)


def test_the_chosen_copy_answers_as_the_whole_one_does(file):
    commit(file, images=[replace(GRAPH.images[1], facets={"shoot": ["a"]})])
    texts = [
        "MATCH (n) RETURN count(n)",
        "MATCH () RETURN count(*)",
        "MATCH (t:Term), (n) RETURN count(*)",
        "MATCH (t:Term), (n) RETURN n LIMIT 9999",
        "MATCH ({id: '0.jpg#0'}) RETURN count(*)",
        "MATCH (`a b` {id: '0.jpg#0'}) RETURN `a b`",
        "MATCH ((n)) RETURN count(*)",
        "MATCH p = (n) RETURN p",
        "MATCH (t:Term) WHERE EXISTS { MATCH (n) WHERE n.modality = 'blob' } RETURN t.key",
        "MATCH (:Image)-->(x) RETURN count(*)",
        "MATCH (:Image)\u2010\u2010>(x) RETURN count(*)",
        "MATCH (:Region)<- /**/ -(x) RETURN x.width",
        "MATCH (:Image)-[e]->() RETURN label(e)",
        "MATCH (:Image)-[{origin: 'file'}]->() RETURN count(*)",
        "MATCH (i:Image)-[*2..2]->(b:Blob) RETURN count(*)",
        "MATCH (a)-[:REJECTED*0..1]->(b) RETURN count(*)",
        "MATCH (a)-[:REJECTED*$zero..1]->(b) RETURN count(*)",
        "MATCH (a)-[:rejected|HAS_FACET]->(b) RETURN b",
        "MATCH (a)-[:REJECTED]->(b) RETURN a",
        "MATCH (b)<-[:REJECTED]-(a) RETURN a",
        "MATCH (n:Facet:`Blob`) RETURN n",
        "MATCH (t:Term) OPTIONAL MATCH (match) RETURN count(*)",
        "MATCH (region) RETURN count(region)",
        "MATCH (t:Term),\u2003(n) RETURN count(*)",
        "MATCH (:Image)-[:REJECTED|:has_region]->(x) RETURN count(*)",
        "MATCH (i:Image) WHERE (i)-->({modality: 'blob'}) RETURN i.id",
        "MATCH (i:Image) RETURN COUNT { MATCH (i)-[e]-() }",
        "MATCH (i:Image {width: 4}) RETURN i",
        "MATCH (:Term)-[e:REJECTED*2..2]-(:Term) RETURN properties(nodes(e), 'width')",
        "MATCH p = (:Image)-[:HAS_TERM]->(t) RETURN p, t, label(t)",
        "MATCH (:Blob)<-[:IN_BLOB]-(r) RETURN r",
        "CALL show_tables() RETURN name",
    ]

    def answers(regions, texts):
        with closing(open_store(file)) as store, closing(mirror.filled(None, store, regions)) as db:
            run = partial(db.call, "execute", parameters={})
            return {t: sorted(map(repr, run(text=t.replace("$zero", "0"))["rows"])) for t in texts}

    whole, small = answers(True, texts), answers(False, filterfalse(reaches_regions, texts))
    assert all(whole.values()) and len(small) >= 5
    assert small == {text: whole[text] for text in small}


def test_a_copy_serves_new_clients_until_a_change_replaces_it(file, scans):
    assert ask_anew(file) == common_terms()
    assert scans == {"images"}
    scans.clear()
    assert (ask_anew(file), scans) == (common_terms(), set())
    commit(file, images=[replace(GRAPH.images[0], verdicts={"new": "user"})])
    assert ask_anew(file) == [*common_terms(), ("new", 1)]
    assert len(copies(file)) == 1


def test_a_restored_backup_is_not_answered_from_the_later_copy(file):
    backup = file.read_bytes()
    commit(file, images=[replace(GRAPH.images[0], verdicts={"lost": "user"})])
    assert ("lost", 1) in ask_anew(file)
    file.write_bytes(backup)
    commit(file, images=[replace(GRAPH.images[4], verdicts={"new": "user"})])
    assert ask_anew(file) == [*common_terms(), ("new", 1)]


def test_a_damaged_or_deleted_copy_changes_no_answer(file):
    ask_anew(file)
    with closing(open_store(file)) as store:
        (path,) = copies(file)
        sound = path.read_bytes()
        assert b"Tiger" in sound
        path.write_bytes(sound.replace(b"Tiger", b"Liger"))
        assert [tuple(row.values()) for row in ask(store, COMMON, top=20)] == common_terms()
        for damage in lambda path: path.write_bytes(b""), lambda path: shutil.rmtree(path.parent):
            damage(*copies(file))  # under the open client
            assert [tuple(row.values()) for row in ask(store, COMMON, top=20)] == common_terms()


def test_cypher_works_where_no_cache_can_be_written(file):
    (file.parent / "cache").write_text("not a folder")
    assert ask_anew(file) == common_terms()


def start(file, shell=""):
    script = (
        "import sys; from gcapdb.store import open_store\n"
        "text = 'MATCH (:Region)-[n:NEAR]->(:Region) RETURN count(n) AS n'\n"
        "print(open_store(sys.argv[1]).cypher(text, {}, 60)[0]['n'])"
    )
    command = ["bash", "-c", f'{shell}\nexec "$@"', "-", sys.executable, "-c", script, file]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's limits")
@pytest.mark.parametrize(("limit", "kept"), [("-v 4000000", 1), ("-f 64", 0)])
def test_cypher_works_with_little_address_space_or_a_cache_that_fills_up(file, limit, kept):
    assert int(start(file, f"ulimit {limit}").communicate()[0]) == len(NEAR)
    assert len(copies(file)) == kept


@pytest.mark.skipif(os.name == "nt", reason="runs bash")
def test_processes_that_copy_at_once_clear_away_what_a_killed_one_left(file):
    with start(file) as killed:
        while killed.poll() is None and not list(file.parent.glob("cache/*/*/draft-*/*")):
            time.sleep(0.01)
        children = psutil.Process(killed.pid).children()
        killed.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    for process in [start(file), start(file)]:
        assert int(process.communicate()[0]) == len(NEAR)
    assert [path.suffix for path in copies(file)] in ([".lbug"], [".lbug"] * 2)


def test_an_engine_that_cannot_be_loaded_gives_the_cause(file, monkeypatch):
    (file.parent / "ladybug.py").write_text("raise ImportError('libssl.so.3: no such file')")
    monkeypatch.setenv("PYTHONPATH", str(file.parent))
    with pytest.raises(StoreError, match=r"ladybug, which could not be loaded: libssl\.so\.3"):
        ask_anew(file)


def test_a_named_query_explains_its_parameters():
    query = named_query("term-images")
    assert query.bind({"term": 2024, "top": "3"}, Lexicon([])) == {"term": "2024", "top": 3}
    assert query.bind({"term": " STRASSE "}, Lexicon([])) == {"term": "strasse", "top": 100}
    for given, message in [
        ({}, "needs the parameter 'term'"),
        ({"term": "a", "tpo": 1}, "no parameter 'tpo'. It takes term, top"),
        ({"term": "a", "top": -1}, "is a count"),
    ]:
        with pytest.raises(InputError, match=message):
            query.bind(given, Lexicon([]))
    with pytest.raises(InputError, match="Did you mean 'term-images'"):
        named_query("term_images")


def test_each_file_sets_the_parameters_it_uses_and_is_in_the_manual():
    manual = (ROOT / "docs/cypher.md").read_text()
    for name, query in named_queries().items():
        for text in query.text.values():
            assert set(re.findall(r"\$(\w+)", text)) == set(query.parameters)
        listed = (f"`{k}`" if v is None else f"`{k}={v}`" for k, v in query.parameters.items())
        assert f"| `{name}` | {', '.join(listed)} |" in manual


def test_explain_gives_a_plan_and_runs_nothing(store):
    assert (
        "SCAN"
        in repr(ask(store, "explain MATCH (t:Term) RETURN 1 / (size(t.name) * 0) AS n")).upper()
    )
    with pytest.raises(InputError, match="refused"):
        ask(store, "EXPLAIN SHOW USERS")


def test_newer_clauses_may_read_but_not_administer():
    for text in (
        "CYPHER 25 LET a = 1 FILTER a > 0 RETURN coll.sort([a])",
        "CYPHER 5 runtime=slotted RETURN 1",
    ):
        assert cypher.checked(text, {}, 60, ()).text == text
    for text in "CYPHER 25 SHOW USERS", "CYPHER 25", "LET a = 'x' TERMINATE TRANSACTIONS a":
        with pytest.raises(InputError, match="refused"):
            cypher.checked(text, {}, 60, ())


def test_packed_vectors_are_not_compared_as_numbers():
    compared = "AS v RETURN vector.similarity.cosine(v, v)"
    with pytest.raises(InputError, match="packed bytes"):
        cypher.checked(f"MATCH (r:Region) WITH r.vector {compared}", {}, 60, ())
    assert cypher.checked(f"MATCH (d:Document) WITH d.vector {compared}", {}, 60, ())
