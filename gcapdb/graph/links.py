"""The NEAR links of one modality, built in bulk or kept right through a change."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gcapdb.graph.search import EXACT_REGIONS, NOBODY, CellIndex, Cells, Index, Links

BATCH = 2**17  # regions searched for at once; bounds the copies of their vectors


@dataclass(frozen=True, eq=False)
class Space:
    """The scaled vectors of one modality, each linked to its k nearest core regions."""

    vectors: np.ndarray
    core: np.ndarray  # which regions belong to tagged images
    links: Links
    cells: Cells | None = None
    homes: np.ndarray | None = None  # each region's cell

    @classmethod
    def build(cls, vectors: np.ndarray, core: np.ndarray, k: int, cells: Cells | None) -> "Space":
        homes = cells.home(vectors) if cells else None
        space = cls(vectors, core, Links.none(len(vectors), k), cells, homes)
        space._search(np.arange(len(vectors)))
        return space

    @property
    def k(self) -> int:
        return self.links.near.shape[1]

    @cached_property
    def index(self) -> Index:
        return self._among(np.flatnonzero(self.core))

    def updated(self, vectors: np.ndarray, core: np.ndarray, previous: np.ndarray) -> "Space":
        """What `build` would give, where `previous` holds each region's old row, or -1."""
        known = previous >= 0
        stayed = known & core & self.core[previous]
        if len(vectors) == len(self.vectors) and known.all() and (core == self.core).all():
            return self
        moved = np.full(len(self.vectors) + 1, NOBODY, np.int32)  # the last place maps NOBODY
        moved[previous[stayed]] = np.flatnonzero(stayed)
        old = self.links.take(previous)
        links = Links(moved[old.near], old.distance)
        redo = ~known | ((links.near == NOBODY) & (old.near != NOBODY)).any(axis=1)

        space = replace(self, vectors=vectors, core=core, links=links)
        if self.cells and self.homes is not None:
            homes = self.homes[previous]
            homes[~known] = self.cells.home(vectors[~known])
            space = replace(space, homes=homes)
        space._displace(np.flatnonzero(core & ~stayed), ~redo)
        space._search(np.flatnonzero(redo))
        return space

    def foreign_links(self, rows: np.ndarray, owner: np.ndarray, k: int) -> Links:
        """For each of `rows`, the k nearest core regions of other images."""
        found = self.index.nearest(self.vectors[rows], k + int(np.bincount(owner[rows]).max()))
        own = owner[found.near] == owner[rows, None]
        found.near[own], found.distance[own] = NOBODY, np.inf
        return Links.best_of(found.near, found.distance, k)

    def _search(self, rows: np.ndarray) -> None:
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            self.links.put(batch, self.index.nearest(self.vectors[batch], self.k, batch))

    def _displace(self, entrants: np.ndarray, settled: np.ndarray) -> None:
        """Lets regions that have just entered the core displace the settled regions' links."""
        if not len(entrants):
            return
        index = self._among(entrants)
        for start in range(0, len(self.vectors), BATCH):
            window = slice(start, start + BATCH)
            reached = index.reaches(self.vectors[window], self.links.distance[window, -1])
            rows = start + np.flatnonzero(reached & settled[window])
            old, new = self.links.take(rows), index.nearest(self.vectors[rows], self.k, rows)
            near, distance = (
                np.hstack([old.near, new.near]),
                np.hstack([old.distance, new.distance]),
            )
            self.links.put(rows, Links.best_of(near, distance, self.k))

    def _among(self, members: np.ndarray) -> Index:
        if self.cells and self.homes is not None and len(members) > EXACT_REGIONS // 10:
            return CellIndex(self.vectors, members, self.cells, self.homes)
        return Index(self.vectors, members)
