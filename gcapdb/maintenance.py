"""Verifying a collection, repairing what can be derived, and copying it to another store."""

import hashlib
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gcapdb.batches import batches
from gcapdb.errors import StoreError
from gcapdb.graph.blobs import assign
from gcapdb.graph.graph import Graph
from gcapdb.graph.links import Space
from gcapdb.graph.search import NOBODY
from gcapdb.progress import Progress, log
from gcapdb.replica import archive, journal, reader
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import LINKED_PER_COMMIT, relink
from gcapdb.replica.undo_log import Step
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Writer
from gcapdb.settings import Settings
from gcapdb.store.protocol import (
    COPIED,
    FORMAT,
    GIVEN,
    UNFINISHED_COPY,
    Change,
    Header,
    RegionRecord,
    Store,
    blob_id,
)
from gcapdb.vocabulary import TermRecord, term_key


def find_faults(replica: Replica, header: Header) -> list[str]:
    store = replica.store
    settings = reader.read_settings(store, header)
    faults = store.faults()
    if header.is_unfinished_copy:
        return [*faults, UNFINISHED_COPY]
    if entries := _damaged_entries(store):
        faults.append(f"{len(entries)} entries of the undo log are damaged")
    if keys := _damaged_archive(store):
        faults.append(f"{len(keys)} entries of the archive are damaged")
    if records := _without_clashing_aliases(store):
        faults.append(
            f"{len(records)} terms have an alias that names another, such as {records[0].name!r}"
        )
    if bad := [region.id for region in store.regions() if not _usable(region, settings)]:
        return [*faults, f"{len(bad)} regions have a damaged vector, such as {bad[0]!r}"]
    if header.pending:
        log.warning("A write is unfinished, so links were not checked. The next write finishes it.")
        return faults
    try:
        stored = Replica(store).export(header, settings)
    except StoreError as error:
        return [*faults, str(error).removeprefix(f"{store.name}: ")]
    if stored.fit is None:
        return [*faults, "the scaling is missing"]
    faults += [*_link_faults(stored.graph), *_count_faults(store, stored.graph)]
    faults += _blob_faults(store, stored.graph)
    if not _same_content(stored.graph, replica.read(header).graph):
        faults.append("images or tags were changed outside gcapdb, which its caches have not seen")
    return faults


def repair(writer: Writer) -> None:
    """Clears the way for a relink. Damaged regions go, and the next add redoes their image."""
    store = writer.store
    store.sweep()
    undo = dict.fromkeys(_damaged_entries(store))
    entries = dict.fromkeys(_damaged_archive(store))
    writer.put(terms=_without_clashing_aliases(store), undo=undo, archive=entries)
    damaged = {region.image for region in store.regions() if not _usable(region, writer.settings)}
    for ids in batches(sorted(damaged), IMAGES_PER_COMMIT):
        images = [replace(i, facts=replace(i.facts, digest=None)) for i in store.images(ids)]
        regions = [region for region in store.regions(ids) if _usable(region, writer.settings)]
        writer.put(images, regions, ids)
    if damaged:
        log.warning(f"{len(damaged)} images lost damaged vectors. Add their sources again.")


def _damaged_entries(store: Store) -> list[int]:
    return [number for number, entry in store.undo_log().items() if Step.read(entry) is None]


def _damaged_archive(store: Store) -> list[str]:
    return [key for key, entry in store.archive().items() if archive.read(entry) is None]


def _without_clashing_aliases(store: Store) -> list[TermRecord]:
    """The records that have an alias which is also another term's name or alias, less that."""
    records = sorted(store.terms(), key=lambda record: record.key)
    images = store.images() if any(record.aliases for record in records) else ()
    used = {term_key(name) for image in images for name in image.verdicts}
    owner = {term_key(alias): record.key for record in records for alias in record.aliases}
    owner |= {record.key: record.key for record in records if record.kept or record.key in used}
    mended = []
    for record in records:
        own = tuple(alias for alias in record.aliases if owner[term_key(alias)] == record.key)
        mended += [replace(record, aliases=own)] if own != record.aliases else []
    return mended


def _usable(region: RegionRecord, settings: Settings) -> bool:
    if not reader.well_formed(region, settings):
        return False
    return bool(np.isfinite(np.frombuffer(region.vector or b"", settings.dtype)).all())


def _link_faults(graph: Graph) -> Iterator[str]:
    for name, space in graph.spaces.items():
        if len(wrong := np.flatnonzero(~_right_links(space))):
            example = reader.region_ids(graph.corpus, name, wrong[:1])[0]
            yield f"{len(wrong)} regions have wrong links, such as {example!r}"


