"""Storing what follows from the images and tags: the scaling, the scopes, the links and the blobs.

All of it is found with no lock, and committed in batches, so decisions go on meanwhile. The last
commit clears the header's pending mark, unless one of them has come in between.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gcapdb.errors import StoreError
from gcapdb.graph.blobs import assign, find_centres
from gcapdb.graph.fit import fit_to_bytes
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY
from gcapdb.graph.scopes import scopes_of
from gcapdb.progress import batches, log, slices
from gcapdb.replica import journal
from gcapdb.replica.cache import Cache
from gcapdb.replica.load import read_centres, region_ids
from gcapdb.replica.reader import WORTH_CACHING, Position, Replica, Revision
from gcapdb.replica.writer import Writer, writing
from gcapdb.store.cypher import may_reach
from gcapdb.store.protocol import BlobRecord, Header, LinkRecord, blob_id
from gcapdb.vocabulary import TermRecord

LINKED_PER_COMMIT = 2_000  # regions
PATIENCE = 3.0  # seconds with no commit of links, after which another client is taken for gone
LAGGING = ("NEAR", "IN_BLOB", "Blob", "scope")  # what is stored here, by its names in Cypher

Centres = Mapping[str, np.ndarray]  # of blobs, by clustering


class _Outdated(Exception):
    """Another client has stored links or a scaling, or the graph's cache has been damaged."""


def relink(replica: Replica) -> None:
    """Brings the stored links up to date with all commits so far. The caller holds no lock."""
    while (header := replica.store.header()) and header.pending:
        try:
            cache = replica.cache(header.uuid)
            cache.is_sound(thorough=True)  # if it is not, the reader starts again from the store
            _Relinker(replica, replica.revision(refit=True), cache).store_links()
            break
        except _Outdated:
            _wait_for_other_client(replica, header)


def _wait_for_other_client(replica: Replica, header: Header) -> None:
    """Until it has finished storing links, or has stopped making commits."""
    while header.pending:
        linked, header = header.linked, replica.header()
        if header.linked == linked:
            return
        time.sleep(PATIENCE)


def try_relink(replica: Replica) -> None:
    """For a question about the stored links, which a read-only collection must answer too."""
    try:
        relink(replica)
    except StoreError as error:
        log.warning(f"The stored links lag behind the latest changes, and stay so. {error}")


def run_cypher(
    replica: Replica, text: str, parameters: dict[str, Any], timeout: float
) -> list[dict[str, Any]]:
    """The rows of a user's query, which waits for the links only if it could read them."""
    if may_reach(text, LAGGING):
        try_relink(replica)
    return replica.store.cypher(text, parameters, timeout)


def with_stored_blobs(replica: Replica, clustering: str) -> Graph:
    """The graph with the centres of this clustering, which are found and stored if need be.

    Each region's blob is stored by the next `relink`.
    """
    revision = replica.revision()
    if revision.position.fit != replica.header().fit:  # stored centres lie in the stored space
        try_relink(replica)
        revision = replica.revision()
    graph, header = revision.graph, replica.header()
    centres = read_centres(replica.store) if revision.position.fit == header.fit else {}
    if clustering not in centres:
        if not replica.cache(header.uuid).is_sound(thorough=True):
            return with_stored_blobs(replica, clustering)
        with replica.progress.stage("Finding blobs"):
            centres[clustering] = find_centres(graph.corpus, clustering)
        try:
            with writing(replica) as writer:
                if revision.position.fit == writer.header.fit:
                    centres |= read_centres(replica.store)
                    writer.header = replace(writer.header, linked=journal.token())
                    writer.commit(blobs=_blob_records(centres))
        except StoreError as error:
            log.warning(f"The blobs could not be stored, and last for this run only. {error}")
    return replace(graph, centres=centres)


