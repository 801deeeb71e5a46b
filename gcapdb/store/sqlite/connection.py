"""Opening a collection's file: a connection for each thread, transactions, and the write lock."""

import json
import secrets
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcapdb.errors import StoreError
from gcapdb.files import replacing
from gcapdb.store import protocol
from gcapdb.store.protocol import FORMAT
from gcapdb.store.sqlite import wal

if TYPE_CHECKING:
    from filelock import BaseFileLock

APPLICATION = int.from_bytes(b"GCAP")
POLL = 0.005  # seconds between a waiting writer's tries
TICKET_LIFE = 3.0  # seconds that a killed waiter keeps its place; FAT has times in steps of two
_FULL = "its disk is full. Make room there"
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMOPEN", "SQLITE_IOERR_SHMSIZE")

AMONG = "IN (SELECT value FROM json_each(?))"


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


class Connection:
    """To whichever file has this name. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path.resolve()
        self._thread = threading.local()
        self._written: tuple[int, ...] | None = None  # the file's stamp, while a write is under way

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.follow_file()
        session = self.session()
        if session is None or session.db.in_transaction:
            yield
        else:
            with self._as_store_errors(), session.db:
                session.db.execute("BEGIN")
                yield
            # With no lock, nothing kept a writer from changing the pages that were being read.
            if session.access == "immutable=1" and session.stamp != _stamp(self._path):
                raise StoreError(f"{self.name}: it changed while it was read. Run it again.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.follow_file()
        self.session()  # refuses a foreign file before a lock appears beside it
        lock = _lock(self._path)
        with self._as_store_errors():
            if not _acquire_in_turn(lock, self._path):
                raise protocol.busy(self.name)
        try:
            self.follow_file()
            self.session()  # while it is open, no other client's closing changes the file
            self._written = _stamp(self._path)
            yield
        finally:
            self._written = None
            lock.release()

    def close(self) -> None:
        if own := getattr(self._thread, "session", None):
            own.close()
        # Closing a connection under a running statement can crash Python. Dropping the sessions
        # closes the idle ones now, and one that is in use as soon as its thread is done with it.
        self._thread = threading.local()

    def session(self) -> _Session | None:
        """The calling thread's, or None while there is no file."""
        session = getattr(self._thread, "session", None)
        if session is None:
            with self._as_store_errors():
                session = self._thread.session = _open(self._path)
        return session

    def follow_file(self) -> None:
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
    def changing(self) -> Iterator[sqlite3.Connection]:
        """A transaction on the file that the write began with, which it creates if need be."""
        with self._as_store_errors():
            if self._written not in (None, _stamp(self._path)):
                raise _replaced(self._path)
            while (session := self.session()) is None:
                _create(self._path)
            if session.access != "mode=rw":
                full = wal.access(self._path) == "mode=rw"
                cause = _FULL if full else "the file or its folder is read-only"
                raise StoreError(f"{self.name}: {cause}.")
            with session.db as db:
                db.execute("BEGIN IMMEDIATE")
                yield db
            stamp, old = _stamp(self._path), session.stamp
            if stamp != old and (stamp[:2] != old[:2] or wal.is_stale(self._path)):
                raise _replaced(self._path)
        session.stamp = stamp
        if self._written is not None:
            self._written = stamp

    def rows(self, query: str, column: str = "", ids: Sequence[str] | None = None) -> Iterator[Any]:
        """With `ids`, only the rows that have one of them in `column`."""
        given = [] if ids is None else [json.dumps([*ids])]
        where = f"WHERE {column} {AMONG}" if given else ""
        if session := self.session():
            with self._as_store_errors():
                yield from session.db.execute(f"{query} {where}", given)

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            full = getattr(error, "sqlite_errorname", "") in _NO_ROOM
            cause = _FULL if full else getattr(error, "strerror", None) or error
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
    try:
        return _connect(path, access)
    except sqlite3.Error as error:
        # On a full disk there is no room for the log's index, but the file alone can be read.
        if error.sqlite_errorname not in _NO_ROOM or not wal.is_empty(path):
            raise
        return _connect(path, "immutable=1")


def _connect(path: Path, access: wal.Access) -> _Session:
    uri = wal.uri(path, access)
    db = sqlite3.connect(
        uri, protocol.WRITER_WAIT, isolation_level=None, check_same_thread=False, uri=True
    )
    db.row_factory = sqlite3.Row  # format 1 lacks columns, and another client may migrate it
    try:
        db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA user_version")
    except sqlite3.Error:
        db.close()
        raise
    return _Session(db, path, access)


def _create(path: Path) -> None:
    """Writes the empty tables in one step, so that nobody meets half a schema."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside it, since the system's temporary folder may be full. `serialize` needs SQLite 3.36.
    with tempfile.TemporaryDirectory(".tmp", ".gcapdb-", path.parent) as folder:
        draft = Path(folder, "draft")
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript("PRAGMA page_size = 16384; PRAGMA synchronous = OFF")
            db.execute(f"PRAGMA application_id = {APPLICATION}")
            db.executescript(_script("schema.sql"))
            migrate(db)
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
    return files("gcapdb.store.sqlite").joinpath(name).read_text("utf-8")


def migrate(db: sqlite3.Connection) -> None:
    stored = max(1, db.execute("PRAGMA user_version").fetchone()[0])
    for number in range(stored + 1, FORMAT + 1):
        # One by one, since `executescript` would end the caller's transaction.
        for statement in _script(f"format{number}.sql").split(";"):
            db.execute(statement)
