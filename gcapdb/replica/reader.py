"""A store's graph in memory, kept at the store's revision as cheaply as can be.

A reader needs only the store's images, vectors and verdicts. Where the stored scaling, scopes or
links lag behind those, it finds its own, and relink.py later stores them.
"""

import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

import numpy as np

from gcapdb.errors import GcapError, InputError, StoreError
from gcapdb.features import load_text_encoder
from gcapdb.graph.changes import merge, with_new_regions
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import needs_refit, scalings_of
from gcapdb.graph.graph import Graph
from gcapdb.graph.scopes import scoped, scopes_of, with_scopes
from gcapdb.progress import Progress
from gcapdb.replica import journal, load, snapshot
from gcapdb.replica.cache import Cache
from gcapdb.replica.load import Unfitted, read_images, read_scaled
from gcapdb.settings import Features, Settings
from gcapdb.store.protocol import Header, Store

if TYPE_CHECKING:
    from gcapdb.features.siglip2 import Words

TRIES = 3  # to read one revision whole, before a last one
WORTH_CACHING = 500  # images touched since the snapshot
WORTH_CACHING_AT_START = 50  # the same, if a new process had to catch up on them

T = TypeVar("T")


@dataclass(frozen=True)
class Position:
    """Where a graph stands in a store's history."""

    uuid: str
    token: str  # the revision
    fit: str  # names its scaling
    stored_fit: str  # the header's at that time, which differs if the reader fitted its own
    linked: str  # the header's at a time when the spaces' `stored` links were the store's

    def can_reach(self, header: Header) -> bool:
        return self.uuid == header.uuid and header.fit in (self.fit, self.stored_fit)


@dataclass(frozen=True)
class Revision:
    position: Position
    graph: Graph
    uncached: int = 0  # images touched since the snapshot


