"""Cypher on a store that has none: a copy in LadybugDB of the tables that a query needs."""

import json
import shutil
import weakref
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from gcapdb.errors import InputError, StoreError
from gcapdb.store import cypher
from gcapdb.store.cypher import tables
from gcapdb.store.cypher.cache import Cache
from gcapdb.store.cypher.needs import needs
from gcapdb.store.cypher.process import Engine, EngineEndedError, EngineError
from gcapdb.store.cypher.tables import Contents
from gcapdb.store.protocol import Header
from gcapdb.store.sqlite import SqliteStore

PROCEDURES = ("show_tables", "table_info", "show_connection", "show_functions")


class Mirror:
    """Answers from the revision that `store` has at each query. For one thread at a time."""

    def __init__(self, store: SqliteStore) -> None:
        # Weakly, so that dropping the store ends the engine.
        self._store: SqliteStore = weakref.proxy(store)
        self._header = store.header()
        self._engine: Engine | None = None
        self._contents: Contents = frozenset()
        self._file: tuple[Path, tuple[int, int]] | None = None  # and its state when opened

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = self._file = None

    def query(
        self, text: str, parameters: Mapping[str, Any], timeout: float
    ) -> list[dict[str, Any]]:
        statement = cypher.checked(text, parameters, timeout, PROCEDURES)
        contents = needs(statement.tokens)
        try:
            rows = _answer(self._engine_with(contents), statement)
            if not self._is_overwritten():
                return rows
        except (InputError, StoreError):
            if not self._is_overwritten():
                raise
        return _answer(self._engine_with(contents), statement)

    def _is_overwritten(self) -> bool:
        """Whether the copy changed under the engine. A deleted one stays open, and is sound."""
        with suppress(OSError):
            return self._file is not None and self._file[1] != _state(self._file[0])
        return False

    def _engine_with(self, contents: Contents) -> Engine:
        with self._store.reading():
            if self._engine and self._engine.is_running and self._header == self._store.header():
                if contents <= self._contents and not self._is_overwritten():
                    return self._engine
                if not self._file:  # a copy in memory is lost, so the next one takes its place
                    contents |= self._contents
            self.close()
            self._header, self._contents = self._store.header(), contents
            if self._header:
                with suppress(OSError, EngineError):  # a full or read-only cache only costs time
                    path = _on_disk(self._store, self._header, contents)
                    state = _state(path)
                    self._engine, self._file = Engine(path, read_only=True), (path, state)
            self._engine = self._engine or _in_memory(self._store, contents)
            return self._engine


def _on_disk(store: SqliteStore, header: Header, contents: Contents) -> Path:
    cache = Cache(store.name, header, contents)
    if found := cache.find(header.revision):
        return found
    with suppress(OSError, EngineError):
        if updated := _updated(store, header, contents, cache):
            return updated
    with cache.draft() as draft:
        with closing(Engine(draft)) as engine:
            tables.fill(engine, store, contents)
            engine.call("close")
        return cache.keep(draft)


def _updated(store: SqliteStore, header: Header, contents: Contents, cache: Cache) -> Path | None:
    """A copy made from an earlier one, if the journal shows the same images and regions."""
    journal = dict(json.loads(header.journal))
    revisions = [*journal, header.revision]
    if (base := cache.newest(revisions[-2::-1])) is None:
        return None
    since = revisions[revisions.index(base) :]
    # The empty id stands for a change of terms, which are always copied again.
    ids = {id_ for revision in since[:-1] for id_ in journal[revision]} - {""}
    touched = list(store.images(sorted(ids)))
    if len(touched) < len(ids) or any(image.stamp in since[1:] for image in touched):
        return None
    if (earlier := cache.find(base)) is None:
        return None
    with cache.draft() as draft:
        shutil.copyfile(earlier, draft)
        with closing(Engine(draft)) as engine:
            relinked = not cache.has_current_links(earlier)
            if not tables.update(engine, store, contents, touched, relinked):
                return None
            engine.call("close")
        return cache.keep(draft)


def _in_memory(store: SqliteStore, contents: Contents) -> Engine:
    engine = None
    try:
        engine = Engine(None)
        tables.fill(engine, store, contents)
    except BaseException as error:
        if engine:
            engine.close()
        if not isinstance(error, EngineError):
            raise
        raise StoreError(
            f"{store.name} could not be copied for Cypher: {error} "
            "Free some disk space or memory, run 'gcapdb check', or copy it into Neo4j."
        ) from None
    return engine


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _answer(engine: Engine, statement: cypher.Statement) -> list[dict[str, Any]]:
    text = _with_integers_inline(statement)
    others = {k: v for k, v in statement.parameters.items() if type(v) is not int}
    try:
        answer = engine.call("execute", text=text, parameters=others, timeout=statement.timeout)
    except EngineEndedError as error:
        raise StoreError(
            f"{error} The collection is unharmed. Simplify the query, or run it on Neo4j."
        ) from None
    except EngineError as error:
        if "read-only transaction" in str(error) or "read-only database" in str(error):
            raise cypher.refusal("a write") from None
        raise cypher.failure(
            f"{error}\n"
            "On a file, Cypher is LadybugDB's dialect, which differs from Neo4j's in places."
        ) from None
    columns = answer["columns"]
    if len(set(columns)) < len(columns):
        raise InputError("The query returns two columns of one name. Rename one with AS.")
    return [dict(zip(columns, row)) for row in answer["rows"]]


def _with_integers_inline(statement: cypher.Statement) -> str:
    """LadybugDB gives an integer parameter the narrowest type, so that `$n * $n` overflows."""

    def spelt(token: cypher.Token) -> str:
        value = statement.parameters[token.name] if token.kind == "parameter" else None
        if type(value) is not int:
            return token.text
        return f"({value})" if value < 0 else f" {value} "

    return "".join(map(spelt, statement.tokens))
