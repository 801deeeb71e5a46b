"""A collection in one SQLite file."""

import json
import os
import sqlite3
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcapdb.errors import StoreError
from gcapdb.files import replacing
from gcapdb.store import protocol
from gcapdb.store.protocol import (
    FORMAT,
    GIVEN,
    BlobRecord,
    Change,
    Counts,
    FileFacts,
    Header,
    ImageRecord,
    LinkRecord,
    RegionRecord,
    blob_id,
    region_id,
    split_region_id,
)
from gcapdb.vocabulary import term_key

if TYPE_CHECKING:
    from gcapdb.store.cypher.mirror import Mirror

APPLICATION = int.from_bytes(b"GCAP")

_AMONG = "IN (SELECT value FROM json_each(?))"
_IMAGES = """
    SELECT id, path, width, height, bytes, mtime, digest, listed, (
        SELECT json_group_object(name, verdict) FROM verdicts JOIN terms ON key = term
        WHERE image = id
    ) FROM images"""
_COUNTS = """
    SELECT (SELECT count(*) FROM images), count(DISTINCT image), (SELECT count(*) FROM regions),
        count(DISTINCT term), (SELECT coalesce(sum(length(distances)), 0) / 4 FROM links),
        (SELECT count(*) FROM blobs) + (SELECT count(DISTINCT token) FROM regions)
    FROM verdicts WHERE verdict != 'rejected'"""
_UNUSED_TERMS = "FROM terms WHERE NOT EXISTS (SELECT 1 FROM verdicts WHERE term = key)"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Session:
    """One thread's connection, which closes when that thread or the store lets go of it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def __del__(self) -> None:
        self.db.close()


class SqliteStore:
    dialect = "ladybug"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path.resolve()
        self._thread = threading.local()
        self._mirror_lock = threading.Lock()
        self._mirror: Mirror | None = None

    def header(self) -> Header | None:
        columns = "uuid, format, revision, settings, fit, pending, journal"
        for row in self._rows(f"SELECT {columns} FROM collection"):
            protocol.require_known_format(self.name, row[1])
            return replace(Header(*row), pending=bool(row[5]))
        return None

    @contextmanager
    def reading(self) -> Iterator[None]:
        session = self._session()
        if session is None or session.db.in_transaction:
            yield
        else:
            with self._transaction(session, "BEGIN"):
                yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self._session()  # refuses a foreign file before a lock appears beside it
        lock = FileLock(f"{self._path}-lock")  # a new one each time, so it excludes threads too
        with self._as_store_errors():
            try:
                lock.acquire(protocol.WRITER_WAIT, poll_interval=0.01)
            except Timeout:
                raise protocol.busy(self.name) from None
        try:
            yield
        finally:
            lock.release()

    def commit(self, change: Change) -> None:
        while (session := self._session()) is None:
            with self._as_store_errors():
                _create(self._path)
        with self._transaction(session, "BEGIN IMMEDIATE") as db:
            header = astuple(change.header)
            db.execute("REPLACE INTO collection VALUES (1, ?, ?, ?, ?, ?, ?, ?)", header)
            if change.touched:
                _write_images(db, change)
            _write_derived(db, change)

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]:
        for id_, *facts, listed, verdicts in self._rows(_IMAGES, "id", ids):
            yield ImageRecord(id_, FileFacts(*facts), json.loads(verdicts), json.loads(listed))

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        return [id_ for (id_,) in self._rows("SELECT id FROM images", "digest", digests)]

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]:
        rows = self._rows("SELECT * FROM regions", "image", images)
        for image, number, modality, vector, box, token in rows:
            yield RegionRecord(
                image, number, modality, vector, box and tuple(json.loads(box)), token
            )

    def links(self) -> Iterator[LinkRecord]:
        for image, number, near, packed, blobs in self._rows("SELECT * FROM links"):
            distances = struct.unpack_from(f"<{len(packed) // 4}f", packed)
            yield LinkRecord(
                region_id(image, number), json.loads(near), distances, json.loads(blobs)
            )

    def blobs(self) -> list[BlobRecord]:
        tokens = self._rows("SELECT DISTINCT token FROM regions WHERE token NOT NULL")
        given = [BlobRecord(blob_id(GIVEN, token), GIVEN, None) for (token,) in tokens]
        return given + [BlobRecord(*row) for row in self._rows("SELECT * FROM blobs")]

    def scaling(self) -> bytes | None:
        return next((row[0] for row in self._rows("SELECT archive FROM scaling")), None)

    def counts(self) -> Counts:
        return Counts(*next(self._rows(_COUNTS), ()))

    def faults(self) -> list[str]:
        faults = [text for (text,) in self._rows("PRAGMA integrity_check") if text != "ok"]
        orphans = 'SELECT "table", count(*) FROM pragma_foreign_key_check GROUP BY 1'
        faults += [f"{n} rows of {table} belong to nothing" for table, n in self._rows(orphans)]
        unused = self._rows(f"SELECT name {_UNUSED_TERMS}")
        return faults + [f"the term {name!r} is on no image" for (name,) in unused]

    def sweep(self) -> None:
        if session := self._session():
            with self._transaction(session, "BEGIN IMMEDIATE") as db:
                db.execute("REINDEX")
                for table in "verdicts", "regions":
                    db.execute(f"DELETE FROM {table} WHERE image NOT IN (SELECT id FROM images)")
                db.execute(
                    "DELETE FROM links WHERE (image, number) NOT IN "
                    "(SELECT image, number FROM regions)"
                )
                db.execute("INSERT OR IGNORE INTO terms SELECT term, term FROM verdicts")
                db.execute(f"DELETE {_UNUSED_TERMS}")

    def cypher(self, text: str, parameters: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        from gcapdb.store.cypher.mirror import Mirror

        with self._mirror_lock:
            with self.reading():
                if self._mirror and not self._mirror.is_current(self):
                    self._close_mirror()
                self._mirror = self._mirror or Mirror(self)
            return self._mirror.query(text, parameters, timeout)

    def close(self) -> None:
        with self._mirror_lock:
            self._close_mirror()
        if own := getattr(self._thread, "session", None):
            own.db.close()
        # Closing a connection under a running statement can crash Python. Dropping the sessions
        # closes the idle ones now, and one that is in use as soon as its thread is done with it.
        self._thread = threading.local()

    def _close_mirror(self) -> None:
        if self._mirror:
            self._mirror.close()
            self._mirror = None

    def _session(self) -> _Session | None:
        """The calling thread's, or None while there is no file."""
        session = getattr(self._thread, "session", None)
        if session is None:
            with self._as_store_errors():
                if db := _open(self._path):
                    session = self._thread.session = _Session(db)
        return session

    def _rows(
        self, query: str, column: str = "", ids: Sequence[str] | None = None
    ) -> Iterator[Any]:
        if session := self._session():
            with self._as_store_errors():
                if ids is None:
                    yield from session.db.execute(query)
                else:
                    yield from session.db.execute(
                        f"{query} WHERE {column} {_AMONG}", [json.dumps(list(ids))]
                    )

    @contextmanager
    def _transaction(self, session: _Session, begin: str) -> Iterator[sqlite3.Connection]:
        with self._as_store_errors(), session.db as db:
            db.execute(begin)
            yield db

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(
                f"{self.name}: {cause}. What was stored before is unchanged."
            ) from error


