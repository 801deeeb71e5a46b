"""Where collections are kept: a SQLite file or Neo4j, behind one protocol."""

import os
import re
from pathlib import Path

from gcapdb.store.protocol import Store


def open_store(location: str | os.PathLike[str], auth: tuple[str, str] | None = None) -> Store:
    if isinstance(location, str) and re.match(r"[A-Za-z][\w+]+://", location):
        from gcapdb.store.neo4j import Neo4jStore

        return Neo4jStore(location, auth)
    from gcapdb.store.sqlite import SqliteStore

    return SqliteStore(Path(os.path.expanduser(location)))  # noqa: PTH111  (never raises)
