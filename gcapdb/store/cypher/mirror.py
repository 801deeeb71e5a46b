"""Cypher on a store that has none, on a copy of its graph in LadybugDB.

There are two copies: one of the whole graph, and a much smaller one without regions. That one has
no tables for them, so a query that names one there fails, and does not just match nothing.

A copy on disk never changes, so processes share it without a lock. Its name says what it was made
from, and ends in a checksum: LadybugDB verifies no pages.
"""

import hashlib
import json
import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import astuple
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import psutil

from gcapdb.errors import InputError, StoreError
from gcapdb.files import cache_file, file_stamp
from gcapdb.progress import batches
from gcapdb.store import cypher
from gcapdb.store.cypher.engine import Engine
from gcapdb.store.protocol import GIVEN, Header, ImageRecord, Store, blob_id
from gcapdb.store.records import attribute_rows, facet_rows, tag_marks, term_properties
from gcapdb.vocabulary import term_key

VERSION = 9  # raise it whenever the same store would give other tables
BATCH = 5_000  # rows that go to the engine at once
PROCEDURES = ("show_tables", "table_info", "show_connection", "show_functions")

# The first column of a node is its key.
NODES = {
    "Collection": "uuid STRING, format INT64, revision STRING, settings STRING, pending BOOL",
    "Image": "id STRING, path STRING, width INT64, height INT64, bytes INT64, mtime INT64, "
    "digest STRING, taken STRING, fingerprint STRING, turn INT64, sketch STRING, ctime INT64, "
    "inode INT64, listed STRING, stamp STRING",
    "Term": "key STRING, name STRING, added BOOL, about STRING, muted BOOL, aliases STRING[], "
    "scope STRING, unmuted BOOL, category BOOL, unlike STRING, uri STRING",
    "Facet": "id STRING, name STRING, value STRING",
    "Attribute": "id STRING, name STRING, number DOUBLE, text STRING, position POINT",
    "Region": "id STRING, modality STRING, vector BLOB, box DOUBLE[], token STRING",
    "Blob": "id STRING, clustering STRING, centre BLOB",
}
_WEIGHED = "weight DOUBLE, weight_revision STRING"
RELATIONSHIPS = {
    "HAS_TERM": "FROM Image TO Term, origin STRING, unreviewed BOOL, accepted_confidence DOUBLE, "
    f"accepted_at STRING, {_WEIGHED}",
    "REJECTED": "FROM Image TO Term",
    "HAS_FACET": f"FROM Image TO Facet, {_WEIGHED}",
    "HAS_ATTRIBUTE": "FROM Image TO Attribute",
    "HAS_REGION": f"FROM Image TO Region, {_WEIGHED}",
    "NEAR": f"FROM Region TO Region, rank INT64, distance DOUBLE, {_WEIGHED}",
    "IN_BLOB": f"FROM Region TO Blob, {_WEIGHED}",
    "SUGGESTED": "FROM Image TO Term, confidence DOUBLE, revision STRING, attribute STRING, "
    "evidence STRING",
    "SIMILAR_TO": "FROM Image TO Image, score DOUBLE, revision STRING",
    "RELATED_TO": "FROM Term TO Term, score DOUBLE, revision STRING",
}
ENDS = {name: text.split(",")[0].split()[1::2] for name, text in RELATIONSHIPS.items()}
OF_REGIONS = ("Region", "Blob", "HAS_REGION", "NEAR", "IN_BLOB")

_Row = tuple[Any, ...]


class FileStore(Store, Protocol):
    def published(self, kind: str) -> Iterator[_Row]: ...


