"""Where collections are kept: a SQLite file or Neo4j, behind one protocol."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Union

from gcapdb.errors import InputError
from gcapdb.store.protocol import Store

if TYPE_CHECKING:
    from neo4j import Driver

Location = Union[str, os.PathLike[str], "Driver"]


def open_store(
    location: Location, auth: tuple[str, str] | None = None, database: str | None = None
) -> Store:
    if isinstance(location, os.PathLike) or (
        isinstance(location, str) and not re.match(r"[A-Za-z][\w+]+://", location)
    ):
        from gcapdb.store.sqlite import SqliteStore

        if database is not None:
            raise InputError(f"{location}: `database` is for Neo4j, and this is a file")
        return SqliteStore(Path(os.path.expanduser(location)))  # noqa: PTH111  (never raises)
    from gcapdb.store.neo4j import Neo4jStore

    return Neo4jStore(location, auth, database)
