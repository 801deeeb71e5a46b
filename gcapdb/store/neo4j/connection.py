"""The connection to Neo4j: credentials, retried transactions and the write lease."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import neo4j
from neo4j.exceptions import AuthError, DriverError, Neo4jError, ServiceUnavailable

from gcapdb.errors import InputError, StoreError
from gcapdb.store import protocol
from gcapdb.store.neo4j import queries

SCHEMES = [f"{base}{safety}" for base in ("neo4j", "bolt") for safety in ("", "+s", "+ssc")]
LEASE_MS = 6_000  # how long a killed writer keeps others out


class Connection:
    def __init__(self, location: str, auth: tuple[str, str] | None) -> None:
        uri, self.database = _parse(location)
        self.name = location
        self.driver = neo4j.GraphDatabase.driver(
            uri,
            auth=auth or _credentials(uri),
            connection_timeout=10,
            notifications_min_severity="OFF",
            telemetry_disabled=True,
        )
        try:
            with self.explained():
                self.driver.verify_connectivity()
        except StoreError:
            self.driver.close()
            raise

    def read(self, query: str, **parameters: Any) -> list[list[Any]]:
        with self._session() as session:
            return session.execute_read(lambda tx: tx.run(query, parameters).values())

    def write(self, query: str, **parameters: Any) -> list[list[Any]]:
        return self.transact(lambda tx: tx.run(query, parameters).values())

    def transact(self, work: Callable[[neo4j.ManagedTransaction], Any]) -> Any:
        """Runs `work` in one transaction, and again if the connection drops."""
        with self._session() as session:
            return session.execute_write(work)

    @contextmanager
    def lease(self) -> Iterator[str]:
        """Yields the token that each commit must show, in case the lease lapsed and was taken."""
        token, deadline = secrets.token_hex(16), time.monotonic() + protocol.WRITER_WAIT
        while not self.write(queries.TAKE_LEASE, lease=token, duration=LEASE_MS):
            if time.monotonic() > deadline:
                raise protocol.busy(self.name)
            time.sleep(0.05)
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_MS / 4_000):
                with suppress(StoreError):  # the next commit reports a server that stays away
                    self.write(queries.RENEW_LEASE, lease=token, duration=LEASE_MS)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield token
        finally:
            done.set()
            with suppress(StoreError):  # it lapses by itself
                self.write(queries.END_LEASE, lease=token)

    @contextmanager
    def _session(self) -> Iterator[neo4j.Session]:
        bookmarks = self.driver.execute_query_bookmark_manager  # in a cluster, read our own writes
        with (
            self.explained(),
            self.driver.session(database=self.database, bookmark_manager=bookmarks) as session,
        ):
            yield session

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except AuthError as error:
            raise StoreError(
                f"{self.name}: wrong user name or password. Set NEO4J_USERNAME and NEO4J_PASSWORD."
            ) from error
        except ServiceUnavailable as error:
            raise StoreError(
                f"{self.name}: no Neo4j answers there. 'gcapdb neo4j start' runs a local one."
            ) from error
        except (Neo4jError, DriverError, OSError, ValueError) as error:
            raise StoreError(f"{self.name}: {getattr(error, 'message', None) or error}") from error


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