def _open(path: Path) -> sqlite3.Connection | None:
    """None if there is no file, or an empty one. Any file but ours is refused untouched."""
    try:
        if not path.stat().st_size:
            return None
    except FileNotFoundError:
        return None
    if path.is_dir():
        raise _foreign(path)
    # Closing a second descriptor would drop the locks of this process's other connections, so
    # SQLite reads the header itself: `immutable` neither locks the file nor writes beside it.
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as peek:
        try:
            application = peek.execute("PRAGMA application_id").fetchone()[0]
            version = peek.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_CORRUPT:
                raise _foreign(path) from error
            # A checkpoint is under way, or was cut short; the log has the rest.
            application, version = APPLICATION, FORMAT
    if application != APPLICATION:
        raise _foreign(path)
    protocol.require_known_format(str(path), version)
    # WAL needs files beside the database, which a backup on a read-only disk cannot have.
    read_only = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = path.as_uri() + "?immutable=1" * read_only
    db = sqlite3.connect(
        uri, protocol.WRITER_WAIT, isolation_level=None, check_same_thread=False, uri=True
    )
    db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")
    return db


def _create(path: Path) -> None:
    """Writes the empty tables in one step, so that nobody meets half a schema."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("PRAGMA page_size = 16384")
        db.execute(f"PRAGMA application_id = {APPLICATION}")
        db.execute(f"PRAGMA user_version = {FORMAT}")
        db.executescript(files("gcapdb.store").joinpath("schema.sql").read_text("utf-8"))
        content = bytearray(db.serialize())
    content[18:20] = b"\2\2"  # the header's mark of WAL mode, which memory cannot be switched to
    with replacing(path, durable=True) as file:
        file.write(content)


def _foreign(path: Path) -> StoreError:
    return StoreError(f"{path}: not a gcapdb collection. Name another file with `location`.")


def _write_images(db: sqlite3.Connection, change: Change) -> None:
    touched = [_json(change.touched)]
    used = db.execute(
        f"SELECT DISTINCT term FROM verdicts WHERE image {_AMONG}", touched
    ).fetchall()
    db.execute(f"DELETE FROM images WHERE id {_AMONG}", [_json(list(change.removed))])
    db.execute(f"DELETE FROM verdicts WHERE image {_AMONG}", touched)
    db.executemany(
        "INSERT INTO images VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET "
        "(path, width, height, bytes, mtime, digest, listed) = (?2, ?3, ?4, ?5, ?6, ?7, ?8)",
        [(image.id, *vars(image.facts).values(), _json(image.listed)) for image in change.images],
    )
    verdicts = [(image.id, *pair) for image in change.images for pair in image.verdicts.items()]
    db.executemany(
        "INSERT OR IGNORE INTO terms VALUES (?, ?)",
        [(term_key(name), name) for _, name, _ in verdicts],
    )
    db.executemany(
        "INSERT INTO verdicts VALUES (?, ?, ?)",
        [(image, term_key(name), verdict) for image, name, verdict in verdicts],
    )
    db.executemany(f"DELETE {_UNUSED_TERMS} AND key = ?", used)
    db.executemany(
        "INSERT OR IGNORE INTO regions VALUES (?, ?, ?, ?, ?, ?)",
        [
            (r.image, r.number, r.modality, r.vector, r.box and _json(r.box), r.token)
            for r in change.regions
        ],
    )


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
        "REPLACE INTO links VALUES (?, ?, ?, ?, ?)",
        [_link_row(row) for row in change.links if row.near or row.blobs],
    )


def _link_row(row: LinkRecord) -> tuple[Any, ...]:
    distances = struct.pack(f"<{len(row.distances)}f", *row.distances)
    return *split_region_id(row.region), _json(row.near), distances, _json(row.blobs)
