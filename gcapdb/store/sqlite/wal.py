"""A collection's write-ahead log: opening the file with or without it, and whose log it is.

SQLite finds the log by name alone, and would lay its pages over a restored backup. So each commit
writes the revision that it follows, and its own, into a page. A log belongs to a file if it names
the revision that the file has without it.
"""

import os
import re
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path, PurePath
from typing import Literal
from urllib.parse import quote

from gcapdb.progress import log

_MARK = re.compile(rb"\x02lineage (\S*) (\S+) ")
_LOG_HEADER, _FRAME_HEADER = 32, 24  # bytes, as in SQLite's description of its file format

Access = Literal["mode=rw", "mode=ro", "immutable=1"]


def access(path: Path) -> Access:
    """How this user can open the file now.

    A reader that may not write must not start a log: it could not remove it, and its owner could
    not write to it. So it reads the file alone, until someone else starts one.
    """
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        return "mode=rw"
    if not Path(f"{path}-wal").exists():
        return "immutable=1"
    return "mode=rw" if os.access(path, os.W_OK) else "mode=ro"


def is_empty(path: Path) -> bool:
    """Whether the file alone has every commit."""
    beside = Path(f"{path}-wal")
    return not (beside.exists() and beside.stat().st_size)


def uri(path: PurePath, access: Access) -> str:
    # SQLite takes no host in a URI, so the server of a UNC path has to be part of the path.
    name = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{'' if name.startswith('/') else '/'}{name}?{access}"


def make_writable(path: Path) -> None:
    """A log that was started while the file was read-only has kept that mode."""
    for beside in Path(f"{path}-wal"), Path(f"{path}-shm"):
        if not os.access(beside, os.W_OK):
            with suppress(OSError):  # there is none, or it is another user's
                shutil.copymode(path, beside)


def mark_commit(db: sqlite3.Connection, revision: str) -> None:
    """In the commit's transaction, before the header changes."""
    db.execute("CREATE TABLE IF NOT EXISTS lineage (mark TEXT)")
    mark = f"\x02lineage {_revision(db)} {revision} "
    db.execute("REPLACE INTO lineage (rowid, mark) VALUES (1, ?)", [mark])


def is_stale(path: Path) -> bool:
    """False where that cannot be told. Another client's checkpoint can make it true by mistake."""
    marked = False
    with suppress(OSError, sqlite3.Error), Path(f"{path}-wal").open("rb") as file:
        with closing(without_log(path)) as db:
            revision = _revision(db).encode()
        header = file.read(_LOG_HEADER)
        size, salt, committed = int.from_bytes(header[8:12]), header[16:24], False
        # Frames with another salt are left over from before the last checkpoint.
        while size <= 2**16 and (frame := file.read(_FRAME_HEADER + size)) and frame[8:16] == salt:
            for revisions in _MARK.findall(frame):
                if revision in revisions:
                    return False
                marked = True
            committed |= any(frame[4:8])
            if committed and not marked:
                return False
        return committed
    return False


def set_aside(path: Path) -> None:
    """The log is kept under another name, since its own file may only have been moved."""
    stale = Path(f"{path}-wal")
    if not is_empty(path):
        kept = shutil.copy(stale, f"{stale}-{time.strftime('%Y%m%d-%H%M%S')}")
        os.truncate(stale, 0)  # or a client that has it open would write it back as it closes
        log.warning(f"{stale.name} was left by an earlier file of that name. It is now {kept}.")
    stale.unlink(missing_ok=True)
    Path(f"{path}-shm").unlink(missing_ok=True)


def without_log(path: Path) -> sqlite3.Connection:
    """The file alone. `immutable` neither locks it nor writes beside it.

    Python's `open` will not do: closing it would drop the locks of this process's connections.
    """
    return sqlite3.connect(uri(path, "immutable=1"), uri=True)


def _revision(db: sqlite3.Connection) -> str:
    return next((row[0] for row in db.execute("SELECT revision FROM collection")), "")