class Mirror:
    """Answers from the revision that the store has at each query. Threads take turns."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._engine: Engine | None = None
        self._header: Header | None = None
        self._regions = False
        self._file: tuple[Path, str] | None = None  # and its stamp when it was opened

    def close(self) -> None:
        with self._turn:
            if self._engine:
                self._engine.close()
            self._engine = self._file = None

    def query(
        self, store: FileStore, text: str, parameters: Mapping[str, Any], timeout: float
    ) -> list[dict[str, Any]]:
        statement = cypher.checked(text, parameters, timeout, PROCEDURES)
        with self._turn:
            return _answer(self._current(store, cypher.may_reach(text, OF_REGIONS)), statement)

    def _current(self, store: FileStore, regions: bool) -> Engine:
        with store.reading():
            header, engine = store.header(), self._engine
            serves = header == self._header and (self._regions or not regions)
            # A copy that was deleted stays open, and is sound.
            intact = not self._file or file_stamp(self._file[0]) in (self._file[1], "")
            if engine and engine.is_running and serves and intact:
                return engine
            self.close()
            self._header, self._regions = header, regions
            try:
                if header:
                    with suppress(OSError, RuntimeError):  # a full or read-only cache costs time
                        path = _on_disk(store, header, regions)
                        file = path, file_stamp(path)
                        self._engine, self._file = Engine(path, read_only=True), file
                self._engine = self._engine or filled(None, store, regions)
            except ImportError as error:
                raise StoreError(str(error)) from None
            except (OSError, RuntimeError, MemoryError) as error:
                raise StoreError(
                    f"{store.name} could not be copied for Cypher ({error}). "
                    "Free some disk space or memory, run 'gcapdb check', or copy it into Neo4j."
                ) from None
            return self._engine


def _answer(engine: Engine, statement: cypher.Statement) -> list[dict[str, Any]]:
    text = _with_integers_inline(statement)
    others = {k: v for k, v in statement.parameters.items() if type(v) is not int}
    try:
        answer = engine.call("execute", text=text, parameters=others, timeout=statement.timeout)
    except TimeoutError:
        raise cypher.timed_out(statement.timeout) from None
    except MemoryError as limit:
        raise InputError(
            f"The query was stopped at {limit}. Narrow it, or run it on Neo4j."
        ) from None
    except ChildProcessError as error:
        raise StoreError(
            f"{error} The collection is unharmed. Simplify the query, or run it on Neo4j."
        ) from None
    except RuntimeError as error:
        if "read-only transaction" in str(error) or "read-only database" in str(error):
            raise cypher.refusal("a write") from None
        raise cypher.failure(
            f"{error}\n"
            "On a file, Cypher is LadybugDB's dialect, which differs from Neo4j's in places."
        ) from None
    columns = answer["columns"]
    if len(set(columns)) < len(columns):
        raise InputError("The query returns two columns of one name. Rename one with AS.")
    return [dict(zip(columns, row)) for row in answer["rows"]]


def _with_integers_inline(statement: cypher.Statement) -> str:
    """LadybugDB gives an integer parameter the narrowest type, so that `$n * $n` overflows."""

    def spelt(token: cypher.Token) -> str:
        value = statement.parameters[token.name] if token.kind == "parameter" else None
        if type(value) is not int:
            return token.text
        return f"({value})" if value < 0 else f" {value} "

    return "".join(map(spelt, statement.tokens))


def _on_disk(store: FileStore, header: Header, regions: bool) -> Path:
    """An undamaged copy of this revision, which replaces any other of its kind."""
    folder = cache_file("collections", "cypher", header.uuid, os.path.realpath(store.name), VERSION)
    # A new fit comes with a rebuild after an edit by hand.
    state = ascii((header.revision, header.fit, header.published)).encode()
    kind = "whole" if regions else "tags"
    name = f"{kind}-{hashlib.sha256(state).hexdigest()[:24]}"
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob(f"{name}-*.lbug"):
        if path.stem == f"{name}-{_checksum(path)}":
            return path
    for left in folder.glob("draft-*-*"):
        if (pid := left.name.split("-")[1]).isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(left, ignore_errors=True)
    # In a folder of its own, for the files that LadybugDB adds.
    with tempfile.TemporaryDirectory(prefix=f"draft-{os.getpid()}-", dir=folder) as drafts:
        draft = Path(drafts, "copy.lbug")
        with closing(filled(draft, store, regions)) as engine:
            engine.call("close")
        path = draft.replace(folder / f"{name}-{_checksum(draft)}.lbug")
    for old in set(folder.glob(f"{kind}-*")) - {path}:
        with suppress(OSError):  # as on Windows, while it is open
            old.unlink()
    return path


def _checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


def filled(path: Path | None, store: FileStore, regions: bool) -> Engine:
    """A new copy, at `path` or else in memory."""
    images, engine = list(store.images()), Engine(path)  # most tables are made of the images
    keys: dict[str, set[str]] = {name: set() for name in NODES}
    try:
        for name in NODES | RELATIONSHIPS:
            if regions or name not in OF_REGIONS:
                rows = _weighed(store, name, _stored_rows(store, images, name))
                _fill_table(engine, name, rows, keys)
    except BaseException:
        engine.close()
        raise
    return engine


def _fill_table(engine: Engine, name: str, rows: Iterable[_Row], keys: dict[str, set[str]]) -> None:
    """`keys` has those of each table of nodes."""
    columns = (NODES | RELATIONSHIPS)[name]
    types = [column.split()[1] for column in columns.split(", ")]
    if name in NODES:
        create = f"CREATE NODE TABLE {name}({columns}, PRIMARY KEY ({columns.split()[0]}))"
    else:
        create, types[:1] = f"CREATE REL TABLE {name}({columns})", ["STRING", "STRING"]
        # What was linked or published earlier may name a node that is gone. COPY's own
        # IGNORE_ERRORS also drops sound rows.
        sources, targets = (keys[end] for end in ENDS[name])
        rows = (row for row in rows if row[0] in sources and row[1] in targets)
    create = create.replace("POINT", "STRUCT(latitude DOUBLE, longitude DOUBLE)")
    engine.call("execute", text=create, parameters={})
    for batch in batches(rows, BATCH):
        engine.call("append", table=name, types=types, rows=batch)
        if name in NODES:
            keys[name].update(row[0] for row in batch)
    engine.call("flush", table=name)


def _weighed(store: FileStore, name: str, rows: Iterator[_Row]) -> Iterator[_Row]:
    """With the published weight and its revision, in the tables that have them."""
    if not RELATIONSHIPS.get(name, "").endswith(_WEIGHED):
        return rows
    spelt = json.dumps if name == "HAS_FACET" else str
    weights = {(source, spelt(target)): rest for source, target, *rest in store.published(name)}
    return ((*row, *weights.get(row[:2], (None, None))) for row in rows)


def _facets(store: FileStore, images: list[ImageRecord]) -> Iterable[_Row]:
    """Those that were given, and the shoots that were published."""
    shoots = ((id_, *pair) for id_, pair, *_ in store.published("HAS_FACET") if pair[0] == "shoot")
    return dict.fromkeys(chain(facet_rows(images), shoots))


def _stored_rows(store: FileStore, images: list[ImageRecord], name: str) -> Iterator[_Row]:
    match name:
        case "Collection" if header := store.header():
            yield header.uuid, header.format, header.revision, header.settings, header.pending
        case "Image":
            for image in images:
                yield image.id, *vars(image.facts).values(), json.dumps(image.listed), image.stamp
        case "Term":
            yield from (tuple(term_properties(term).values()) for term in store.terms())
        case "Facet":
            pairs = dict.fromkeys(row[1:] for row in _facets(store, images))
            yield from ((json.dumps(pair), *pair) for pair in pairs)
        case "Attribute" | "HAS_ATTRIBUTE":
            for id_, *values in chain.from_iterable(map(attribute_rows, images)):
                key = json.dumps([id_, values[0]])
                yield (key, *values) if name == "Attribute" else (id_, key)
        case "Region":
            yield from ((r.id, r.modality, r.vector, r.box, r.token) for r in store.regions())
        case "Blob":
            yield from map(astuple, store.blobs())
        case "HAS_TERM":
            for image in images:
                for tag, key in zip(image.tags, map(term_key, image.tags)):
                    yield image.id, key, image.verdicts[tag], *tag_marks(image, key).values()
        case "REJECTED":
            yield from ((i.id, term_key(term)) for i in images for term in i.rejected)
        case "HAS_FACET":
            yield from ((id_, json.dumps(pair)) for id_, *pair in _facets(store, images))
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
        case "SUGGESTED":  # format 2 published no evidence
            yield from ((*row, None, None)[:6] for row in store.published(name))
        case "SIMILAR_TO" | "RELATED_TO":
            yield from store.published(name)
