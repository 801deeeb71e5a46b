"""Changing a collection so that it is whole after every commit.

Images go in first, with the header marked pending. Links follow, and the last commit clears the
mark. Whoever finds the mark still there finds the links itself: a reader in memory, a writer for
good.
"""

import json
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gcapdb.batches import batches
from gcapdb.errors import StoreError
from gcapdb.graph.blobs import assign, find_centres
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import fit_and_scale, fit_to_bytes, outgrown, region_counts, scale
from gcapdb.graph.graph import Graph
from gcapdb.graph.scopes import find_scopes
from gcapdb.graph.search import NOBODY
from gcapdb.replica import journal, reader
from gcapdb.replica.reader import WORTH_CACHING, Replica, Revision, region_ids
from gcapdb.settings import Settings
from gcapdb.store.protocol import (
    FORMAT,
    GIVEN,
    UNFINISHED_COPY,
    BlobRecord,
    Change,
    Header,
    ImageRecord,
    LinkRecord,
    RegionRecord,
    blob_id,
)
from gcapdb.vocabulary import Lexicon, Scope, TermRecord

IMAGES_PER_COMMIT = 200
LINKED_PER_COMMIT = 5_000
FIRST_MUTING = json.dumps([["people|*", True]])  # gcapdb does not recognise faces


@contextmanager
def writing(replica: Replica, new: Settings | None = None) -> Iterator["Writer"]:
    """The one writer. A collection is started with the settings `new`, if there is none."""
    if new is None:
        replica.header()  # so that a mistyped location is reported, not locked
    with replica.store.writing():
        header = replica.store.header() if new else replica.header()
        if header is None:
            assert new
            header = Header(str(uuid.uuid4()), FORMAT, journal.token(), new.to_json())
            header = replace(header, muting=FIRST_MUTING)
        if header.is_unfinished_copy:
            raise StoreError(f"{replica.store.name}: {UNFINISHED_COPY}")
        writer = Writer(replica, header)
        yield writer
        writer.finish()


class Writer:
    def __init__(self, replica: Replica, header: Header) -> None:
        self.replica = replica
        self.store = replica.store
        self.header = header
        self.settings = reader.read_settings(self.store, header)  # stored with the next commit
        self.progress = replica.progress
        self._before: Revision | None = None  # whose links are the stored ones
        self._linked: Graph | None = None  # what this writer has linked, until its scopes are set
        self._touched: set[str] = set()
        self._rewritten: set[str] = set()

    def lexicon(self) -> Lexicon:
        return Lexicon(self.store.terms(), json.loads(self.header.muting))

    def put(
        self,
        images: Sequence[ImageRecord] = (),
        regions: Sequence[RegionRecord] = (),
        removed: Sequence[str] = (),
        *,
        terms: Sequence[TermRecord] = (),
        undo: Mapping[int, str | None] | None = None,
        archive: Mapping[str, str | None] | None = None,
        relinking: bool = False,
    ) -> None:
        """One commit. `relinking` says that all links will be found again anyway."""
        if not (images or removed or terms or undo or archive):
            return
        if self.header.fit and not (self.header.pending or relinking):
            self._before = self.replica.read(self.header)
        self._touched.update(
            self._commit(
                pending=True,
                removed=removed,
                images=images,
                regions=regions,
                terms=terms,
                undo=undo or {},
                archive=archive or {},
            )
        )
        self._rewritten.update(removed)

    def replace_regions(
        self, images: Sequence[ImageRecord], regions: Sequence[RegionRecord]
    ) -> None:
        """All of them in one commit, which also drops what was fitted to the old ones."""
        self._before, self.header = None, replace(self.header, fit=journal.token())
        unfitted = {"scaling": fit_to_bytes({}), "blobs": []}
        self._commit(pending=True, images=images, regions=regions, all_regions=True, **unfitted)

    def finish(self) -> None:
        if self.header.pending:
            self._link()
        elif self.header.fit and self.settings.to_json() != self.header.settings:
            self._commit(pending=False)
        if self._linked:
            graph, self._linked = self._linked, None
            corpus = graph.corpus
            changed = _with_scopes(corpus, find_scopes(graph))
            core = replace(corpus, vocabulary={**corpus.vocabulary, **changed}).core
            # The scaling has learnt from those terms too.
            refit = bool((core != corpus.core).sum() > corpus.core.sum() / 10)
            del graph, corpus
            self.put(terms=list(changed.values()), relinking=refit)
            if refit:
                self.relink(refit=True)
            elif changed:
                self._link()

    def _link(self) -> None:
        if not self._link_changes():
            self.relink()

    def relink(self, *, refit: bool = False) -> None:
        """Finds every link again, from the store alone, after a refit if one is due."""
        self._before = self._linked = self.replica.held = None
        with self.progress.stage("Fitting and linking"):
            raw = reader.read_corpus(self.store, self.settings)
            fit = {} if refit else reader.read_fit(self.store)
            # The blobs' modality may be the one that has gone, so that takes a refit too.
            if refit or outgrown(fit, region_counts(raw)) or fit.keys() - raw.layers.keys():
                fit, corpus = fit_and_scale(raw, self.settings)
                centres = self._centres_for(corpus)
            else:
                corpus, centres = scale(raw, fit), reader.read_centres(self.store)
            del raw
            graph = replace(Graph.link(self.settings, fit, corpus), centres=centres)
        self._store_all(graph)

    def cluster(self, clustering: str) -> None:
        """Finds and stores the blobs of one more clustering."""
        self.finish()
        graph = self.replica.read(self.header).graph
        if clustering not in self._clusterings():
            with self.progress.stage("Finding blobs"):
                centres = {clustering: find_centres(graph.corpus, clustering)}
            self._store_all(replace(graph, centres=reader.read_centres(self.store) | centres))

    def _clusterings(self) -> list[str]:
        return sorted({blob.clustering for blob in self.store.blobs() if blob.centre} - {GIVEN})

    def _centres_for(self, corpus: Corpus) -> dict[str, np.ndarray]:
        name = corpus.modality(parts=True)
        if name is None or not corpus.core[corpus.layers[name].owner].any():
            return {}
        return {clustering: find_centres(corpus, clustering) for clustering in self._clusterings()}

    def _link_changes(self) -> bool:
        """Writes only the links that changed, unless all must be found again."""
        before, self._before = self._before, None
        if before is None:
            return False
        fresh = reader.read_corpus(self.store, self.settings, self._touched)
        if before.graph.outgrown(self._touched, fresh):
            return False
        graph = replace(before.graph, settings=self.settings).updated(self._touched, fresh)
        if graph.spaces.keys() != before.graph.spaces.keys():
            return False
        stale = stale_rows(before.graph, graph, self._rewritten)
        self._store_links(graph, stale, before.uncached + len(self._touched))
        return True

    def _store_all(self, graph: Graph) -> None:
        # A new name for the fit tells every cache that it cannot catch up.
        self.header = replace(self.header, fit=journal.token())
        blobs = blob_records(graph.centres)
        self._commit(pending=True, scaling=fit_to_bytes(graph.fit), blobs=blobs)
        every = {name: np.arange(len(space.core)) for name, space in graph.spaces.items()}
        self._store_links(graph, every, WORTH_CACHING)

    def _store_links(self, graph: Graph, chosen: Mapping[str, np.ndarray], uncached: int) -> None:
        left = sum(map(len, chosen.values()))
        with self.progress.stage("Storing links", left) as advance:
            for links in batches(link_records(graph, chosen), LINKED_PER_COMMIT):
                left -= len(links)
                self._commit(pending=left > 0, links=links)
                advance(len(links))
        if self.header.pending:
            self._commit(pending=False)
        header = self.header
        self._touched, self._rewritten = set(), set()
        revision = Revision(header.uuid, header.revision, header.fit, graph, uncached)
        self._linked = self.replica.hold(revision)

    def _commit(self, *, pending: bool, **parts: Any) -> list[str]:
        """Returns what the journal says was touched."""
        change = Change(self.header, **parts)
        touched = change.touched + [journal.VOCABULARY] * bool(change.terms)
        header = journal.next_header(self.header, touched)
        header = replace(header, format=FORMAT, pending=pending, settings=self.settings.to_json())
        self.store.commit(replace(change, header=header))
        self.header = header
        return touched


