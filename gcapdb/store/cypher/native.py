"""Users' Cypher on Neo4j."""

import secrets
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import neo4j
from neo4j.exceptions import AuthError, ClientError, DriverError, Neo4jError
from neo4j.graph import Node, Path, Relationship
from neo4j.time import Date, DateTime, Duration, Time

from gcapdb.errors import GcapError, InputError, StoreError
from gcapdb.store.cypher import guard

PROCEDURES = (
    "db.labels",
    "db.relationshiptypes",
    "db.propertykeys",
    "db.schema.visualization",
    "db.schema.nodetypeproperties",
    "db.schema.reltypeproperties",
)
_TERMINATE = """
SHOW TRANSACTIONS YIELD transactionId AS id, metaData WHERE metaData.gcapdb = $mark
TERMINATE TRANSACTIONS id YIELD message RETURN message
"""
_GRACE = 2.0  # seconds for the server to end a query that was given up

Rows = list[dict[str, Any]]


def query(
    driver: neo4j.Driver,
    database: str | None,
    text: str,
    parameters: Mapping[str, Any],
    timeout: float,
) -> Rows:
    statement = guard.checked(text, parameters, PROCEDURES)
    run = _Run(driver, database, statement, guard.seconds(timeout))
    deadline = time.monotonic() + timeout
    try:
        # The driver cannot be interrupted while it waits, so it waits on another thread.
        threading.Thread(target=run.fetch, daemon=True).start()
        # Short waits, since Ctrl-C does not break into a wait on every platform.
        while not wait([run.rows], 0.1).done:
            if time.monotonic() > deadline:
                raise guard.overtime(timeout)
    except BaseException:
        run.give_up()
        raise
    try:
        return run.rows.result()
    except (Neo4jError, DriverError) as error:
        raise _translated(error, timeout) from error


class _Run:
    def __init__(
        self, driver: neo4j.Driver, database: str | None, statement: guard.Statement, timeout: float
    ) -> None:
        self._driver, self._database, self._statement = driver, database, statement
        self._mark = secrets.token_hex(8)
        self._given_up = False
        self._timeout = timeout
        self.rows: Future[Rows] = Future()

    def fetch(self) -> None:
        try:
            self.rows.set_result(self._read())
        except Exception as error:
            self.rows.set_exception(error)

    def give_up(self) -> None:
        self._given_up = True
        threading.Thread(target=self._terminate, daemon=True).start()
        wait([self.rows], _GRACE)

    def _session(self) -> neo4j.Session:
        return self._driver.session(
            database=self._database,
            default_access_mode=neo4j.READ_ACCESS,
            notifications_min_severity="OFF",
        )

    def _read(self) -> Rows:
        text, parameters = self._statement.text, self._statement.parameters
        with self._session() as session:
            # Never committed: leaving the session rolls it back.
            transaction = session.begin_transaction({"gcapdb": self._mark}, self._timeout)
            result = transaction.run(text, parameters)
            rows = []
            for record in result:
                if self._given_up:
                    return []
                rows.append({column: _plain(value) for column, value in record.items()})
            # Read access lets a write pass that happens to match nothing.
            if result.consume().query_type != "r":
                raise guard.refusal("a write")
            return rows

    def _terminate(self) -> None:
        # If this fails, the transaction's own time limit still ends the query.
        with suppress(Neo4jError, DriverError), self._session() as session:
            session.run(_TERMINATE, mark=self._mark).consume()


def _plain(value: Any) -> Any:
    match value:
        case Path():
            steps = [part for step in zip(value.relationships, value.nodes[1:]) for part in step]
            return _plain([value.start_node, *steps])
        case Node() | Relationship() | dict():
            return {key: _plain(item) for key, item in value.items()}
        case Date() | DateTime() | Time() | Duration():
            return value.iso_format()
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytearray():
            return bytes(value)
    return value


def _translated(error: Neo4jError | DriverError, timeout: float) -> GcapError:
    if isinstance(error, Neo4jError) and not isinstance(error, AuthError):
        code = error.code or ""
        if "TimedOut" in code:
            return guard.overtime(timeout)
        if code.endswith("AccessMode"):
            return guard.refusal("a write")
        if isinstance(error, ClientError) or "Memory" in code or ".Statement." in code:
            return InputError(f"The query failed: {error.message}")
    return StoreError(f"Neo4j could not run the query: {error}. Check that the server is up.")
