"""Opening a collection's file, and refusing any other file untouched."""

import os
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from gcapdb.errors import StoreError
from gcapdb.files import replacing
from gcapdb.store.protocol import FORMAT, WRITER_WAIT, require_known_format

APPLICATION = int.from_bytes(b"GCAP")


def connect(path: Path) -> sqlite3.Connection | None:
    """None if there is no file, or an empty one."""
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
    require_known_format(str(path), version)
    # WAL needs files beside the database, which a backup on a read-only disk cannot have.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = path.as_uri() + "?immutable=1" * frozen
    db = sqlite3.connect(uri, WRITER_WAIT, isolation_level=None, check_same_thread=False, uri=True)
    db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")
    return db


def create(path: Path) -> None:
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
    return StoreError(f"{path}: not a gcapdb collection. Name another file with --db.")