def _right_links(space: Space) -> np.ndarray:
    """By distance, not by name: another processor may round a near-tie the other way."""
    near, distance = space.links.near, space.links.distance
    real, rows = near != NOBODY, np.arange(len(near))
    right = (~real | (space.core[near] & (near != rows[:, None]))).all(axis=1)
    ordered = np.sort(near)
    right &= ((np.diff(ordered) != 0) | (ordered[:, 1:] == NOBODY)).all(axis=1)
    for part in np.array_split(rows, len(rows) // 512 + 1):
        true = np.linalg.norm(space.vectors[near[part]] - space.vectors[part, None], axis=2)
        right[part] &= _close(np.where(real[part], true, np.inf), distance[part])
    if space.cells:  # approximate links depend on the order of arrival
        return right & (real[:, 0] | ~space.core.any())
    return right & _close(
        Space.build(space.vectors, space.core, space.k, None).links.distance, distance
    )


def _close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.isclose(one, other, rtol=1e-4, atol=1e-5).all(axis=1)


def _count_faults(store: Store, graph: Graph) -> Iterator[str]:
    corpus, counts = graph.corpus, store.counts()
    expected = {
        "images": len(corpus),
        "tagged": np.count_nonzero(np.diff(corpus.tags.indptr)),
        "regions": sum(map(len, corpus.layers.values())),
        "terms": np.count_nonzero(corpus.frequency),
        "links": sum(int((space.links.near != NOBODY).sum()) for space in graph.spaces.values()),
    }
    for name, count in expected.items():
        if getattr(counts, name) != count:
            yield f"the store counts {getattr(counts, name)} {name}, but {count} are usable"


def _blob_faults(store: Store, graph: Graph) -> Iterator[str]:
    name = graph.corpus.modality(parts=True)
    if not graph.centres or name is None:
        return
    expected, ids = defaultdict(set), reader.region_ids(graph.corpus, name)
    for clustering, centres in graph.centres.items():
        for region, blob in zip(ids, assign(graph.spaces[name].vectors, centres).tolist()):
            expected[region].add(blob_id(clustering, blob))
    stored = {link.region: set(link.blobs) for link in store.links() if link.blobs}
    if wrong := sum(
        stored.get(id_) != expected.get(id_) for id_ in stored.keys() | expected.keys()
    ):
        yield f"{wrong} regions are in the wrong blobs"


def _same_content(one: Graph, other: Graph) -> bool:
    a, b = one.corpus, other.corpus
    if (a.ids, a.terms, a.details, a.vocabulary) != (b.ids, b.terms, b.details, b.vocabulary):
        return False
    if list(a.layers) != list(b.layers) or (a.tags != b.tags).nnz:
        return False
    return all(np.array_equal(a.layers[name].owner, b.layers[name].owner) for name in a.layers)


def copy(source: Replica, target: Store) -> None:
    """The target must be empty, or hold an unfinished copy of this collection.

    A copy's revisions begin with a mark of what was copied. No other write may touch it until it
    is finished, and the first one after that ends the mark.
    """
    original = source.header()
    if original.is_unfinished_copy:
        raise StoreError(f"{source.store.name}: {UNFINISHED_COPY}")
    if original == target.header():
        raise StoreError(f"{target.name}: this is the collection itself. Copy to another place.")
    with target.writing():
        if found := target.header():
            if not found.pending and found.revision.startswith(_mark(original.revision)):
                return
            if not found.revision.startswith(_mark(original.uuid)):
                raise StoreError(
                    f"{target.name}: there is a collection here already. Copy to a new file or "
                    "an empty database."
                )
        copier = _Copier(source.store, target, source.progress)
        copier.finish(source.consistently(copier.run))
    relink(Replica(target, source.progress))


def _mark(name: str) -> str:
    return f"{COPIED}{hashlib.sha256(name.encode()).hexdigest()[:16]}-"


class _Copier:
    def __init__(self, source: Store, target: Store, progress: Progress) -> None:
        self.source, self.target, self.progress = source, target, progress
        self.uuid = str(uuid.uuid4())

    def run(self, original: Header) -> Header:
        blobs = [blob for blob in self.source.blobs() if blob.clustering != GIVEN]
        stale = self._of_other_features(original)
        self._commit(original, removed=stale, scaling=self.source.scaling(), blobs=blobs)
        self._copy_images(original)
        self._copy_terms_and_entries(original)
        if not original.pending:
            with self.progress.stage("Copying links") as advance:
                for links in batches(self.source.links(), LINKED_PER_COMMIT):
                    self._commit(original, links=links)
                    advance(len(links))
        return original

    def finish(self, original: Header) -> None:
        header = self._header(original, _mark(original.revision), pending=original.pending)
        if original.pending:
            Writer(Replica(self.target, self.progress), header).commit()
        else:
            self.target.commit(Change(header))

    def _of_other_features(self, original: Header) -> list[str]:
        """The images of an unfinished copy, if the original has been moved to others since."""
        headers = original, self.target.header() or original
        now, then = (reader.read_settings(self.source, header) for header in headers)
        same = (now.features, now.dtype) == (then.features, then.dtype)
        return [] if same else [image.id for image in self.target.images()]

    def _copy_images(self, original: Header) -> None:
        images = {image.id: image for image in self.source.images()}
        there = {image.id: image for image in self.target.images()}
        outdated = [id_ for id_ in there if there[id_] != images.get(id_)]
        for ids in batches(outdated, IMAGES_PER_COMMIT):
            self._commit(original, removed=ids)
        owed = sorted(id_ for id_ in images if images[id_] != there.get(id_))
        with self.progress.stage("Copying images", len(owed)) as advance:
            for ids in batches(owed, IMAGES_PER_COMMIT):
                regions = list(self.source.regions(ids))
                self._commit(original, images=[images[id_] for id_ in ids], regions=regions)
                advance(len(ids))

    def _copy_terms_and_entries(self, original: Header) -> None:
        """Each replaces what an unfinished copy has left."""
        terms = {term.key: TermRecord(term.name) for term in self.target.terms()}
        terms |= {term.key: term for term in self.source.terms()}
        undo = dict.fromkeys(self.target.undo_log()) | self.source.undo_log()
        entries = dict.fromkeys(self.target.archive()) | self.source.archive()
        self._commit(original, terms=list(terms.values()), undo=undo, archive=entries)

    def _commit(self, original: Header, **parts: Any) -> None:
        header = self._header(original, _mark(original.uuid), pending=True)
        self.target.commit(Change(header, **parts))

    def _header(self, original: Header, mark: str, *, pending: bool) -> Header:
        revision = mark + journal.token()
        header = replace(original, uuid=self.uuid, format=FORMAT, revision=revision)
        return replace(header, pending=pending, journal="[]")