class Replica:
    """Keeps a store's latest revision in memory. Threads may share one."""

    def __init__(self, store: Store, progress: Progress | None = None) -> None:
        self.store = store
        self.progress = progress or Progress()
        self._held: Revision | None = None
        self._catching_up = threading.RLock()
        self._words: dict[Features, Words] = {}
        self._caches: dict[str, Cache] = {}

    def header(self) -> Header:
        header = self.store.header()
        if header is None:
            raise InputError(
                f"{self.store.name}: there is no collection here yet. "
                "Add images to start one, or name another with `location`."
            )
        return header

    def settings(self) -> Settings:
        return read_settings(self.store, self.header())

    def graph(self) -> Graph:
        return self.revision().graph

    def revision(self, *, refit: bool = False) -> Revision:
        """The latest. With `refit`, even a large collection is fitted again as soon as that is due.

        It takes no lock, so a store without snapshot reads may give part of a later revision too.
        The graph keeps the earlier token, and so the next call reads those images again.
        """

        def read(header: Header) -> Revision:
            if self._held and self._held.position.token == header.revision and not refit:
                return self._held
            return self.keep(self._read(header, refit))

        with self._catching_up:
            if not all(cache.is_sound() for cache in list(self._caches.values())):
                self._held, self._caches = None, {}
            return self.consistently(read, locking=False)

    def tagged_graph(self) -> Graph:
        graph = self.graph()
        if not graph.corpus.terms:
            raise InputError(
                f"{self.store.name}: no image is tagged, so there is nothing to learn from. "
                "Add tagged images, or tag some."
            )
        return graph

    def words(self, features: Features) -> "Words | None":
        """The text model that goes with these features, if there is one. It loads on first use."""
        unloaded = features.joint and features not in self._words
        if unloaded and (encoder := load_text_encoder(features)):
            from gcapdb.features.siglip2 import Words

            self._words[features] = Words(encoder, features.weights or "", self.progress)
        return self._words.get(features)

    def raw(self, graph: Graph, images: np.ndarray) -> Corpus:
        return load.read_raw(self.store, graph.settings, graph.corpus, images)

    def consistently(self, read: Callable[[Header], T], *, locking: bool = True) -> T:
        """What `read` gives at one revision. If writers keep interfering, it may take the lock."""
        for _ in range(TRIES):
            with self.store.reading():
                header = self.header()
                try:
                    result = read(header)
                except (StoreError, ValueError):  # such as a new scaling on the old vectors
                    if self.header() == header:
                        raise
                else:
                    if self.header() == header:
                        return result
        with self.store.writing() if locking else self.store.reading():
            return read(self.header())

    def keep(self, revision: Revision) -> Revision:
        """Keeps this revision in memory, and in the cache if it is far ahead of the snapshot."""
        position, graph, settings = revision.position, revision.graph, revision.graph.settings
        cache = self.cache(position.uuid)
        if revision.uncached >= WORTH_CACHING:
            with self.progress.stage("Linking"):
                arrays = snapshot.pack(graph) | {"position": list(vars(position).values())}
                graph = snapshot.unpack(cache.write("graph", arrays), settings)
            revision = replace(revision, uncached=0)

        def cached(name: str, make: Callable[[], np.ndarray], *facts: np.ndarray) -> np.ndarray:
            key = replace(settings, root=None, manager="").to_json() if facts else position.token
            return cache.array(name, f"{position.fit} {key}", make, *facts)

        revision = replace(revision, graph=replace(self._with_words(graph), cache=cached))
        with self._catching_up:
            self._held = revision
        return revision

    def export(self, header: Header) -> Graph | None:
        """From the store alone, with its scaling. None if that is missing for some modality."""
        settings, corpus = read_settings(self.store, header), read_images(self.store)
        fit, every = load.read_fit(self.store), np.arange(len(corpus))
        scalings, cache = scalings_of(fit), self.cache(header.uuid)
        try:
            with self.progress.stage("Reading the collection"):
                layers = read_scaled(self.store, settings, corpus.ids, every, scalings, cache)
        except Unfitted:
            return None
        return Graph.link(settings, fit, replace(corpus, layers=layers))

    def _read(self, header: Header, refit: bool) -> Revision:
        settings = read_settings(self.store, header)
        revision, terms = self._caught_up(header, settings) or (self._anew(header, settings), None)
        if not header.pending:
            return revision
        # A question about a large collection leaves the slow work to the next relink.
        postpone = not refit and len(revision.graph.corpus) > load.SMALL
        graph = scoped(self._with_words(revision.graph), terms if postpone else None)
        # What gets stored must not depend on when this client happened to make a fit of its own.
        storing = refit and revision.position.fit != header.fit
        when: Final = "changed" if storing else "overdue" if postpone else "due"
        rescoped = graph.corpus is not revision.graph.corpus
        if not needs_refit(graph.fit, graph.corpus, settings, when, rescoped=rescoped):
            return replace(revision, graph=graph)
        corpus = replace(graph.corpus, layers={})
        self._held = None
        del revision, graph  # to free the old vectors before the new ones are read
        return self._fitted(header, settings, corpus)

    def _caught_up(self, header: Header, settings: Settings) -> tuple[Revision, set[str]] | None:
        """From an earlier revision, with the keys of the terms on the images that changed."""
        if (base := self._nearest(header, settings)) is None:
            return None
        graph, old, keys, uncached = base.graph, base.graph.corpus, set[str](), base.uncached
        if settings != graph.settings:
            graph = replace(graph, settings=settings)
        touched = journal.touched_since(header, base.position.token)
        if touched is None or touched:
            fresh = read_images(self.store, touched)
            if header.pending:  # so the stored scopes may lag
                fresh = with_scopes(fresh, scopes_of(old.vocabulary))
            renewed = with_new_regions(old, fresh)
            scalings, cache = scalings_of(graph.fit), self.cache(header.uuid)
            try:
                layers = read_scaled(self.store, settings, fresh.ids, renewed, scalings, cache)
            except Unfitted:
                return None
            graph = graph.updated(*merge(old, touched or old.ids, replace(fresh, layers=layers)))
            keys = _changed_terms(old, graph.corpus, touched)
            uncached += WORTH_CACHING if touched is None else len(touched)
        if base is not self._held and uncached >= WORTH_CACHING_AT_START:
            uncached = WORTH_CACHING
        return Revision(replace(base.position, token=header.revision), graph, uncached), keys

    def _nearest(self, header: Header, settings: Settings) -> Revision | None:
        """The revision in memory, or the snapshot if that is later."""
        ages = {token: age for age, token in enumerate(journal.revisions(header))}

        def age(position: Position) -> float:
            return ages.get(position.token, len(ages)) if position.can_reach(header) else np.inf

        held, cache = self._held, self.cache(header.uuid)
        best = age(held.position) if held else np.inf
        cached = best > 1 and cache.read("graph", "position")
        if cached and age(Position(*cached["position"].tolist())) < best:
            try:
                arrays = cache.read("graph") or {}
                if age(position := Position(*arrays["position"].tolist())) < best:
                    return Revision(position, snapshot.unpack(arrays, settings))
            except KeyError:  # it is damaged, perhaps in its directory, which has no checksum
                pass
        return held if best < np.inf else None

    def _anew(self, header: Header, settings: Settings) -> Revision:
        self._held = None
        if not header.fit or (graph := self.export(header)) is None:
            return self._fitted(header, settings, read_images(self.store))
        position = Position(header.uuid, header.revision, header.fit, header.fit, "")
        return Revision(position, graph, WORTH_CACHING)

    def _fitted(self, header: Header, settings: Settings, corpus: Corpus) -> Revision:
        """With a new scaling. `corpus` has no layers yet."""
        with self.progress.stage("Fitting"):
            graph = load.fitted_graph(self.store, settings, corpus, self.cache(header.uuid))
        position = Position(header.uuid, header.revision, journal.token(), header.fit, "")
        return Revision(position, graph, WORTH_CACHING)

    def _with_words(self, graph: Graph) -> Graph:
        words = None if graph.embed else self.words(graph.settings.features)
        return replace(graph, embed=words.terms) if words else graph

    def cache(self, uuid: str) -> Cache:
        # A copy of a file has the same uuid, and must not replace the original's entries.
        place = os.path.realpath(name) if Path(name := self.store.name).is_file() else name
        return self._caches.setdefault(uuid, Cache(ascii((uuid, place))))


def _changed_terms(old: Corpus, new: Corpus, touched: Collection[str] | None) -> set[str]:
    """The keys of the terms that the touched images had or have."""
    if touched is None or journal.VOCABULARY in touched:
        return set(new.keys)
    return {
        corpus.keys[term]
        for corpus in (old, new)
        for id_ in touched
        if id_ in corpus.position
        for term in corpus.tag_numbers(corpus.position[id_])
    }


def read_settings(store: Store, header: Header) -> Settings:
    try:
        return Settings.from_json(header.settings)
    except (ValueError, TypeError, KeyError, AttributeError, GcapError) as error:
        raise StoreError(f"{store.name}: the settings are damaged; restore a backup") from error