def _with_scopes(corpus: Corpus, scopes: Mapping[str, Scope]) -> dict[str, TermRecord]:
    """The records that do not have these scopes yet, with them."""
    terms = zip(corpus.keys, corpus.terms)
    records = {key: corpus.vocabulary.get(key, TermRecord(name)) for key, name in terms}
    return {
        key: replace(record, scope=scopes.get(key))
        for key, record in records.items()
        if record.scope != scopes.get(key)
    }


def link_records(graph: Graph, chosen: Mapping[str, np.ndarray]) -> Iterator[LinkRecord]:
    """For the chosen rows of each modality."""
    for name, space in graph.spaces.items():
        rows = chosen[name]
        named = np.zeros(len(space.core) + 1, bool)
        named[rows] = named[space.links.near[rows]] = True
        needed = np.flatnonzero(named[:-1])
        ids = np.empty(len(named), object)
        ids[needed] = region_ids(graph.corpus, name, needed)
        centres = (
            graph.centres if graph.centres and name == graph.corpus.modality(parts=True) else {}
        )
        for start in range(0, len(rows), LINKED_PER_COMMIT):
            page = rows[start : start + LINKED_PER_COMMIT]
            links = space.links.take(page)
            blobs = [
                [blob_id(clustering, n) for n in assign(space.vectors[page], its).tolist()]
                for clustering, its in centres.items()
            ]
            counts = (links.near != NOBODY).sum(axis=1).tolist()
            columns = ids[page], ids[links.near].tolist(), links.distance.tolist(), counts, *blobs
            for region, near, distances, count, *members in zip(*columns):
                yield LinkRecord(region, near[:count], distances[:count], members)


def blob_records(centres: Mapping[str, np.ndarray]) -> list[BlobRecord]:
    return [
        BlobRecord(blob_id(clustering, n), clustering, centre.astype("<f4").tobytes())
        for clustering, its in centres.items()
        for n, centre in enumerate(its)
    ]


def stale_rows(old: Graph, new: Graph, rewritten: Collection[str]) -> dict[str, np.ndarray]:
    """The regions of `new` whose stored links, which are those of `old`, are wrong or gone.

    The regions of `rewritten` images were stored afresh, which cost them their links both ways.
    """
    position = new.corpus.position
    moved = np.array(
        [-1 if id_ in rewritten else position.get(id_, -1) for id_ in old.corpus.ids], int
    )
    stale = {}
    for name, space in new.spaces.items():
        right = np.zeros(len(space.core), bool)
        if name in old.spaces:
            owner = old.corpus.layers[name].owner
            kept = np.flatnonzero(moved[owner] >= 0)
            now = np.flatnonzero(np.isin(new.corpus.layers[name].owner, moved))
            row = np.full(len(owner) + 1, NOBODY - 1, np.int32)
            row[kept], row[NOBODY] = now, NOBODY
            stored = row.take(old.spaces[name].links.near.take(kept, axis=0))
            right[now] = (stored == space.links.near.take(now, axis=0)).all(axis=1)
        stale[name] = np.flatnonzero(~right)
    return stale
