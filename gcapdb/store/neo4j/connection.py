"""The connection to Neo4j: credentials, retried transactions, the write lease, users' Cypher."""

import os
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import neo4j
from neo4j import exceptions
from neo4j.graph import Node, Path, Relationship
from neo4j.time import Date, DateTime, Duration, Time

from gcapdb.errors import InputError, StoreError
from gcapdb.store import cypher, protocol
from gcapdb.store.cypher import Statement
from gcapdb.store.neo4j import queries

SCHEMES = [f"{base}{safety}" for base in ("neo4j", "bolt") for safety in ("", "+s", "+ssc")]
LEASE_MS = 6_000  # how long a killed writer keeps others out
PLACE_MS = 3_000  # how long a killed waiter keeps its place in the queue
POLL = 0.02  # seconds between a waiting writer's tries
CANCEL_WAIT = 2.0  # seconds for the server to end a cancelled query
PROCEDURES = (
    "db.labels",
    "db.relationshiptypes",
    "db.propertykeys",
    "db.schema.visualization",
    "db.schema.nodetypeproperties",
    "db.schema.reltypeproperties",
    "db.index.vector.querynodes",
    "db.index.vector.queryrelationships",
    "db.index.fulltext.querynodes",
    "db.index.fulltext.queryrelationships",
)


class _Rows(list[Any]):
    """The driver makes the `repr` of every parameter for its log, even with logging off."""

    def __repr__(self) -> str:
        return f"<{len(self)} rows>"


def unwind(
    tx: neo4j.ManagedTransaction, query: str, rows: Iterable[Any], **others: Any
) -> list[list[Any]]:
    """Runs a query on `$rows`, unless there are none."""
    return tx.run(query, rows=listed, **others).values() if (listed := _Rows(rows)) else []


class Connection:
    def __init__(
        self, location: str | neo4j.Driver, auth: tuple[str, str] | None, database: str | None
    ) -> None:
        """A driver that is passed in stays the caller's to close."""
        self._owns_driver, self._thread = isinstance(location, str), threading.local()
        if isinstance(location, str):
            uri, named = _parse(location)
            self.name, self._database = location, database or named
            self._driver = neo4j.GraphDatabase.driver(
                uri, auth=auth or _credentials(uri), connection_timeout=10, telemetry_disabled=True
            )
        elif isinstance(location, neo4j.Driver) and auth is None:
            self.name, self._database, self._driver = "Neo4j", database, location
        else:
            raise InputError("give a path, a Neo4j address, or a neo4j.Driver with no `auth`")
        try:
            with self._as_store_errors():
                server = self._driver.get_server_info()
        except StoreError:
            self.close()
            raise
        if not self._owns_driver:
            self.name = f"neo4j://{server.address}" + (f"/{database}" if database else "")

    def read(self, query: str, **parameters: Any) -> list[list[Any]]:
        with self._session() as session:
            return session.execute_read(lambda tx: tx.run(query, parameters).values())

    def write(self, query: str, **parameters: Any) -> list[list[Any]]:
        return self.transact(lambda tx: tx.run(query, parameters).values())

    def transact(self, work: Callable[[neo4j.ManagedTransaction], Any]) -> Any:
        """Runs `work` in one transaction, and again if the connection drops.

        `work` must bear being run twice: the driver cannot tell whether a commit got through if
        its answer is lost.
        """
        with self._session() as session, suppress(exceptions.IncompleteCommit):
            return session.execute_write(work)
        try:
            self.wait_for_commit()
            with self._session() as session:
                return session.execute_write(work)
        except StoreError as error:
            raise StoreError(
                f"{error} The connection was lost during a commit, so the last change is either "
                "stored whole or not at all."
            ) from error

    def wait_for_commit(self) -> None:
        """Until one that is under way shows whole. A user who may only read cannot wait."""
        with suppress(StoreError), self._session() as session:
            session.run(queries.WAIT_FOR_COMMIT).consume()

    @property
    def token(self) -> str | None:
        """Of this thread's lease. Each commit shows it, in case the lease lapsed and was taken."""
        return getattr(self._thread, "token", None)

    @contextmanager
    def lease(self) -> Iterator[None]:
        token = secrets.token_hex(16)
        self._take_lease(token)
        self._thread.token, done = token, threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_MS / 4_000):
                with suppress(StoreError):  # the next commit reports a server that stays away
                    self.write(queries.RENEW_LEASE, lease=token, duration=LEASE_MS)

        (renewer := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            self._thread.token = None
            done.set()
            with suppress(StoreError):  # it lapses by itself
                self.write(queries.END_LEASE, lease=token)
            renewer.join()  # closing the driver under a renewal would break its connection

    def cypher(
        self, text: str, parameters: Mapping[str, Any], timeout: float
    ) -> list[dict[str, Any]]:
        statement = cypher.checked(text, parameters, timeout, PROCEDURES)
        token, deadline = secrets.token_hex(8), time.monotonic() + statement.timeout
        cancelled = threading.Event()
        # The driver cannot be interrupted while it waits, so it waits on another thread.
        rows = _in_background(self._fetch, statement, token, cancelled)
        try:
            # Short waits, since Ctrl-C does not break into a wait on every platform.
            while not wait([rows], 0.1).done:
                if time.monotonic() > deadline:
                    raise cypher.timed_out(statement.timeout)
        except BaseException:
            cancelled.set()
            # If this fails, the transaction's own time limit still ends the query.
            _in_background(self._terminate, token)
            wait([rows], CANCEL_WAIT)
            raise
        return rows.result()

    def close(self) -> None:
        if self._owns_driver:
            self._driver.close()

    def _take_lease(self, token: str) -> None:
        deadline = time.monotonic() + protocol.WRITER_WAIT
        while not self.write(queries.TAKE_LEASE, lease=token, duration=LEASE_MS, patience=PLACE_MS):
            if time.monotonic() > deadline:
                self.write(queries.LEAVE_QUEUE, lease=token)
                raise protocol.busy(self.name)
            time.sleep(POLL)

    def _fetch(
        self, statement: Statement, token: str, cancelled: threading.Event
    ) -> list[dict[str, Any]]:
        with (
            self._session(default_access_mode=neo4j.READ_ACCESS) as session,
            _as_query_errors(statement.timeout),
        ):
            # Never committed: leaving the session rolls it back.
            transaction = session.begin_transaction({"gcapdb": token}, statement.timeout)
            result = transaction.run(statement.text, statement.parameters)
            rows = []
            for record in result:
                if cancelled.is_set():
                    return []
                rows.append({column: _plain(value) for column, value in record.items()})
            # Read access lets a write pass that happens to match nothing.
            if (summary := result.consume()).query_type != "r":
                raise cypher.refusal("a write")
            return list(_operators(summary.plan)) if summary.plan else rows

    def _terminate(self, token: str) -> None:
        with self._session(default_access_mode=neo4j.READ_ACCESS) as session:
            session.run(queries.TERMINATE, token=token).consume()

    @contextmanager
    def _session(self, **config: Any) -> Iterator[neo4j.Session]:
        bookmarks = self._driver.execute_query_bookmark_manager  # in a cluster, read our own writes
        with (
            self._as_store_errors(),
            self._driver.session(
                database=self._database,
                bookmark_manager=bookmarks,
                notifications_min_severity="OFF",
                **config,
            ) as session,
        ):
            yield session

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.AuthError as error:
            raise StoreError(
                f"{self.name}: wrong user name or password. Set NEO4J_USERNAME and NEO4J_PASSWORD."
            ) from error
        except exceptions.ConstraintError as error:
            cause = str(error.message).replace("`", "'")
            raise StoreError(f"{self.name}: a constraint is in the way: {cause}") from error
        except exceptions.ServiceUnavailable as error:
            raise StoreError(f"{self.name}: {_why_unavailable(error)}") from error
        except (exceptions.Neo4jError, exceptions.DriverError, OSError, ValueError) as error:
            raise StoreError(f"{self.name}: {getattr(error, 'message', None) or error}") from error


def _why_unavailable(error: BaseException) -> str:
    """The driver's own message is often only that it found no route."""
    while cause := error.exceptions[-1] if isinstance(error, ExceptionGroup) else error.__cause__:
        error = cause
    if isinstance(error, ConnectionRefusedError):
        return "no Neo4j answers there. 'gcapdb neo4j start' runs a local one."
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"the server's certificate is not trusted ({error.verify_message}). If it is your "
            "own, use neo4j+ssc://, or open the collection with a driver that trusts it."
        )
    return f"the connection failed ({str(error).strip() or type(error).__name__})."


