"""Collections that format 1 stored, which every later release must open. Never remake them."""

import gzip
import json
from pathlib import Path

import pytest
from made_up import draw

import gcapdb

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
