"""Collections that format 1 stored, which every later release must open. Never remake them."""

import gzip
import json
import shutil
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from made_up import draw

import gcapdb
from gcapdb.store import open_store

KEPT = Path(__file__).with_name("format1")
EXPECTED = json.loads((KEPT / "expected.json").read_text("utf-8"))


def restore_neo4j(by_hand):
    """The dump has every node and relationship, with bytes as {"hex": ...}."""
    text = gzip.decompress((KEPT / "neo4j.json.gz").read_bytes())
    dump = json.loads(text, object_hook=lambda x: bytes.fromhex(x["hex"]) if "hex" in x else x)
    made = {}
    for label, nodes in dump["nodes"].items():
        create = (
            f"UNWIND $rows AS row CREATE (n:{label}) SET n = row[1] RETURN row[0], elementId(n)"
        )
        made |= dict(record.values() for record in by_hand(create, rows=nodes))
    for kind, edges in dump["edges"].items():
        by_hand(
            "UNWIND $rows AS row MATCH (a) WHERE elementId(a) = row[0] "
            f"MATCH (b) WHERE elementId(b) = row[1] CREATE (a)-[r:{kind}]->(b) SET r = row[2]",
            rows=[(made[start], made[end], facts) for start, end, facts in edges],
        )


def test_format_1_opens_whole_and_takes_writes(db, request, tmp_path):
    if "://" in db:
        restore_neo4j(request.getfixturevalue("by_hand"))
    else:
        Path(db).write_bytes(gzip.decompress((KEPT / "file.gcap.gz").read_bytes()))
    with gcapdb.open(db) as photos:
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


@pytest.fixture
def dinov2_db(file_db):
    """Five of scikit-image's photos, as the first release extracted them."""
    Path(file_db).write_bytes(gzip.decompress((KEPT / "dinov2.gcap.gz").read_bytes()))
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
    errors = {id_: np.linalg.norm(new[id_] - x) / np.linalg.norm(x) for id_, x in old.items()}
    # Processors round int8 differently, which can move a patch from one region to another.
    assert max(error for id_, error in errors.items() if id_.endswith("#6")) < 0.1
    assert np.median(list(errors.values())) < 0.1


def test_a_dinov2_collection_keeps_its_captions(dinov2_db):
    ((name, expected),) = json.loads((KEPT / "dinov2.json").read_text("utf-8")).items()
    with gcapdb.open(dinov2_db) as photos:
        assert photos.check() == []
        found = photos.caption(files("skimage.data") / name, exact=True)
    assert dict(found) == pytest.approx(expected, abs=0.02 * max(expected.values()))