@contextmanager
def _as_query_errors(timeout: float) -> Iterator[None]:
    """Tells a user's mistakes from the server's failures, which pass through."""
    try:
        yield
    except exceptions.AuthError:
        raise
    except exceptions.Neo4jError as error:
        code = error.code or ""
        if "TimedOut" in code:
            raise cypher.timed_out(timeout) from error
        if code.endswith("AccessMode"):
            raise cypher.refusal("a write") from error
        if isinstance(error, exceptions.ClientError) or "Memory" in code or ".Statement." in code:
            raise cypher.failure(str(error.message)) from error
        raise


def _in_background(work: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """On a daemon thread: an executor's would keep the program from ending."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _operators(plan: Mapping[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    """The rows of an EXPLAIN."""
    yield {
        "operator": plan["operatorType"].partition("@")[0],
        "depth": depth,
        "details": plan["args"].get("Details"),
        "estimated_rows": plan["args"].get("EstimatedRows"),
    }
    for child in plan.get("children", ()):
        yield from _operators(child, depth + 1)


def _plain(value: Any) -> Any:
    """As a file would give it, and so without the mark on what gcapdb made."""
    match value:
        case Path():
            steps = [part for step in zip(value.relationships, value.nodes[1:]) for part in step]
            return _plain([value.start_node, *steps])
        case Node() | Relationship() if (
            value.get("application") == "gcapdb" and "uuid" not in value
        ):
            return _plain({key: item for key, item in value.items() if key != "application"})
        case Node() | Relationship() | dict():
            return {key: _plain(item) for key, item in value.items()}
        case Date() | DateTime() | Time() | Duration():
            return value.iso_format()
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytearray():
            return bytes(value)
        case _ if hasattr(value, "to_native"):  # Cypher 25's vectors
            return value.to_native()
    return value


def _parse(location: str) -> tuple[str, str | None]:
    # Checked first, and without echoing the address, which would show the password.
    if "@" in location or "?" in location:
        raise InputError(
            "a Neo4j address takes no credentials or options; set NEO4J_USERNAME and NEO4J_PASSWORD"
        )
    try:
        parts = urlsplit(location)
        usable = parts.scheme in SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"{location}: a Neo4j address looks like neo4j://host:7687[/database]")
    return f"{parts.scheme}://{parts.netloc}", unquote(parts.path.strip("/")) or None


def _credentials(uri: str) -> tuple[str, str] | None:
    from gcapdb.local_neo4j import local_password

    password = os.environ.get("NEO4J_PASSWORD") or local_password(uri)
    return (os.environ.get("NEO4J_USERNAME") or "neo4j", password) if password else None
