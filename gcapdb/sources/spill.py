"""A list, a set and a grouping that spill to disk, for what grows with the length of a list.

Each is a private SQLite database. SQLite keeps it in memory while it is small, moves it to a
temporary file when it outgrows the page cache, and leaves nothing behind, even after a kill.
"""

import pickle
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any

from gcapdb.errors import InputError

_BUFFER = 2**17  # bytes or characters that are gathered for one write
_RUN = 100  # values of one key that are gathered for one write


class _Database:
    def __init__(self, schema: str) -> None:
        # A generator of items may be resumed, or collected, by another thread.
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(f"PRAGMA journal_mode = OFF; {schema}")

    def write(self, statement: str, rows: Iterable[Sequence[Any]]) -> int:
        """Returns the number of rows that changed."""
        try:
            return self._connection.executemany(statement, rows).rowcount
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error

    def column(self, query: str, *parameters: Any) -> Iterator[Any]:
        try:
            for (value,) in self._connection.execute(query, parameters):
                yield value
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error


def _no_room(error: Exception) -> InputError:
    return InputError(
        f"needs temporary files to be read ({error}). Set TMPDIR to a folder with more room."
    )


class DiskList:
    """Values are appended, and then read in order, any number of times."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._database = _Database("CREATE TABLE blocks (block)")
        self._pending: list[bytes] = []
        self._size = 0
        for value in values:
            self.append(value)

    def append(self, value: Any) -> None:
        self._pending.append(data := pickle.dumps(value))
        self._size += len(data)
        if self._size > _BUFFER:
            block = zlib.compress(pickle.dumps(self._pending), 1)
            self._database.write("INSERT INTO blocks VALUES (?)", [(block,)])
            self._pending, self._size = [], 0

    def blocks(self) -> Iterator[list[Any]]:
        """The values, as many at a time as take little memory."""
        for block in self._database.column("SELECT block FROM blocks ORDER BY rowid"):
            yield list(map(pickle.loads, pickle.loads(zlib.decompress(block))))
        if self._pending:
            yield list(map(pickle.loads, self._pending))

    def __iter__(self) -> Iterator[Any]:
        for block in self.blocks():
            yield from block


class DiskSet:
    """Distinct texts, in the order in which they were first added."""

    def __init__(self) -> None:
        self._database = _Database("CREATE TABLE texts (text UNIQUE)")
        self._pending: dict[str, None] = {}
        self._size = self._count = 0

    def add(self, text: str) -> None:
        if text not in self._pending:
            self._pending[text] = None
            self._size += len(text)
            if self._size > _BUFFER:
                self._flush()

    def position(self, text: str) -> int | None:
        self._flush()
        query = "SELECT rowid - 1 FROM texts WHERE text = ?"
        return next(self._database.column(query, _encoded(text)), None)

    def __len__(self) -> int:
        self._flush()
        return self._count

    def __iter__(self) -> Iterator[str]:
        self._flush()
        for text in self._database.column("SELECT text FROM texts ORDER BY rowid"):
            yield text.decode(errors="surrogatepass")

    def _flush(self) -> None:
        if self._pending:
            rows = ((_encoded(text),) for text in self._pending)
            self._count += self._database.write("INSERT OR IGNORE INTO texts VALUES (?)", rows)
            self._pending, self._size = {}, 0


class DiskGroups:
    """Values by key. Groups come in the order of their first values."""

    def __init__(self) -> None:
        self._database = _Database("CREATE TABLE runs (key, run); CREATE INDEX keys ON runs (key)")
        self._key = ""
        self._run: list[Any] = []

    def add(self, key: str, value: Any) -> None:
        if key != self._key or len(self._run) == _RUN:
            self._flush()
        self._key = key
        self._run.append(value)

    def __iter__(self) -> Iterator[Iterator[Any]]:
        self._flush()
        for key in self._database.column("SELECT key FROM runs GROUP BY key ORDER BY min(rowid)"):
            runs = self._database.column("SELECT run FROM runs WHERE key = ? ORDER BY rowid", key)
            yield (value for run in runs for value in pickle.loads(run))

    def _flush(self) -> None:
        if self._run:
            # Keys are paths. Digests make an index that is a fraction of the size.
            key = blake2b(_encoded(self._key), digest_size=16).digest()
            self._database.write("INSERT INTO runs VALUES (?, ?)", [(key, pickle.dumps(self._run))])
            self._run = []


def _encoded(text: str) -> bytes:
    """SQLite's own text cannot hold the lone surrogates that stand for a file's bad bytes."""
    return text.encode(errors="surrogatepass")
