"""A graph's derived arrays as a store's rows."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from gcapdb.graph.blobs import assign, clustered_modality
from gcapdb.graph.graph import Graph
from gcapdb.graph.search import NOBODY
from gcapdb.state.load import region_ids
from gcapdb.store.records import BlobRecord, LinkRecord, blob_id

PAGE = 5_000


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
            graph.centres if graph.centres and name == clustered_modality(graph.corpus) else {}
        )
        for start in range(0, len(rows), PAGE):
            page = rows[start : start + PAGE]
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
