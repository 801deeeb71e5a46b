"""Verifying a collection, and repairing what is damaged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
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
from gcapdb.progress import batches, log
from gcapdb.replica import journal, load, reader
from gcapdb.replica.reader import Replica
from gcapdb.replica.undo_log import Step
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Session, Writer, require_finished, writing
from gcapdb.settings import Settings
from gcapdb.store.protocol import Header, RegionRecord, Store, blob_id
from gcapdb.store.records import archived
from gcapdb.vocabulary import TermRecord, term_key


def find_faults(replica: Replica, header: Header) -> list[str]:
    store = replica.store
    settings, faults = reader.read_settings(store, header), store.faults()
    try:
        faults.extend(_faults(replica, header, settings))
    except StoreError as error:
        faults.append(str(error).removeprefix(f"{store.name}: "))
    return faults


def _faults(replica: Replica, header: Header, settings: Settings) -> Iterator[str]:
    """A StoreError is the fault that ends the search."""
    require_finished(store := replica.store, header)
    mended = _mended_records(store)
    for part, name in ("undo", "undo log"), ("archive", "archive"):
        if mended[part]:
            yield f"{len(mended[part])} entries of the {name} are damaged"
    if terms := mended["terms"]:
        yield f"{len(terms)} terms have an alias that names another, such as {terms[0].name!r}"
    if bad := [region.id for region in store.regions() if not _is_usable(region, settings)]:
        raise StoreError(f"{len(bad)} regions have a damaged vector, such as {bad[0]!r}")
    if (graph := replica.export(header)) is None:
        if not header.pending:
            yield "the scaling is missing"
        return
    replica.cache(header.uuid).is_sound(thorough=True)  # which deletes it, if it is not
    if not _same_content(graph.corpus, replica.graph().corpus):
        yield "images or tags were changed outside gcapdb, which its caches have not seen"
    links = None
    if not header.pending:  # or they may lag
        links = load.read_links(store, graph)
        yield from _link_faults(graph, links)
        yield from _blob_faults(store, graph, load.read_centres(store))
    yield from _count_faults(store, graph.corpus, links)


def follow_edits(replica: Replica) -> None:
    """Makes a revision of the tags that another program has written, so that every client sees."""
    known = replica.graph().corpus
    if not _same_content(replace(load.read_images(replica.store), layers=known.layers), known):
        with writing(replica) as writer:
            writer.store.sweep()
            every = [journal.VOCABULARY, *{*known.ids, *writer.store.ids()}]
            writer.header = journal.next_header(writer.header, every)
            writer.commit()


def _mended_records(store: Store) -> dict[str, Any]:
    """The fields of a Change that drops damaged entries and clashing aliases."""
    undo = {number: None for number, entry in store.undo_log().items() if Step.read(entry) is None}
    archive = dict.fromkeys(store.archive().keys() - archived(store).keys())
    return {"undo": undo, "archive": archive, "terms": _without_clashing_aliases(store)}


def _without_clashing_aliases(store: Store) -> list[TermRecord]:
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


def _is_usable(region: RegionRecord, settings: Settings) -> bool:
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
        "tagged": np.count_nonzero(np.diff(corpus.all_tags.members.indptr)),
        "regions": sum(map(len, corpus.layers.values())),
        "terms": np.count_nonzero(corpus.all_tags.counts),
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
    alike = a.details.is_like(b.details) and a.marks.is_like(b.marks)
    if not (alike and list(a.layers) == list(b.layers) and a.labels.is_like(b.labels)):
        return False
    return all(np.array_equal(a.layers[name].owner, b.layers[name].owner) for name in a.layers)


def repair(replica: Replica) -> None:
    """Drops whatever is damaged. It is looked for with no lock, and repaired under it.

    The next `add` extracts the images that lost regions again.
    """
    session, store = Session(replica), replica.store
    if store.faults():
        with session.writing():
            store.sweep()
    if any(_mended_records(store).values()):
        with session.writing() as writer:
            writer.put(**_mended_records(store))
    suspects = {r.image for r in store.regions() if not _is_usable(r, session.settings)}
    count = 0
    for ids in batches(sorted(suspects), IMAGES_PER_COMMIT):
        with session.writing() as writer:
            count += _drop_damaged_regions(writer, ids)
    if count:
        log.warning(f"{count} images lost damaged vectors. Add their sources again.")


def _drop_damaged_regions(writer: Writer, suspects: list[str]) -> int:
    """Returns how many of the images still had any."""
    regions = [(r, _is_usable(r, writer.settings)) for r in writer.store.regions(suspects)]
    ids = sorted({region.image for region, usable in regions if not usable})
    images = [replace(i, facts=replace(i.facts, digest=None)) for i in writer.store.images(ids)]
    sound = [r for r, usable in regions if usable and r.image in ids]
    writer.put(images, sound, ids, successors={image.id: image.id for image in images})
    return len(ids)
