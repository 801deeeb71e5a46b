"""The graph as LadybugDB's tables: their schema, filling them, and catching up with commits."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import chain
from typing import Any

from gcapdb.batches import batches
from gcapdb.store.cypher.process import Engine
from gcapdb.store.protocol import (
    GIVEN,
    REJECTED,
    ImageRecord,
    blob_id,
    facet_rows,
    term_properties,
)
from gcapdb.store.sqlite import SqliteStore
from gcapdb.vocabulary import term_key

BATCH = 5_000  # the most rows that the client holds

# The first column of a node is its key.
NODES = {
    "Collection": "uuid STRING, format INT64, revision STRING, settings STRING, pending BOOL",
    "Image": "id STRING, path STRING, width INT64, height INT64, bytes INT64, mtime INT64, "
    "digest STRING, taken STRING, fingerprint STRING, turn INT64, sketch STRING, ctime INT64, "
    "inode INT64, listed STRING, stamp STRING",
    "Term": "key STRING, name STRING, added BOOL, about STRING, muted BOOL, aliases STRING[], "
    "scope STRING, unmuted BOOL, category BOOL",
    "Facet": "id STRING, name STRING, value STRING",
    "Region": "id STRING, modality STRING, vector BLOB, box DOUBLE[], token STRING",
    "Blob": "id STRING, clustering STRING, centre BLOB",
}
_WEIGHED = "weight DOUBLE, weight_revision STRING"
RELATIONSHIPS = {
    "HAS_TERM": f"FROM Image TO Term, origin STRING, {_WEIGHED}",
    "REJECTED": "FROM Image TO Term",
    "HAS_FACET": f"FROM Image TO Facet, {_WEIGHED}",
    "HAS_REGION": f"FROM Image TO Region, {_WEIGHED}",
    "NEAR": f"FROM Region TO Region, rank INT64, distance DOUBLE, {_WEIGHED}",
    "IN_BLOB": f"FROM Region TO Blob, {_WEIGHED}",
    "SUGGESTED": "FROM Image TO Term, confidence DOUBLE, revision STRING",
    "SIMILAR_TO": "FROM Image TO Image, score DOUBLE, revision STRING",
    "RELATED_TO": "FROM Term TO Term, score DOUBLE, revision STRING",
}
ENDS = {name: text.split(",")[0].split()[1::2] for name, text in RELATIONSHIPS.items()}
# The columns that stay null unless a query needs them, with their table.
OPTIONAL = {
    "facts": ("Image", [column.split()[0] for column in NODES["Image"].split(", ")[1:]]),
    "vectors": ("Region", ["vector"]),
}

Contents = frozenset[str]  # the tables and optional columns that a copy has filled
EVERYTHING = frozenset(NODES | RELATIONSHIPS | OPTIONAL)

_Row = tuple[Any, ...]
_VERDICTS = {
    "HAS_TERM": "i.id, t.key, r.origin, r.weight, r.weight_revision",
    "REJECTED": "i.id, t.key",
}


def fill(engine: Engine, store: SqliteStore, contents: Contents) -> None:
    """Every table is created, so that the schema does not depend on the query."""
    for name in NODES | RELATIONSHIPS:
        _create(engine, name)
        if name in contents:
            _copy(engine, name, _rows(store, name, contents))


def update(
    engine: Engine,
    store: SqliteStore,
    contents: Contents,
    touched: Sequence[ImageRecord],
    relinked: bool,
) -> bool:
    """Catches up with commits that added, removed and extracted no image.

    False if their facts changed, which needs a new copy.
    """
    ids = {"ids": [image.id for image in touched] or [""]}  # an empty list has no type
    if "facts" in contents:
        found = engine.execute("MATCH (i:Image) WHERE i.id IN $ids RETURN i.*", ids)
        if set(map(tuple, found)) != set(map(_image_row, touched)):
            return False
    stale = {"Collection", "Blob", "IN_BLOB", "SUGGESTED", "RELATED_TO"}
    stale |= {"Facet", "HAS_FACET"} if touched else set()
    stale |= {"NEAR"} if relinked else set()
    again = [name for name in NODES | RELATIONSHIPS if name in stale]
    for name in reversed(again):
        engine.execute(f"DROP TABLE {name}")
    for name in "Term", *_VERDICTS:
        engine.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
    for name in "Term", *again:
        _create(engine, name)
        if name in contents:
            _copy(engine, name, _rows(store, name, contents))
    for name, columns in _VERDICTS.items():
        _create(engine, name)
        if name in contents:
            kept = f"MATCH (i)-[r:old_{name}]->(t) WHERE NOT i.id IN $ids RETURN {columns}"
            engine.execute(f"COPY {name} FROM ({kept})", ids)
            _copy(engine, name, _weighed(store, name, _verdict_rows(touched, name)))
    for name in *_VERDICTS, "Term":
        engine.execute(f"DROP TABLE old_{name}")
    return True


def _create(engine: Engine, name: str) -> None:
    if columns := NODES.get(name):
        engine.execute(f"CREATE NODE TABLE {name}({columns}, PRIMARY KEY ({columns.split()[0]}))")
    else:
        engine.execute(f"CREATE REL TABLE {name}({RELATIONSHIPS[name]})")


def _copy(engine: Engine, name: str, rows: Iterable[_Row]) -> None:
    types = [column.split()[1] for column in (NODES | RELATIONSHIPS)[name].split(", ")]
    if name in ENDS:
        types[:1] = ["STRING", "STRING"]
    # What was linked or published earlier may name a node that is gone.
    ends = ENDS[name] if name in ("NEAR", "IN_BLOB", "SIMILAR_TO") else []
    for batch in batches(rows, BATCH):
        engine.call("append", table=name, types=types, rows=batch, ends=ends)
    engine.call("flush", table=name)


def _rows(store: SqliteStore, name: str, contents: Contents) -> Iterator[_Row]:
    return _weighed(store, name, _stored_rows(store, name, contents))


def _weighed(store: SqliteStore, name: str, rows: Iterator[_Row]) -> Iterator[_Row]:
    """With the published weight and its revision, in the tables that have them."""
    if not RELATIONSHIPS.get(name, "").endswith(_WEIGHED):
        return rows
    spelt = json.dumps if name == "HAS_FACET" else str
    weights = {(source, spelt(target)): rest for source, target, *rest in store.published(name)}
    return ((*row, *weights.get(row[:2], (None, None))) for row in rows)


def _facets(store: SqliteStore) -> Iterable[_Row]:
    """Those that were given, and the shoots that were published."""
    published = (
        (id_, *pair) for id_, pair, *_ in store.published("HAS_FACET") if pair[0] == "shoot"
    )
    return dict.fromkeys(chain(facet_rows(store.images()), published))


def _stored_rows(store: SqliteStore, name: str, contents: Contents) -> Iterator[_Row]:
    match name:
        case "Collection" if header := store.header():
            yield header.uuid, header.format, header.revision, header.settings, header.pending
        case "Image" if "facts" in contents:
            yield from map(_image_row, store.images())
        case "Image":
            nulls = [None] * len(OPTIONAL["facts"][1])
            yield from ((id_, *nulls) for id_ in store.ids())
        case "Term":
            yield from (tuple(term_properties(term).values()) for term in store.terms())
        case "Facet":
            pairs = dict.fromkeys(row[1:] for row in _facets(store))
            yield from ((json.dumps(pair), *pair) for pair in pairs)
        case "Region":
            for r in store.regions():
                yield r.id, r.modality, r.vector if "vectors" in contents else None, r.box, r.token
        case "Blob":
            yield from map(astuple, store.blobs())
        case "HAS_TERM" | "REJECTED":
            yield from _verdict_rows(store.images(), name)
        case "HAS_FACET":
            yield from ((id_, json.dumps(pair)) for id_, *pair in _facets(store))
        case "HAS_REGION":
            yield from ((region.image, region.id) for region in store.regions())
        case "NEAR":
            for link in store.links():
                for rank, (near, distance) in enumerate(zip(link.near, link.distances), 1):
                    yield link.region, near, rank, distance
        case "IN_BLOB":
            for region in store.regions():
                if region.token is not None:
                    yield region.id, blob_id(GIVEN, region.token)
            yield from ((link.region, blob) for link in store.links() for blob in link.blobs)
        case "SIMILAR_TO":
            yield from store.published(name)
        case "SUGGESTED" | "RELATED_TO":
            keys = {term.key for term in store.terms()}
            for row in store.published(name):
                if row[1] in keys and (name == "SUGGESTED" or row[0] in keys):
                    yield row


def _image_row(image: ImageRecord) -> _Row:
    return image.id, *vars(image.facts).values(), json.dumps(image.listed), image.stamp


def _verdict_rows(images: Iterable[ImageRecord], name: str) -> Iterator[_Row]:
    for image in images:
        for term, verdict in image.verdicts.items():
            if name == "HAS_TERM" and verdict != REJECTED:
                yield image.id, term_key(term), verdict
            elif name == "REJECTED" and verdict == REJECTED:
                yield image.id, term_key(term)
