"""Cypher on a store that has none: a temporary copy of its graph in LadybugDB."""

import json
import pickle
import subprocess
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import astuple
from itertools import islice
from typing import Any

import psutil
import pyarrow as pa

from gcapdb.errors import InputError, StoreError
from gcapdb.store import cypher
from gcapdb.store.cypher import engine
from gcapdb.store.protocol import GIVEN, REJECTED, Store, blob_id, facet_rows, term_properties
from gcapdb.vocabulary import term_key

PROCEDURES = ("show_tables", "table_info", "show_connection", "show_functions")
MEMORY_SHARE = 0.5
BATCH = 100_000  # rows in one COPY

# The first column of a node is its key.
_NODES = {
    "Collection": "uuid STRING, format INT64, revision STRING, settings STRING, pending BOOL",
    "Image": "id STRING, path STRING, width INT64, height INT64, bytes INT64, mtime INT64, "
    "digest STRING, taken STRING, fingerprint STRING, turn INT64, sketch STRING, ctime INT64, "
    "inode INT64, listed STRING",
    "Term": "key STRING, name STRING, added BOOL, about STRING, muted BOOL, aliases STRING[], "
    "scope STRING, unmuted BOOL, category BOOL",
    "Facet": "id STRING, name STRING, value STRING",
    "Region": "id STRING, modality STRING, vector BLOB, box DOUBLE[], token STRING",
    "Blob": "id STRING, clustering STRING, centre BLOB",
}
_RELATIONSHIPS = {
    "HAS_TERM": "FROM Image TO Term, origin STRING",
    "REJECTED": "FROM Image TO Term",
    "HAS_FACET": "FROM Image TO Facet",
    "HAS_REGION": "FROM Image TO Region",
    "NEAR": "FROM Region TO Region, rank INT64, distance DOUBLE",
    "IN_BLOB": "FROM Region TO Blob",
}
_ARROW_TYPES = {
    "STRING": pa.string(),
    "STRING[]": pa.list_(pa.string()),
    "INT64": pa.int64(),
    "BOOL": pa.bool_(),
    "DOUBLE": pa.float64(),
    "DOUBLE[]": pa.list_(pa.float64()),
    "BLOB": pa.large_binary(),
}

_Statements = Iterator[tuple[str, dict[str, pa.Table]]]  # each with its parameters


