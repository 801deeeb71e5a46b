"""A collection in one SQLite file."""

import json
import sqlite3
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path
from typing import Any

from gcapdb.errors import InputError
from gcapdb.images import KINDS
from gcapdb.store import protocol
from gcapdb.store.cypher.mirror import Mirror
from gcapdb.store.protocol import (
    GIVEN,
    BlobRecord,
    Change,
    Counts,
    Edge,
    Header,
    ImageRecord,
    LinkRecord,
    Publication,
    RegionRecord,
    blob_id,
    region_id,
    split_region_id,
)
from gcapdb.store.records import image_fields, image_record, term_record
from gcapdb.store.sqlite import wal
from gcapdb.store.sqlite.connection import AMONG, Connection, migrate
from gcapdb.vocabulary import Lexicon, TermRecord, term_key

_IMAGES = """
    SELECT *, (
        SELECT json_group_object(name, verdict) FROM verdicts JOIN terms ON key = term
        WHERE image = id
    ) AS verdicts FROM images"""
_COUNTS = """
    SELECT (SELECT count(*) FROM images), count(DISTINCT image), (SELECT count(*) FROM regions),
        count(DISTINCT term), (SELECT coalesce(sum(length(distances)), 0) / 4 FROM links),
        (SELECT count(*) FROM blobs) + (SELECT count(DISTINCT token) FROM regions)
    FROM verdicts WHERE verdict != 'rejected'"""
_RARE = (*KINDS, "given")  # JSON or NULL
_PUT_LINKS = """
    INSERT INTO links SELECT image, number, ?3, ?4, ?5 FROM regions WHERE image = ?1 AND number = ?2
    ON CONFLICT (image, number) DO UPDATE SET near = ?3, distances = ?4, blobs = ?5"""
