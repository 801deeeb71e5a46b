"""Writing a Change, a batch of `publish` or a repair, in the caller's transaction."""

import json
import sqlite3
import struct
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from gcapdb.images import KINDS
from gcapdb.store import protocol
from gcapdb.store.migration import FORMAT_2_FIELDS, history_text
from gcapdb.store.protocol import (
    Change,
    Edge,
    ImageRecord,
    LinkRecord,
    Publication,
    split_region_id,
)
from gcapdb.store.sqlite import wal
from gcapdb.store.sqlite.connection import AMONG, by_name, migrate
from gcapdb.vocabulary import TermRecord, term_key

_RARE = (*KINDS, "given")  # JSON or NULL
_PUT_LINKS = """
    INSERT INTO links SELECT image, number, ?3, ?4, ?5 FROM regions WHERE image = ?1 AND number = ?2
    ON CONFLICT (image, number) DO UPDATE SET {}"""
UNUSED_TERMS = "SELECT * FROM terms WHERE NOT EXISTS (SELECT 1 FROM verdicts WHERE term = key)"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def write_change(db: sqlite3.Connection, change: Change) -> None:
    migrate(db)
    wal.mark_commit(db, change.header.revision)
    _upsert(db, "collection", "only", [{"only": 1, **vars(change.header)}])
    if change.all_regions:
        db.execute("DELETE FROM regions")
    if change.touched or change.terms or change.regions:
        _write_images_and_terms(db, change)
    _write_derived(db, change)
    _write_entries(db, "undo", "number", change.undo)
    _write_entries(db, "archive", "key", change.archive)


def write_publication(db: sqlite3.Connection, batch: Publication) -> None:
    rows: list[tuple[str | None, str, Sequence[Edge]]] = [
        (id_, kind, edges) for id_, its in batch.images.items() for kind, edges in its.items()
    ]
    wal.mark_commit(db, db.execute("SELECT revision FROM collection").fetchone()[0])
    db.execute("UPDATE collection SET published = ?", [batch.token])
    db.execute(f"DELETE FROM published WHERE image {AMONG}", [_json(list(batch.images))])
    if batch.related is not None:
        db.execute("DELETE FROM published WHERE image IS NULL")
        rows.append((None, "RELATED_TO", batch.related))
    db.executemany(
        "INSERT INTO published SELECT ?1, ?2, ?3, ?4 "
        "WHERE ?1 IS NULL OR ?1 IN (SELECT id FROM images)",
        [(id_, kind, batch.revision, _json(edges)) for id_, kind, edges in rows if edges],
    )


def sweep(db: sqlite3.Connection) -> None:
    db.execute("REINDEX")
    for table in "verdicts", "regions":
        db.execute(f"DELETE FROM {table} WHERE image NOT IN (SELECT id FROM images)")
    db.execute("DELETE FROM links WHERE (image, number) NOT IN (SELECT image, number FROM regions)")
    db.execute("INSERT OR IGNORE INTO terms (key, name) SELECT term, term FROM verdicts")
    _drop_unused_terms(db)


def _upsert(
    db: sqlite3.Connection, table: str, key: str, rows: Sequence[dict[str, Any]], **if_new: Any
) -> None:
    """Not REPLACE, which would delete the rows that refer to the old one."""
    if rows:
        names = [*rows[0], *if_new]
        db.executemany(
            f"INSERT INTO {table} ({', '.join(names)}) VALUES (:{', :'.join(names)}) "
            f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(f'{x} = :{x}' for x in rows[0])}",
            [row | if_new for row in rows],
        )


def _image_row(image: ImageRecord) -> dict[str, Any]:
    rare = {name: getattr(image, name) for name in _RARE}
    row = {
        "id": image.id,
        "listed": _json(image.listed),
        "serial": image.serial,
        "pair": image.pair,
        "gcapdb_added": image.added,
        "gcapdb_history": history_text(image),
        **dict.fromkeys(FORMAT_2_FIELDS),
    }
    return row | vars(image.facts) | {name: _json(x) if x else None for name, x in rare.items()}


def term_of(row: dict[str, Any]) -> TermRecord:
    return protocol.term_record(row | {"aliases": json.loads(row.get("aliases", "[]"))})


def _drop_unused_terms(db: sqlite3.Connection) -> None:
    unused = [row for row in by_name(db.execute(UNUSED_TERMS)) if not term_of(row).kept]
    db.executemany("DELETE FROM terms WHERE key = :key", unused)


def _write_images_and_terms(db: sqlite3.Connection, change: Change) -> None:
    db.execute(f"DELETE FROM images WHERE id {AMONG}", [_json(list(change.removed))])
    db.execute(f"DELETE FROM verdicts WHERE image {AMONG}", [_json(change.touched)])
    _upsert(db, "images", "id", list(map(_image_row, change.images)), stamp=change.header.revision)
    terms = [
        vars(term) | {"key": term.key, "aliases": _json(term.aliases)} for term in change.terms
    ]
    _upsert(db, "terms", "key", terms)
    verdicts = [(image.id, *pair) for image in change.images for pair in image.verdicts.items()]
    db.executemany(
        "INSERT OR IGNORE INTO terms (key, name) VALUES (?, ?)",
        [(term_key(name), name) for _, name, _ in verdicts],
    )
    db.executemany(
        "INSERT INTO verdicts VALUES (?, ?, ?)",
        [(image, term_key(name), verdict) for image, name, verdict in verdicts],
    )
    _drop_unused_terms(db)
    db.executemany(
        "INSERT OR IGNORE INTO regions VALUES (?, ?, ?, ?, ?, ?)",
        [
            (r.image, r.number, r.modality, r.vector, r.box and _json(r.box), r.token)
            for r in change.regions
        ],
    )


def _write_entries(
    db: sqlite3.Connection, table: str, column: str, entries: Mapping[Any, str | None]
) -> None:
    db.executemany(f"DELETE FROM {table} WHERE {column} = ?", zip(entries))
    db.executemany(f"INSERT INTO {table} VALUES (?, ?)", [x for x in entries.items() if x[1]])


def _write_derived(db: sqlite3.Connection, change: Change) -> None:
    if change.scaling is not None:
        db.execute("REPLACE INTO scaling VALUES (1, ?)", [change.scaling])
    if change.blobs is not None:
        db.execute("DELETE FROM blobs")
        db.executemany("INSERT INTO blobs VALUES (?, ?, ?)", map(astuple, change.blobs))
    db.executemany(
        "DELETE FROM links WHERE (image, number) = (?, ?)",
        [split_region_id(row.region) for row in change.links if not (row.near or row.blobs)],
    )
    db.executemany(
        _PUT_LINKS.format("near = ?3, distances = ?4, blobs = ?5"),
        [_link_row(row) for row in change.links if row.near or row.blobs],
    )
    db.executemany(_PUT_LINKS.format("blobs = ?5"), map(_link_row, change.members))


def _link_row(row: LinkRecord) -> tuple[Any, ...]:
    distances = struct.pack(f"<{len(row.distances)}f", *row.distances)
    return *split_region_id(row.region), _json(row.near), distances, _json(row.blobs)
