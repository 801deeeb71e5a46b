"""Cypher on a store that has none: a throw-away copy of its graph in LadybugDB."""

import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import psutil

from gcapdb.errors import InputError, StoreError
from gcapdb.store.cypher import engine, guard, tables
from gcapdb.store.protocol import Store

PROCEDURES = ("show_tables", "table_info", "show_connection", "show_functions")
MEMORY_SHARE = 0.5


class Mirror:
    """The graph as `store` had it when the copy was made.

    The copy lives in a child process, since LadybugDB cannot interrupt everything (a huge
    `range`, say) but a process can always be ended. The next query then makes a new copy.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._turn = threading.Lock()
        self._child = self._copy()

    def query(
        self, text: str, parameters: Mapping[str, Any], timeout: float
    ) -> list[dict[str, Any]]:
        statement = guard.checked(text, parameters, PROCEDURES)
        request = {
            "text": _with_integers_inline(statement),
            "parameters": {k: v for k, v in statement.parameters.items() if type(v) is not int},
            "timeout": guard.seconds(timeout),
        }
        with self._turn:
            if not self._child.alive:
                self._child = self._copy()
            answer = self._child.ask(engine.encode(request), guard.seconds(timeout))
        if "error" in answer:
            raise _query_error(answer["error"])
        columns = answer["columns"]
        if len(set(columns)) < len(columns):
            raise InputError("The query returns two columns of one name. Rename one with AS.")
        return [dict(zip(columns, row)) for row in answer["rows"]]

    def close(self) -> None:
        self._child.end()

    def _copy(self) -> "_Child":
        child = _Child()
        try:
            with self._store.reading():
                for text, rows in tables.steps(self._store):
                    answer = child.ask(engine.encode({"text": text, "arrow": len(rows)}) + rows)
                    if "error" in answer:
                        raise StoreError(
                            f"{self._store.name} could not be copied into memory for Cypher: "
                            f"{answer['error']} Run 'gcapdb check', or copy it into Neo4j."
                        )
        except BaseException:
            child.end()
            raise
        return child


class _Child:
    """The process that runs `engine`."""

    def __init__(self) -> None:
        self._memory = int(psutil.virtual_memory().total * MEMORY_SHARE)
        self._process = subprocess.Popen(
            [sys.executable, "-P", engine.__file__, str(self._memory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.end = weakref.finalize(self, _end, self._process)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes, timeout: float = float("inf")) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        with ThreadPoolExecutor(1) as thread:
            try:
                answer = thread.submit(self._exchange, request)
                while not wait([answer], 0.05).done:
                    if time.monotonic() > deadline:
                        raise guard.overtime(timeout)
                    self._check_memory()
            except BaseException:
                self._process.kill()
                self._process.wait()
                raise
        if not answer.result().endswith(b"\n"):
            self.end()
            raise StoreError(
                f"The in-memory Cypher engine ended with status {self._process.returncode}. "
                "The collection is unharmed. Simplify the query, or run it on Neo4j."
            )
        return engine.decode(answer.result())

    def _exchange(self, request: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.write(request)
            self._process.stdin.flush()
        return self._process.stdout.readline()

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


def _with_integers_inline(statement: guard.Statement) -> str:
    """LadybugDB gives an integer parameter the narrowest type, so that `$n * $n` overflows."""

    def spelt(token: guard.Token) -> str:
        value = statement.parameters[token.name] if token.kind == "parameter" else None
        if type(value) is not int:
            return token.text
        return f"({value})" if value < 0 else f" {value} "

    return "".join(map(spelt, statement.tokens))


def _query_error(message: str) -> InputError:
    if "read-only transaction" in message:
        return guard.refusal("a write")
    return InputError(
        f"The query failed: {message}\n"
        "On a file, Cypher is LadybugDB's dialect, which differs from Neo4j's in places."
    )