_STAMP = "revision"  # the type of a small row with that of an image's answers, new at each publish
_UNUSED_TERMS = "SELECT * FROM terms WHERE NOT EXISTS (SELECT 1 FROM verdicts WHERE term = key)"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class SqliteStore(Connection):
    dialect = "ladybug"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._mirror = Mirror()

    def header(self) -> Header | None:
        self.follow_file()
        for row in map(dict, self.rows("SELECT * FROM collection")):
            protocol.require_known_format(self.name, row["format"])
            del row["only"]
            return replace(Header(**row), pending=bool(row["pending"]))
        return None

    def commit(self, change: Change) -> None:
        with self.changing() as db:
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

    def publish(self, batch: Publication) -> int:
        with self.changing() as db:
            wal.mark_commit(db, db.execute("SELECT revision FROM collection").fetchone()[0])
            db.execute("UPDATE collection SET published = ?", [batch.token])
            _write_publication(db, batch)
        return 0

    def published(self, kind: str) -> Iterator[Edge]:
        """The edges of one type, each with its revision after its first value."""
        if self._is_migrated():
            stamped = self.rows("SELECT image, revision FROM published", "type", [_STAMP])
            stamps = dict(stamped) if kind in protocol.ANSWERS else {}
            for image, _, written, edges in self.rows("SELECT * FROM published", "type", [kind]):
                revision = stamps.get(image, written)
                yield from ((*edge[:3], revision, *edge[3:]) for edge in json.loads(edges))

    def index_vectors(self, length: int, metric: str) -> None:
        raise InputError(
            f"{self.name}: a file has no vector index. Copy the collection to Neo4j, or publish "
            "without `vectors`."
        )

    def additions(self) -> list[str]:
        return []

    def terms(self) -> list[TermRecord]:
        return list(map(_term, self.rows("SELECT * FROM terms")))

    def undo_log(self, last: int = protocol.UNDO_ENTRIES) -> dict[int, str]:
        query = f"SELECT * FROM undo ORDER BY number DESC LIMIT {last:d}"
        return dict(self.rows(query)) if self._is_migrated() else {}

    def archive(self, keys: Sequence[str] | None = None) -> dict[str, str]:
        return dict(self.rows("SELECT * FROM archive", "key", keys)) if self._is_migrated() else {}

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]:
        lexicon = cache(lambda: Lexicon(self.terms()))
        return (_image(row, lexicon) for row in self.rows(_IMAGES, "id", ids))

    def ids(self) -> list[str]:
        return [id_ for (id_,) in self.rows("SELECT id FROM images")]

    def added_after(self, time: float) -> dict[str, float]:
        query = f"SELECT id, gcapdb_added FROM images WHERE gcapdb_added > {time:.17g}"
        return dict(self.rows(query)) if self._is_migrated(3) else {}

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        columns = ["digest", "fingerprint"] if self._is_migrated() else ["digest"]
        rows = (self.rows("SELECT id FROM images", column, digests) for column in columns)
        return sorted({id_ for found in rows for (id_,) in found})

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]:
        rows = self.rows("SELECT * FROM regions", "image", images)
        for image, number, modality, vector, box, token in rows:
            yield RegionRecord(
                image, number, modality, vector, box and tuple(json.loads(box)), token
            )

    def links(self, images: Sequence[str] | None = None) -> Iterator[LinkRecord]:
        for image, number, near, packed, blobs in self.rows("SELECT * FROM links", "image", images):
            distances = struct.unpack_from(f"<{len(packed) // 4}f", packed)
            id_ = region_id(image, number)
            yield LinkRecord(id_, json.loads(near), distances, json.loads(blobs))

    def blobs(self) -> list[BlobRecord]:
        tokens = self.rows("SELECT DISTINCT token FROM regions WHERE token NOT NULL")
        given = [BlobRecord(blob_id(GIVEN, token), GIVEN, None) for (token,) in tokens]
        return given + [BlobRecord(*row) for row in self.rows("SELECT * FROM blobs")]

    def scaling(self) -> bytes | None:
        return next((row[0] for row in self.rows("SELECT archive FROM scaling")), None)

    def counts(self) -> Counts:
        return Counts(*next(self.rows(_COUNTS), ()))

    def faults(self) -> list[str]:
        faults = [text for (text,) in self.rows("PRAGMA integrity_check") if text != "ok"]
        orphans = self.rows('SELECT "table", count(*) FROM pragma_foreign_key_check GROUP BY 1')
        faults += [f"{n} rows of {table} belong to nothing" for table, n in orphans]
        unused = map(_term, self.rows(_UNUSED_TERMS))
        return faults + [f"the term {t.name!r} is on no image" for t in unused if not t.kept]

    def sweep(self) -> None:
        if not self.session():
            return
        with self.changing() as db:
            db.execute("REINDEX")
            for table in "verdicts", "regions":
                db.execute(f"DELETE FROM {table} WHERE image NOT IN (SELECT id FROM images)")
            db.execute(
                "DELETE FROM links WHERE (image, number) NOT IN (SELECT image, number FROM regions)"
            )
            db.execute("INSERT OR IGNORE INTO terms (key, name) SELECT term, term FROM verdicts")
            _drop_unused_terms(db)

    def cypher(self, text: str, parameters: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        return self._mirror.query(self, text, parameters, timeout)

    def close(self) -> None:
        self._mirror.close()
        super().close()

    def _is_migrated(self, to: int = 2) -> bool:
        return next(self.rows("PRAGMA user_version"), (1,))[0] >= to


def _image(row: sqlite3.Row, lexicon: Callable[[], Lexicon]) -> ImageRecord:
    stored = dict(row)
    parts = {name: json.loads(stored.get(name) or "{}") for name in ("verdicts", *_RARE)}
    return image_record(stored, lexicon, **parts | {"given": tuple(parts["given"])})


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
    return image_fields(image) | {name: _json(x) if x else None for name, x in rare.items()}


def _term(row: sqlite3.Row) -> TermRecord:
    stored = dict(row)
    return term_record(stored | {"aliases": json.loads(stored.get("aliases", "[]"))})


def _drop_unused_terms(db: sqlite3.Connection) -> None:
    rows = (row for row in db.execute(_UNUSED_TERMS) if not dict(row).get("uri"))  # may be many
    unused = [[row["key"]] for row in rows if not _term(row).kept]
    db.executemany("DELETE FROM terms WHERE key = ?", unused)


def _write_images_and_terms(db: sqlite3.Connection, change: Change) -> None:
    db.execute(f"DELETE FROM images WHERE id {AMONG}", [_json(list(change.removed))])
    db.execute(f"DELETE FROM verdicts WHERE image {AMONG}", [_json(change.touched)])
    _upsert(db, "images", "id", list(map(_image_row, change.images)), stamp=change.header.revision)
    terms = [vars(x) | {"key": x.key, "aliases": _json(x.aliases)} for x in change.terms]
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
    db.executemany(_PUT_LINKS, [_link_row(row) for row in change.links if row.near or row.blobs])


def _write_publication(db: sqlite3.Connection, batch: Publication) -> None:
    """Writes only the rows that differ."""
    ids, due = [_json(list(batch.images))], dict[tuple[str, str | None], str]()
    for (id_,) in db.execute(f"SELECT id FROM images WHERE id {AMONG}", ids):
        due |= {(kind, id_): _json(edges) for kind, edges in batch.images[id_].items()}
        due[_STAMP, id_] = _json(batch.revision)
    old = db.execute(f"SELECT rowid, * FROM published WHERE image {AMONG}", ids).fetchall()
    for rowid, id_, kind, _, edges in old:
        if (new := due.pop((kind, id_), None)) is None:
            db.execute("DELETE FROM published WHERE rowid = ?", [rowid])
        elif new != edges:
            update = "UPDATE published SET revision = ?, edges = ? WHERE rowid = ?"
            db.execute(update, [batch.revision, new, rowid])
    if batch.related is not None:
        db.execute("DELETE FROM published WHERE image IS NULL")
        due["RELATED_TO", None] = _json(batch.related)
    # By type, so that the rows which change often share their pages.
    rows = [(id_, kind, batch.revision, due[kind, id_]) for kind, id_ in sorted(due)]
    db.executemany("INSERT INTO published VALUES (?, ?, ?, ?)", rows)


def _link_row(row: LinkRecord) -> tuple[Any, ...]:
    distances = struct.pack(f"<{len(row.distances)}f", *row.distances)
    return *split_region_id(row.region), _json(row.near), distances, _json(row.blobs)
