"""LadybugDB in a child process: `Engine` calls, and `Database` answers.

The child runs this file by itself, so it imports nothing from gcapdb. The pipes carry pickles that
these two processes have just made; stored data is only a value in them.
"""

import datetime
import decimal
import os
import pickle
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

MEMORY_SHARE = 0.5
# By default each of these libraries reserves address space by the gigabyte, or for every core.
_ENVIRONMENT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "2",
    "OPENBLAS_NUM_THREADS": "1",
}
COPY_BYTES = 2**27  # a COPY of relationships rewrites those before it, so few large ones are best
_INTERNAL = ("_ID", "_LABEL", "_SRC", "_DST")


class Engine:
    """One database, at `path` or else in memory. For one thread at a time.

    It lives in a child process, since LadybugDB cannot interrupt everything (a huge `range`,
    say) but a process can always be ended. It is not one of multiprocessing's, which would import
    the caller's script again, and which a daemon process may not start.

    A request that fails raises RuntimeError, and one that ends the process ChildProcessError.
    """

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        self._memory = int(psutil.virtual_memory().total * MEMORY_SHARE)
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT,
        )
        self.close = weakref.finalize(self, _end, self._process)
        try:
            self.call("open", path=path and str(path), read_only=read_only, memory=self._memory)
        except BaseException:
            self.close()
            raise

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, **arguments: Any) -> Any:
        """Runs a method of `Database`, and stops it at its `timeout` if it has one."""
        started, timeout = time.monotonic(), arguments.get("timeout")
        with ThreadPoolExecutor(1) as thread:
            try:
                answer = thread.submit(self._send, method, arguments)
                while not wait([answer], 0.05).done:
                    if timeout and time.monotonic() - started > timeout:
                        raise TimeoutError
                    self._check_memory()
            except BaseException:
                self._process.kill()
                self._process.wait()
                raise
        try:
            result, error = answer.result()
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            status = self._process.returncode
            raise ChildProcessError(f"The Cypher engine ended with status {status}.") from None
        if error:
            raise error
        return result

    def _send(self, *request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _check_memory(self) -> None:
        # LadybugDB builds lists outside its buffer pool, so the pool's size does not bound them.
        with suppress(psutil.Error):
            if psutil.Process(self._process.pid).memory_info().rss > self._memory:
                raise MemoryError(f"its memory limit of {self._memory >> 20} MiB")


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
    process.wait()


class Database:
    def __init__(self) -> None:
        self._batches: list[Any] = []  # Arrow tables that wait for their COPY
        self._bytes = 0

    def open(self, path: str | None, read_only: bool, memory: int) -> None:
        try:
            import ladybug

            ladybug.Database.get_version()  # loads its library
        except Exception as error:
            raise ImportError(
                "Cypher on a file needs the package ladybug, which could not be loaded: "
                f"{str(error).rstrip('.')}. It needs OpenSSL 3, and on a Mac macOS 15 or later. "
                "Install what is missing, or run the query on Neo4j."
            ) from None
        self._ladybug: Any = ladybug
        # LadybugDB reserves address space for its pool, and for the largest file, a power of 2.
        limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1  # `ulimit -v`
        share = (limit if limit > 0 else sys.maxsize) // 3
        self._database = self._ladybug.Database(
            path,
            read_only=read_only,
            buffer_pool_size=min(memory, share),
            max_db_size=1 << (min(2**38, share).bit_length() - 1),
        )

    def close(self) -> None:
        self.execute("CHECKPOINT", {})  # closing would hide a failure to write
        self._database.close()

    def execute(
        self, text: str, parameters: dict[str, Any], timeout: float | None = None
    ) -> dict[str, Any]:
        """A statement with a time limit is a user's, and may only read."""
        # Closing a connection also ends its transaction, whether or not the query failed.
        with self._ladybug.Connection(self._database) as connection:
            if timeout is not None:
                # The parent enforces the limit. This one is for a parent that was killed meanwhile.
                connection.set_query_timeout(int(timeout * 1000) + 2000)
                connection.execute("BEGIN TRANSACTION READ ONLY")
            result = connection.execute(text, parameters)
            return {"columns": result.get_column_names(), "rows": _plain(result.get_all())}

    def append(self, table: str, types: list[str], rows: list[Any]) -> None:
        import pyarrow as pa

        columns = enumerate(zip(zip(*rows), map(_arrow_type, types), strict=True))
        self._batches.append(pa.table({f"c{n}": pa.array(*each) for n, each in columns}))
        self._bytes += self._batches[-1].nbytes
        if self._bytes > COPY_BYTES:
            self.flush(table)

    def flush(self, table: str) -> None:
        if self._batches:
            import pyarrow as pa

            rows = pa.concat_tables(self._batches).combine_chunks()
            self._batches, self._bytes = [], 0
            self.execute(f"COPY {table} FROM $rows", {"rows": rows})


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the engine prints must not pass for an answer
    database = Database()
    answer: tuple[Any, Exception | None]
    while True:  # until the parent closes the pipe, and EOFError ends the process
        method, arguments = pickle.load(requests)
        try:
            answer = getattr(database, method)(**arguments), None
        except ImportError as error:
            answer = None, ImportError(str(error))
        except Exception as error:
            answer = None, RuntimeError(str(error) or type(error).__name__)
        pickle.dump(answer, answers)
        answers.flush()


def _arrow_type(name: str) -> Any:
    import pyarrow as pa

    if name.endswith("[]"):
        return pa.list_(_arrow_type(name.removesuffix("[]")))
    if name == "POINT":
        return pa.struct({"latitude": pa.float64(), "longitude": pa.float64()})
    return pa.large_binary() if name == "BLOB" else pa.type_for_alias(name.lower())


def _plain(value: Any) -> Any:
    """Graph values as Neo4j has them, where a null property is no property."""
    match value:
        case {"_NODES": nodes, "_RELS": edges} if len(nodes) > len(edges):
            steps = [part for step in zip(edges, nodes[1:]) for part in step]
            return _plain([nodes[0], *steps])
        case {"_NODES": _, "_RELS": edges}:  # a relationship of variable length
            return _plain(edges)
        case {"_ID": _, "_LABEL": _}:
            return {k: v for k, v in value.items() if v is not None and k not in _INTERNAL}
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case decimal.Decimal():  # sums of integers
            return int(value) if value == value.to_integral_value() else float(value)
        case datetime.date():
            return value.isoformat()
        case None | int() | float() | bytes():
            return value
    return str(value)


if __name__ == "__main__":
    _serve()
