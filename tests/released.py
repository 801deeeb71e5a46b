"""Collections that earlier releases stored, and what those releases answered. Never remake them."""

import gzip
import json
from pathlib import Path

from neo4j.spatial import WGS84Point

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).with_name(f"format{n}") for n in (1, 2, 3))


def answers(kept, name="expected"):
    return json.loads((kept / f"{name}.json").read_text("utf-8"))


def _value(found):
    if "point" in found:
        return WGS84Point(found["point"])
    return bytes.fromhex(found["hex"]) if "hex" in found else found


def restore(kept, db, by_hand=None, name="file"):
    if "://" not in db:
        Path(db).write_bytes(gzip.decompress((kept / f"{name}.gcap.gz").read_bytes()))
        return
    # The dump has every node and relationship, with {"hex": ...} and {"point": ...} as values.
    text = gzip.decompress((kept / "neo4j.json.gz").read_bytes())
    dump = json.loads(text, object_hook=_value)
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