class Mirror:
    """The graph as `store` had it when the copy was made. For one thread at a time.

    The copy lives in a child process, since LadybugDB cannot interrupt everything (a huge
    `range`, say) but a process can always be ended. It is not one of multiprocessing's, which
    would import the caller's script again, and which a daemon process may not start.
    """

    def __init__(self, store: Store) -> None:
        self._header = store.header()
        self._memory = int(psutil.virtual_memory().total * MEMORY_SHARE)
        self._process = subprocess.Popen(
            [sys.executable, "-P", engine.__file__, str(self._memory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.close = weakref.finalize(self, _end, self._process)
        try:
            for text, parameters in _load_statements(store):
                if error := self._execute(text, parameters).get("error"):
                    raise StoreError(
                        f"{store.name} could not be copied into memory for Cypher: {error} "
                        "Run 'gcapdb check', or copy it into Neo4j."
                    )
        except BaseException:
            self.close()
            raise

    def is_current(self, store: Store) -> bool:
        """False after a commit, and after a query that had to be killed."""
        return self._process.poll() is None and self._header == store.header()

    def query(
        self, text: str, parameters: Mapping[str, Any], timeout: float
    ) -> list[dict[str, Any]]:
        statement = cypher.checked(text, parameters, timeout, PROCEDURES)
        others = {k: v for k, v in statement.parameters.items() if type(v) is not int}
        answer = self._execute(_with_integers_inline(statement), others, statement.timeout)
        if "error" in answer:
            if "read-only transaction" in answer["error"]:
                raise cypher.refusal("a write")
            raise cypher.failure(
                f"{answer['error']}\n"
                "On a file, Cypher is LadybugDB's dialect, which differs from Neo4j's in places."
            )
        columns = answer["columns"]
        if len(set(columns)) < len(columns):
            raise InputError("The query returns two columns of one name. Rename one with AS.")
        return [dict(zip(columns, row)) for row in answer["rows"]]

    def _execute(
        self, text: str, parameters: Mapping[str, Any], timeout: float | None = None
    ) -> dict[str, Any]:
        started = time.monotonic()
        with ThreadPoolExecutor(1) as thread:
            try:
                answer = thread.submit(
                    self._send, text=text, parameters=parameters, timeout=timeout
                )
                while not wait([answer], 0.05).done:
                    if timeout and time.monotonic() - started > timeout:
                        raise cypher.timed_out(timeout)
                    self._check_memory()
            except BaseException:
                self._process.kill()
                self._process.wait()
                raise
        try:
            return answer.result()
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise StoreError(
                f"The in-memory Cypher engine ended with status {self._process.returncode}. "
                "The collection is unharmed. Simplify the query, or run it on Neo4j."
            ) from None

    def _send(self, **request: Any) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _check_memory(self) -> None:
        # LadybugDB builds lists outside its buffer pool, so the pool's size does not bound them.
        with suppress(psutil.Error):
            if psutil.Process(self._process.pid).memory_info().rss > self._memory:
                raise InputError(
                    f"The query was stopped at its memory limit of {self._memory >> 20} MiB. "
                    "Narrow it, or run it on Neo4j."
                )


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
    process.wait()


def _with_integers_inline(statement: cypher.Statement) -> str:
    """LadybugDB gives an integer parameter the narrowest type, so that `$n * $n` overflows."""

    def spelt(token: cypher.Token) -> str:
        value = statement.parameters[token.name] if token.kind == "parameter" else None
        if type(value) is not int:
            return token.text
        return f"({value})" if value < 0 else f" {value} "

    return "".join(map(spelt, statement.tokens))


def _load_statements(store: Store) -> _Statements:
    for name, columns in _NODES.items():
        yield f"CREATE NODE TABLE {name}({columns}, PRIMARY KEY ({columns.split()[0]}))", {}
    for name, columns in _RELATIONSHIPS.items():
        yield f"CREATE REL TABLE {name}({columns})", {}
    if header := store.header():
        row = header.uuid, header.format, header.revision, header.settings, header.pending
        yield from _copies("Collection", [row])
        yield from _images_and_terms(store)
        yield from _regions_and_blobs(store)


def _images_and_terms(store: Store) -> _Statements:
    images = list(store.images())
    verdicts = [(i.id, term_key(t), v) for i in images for t, v in i.verdicts.items()]
    facets = [(id_, json.dumps(pair), *pair) for id_, *pair in facet_rows(images)]
    yield from _copies("Image", ((i.id, *astuple(i.facts), json.dumps(i.listed)) for i in images))
    yield from _copies("Term", (tuple(term_properties(term).values()) for term in store.terms()))
    yield from _copies("Facet", dict.fromkeys(row[1:] for row in facets))
    yield from _copies("HAS_FACET", (row[:2] for row in facets))
    yield from _copies("HAS_TERM", (row for row in verdicts if row[2] != REJECTED))
    yield from _copies("REJECTED", (row[:2] for row in verdicts if row[2] == REJECTED))


def _regions_and_blobs(store: Store) -> _Statements:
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


def _copies(name: str, rows: Iterable[tuple[Any, ...]]) -> _Statements:
    types, rest = _column_types(name), iter(rows)
    while chunk := list(islice(rest, BATCH)):
        columns = enumerate(zip(zip(*chunk), types, strict=True))
        table = pa.table({f"c{n}": pa.array(values, kind) for n, (values, kind) in columns})
        yield f"COPY {name} FROM $rows", {"rows": table}


def _column_types(name: str) -> list[pa.DataType]:
    if name in _NODES:
        ends, columns = [], _NODES[name].split(", ")
    else:
        ends, columns = [pa.string()] * 2, _RELATIONSHIPS[name].split(", ")[1:]
    return ends + [_ARROW_TYPES[column.split()[1]] for column in columns]