class _Relinker:
    def __init__(self, replica: Replica, revision: Revision, cache: Cache) -> None:
        self.replica, self.store, self.cache = replica, replica.store, cache
        self.position, self.graph = revision.position, revision.graph
        self.header = replica.header()  # as this run last left it
        # Whether nobody else has committed since the graph was read.
        self.undisturbed = self.header.revision == self.position.token

    def store_links(self) -> None:
        graph, refitted = self.graph, self.position.fit != self.header.fit
        with self.replica.progress.stage("Linking"):
            links = {name: space.all_links for name, space in graph.spaces.items()}
            centres = self._new_centres() if refitted else read_centres(self.store)
        if refitted:
            with self._writing() as writer:
                writer.header = replace(writer.header, fit=self.position.fit)
                writer.commit(scaling=fit_to_bytes(graph.fit), blobs=_blob_records(centres))
        # Where the stored links are not known, all are given: a store changes only what differs.
        known = not refitted and self.position.linked == self.header.linked != ""
        rows = {
            name: space.stale_rows() if known and space.stored else links[name].rows
            for name, space in graph.spaces.items()
        }
        with self.replica.progress.stage("Storing links", sum(map(len, rows.values()))) as advance:
            for batch in batches(_records(graph, centres, rows), LINKED_PER_COMMIT):
                with self._writing() as writer:
                    writer.commit(links=batch)
                advance(len(batch))
        with self._writing() as writer:
            terms = self._rescoped_terms() if self.undisturbed else []
            writer.commit(pending=not self.undisturbed, terms=terms)
        spaces = {
            name: replace(space.updated(space.vectors, space.core, None), stored=links[name])
            for name, space in graph.spaces.items()
        }
        header = self.header
        token = header.revision if self.undisturbed else self.position.token
        position = Position(header.uuid, token, header.fit, header.fit, header.linked)
        self.replica.keep(Revision(position, replace(graph, spaces=spaces), WORTH_CACHING))

    def _rescoped_terms(self) -> list[TermRecord]:
        """The stored terms whose scope differs from the graph's, with the graph's scope."""
        scopes = scopes_of(self.graph.corpus.vocabulary)
        stale = (term for term in self.store.terms() if term.scope != scopes.get(term.key))
        return [replace(term, scope=scopes.get(term.key)) for term in stale]

    def _new_centres(self) -> dict[str, np.ndarray]:
        corpus = self.graph.corpus
        if not corpus.tagged_with(corpus.modality(parts=True)):
            return {}
        clusterings = sorted({blob.clustering for blob in self.store.blobs() if blob.centre})
        return {name: find_centres(corpus, name) for name in clusterings}

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        """The lock, for one commit."""
        with writing(self.replica) as writer:
            found = writer.header
            as_left = (found.fit, found.linked) == (self.header.fit, self.header.linked)
            if not (as_left and self.position.can_reach(found) and self.cache.is_sound()):
                raise _Outdated
            self.undisturbed &= found.revision == self.header.revision
            writer.header = replace(found, linked=journal.token())
            yield writer
            self.header = writer.header


def _records(
    graph: Graph, centres: Centres, chosen: Mapping[str, np.ndarray]
) -> Iterator[LinkRecord]:
    """For these rows of each modality."""
    corpus = graph.corpus
    for name, space in graph.spaces.items():
        own = centres if name == corpus.modality(parts=True) else {}
        for rows in (chosen[name][batch] for batch in slices(len(chosen[name]), LINKED_PER_COMMIT)):
            links = space.all_links.links.take(rows)
            blobs = [
                [blob_id(clustering, n) for n in assign(space.vectors[rows], its).tolist()]
                for clustering, its in own.items()
            ]
            ends = batches(region_ids(corpus, name, links.near.ravel()), space.k)
            counts = (links.near != NOBODY).sum(axis=1).tolist()
            columns = region_ids(corpus, name, rows), ends, links.distance.tolist(), counts
            for region, near, distances, count, *members in zip(*columns, *blobs):
                yield LinkRecord(region, near[:count], distances[:count], members)


def _blob_records(centres: Centres) -> list[BlobRecord]:
    return [
        BlobRecord(blob_id(clustering, n), clustering, centre.astype("<f4").tobytes())
        for clustering, its in centres.items()
        for n, centre in enumerate(its)
    ]
