"""A store's graph as the statements and Arrow tables that build it in LadybugDB."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from itertools import islice
from typing import Any

import pyarrow as pa

from gcapdb.store.protocol import GIVEN, REJECTED, Store, blob_id
from gcapdb.vocabulary import term_key

BATCH = 100_000

# The first column of a node is its key.
_NODES = {
    "Collection": "uuid STRING, format INT64, revision STRING, settings STRING, pending BOOL",
    "Image": "id STRING, path STRING, width INT64, height INT64, bytes INT64, mtime INT64, "
    "digest STRING, listed STRING",
    "Term": "key STRING, name STRING",
    "Region": "id STRING, modality STRING, vector BLOB, box DOUBLE[], token STRING",
    "Blob": "id STRING, clustering STRING, centre BLOB",
}
_RELATIONSHIPS = {
    "HAS_TERM": "FROM Image TO Term, origin STRING",
    "REJECTED": "FROM Image TO Term",
    "HAS_REGION": "FROM Image TO Region",
    "NEAR": "FROM Region TO Region, rank INT64, distance DOUBLE",
    "IN_BLOB": "FROM Region TO Blob",
}
_ARROW_TYPES = {
    "STRING": pa.string(),
    "INT64": pa.int64(),
    "BOOL": pa.bool_(),
    "DOUBLE": pa.float64(),
    "DOUBLE[]": pa.list_(pa.float64()),
    "BLOB": pa.large_binary(),
}

Step = tuple[str, bytes]  # a statement, and its $rows as an Arrow stream if it has any


def steps(store: Store) -> Iterator[Step]:
    for name, columns in _NODES.items():
        yield f"CREATE NODE TABLE {name}({columns}, PRIMARY KEY ({columns.split()[0]}))", b""
    for name, columns in _RELATIONSHIPS.items():
        yield f"CREATE REL TABLE {name}({columns})", b""
    if header := store.header():
        row = header.uuid, header.format, header.revision, header.settings, header.pending
        yield from _copies("Collection", [row])
        yield from _images_and_terms(store)
        yield from _regions_and_blobs(store)


def _images_and_terms(store: Store) -> Iterator[Step]:
    images = list(store.images())
    verdicts = [(i.id, term_key(t), v) for i in images for t, v in i.verdicts.items()]
    names = {name for image in images for name in image.verdicts}
    yield from _copies("Image", ((i.id, *astuple(i.facts), json.dumps(i.listed)) for i in images))
    yield from _copies("Term", {term_key(name): name for name in sorted(names)}.items())
    yield from _copies("HAS_TERM", (row for row in verdicts if row[2] != REJECTED))
    yield from _copies("REJECTED", (row[:2] for row in verdicts if row[2] == REJECTED))


def _regions_and_blobs(store: Store) -> Iterator[Step]:
    owners: dict[str, str] = {}
    members: list[tuple[str, str]] = []

    def regions() -> Iterator[tuple[Any, ...]]:
        for region in store.regions():
            owners[region.id] = region.image
            if region.token is not None:
                members.append((region.id, blob_id(GIVEN, region.token)))
            yield region.id, region.modality, region.vector, region.box, region.token

    def links() -> Iterator[tuple[Any, ...]]:
        for link in store.links():
            if link.region in owners:
                members.extend((link.region, blob) for blob in link.blobs)
                for rank, (near, distance) in enumerate(zip(link.near, link.distances), 1):
                    # While linking is pending, a link may still name a removed region.
                    if near in owners:
                        yield link.region, near, rank, distance

    blobs = {blob.id: blob for blob in store.blobs()}
    yield from _copies("Blob", map(astuple, blobs.values()))
    yield from _copies("Region", regions())
    yield from _copies("HAS_REGION", ((image, region) for region, image in owners.items()))
    yield from _copies("NEAR", links())
    yield from _copies("IN_BLOB", (row for row in members if row[1] in blobs))


def _copies(name: str, rows: Iterable[tuple[Any, ...]]) -> Iterator[Step]:
    types, rest = _column_types(name), iter(rows)
    while chunk := list(islice(rest, BATCH)):
        columns = enumerate(zip(zip(*chunk), types, strict=True))
        table = pa.table({f"c{n}": pa.array(values, kind) for n, (values, kind) in columns})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        yield f"COPY {name} FROM $rows", sink.getvalue().to_pybytes()


def _column_types(name: str) -> list[pa.DataType]:
    if name in _NODES:
        ends, columns = [], _NODES[name].split(", ")
    else:
        ends, columns = [pa.string()] * 2, _RELATIONSHIPS[name].split(", ")[1:]
    return ends + [_ARROW_TYPES[column.split()[1]] for column in columns]
