"""A store's graph in memory, kept at the store's revision as cheaply as can be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from gcapdb.errors import InputError, StoreError
from gcapdb.graph.fit import scale
from gcapdb.graph.graph import Graph
from gcapdb.settings import Settings
from gcapdb.state import journal, load
from gcapdb.state.cache import Cache, pack, unpack
from gcapdb.store.protocol import Store
from gcapdb.store.records import Header

TRIES = 3
WORTH_CACHING = 50  # images that a fresh process would have to catch up on

T = TypeVar("T")


@dataclass(frozen=True)
class Revision:
    uuid: str
    token: str
    fit: str | None  # None if the reader fitted the graph itself, ahead of an unfinished write
    graph: Graph
    uncached: int = 0  # images touched since the graph was last cached

    def touched_until(self, header: Header) -> set[str] | None:
        """What must be read to get from here to `header`; None if that is everything."""
        if self.uuid != header.uuid or (self.fit != header.fit and self.token != header.revision):
            return None
        return journal.touched_since(header, self.token)


class Replica:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.held: Revision | None = None

    def header(self) -> Header:
        header = self.store.header()
        if header is None:
            raise InputError(
                f"{self.store.name}: there is no collection here yet. "
                "Start one with 'gcapdb add', or name another with --db."
            )
        return header

    def settings(self) -> Settings:
        return load.read_settings(self.store, self.header())

    def graph(self) -> Graph:
        if self.held is None or self.held.token != self.header().revision:
            self.hold(self.consistently(self.read))
        assert self.held
        return self.held.graph

    def consistently(self, read: Callable[[Header], T]) -> T:
        """What `read` gives while one revision stands. Past a few tries, writers have to wait."""
        for _ in range(TRIES):
            with self.store.reading():
                header = self.header()
                try:
                    result = read(header)
                except StoreError:
                    if self.header() == header:
                        raise
                else:
                    if self.header() == header:
                        return result
        with self.store.writing():
            return read(self.header())

    def hold(self, revision: Revision) -> None:
        cache = Cache(revision.uuid)
        if revision.uncached >= WORTH_CACHING:
            cache.write(
                "graph", revision.token, pack(revision.graph) | {"fitted": revision.fit or ""}
            )
            revision = replace(revision, uncached=0)
        graph = replace(
            revision.graph, shelf=lambda kind, make: cache.array(kind, revision.token, make)
        )
        self.held = replace(revision, graph=graph)

    def read(self, header: Header) -> Revision:
        settings = load.read_settings(self.store, header)
        return (
            self._catch_up(self.held, header, settings)
            or self._catch_up(self._cached(header, settings), header, settings)
            or self.export(header, settings)
        )

    def export(self, header: Header, settings: Settings) -> Revision:
        """From the store alone. Links that an unfinished write still owes are found in memory."""
        self.held = None
        raw, fit = load.read_corpus(self.store, settings), load.read_fit(self.store)
        if raw.vector_layers.keys() - fit.keys():
            return Revision(
                header.uuid, header.revision, None, Graph.build(raw, settings), WORTH_CACHING
            )
        corpus = scale(raw, fit)
        del raw
        if header.pending:
            graph = Graph.link(settings, fit, corpus)
        else:
            graph = Graph(
                settings, fit, corpus, load.read_spaces(self.store, settings, fit, corpus)
            )
        graph.centres.update(load.read_centres(self.store))
        return Revision(header.uuid, header.revision, header.fit, graph, WORTH_CACHING)

    def _cached(self, header: Header, settings: Settings) -> Revision | None:
        cache = Cache(header.uuid)
        token = cache.first("graph", journal.revisions(header))
        if not token or not (arrays := cache.read("graph", token)):
            return None
        try:
            return Revision(
                header.uuid, token, str(arrays["fitted"]) or None, unpack(arrays, settings)
            )
        except KeyError:  # the archive's directory, which has no checksum, lost an entry
            return None

    def _catch_up(
        self, base: Revision | None, header: Header, settings: Settings
    ) -> Revision | None:
        touched = base.touched_until(header) if base else None
        if base is None or touched is None:
            return None
        graph = replace(base.graph, settings=settings)
        if touched:
            fresh = load.read_corpus(self.store, settings, touched)
            if fresh.vector_layers.keys() - graph.fit.keys():
                return None
            graph = graph.updated(touched, fresh)
        return Revision(header.uuid, header.revision, base.fit, graph, base.uncached + len(touched))
