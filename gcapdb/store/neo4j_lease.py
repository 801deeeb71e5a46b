"""One writer at a time on Neo4j: a lease on the Collection node, which lapses on a crash."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gcapdb.errors import StoreError
from gcapdb.store import neo4j_queries as queries
from gcapdb.store import protocol
from gcapdb.store.neo4j_link import Link

TERM_MS = 6_000


@contextmanager
def lease(link: Link) -> Iterator[str]:
    """Yields the token that each commit must show, in case the lease lapsed and was taken."""
    token, deadline = secrets.token_hex(16), time.monotonic() + protocol.WRITER_WAIT
    while not link.write(queries.TAKE_LEASE, lease=token, term=TERM_MS):
        if time.monotonic() > deadline:
            raise protocol.busy(link.name)
        time.sleep(0.05)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(TERM_MS / 4_000):
            with suppress(StoreError):  # the next commit reports a server that stays away
                link.write(queries.RENEW_LEASE, lease=token, term=TERM_MS)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield token
    finally:
        done.set()
        with suppress(StoreError):  # it lapses by itself
            link.write(queries.END_LEASE, lease=token)
