"""Starting, watching and ending the process that runs LadybugDB."""

import os
import pickle
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gcapdb.errors import InputError, StoreError
from gcapdb.store import cypher
from gcapdb.store.cypher import engine

MEMORY_SHARE = 0.5
# By default each of these libraries reserves address space by the gigabyte, or for every core.
_ENVIRONMENT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "2",
    "OPENBLAS_NUM_THREADS": "1",
}


class EngineError(StoreError):
    """A request failed. The message is the engine's."""


class EngineEndedError(EngineError):
    pass


class Engine:
    """One database, at `path` or else in memory. For one thread at a time.

    It lives in a child process, since LadybugDB cannot interrupt everything (a huge `range`,
    say) but a process can always be ended. It is not one of multiprocessing's, which would import
    the caller's script again, and which a daemon process may not start.
    """

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        self._memory = int(psutil.virtual_memory().total * MEMORY_SHARE)
        self._process = subprocess.Popen(
            [sys.executable, "-P", engine.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT,
        )
        self.close = weakref.finalize(self, _end, self._process)
        try:
            self._load()
            self.call("open", path=path and str(path), read_only=read_only, memory=self._memory)
        except BaseException:
            self.close()
            raise

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def execute(self, text: str, parameters: Mapping[str, Any] | None = None) -> list[list[Any]]:
        return self.call("execute", text=text, parameters=parameters or {})["rows"]

    def call(self, method: str, **arguments: Any) -> Any:
        """Runs a method of engine.py's `Database`, and stops it at its `timeout` if it has one."""
        started, timeout = time.monotonic(), arguments.get("timeout")
        with ThreadPoolExecutor(1) as thread:
            try:
                answer = thread.submit(self._send, method, arguments)
                while not wait([answer], 0.05).done:
                    if timeout and time.monotonic() - started > timeout:
                        raise cypher.timed_out(timeout)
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
            raise EngineEndedError(f"The Cypher engine ended with status {status}.") from None
        if error:
            raise EngineError(error)
        return result

    def _load(self) -> None:
        try:
            self.call("load")
        except EngineError as error:
            raise StoreError(
                "Cypher on a file needs the package ladybug, which could not be loaded: "
                f"{str(error).rstrip('.')}. It needs OpenSSL 3, and on a Mac macOS 15 or later. "
                "Install what is missing, or run the query on Neo4j."
            ) from None

    def _send(self, *request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _check_memory(self) -> None:
        # LadybugDB builds lists outside its buffer pool, so the pool's size does not bound them.
        with suppress(psutil.Error):
            if psutil.Process(self._process.pid).memory_info().rss > self._memory:
                raise InputError(
                    f"The query was stopped at its memory limit of {self._memory >> 20} MiB. "
                    "Narrow it, or run it on Neo4j."
                )


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
    process.wait()
