"""A collection in one SQLite file."""

import json
import secrets
import sqlite3
import struct
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, fields, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcapdb.errors import InputError, StoreError
from gcapdb.files import replacing
from gcapdb.store import protocol, wal
from gcapdb.store.protocol import (
    FORMAT,
    GIVEN,
    BlobRecord,
    Change,
    Counts,
    Edge,
    FileFacts,
    Header,
    ImageRecord,
    LinkRecord,
    Publication,
    RegionRecord,
    blob_id,
    region_id,
    split_region_id,
)
from gcapdb.vocabulary import TermRecord, term_key

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from gcapdb.store.cypher.mirror import Mirror

APPLICATION = int.from_bytes(b"GCAP")
POLL = 0.005  # seconds between a waiting writer's tries
TICKET_LIFE = 3.0  # seconds that a killed waiter keeps its place; FAT has times in steps of two

_AMONG = "IN (SELECT value FROM json_each(?))"
_FACTS = [field.name for field in fields(FileFacts)]
_RARE = ("facets", "written", "erased", "withdrawn", "seen", "ignored", "given")  # JSON or NULL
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
_PUT_LINKS = """
    INSERT INTO links SELECT image, number, ?3, ?4, ?5 FROM regions WHERE image = ?1 AND number = ?2
    ON CONFLICT (image, number) DO UPDATE SET {}"""
_UNUSED_TERMS = "SELECT * FROM terms WHERE NOT EXISTS (SELECT 1 FROM verdicts WHERE term = key)"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Session:
    """One thread's connection, which closes when that thread or the store lets go of it."""

    def __init__(self, db: sqlite3.Connection, path: Path, access: wal.Access) -> None:
        self.db, self._path, self.access = db, path, access
        self.stamp = _stamp(path)

    def close(self) -> None:
        # The last connection to close writes the log into the file, whatever that now holds.
        with suppress(OSError, StoreError):
            if self.stamp != _stamp(self._path):
                _clear_stale_log(self._path)
        self.db.close()

    __del__ = close


