from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gcapdb.graph.blobs import assign, find_centres
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import fit_and_scale, fit_to_bytes, outgrown, region_counts, scale
from gcapdb.graph.graph import Graph
from gcapdb.graph.scopes import find_scopes
from gcapdb.graph.search import NOBODY
from gcapdb.replica import journal, reader
from gcapdb.replica.reader import Replica, region_ids
from gcapdb.replica.writer import writing
from gcapdb.store.protocol import (
    GIVEN,
    BlobRecord,
    LinkRecord,
    blob_id,
)
from gcapdb.vocabulary import Scope, TermRecord

LINKED_PER_COMMIT = 5_000


def relink(replica: Replica, clustering: str | None = None, again: bool = True) -> None:
    """Brings the stored links up to date. The caller must not hold the write lock."""
    header = replica.store.header()
    if header is None or not (header.pending or clustering):
        return
    with writing(replica) as writer:
        store = replica.store
        raw, fit = reader.read_corpus(store, writer.settings), reader.read_fit(store)
        names = {b.clustering for b in store.blobs() if b.centre} | {clustering or GIVEN}
        if outgrown(fit, region_counts(raw)) or fit.keys() - raw.layers.keys():
            (fit, corpus), centres = fit_and_scale(raw, writer.settings), {}
        else:
            corpus, centres = scale(raw, fit), reader.read_centres(store)
        if (part := corpus.modality(parts=True)) and corpus.tagged_with(part):
            centres |= {n: find_centres(corpus, n) for n in names - {GIVEN} - centres.keys()}
        graph = replace(Graph.link(writer.settings, fit, corpus), centres=centres)
        writer.header = replace(writer.header, fit=journal.token(), linked=journal.token())
        every = {name: np.arange(len(space.core)) for name, space in graph.spaces.items()}
        links = list(link_records(graph, every))
        writer.commit(
            pending=False, scaling=fit_to_bytes(fit), blobs=blob_records(centres), links=links
        )
        words = replica.words(writer.settings.features)
        scopes = find_scopes(replace(graph, embed=words.terms if words else None))
        writer.put(terms=list(_with_scopes(corpus, scopes).values()))
    if again:
        relink(replica, again=False)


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
