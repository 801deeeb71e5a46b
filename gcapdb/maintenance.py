"""Verifying a collection, repairing what can be derived, and copying it to another store."""

import hashlib
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gcapdb.errors import StoreError
from gcapdb.graph.blobs import assign
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.links import Space
from gcapdb.graph.scopes import with_scopes
from gcapdb.progress import Progress, batches, log
from gcapdb.replica import archive, journal, load, reader
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import LINKED_PER_COMMIT, relink
from gcapdb.replica.undo_log import Step
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Writer, require_finished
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
    if entries := damaged_entries(store):
        faults.append(f"{len(entries)} entries of the undo log are damaged")
    if keys := damaged_archive(store):
        faults.append(f"{len(keys)} entries of the archive are damaged")
    if records := without_clashing_aliases(store):
        example = records[0].name
        faults.append(f"{len(records)} terms have an alias that names another, such as {example!r}")
    if bad := [region.id for region in store.regions() if not is_usable(region, settings)]:
        return [*faults, f"{len(bad)} regions have a damaged vector, such as {bad[0]!r}"]
    try:
        graph = replica.export(header)
    except StoreError as error:
        return [*faults, str(error).removeprefix(f"{store.name}: ")]
    if graph is None:
        return faults if header.pending else [*faults, "the scaling is missing"]
    replica.cache(header.uuid).is_sound(thorough=True)  # which deletes it, if it is not
    if not _same_content(graph.corpus, replica.graph().corpus):
        faults.append("images or tags were changed outside gcapdb, which its caches have not seen")
    if header.pending:  # the links lag, as they may
        return [*faults, *_count_faults(store, graph.corpus, None)]
    links = load.read_links(store, settings, graph.corpus, np.arange(len(graph.corpus)))
    faults += [*_link_faults(graph, links), *_count_faults(store, graph.corpus, links)]
    try:
        return [*faults, *_blob_faults(store, graph, load.read_centres(store))]
    except StoreError as error:
        return [*faults, str(error).removeprefix(f"{store.name}: ")]


def damaged_entries(store: Store) -> list[int]:
    return [number for number, entry in store.undo_log().items() if Step.read(entry) is None]


def damaged_archive(store: Store) -> list[str]:
    return sorted(store.archive().keys() - archive.archived(store).keys())


def without_clashing_aliases(store: Store) -> list[TermRecord]:
    """The terms that have an alias which also names another term, with that alias taken out."""
    records = sorted(store.terms(), key=lambda record: record.key)
    images = store.images() if any(record.aliases for record in records) else ()
    used = {term_key(name) for image in images for name in image.verdicts}
    owner = {term_key(alias): record.key for record in records for alias in record.aliases}
    owner |= {record.key: record.key for record in records if record.kept or record.key in used}
    mended = []
    for record in records:
        own = tuple(alias for alias in record.aliases if owner[term_key(alias)] == record.key)
        if own != record.aliases:
            mended.append(replace(record, aliases=own))
    return mended


def is_usable(region: RegionRecord, settings: Settings) -> bool:
    if not load.well_formed(region, settings):
        return False
    return bool(np.isfinite(np.frombuffer(region.vector or b"", settings.dtype)).all())


def _link_faults(graph: Graph, links: Mapping[str, Links]) -> Iterator[str]:
    for name, space in graph.spaces.items():
        if len(wrong := np.flatnonzero(~_right_links(space, links[name]))):
            example = load.region_ids(graph.corpus, name, wrong[:1])[0]
            yield f"{len(wrong)} regions have wrong links, such as {example!r}"


def _right_links(space: Space, links: Links) -> np.ndarray:
    """Which regions have right links, judged by distance: processors round near-ties variously."""
    near, distance = links.near, links.distance
    real, rows = near != NOBODY, np.arange(len(near))
    right = (near != rows[:, None]).all(axis=1)
    ordered = np.sort(near)
    right &= ((np.diff(ordered) != 0) | (ordered[:, 1:] == NOBODY)).all(axis=1)
    for part in np.array_split(rows, len(rows) // 512 + 1):
        true = np.linalg.norm(space.vectors[near[part]] - space.vectors[part][:, None], axis=2)
        right[part] &= _close(np.where(real[part], true, np.inf), distance[part])
    if space.cells:  # approximate links depend on the order of arrival
        return right & (real[:, 0] | (len(space.core) < 2))
    return right & _close(space.all_links.links.distance, distance)


def _close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.isclose(one, other, rtol=1e-4, atol=1e-5).all(axis=1)


def _count_faults(store: Store, corpus: Corpus, links: Mapping[str, Links] | None) -> Iterator[str]:
    counts = store.counts()
    expected = {
        "images": len(corpus),
        "tagged": np.count_nonzero(np.diff(corpus.tags.indptr)),
        "regions": sum(map(len, corpus.layers.values())),
        "terms": np.count_nonzero(corpus.frequency),
    }
    if links is not None:
        expected["links"] = sum(np.count_nonzero(its.near != NOBODY) for its in links.values())
    for name, count in expected.items():
        if getattr(counts, name) != count:
            yield f"the store counts {getattr(counts, name)} {name}, but {count} are usable"


def _blob_faults(store: Store, graph: Graph, found: Mapping[str, np.ndarray]) -> Iterator[str]:
    name = graph.corpus.modality(parts=True)
    if not found or name is None:
        return
    expected, ids = defaultdict(set), load.region_ids(graph.corpus, name)
    for clustering, centres in found.items():
        for region, blob in zip(ids, assign(graph.spaces[name].vectors, centres).tolist()):
            expected[region].add(blob_id(clustering, blob))
    stored = {link.region: set(link.blobs) for link in store.links() if link.blobs}
    regions = stored.keys() | expected.keys()
    if wrong := sum(stored.get(id_) != expected.get(id_) for id_ in regions):
        yield f"{wrong} regions are in the wrong blobs"


def _same_content(a: Corpus, b: Corpus) -> bool:
    """Scopes are not compared, since a reader finds those for itself."""
    vocabularies = [with_scopes(corpus, {}).vocabulary for corpus in (a, b)]
    if (a.ids, a.terms, vocabularies[0]) != (b.ids, b.terms, vocabularies[1]):
        return False
    alike = a.details.is_like(b.details) and a.rejections.is_like(b.rejections)
    if not (alike and list(a.layers) == list(b.layers) and a.labels.is_like(b.labels)):
        return False
    return all(np.array_equal(a.layers[name].owner, b.layers[name].owner) for name in a.layers)


def copy(source: Replica, target: Store) -> None:
    """The target must be empty, or hold an unfinished copy of this collection.

    The names of a copy's revisions begin with a hash of what was copied, by which a second run
    knows it. Other writes are refused until it is finished, and the first one removes the hash.
    """
    with suppress(StoreError):  # then the copy finds its links itself
        relink(source)
    original = source.header()
    require_finished(source.store, original)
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
    if additions := source.store.additions():
        log.warning(
            f"The copy leaves out what you added to the graph yourself: {', '.join(additions)}. "
            "Use neo4j-admin to copy a whole database."
        )
    if original.published:
        log.warning("The copy leaves out what was published. Publish there to get it again.")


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
        """All images of an unfinished copy, if the original has changed its features since."""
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
        uncopied = sorted(id_ for id_ in images if images[id_] != there.get(id_))
        with self.progress.stage("Copying images", len(uncopied)) as advance:
            for ids in batches(uncopied, IMAGES_PER_COMMIT):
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
        return replace(header, pending=pending, journal="[]", published="")