class SqliteStore:
    dialect = "ladybug"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path.resolve()
        self._thread = threading.local()
        self._written: tuple[int, ...] | None = None  # the file's stamp, while a write is under way
        self._mirror_lock = threading.Lock()
        self._mirror: Mirror | None = None

    def header(self) -> Header | None:
        self._follow_file()
        for row in self._records("SELECT * FROM collection"):
            protocol.require_known_format(self.name, row["format"])
            del row["only"]
            return replace(Header(**row), pending=bool(row["pending"]))
        return None

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._follow_file()
        session = self._session()
        if session is None or session.db.in_transaction:
            yield
        else:
            with self._transaction(session, "BEGIN"):
                yield
            # With no lock, nothing kept a writer from changing the pages that were being read.
            if session.access == "immutable=1" and session.stamp != _stamp(self._path):
                raise StoreError(f"{self.name}: it changed while it was read. Run it again.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._follow_file()
        self._session()  # refuses a foreign file before a lock appears beside it
        lock = _lock(self._path)
        with self._as_store_errors():
            if not _acquire_in_turn(lock, self._path):
                raise protocol.busy(self.name)
        try:
            self._follow_file()
            self._session()  # while it is open, no other client's closing changes the file
            self._written = _stamp(self._path)
            yield
        finally:
            self._written = None
            lock.release()

    def commit(self, change: Change) -> None:
        with self._changing() as db:
            _migrate(db)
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
        rows: list[tuple[str | None, str, Sequence[Edge]]] = [
            (id_, kind, edges) for id_, its in batch.images.items() for kind, edges in its.items()
        ]
        with self._changing() as db:
            wal.mark_commit(db, db.execute("SELECT revision FROM collection").fetchone()[0])
            db.execute("UPDATE collection SET published = ?", [batch.token])
            db.execute(f"DELETE FROM published WHERE image {_AMONG}", [_json(list(batch.images))])
            if batch.related is not None:
                db.execute("DELETE FROM published WHERE image IS NULL")
                rows.append((None, "RELATED_TO", batch.related))
            db.executemany(
                "INSERT INTO published SELECT ?1, ?2, ?3, ?4 "
                "WHERE ?1 IS NULL OR ?1 IN (SELECT id FROM images)",
                [(id_, kind, batch.revision, _json(edges)) for id_, kind, edges in rows if edges],
            )
        return 0

    def published(self, kind: str) -> Iterator[tuple[str, Any, float | None, str]]:
        """The edges of one type, each with its revision."""
        if self._is_migrated():
            for revision, edges in self._rows(
                "SELECT revision, edges FROM published", "type", [kind]
            ):
                yield from ((*edge, revision) for edge in json.loads(edges))

    def index_vectors(self, length: int, metric: str) -> None:
        raise InputError(
            f"{self.name}: a file has no vector index. Copy the collection to Neo4j, or publish "
            "without `vectors`."
        )

    def additions(self) -> list[str]:
        return []

    def terms(self) -> list[TermRecord]:
        return list(map(_term, self._records("SELECT * FROM terms")))

    def undo_log(self, last: int = protocol.UNDO_ENTRIES) -> dict[int, str]:
        query = f"SELECT * FROM undo ORDER BY number DESC LIMIT {last:d}"
        return dict(self._rows(query)) if self._is_migrated() else {}

    def archive(self, keys: Sequence[str] | None = None) -> dict[str, str]:
        return dict(self._rows("SELECT * FROM archive", "key", keys)) if self._is_migrated() else {}

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]:
        return map(_image, self._records(_IMAGES, "id", ids))

    def ids(self) -> list[str]:
        return [id_ for (id_,) in self._rows("SELECT id FROM images")]

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        columns = ["digest", "fingerprint"] if self._is_migrated() else ["digest"]
        rows = (self._rows("SELECT id FROM images", column, digests) for column in columns)
        return sorted({id_ for found in rows for (id_,) in found})

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]:
        rows = self._rows("SELECT * FROM regions", "image", images)
        for image, number, modality, vector, box, token in rows:
            yield RegionRecord(
                image, number, modality, vector, box and tuple(json.loads(box)), token
            )

    def links(self, images: Sequence[str] | None = None) -> Iterator[LinkRecord]:
        rows = self._rows("SELECT * FROM links", "image", images)
        for image, number, near, packed, blobs in rows:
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
        unused = map(_term, self._records(_UNUSED_TERMS))
        return faults + [f"the term {t.name!r} is on no image" for t in unused if not t.kept]

    def sweep(self) -> None:
        if self._session():
            with self._changing() as db:
                db.execute("REINDEX")
                for table in "verdicts", "regions":
                    db.execute(f"DELETE FROM {table} WHERE image NOT IN (SELECT id FROM images)")
                db.execute(
                    "DELETE FROM links WHERE (image, number) NOT IN "
                    "(SELECT image, number FROM regions)"
                )
                db.execute(
                    "INSERT OR IGNORE INTO terms (key, name) SELECT term, term FROM verdicts"
                )
                _drop_unused_terms(db)

    def cypher(self, text: str, parameters: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        from gcapdb.store.cypher.mirror import Mirror

        with self._mirror_lock:
            self._mirror = self._mirror or Mirror(self)
            return self._mirror.query(text, parameters, timeout)

    def close(self) -> None:
        with self._mirror_lock:
            self._close_mirror()
        if own := getattr(self._thread, "session", None):
            own.close()
        # Closing a connection under a running statement can crash Python. Dropping the sessions
        # closes the idle ones now, and one that is in use as soon as its thread is done with it.
        self._thread = threading.local()

    def _is_migrated(self) -> bool:
        return next(self._rows("PRAGMA user_version"), (1,))[0] > 1

    def _close_mirror(self) -> None:
        if self._mirror:
            self._mirror.close()
            self._mirror = None

    def _session(self) -> _Session | None:
        """The calling thread's, or None while there is no file."""
        session = getattr(self._thread, "session", None)
        if session is None:
            with self._as_store_errors():
                session = self._thread.session = _open(self._path)
        return session

    def _follow_file(self) -> None:
        """Connects anew after a checkpoint, or if the file was replaced or its access changed."""
        session = getattr(self._thread, "session", None)
        if session is None or session.db.in_transaction or self._written is not None:
            return
        with self._as_store_errors():
            if session.stamp != _stamp(self._path):
                if _clear_stale_log(self._path):
                    self._thread = threading.local()  # all threads share one index of the log
                self._thread.session = None
            elif session.access != wal.access(self._path):
                self._thread.session = None

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        """A transaction on the file that the write began with, which it creates if need be."""
        with self._as_store_errors():
            if self._written not in (None, _stamp(self._path)):
                raise _replaced(self._path)
            while (session := self._session()) is None:
                _create(self._path)
            with self._transaction(session, "BEGIN IMMEDIATE") as db:
                yield db
            stamp = _stamp(self._path)
            if stamp != session.stamp and (
                stamp[:2] != session.stamp[:2] or wal.is_stale(self._path)
            ):
                raise _replaced(self._path)
        session.stamp = stamp
        if self._written is not None:
            self._written = stamp

    def _rows(
        self, query: str, column: str = "", ids: Sequence[str] | None = None, *, named: bool = False
    ) -> Iterator[Any]:
        if session := self._session():
            with self._as_store_errors():
                if ids is None:
                    rows = session.db.execute(query)
                else:
                    rows = session.db.execute(
                        f"{query} WHERE {column} {_AMONG}", [json.dumps(list(ids))]
                    )
                yield from _by_name(rows) if named else rows

    def _records(
        self, query: str, column: str = "", ids: Sequence[str] | None = None
    ) -> Iterator[dict[str, Any]]:
        """By column name, since format 1 lacks some, and another client may migrate at any time."""
        return self._rows(query, column, ids, named=True)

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


def _open(path: Path) -> _Session | None:
    """None if there is no file, or an empty one. Any file but ours is refused untouched."""
    try:
        if not path.stat().st_size:
            return None
    except FileNotFoundError:
        return None
    if path.is_dir():
        raise _foreign(path)
    with closing(wal.without_log(path)) as peek:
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
    _clear_stale_log(path)
    if (access := wal.access(path)) == "mode=rw":
        wal.make_writable(path)
    uri = wal.uri(path, access)
    db = sqlite3.connect(
        uri, protocol.WRITER_WAIT, isolation_level=None, check_same_thread=False, uri=True
    )
    db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")
    return _Session(db, path, access)


def _create(path: Path) -> None:
    """Writes the empty tables in one step, so that nobody meets half a schema."""
    with tempfile.TemporaryDirectory() as folder:  # `serialize` would need SQLite 3.36
        draft = Path(folder, "draft")
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript("PRAGMA page_size = 16384; PRAGMA synchronous = OFF")
            db.execute(f"PRAGMA application_id = {APPLICATION}")
            db.executescript(_script("schema.sql"))
            _migrate(db)
            db.execute("PRAGMA journal_mode = WAL")
        content = draft.read_bytes()
    wal.set_aside(path)
    with replacing(path, durable=True) as file:
        file.write(content)


def _stamp(path: Path) -> tuple[int, ...]:
    """Which file has this name, and then its state. Empty if there is none."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _lock(path: Path) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(f"{path}-lock")  # a new one each time, so it excludes threads too


def _acquire_in_turn(lock: "BaseFileLock", path: Path) -> bool:
    """First come, first served: by polling alone, a long job would get the lock again and again.

    Each waiter keeps touching a ticket in a hidden folder. Safety rests on the lock alone.
    """
    queue = path.with_name(f".{path.name}-queue")
    ticket = queue / f"{time.time_ns():020}-{secrets.token_hex(4)}"
    deadline = time.monotonic() + protocol.WRITER_WAIT
    try:
        while True:
            if _is_first(ticket):
                with suppress(TimeoutError):
                    lock.acquire(timeout=0)
                    return True
            if time.monotonic() > deadline:
                return False
            with suppress(OSError):  # the last to leave has just removed the folder
                queue.mkdir(exist_ok=True)
                ticket.touch()
            time.sleep(POLL)
    finally:
        with suppress(OSError):
            ticket.unlink(missing_ok=True)
            queue.rmdir()


def _is_first(ticket: Path) -> bool:
    """Among the waiters that are still alive. The tickets of the others go."""
    try:
        earlier = [other for other in ticket.parent.iterdir() if other.name < ticket.name]
    except OSError:
        return True
    for other in earlier:
        with suppress(OSError):
            if abs(time.time() - other.stat().st_mtime) < TICKET_LIFE:
                return False
            other.unlink()
    return True


def _clear_stale_log(path: Path) -> bool:
    """Whether there was one. Only the holder of the lock can be sure, and may remove it."""
    if not wal.is_stale(path):
        return False
    try:
        with _lock(path).acquire(timeout=1):
            if stale := wal.is_stale(path):
                wal.set_aside(path)
            return stale
    except TimeoutError:
        if wal.is_stale(path):
            raise _replaced(path) from None
        return False


def _replaced(path: Path) -> StoreError:
    return StoreError(
        f"{path}: the file was replaced or deleted during a write, which is not saved. "
        "Run it again."
    )


def _foreign(path: Path) -> StoreError:
    return StoreError(f"{path}: not a gcapdb collection. Name another file with `location`.")


def _script(name: str) -> str:
    return files("gcapdb.store").joinpath(name).read_text("utf-8")


def _migrate(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
        # One by one, since `executescript` would end the caller's transaction.
        for statement in _script("format2.sql").split(";"):
            db.execute(statement)


def _by_name(rows: sqlite3.Cursor) -> Iterator[dict[str, Any]]:
    names = [column[0] for column in rows.description]
    return (dict(zip(names, row)) for row in rows)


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


def _image(row: dict[str, Any]) -> ImageRecord:
    def loaded(column: str) -> Any:
        return json.loads(text) if (text := row.get(column)) else {}

    return ImageRecord(
        row["id"],
        FileFacts(*map(row.get, _FACTS)),
        loaded("verdicts"),
        loaded("listed"),
        loaded("facets"),
        tuple(loaded("written")),
        tuple(loaded("erased")),
        tuple(loaded("withdrawn")),
        row.get("serial"),
        loaded("seen"),
        ignored=loaded("ignored"),
        given=tuple(loaded("given")),
        pair=row.get("pair"),
        stamp=row.get("stamp"),
    )


def _image_row(image: ImageRecord) -> dict[str, Any]:
    rare = {name: getattr(image, name) for name in _RARE}
    row = {
        "id": image.id,
        "listed": _json(image.listed),
        "serial": image.serial,
        "pair": image.pair,
    }
    return row | vars(image.facts) | {name: _json(x) if x else None for name, x in rare.items()}


def _term(row: dict[str, Any]) -> TermRecord:
    return protocol.term_record(row | {"aliases": json.loads(row.get("aliases", "[]"))})


def _drop_unused_terms(db: sqlite3.Connection) -> None:
    unused = [row for row in _by_name(db.execute(_UNUSED_TERMS)) if not _term(row).kept]
    db.executemany("DELETE FROM terms WHERE key = :key", unused)


def _write_images_and_terms(db: sqlite3.Connection, change: Change) -> None:
    db.execute(f"DELETE FROM images WHERE id {_AMONG}", [_json(list(change.removed))])
    db.execute(f"DELETE FROM verdicts WHERE image {_AMONG}", [_json(change.touched)])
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
