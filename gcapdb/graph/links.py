"""The NEAR links of one modality. They are found when asked for, from those known earlier."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.index import NOBODY, Cells, Index, Links, Shard
from gcapdb.graph.vectors import Vectors
from gcapdb.progress import slices
from gcapdb.settings import Similarity

BATCH_NUMBERS = 2**23  # in the vectors that are searched for at once
GONE = NOBODY - 1  # the end of a link whose region was removed or has left the core


@dataclass(frozen=True, eq=False)
class Linked:
    """The links that some regions had at some time, in the row numbers of that time."""

    rows: np.ndarray  # ascending
    links: Links
    core: np.ndarray  # the rows that they were found among
    moved: np.ndarray  # the current number of every row of that time, or NOBODY

    def renumbered(self, moved: np.ndarray | None) -> "Linked":
        if moved is None:
            return self
        return replace(self, moved=np.append(moved, np.int32(NOBODY))[self.moved])

    def places(self, count: int) -> np.ndarray:
        """For each of the `count` current rows, its place in `links`, or NOBODY."""
        places = np.full(count + 1, NOBODY, np.int32)
        places[self.moved[self.rows]] = np.arange(len(self.rows))
        return places[:-1]


@dataclass(frozen=True, eq=False)
class Space:
    """The scaled vectors of one modality, each linked to its k nearest core regions.

    The walk needs only the core's links, so those of all regions may lag far behind.
    """

    vectors: Vectors
    core: np.ndarray  # the regions of tagged images, ascending
    k: int
    cells: Cells | None = None
    known_shard: Shard | None = None  # the base of an earlier core's index, in the current rows
    known_core: Linked | None = None
    known_all: Linked | None = None
    stored: Linked | None = None  # what the store holds, if that is known
    _: KW_ONLY
    similarity: Similarity | None = None  # the user's own; such a space is never `updated`

    @cached_property
    def index(self) -> Index:
        return Index.build(self.vectors, self.core, self.cells, self.known_shard)

    def nearest(self, queries: Vectors, k: int, itself: np.ndarray | None = None) -> Links:
        if not self.similarity:
            return self.index.nearest(queries, k, itself)
        from scipy.spatial.distance import cdist

        if np.isnan(alike := cdist(queries[:], self.vectors[self.core], self.similarity)).any():
            raise InputError("a modality's similarity gave NaN, which cannot be ranked")
        distance = np.where(alike > 0, 1 / (1 + abs(alike)), 1 - alike).clip(max=1e15)
        every = Links(np.tile(self.core, (len(alike), 1)), distance)
        links = Links.none(len(alike), k + (itself is not None)).merged(every)
        return links if itself is None else links.without(itself)

    @cached_property
    def core_links(self) -> Linked:
        known = self._found("all_links") or self.known_core or self.known_all
        return self._caught_up(known, self.core)

    @cached_property
    def all_links(self) -> Linked:
        known = self.known_all or self._found("core_links") or self.known_core
        return self._caught_up(known, self._every)

    def links_of(self, rows: np.ndarray) -> Links:
        known = self._found("all_links") or self.known_all
        if known and self._is_current(known):
            return known.links.take(rows)
        return self.nearest(self.vectors[rows], self.k, rows)

    def foreign_links(self, rows: np.ndarray, owner: np.ndarray, k: int) -> Links:
        """For each of `rows`, the k nearest core regions of other images."""
        most = np.unique(owner[rows], return_counts=True)[1].max()
        found = self.nearest(self.vectors[rows], k + int(most))
        own = owner[found.near] == owner[rows, None]
        found.near[own], found.distance[own] = NOBODY, np.inf
        return Links.best_of(found.near, found.distance, k)

    def updated(self, vectors: Vectors, core: np.ndarray, moved: np.ndarray | None) -> "Space":
        """With another core. `moved` has each old row's new number; None if all have stayed."""
        shard = self.index.base if "index" in self.__dict__ else self.known_shard
        if shard and moved is not None:
            shard = shard.renumbered(moved)
        every = self._found("all_links")
        known_core = every or self._found("core_links") or self.known_core
        known = known_core, every or self.known_all, self.stored
        linked = (each and each.renumbered(moved) for each in known)
        return Space(vectors, core, self.k, self.cells, shard, *linked)

    def latest(self) -> tuple[Linked, Linked | None, Linked | None]:
        """The core's links, the latest that are known of all regions, and the stored ones."""
        return self.core_links, self._found("all_links") or self.known_all, self.stored

    def stale_rows(self) -> np.ndarray:
        """The regions whose `stored` links are wrong or gone."""
        assert self.stored
        stored, links = self.stored, self.all_links.links
        current = np.append(np.where(stored.moved == NOBODY, GONE, stored.moved), NOBODY)
        places = stored.places(len(self.vectors))
        stale = places == NOBODY
        for batch in self._batches(np.flatnonzero(~stale)):
            near = current[stored.links.near[places[batch]]]
            stale[batch] = (near != links.near[batch]).any(axis=1)
        return np.flatnonzero(stale)

    @property
    def _every(self) -> np.ndarray:
        return np.arange(len(self.vectors), dtype=np.int32)

    def _found(self, links: str) -> Linked | None:
        """These links, if they have been asked for."""
        return self.__dict__.get(links)

    def _is_current(self, known: Linked) -> bool:
        return np.array_equal(known.core, self.core) and np.array_equal(known.moved, self._every)

    def _caught_up(self, known: Linked | None, rows: np.ndarray) -> Linked:
        """What a search would give for these rows."""
        if known and self._is_current(known) and np.array_equal(known.rows, rows):
            return known
        links = Links.none(len(rows), self.k)
        unknown = self._carry_over(known, rows, links) if known else np.arange(len(rows))
        for batch in self._batches(unknown):
            links.put(batch, self.nearest(self.vectors[rows[batch]], self.k, rows[batch]))
        return Linked(rows, links, self.core, self._every)

    def _carry_over(self, known: Linked, rows: np.ndarray, links: Links) -> np.ndarray:
        """Fills in the known links, and gives the places of the rows to search for again.

        Those are new, or have lost a link, or have a new core region within their longest.
        """
        stayed = known.core[np.isin(known.moved[known.core], self.core)]
        entrants = np.setdiff1d(self.core, known.moved[stayed], assume_unique=True)
        if len(entrants) > len(stayed):
            return np.arange(len(rows))
        current = np.full(len(known.moved) + 1, GONE, np.int32)
        current[stayed], current[NOBODY] = known.moved[stayed], NOBODY
        places = known.places(len(self.vectors))[rows]
        unknown = places == NOBODY
        for batch in self._batches(np.flatnonzero(~unknown)):
            old = known.links.take(places[batch])
            near = current.take(old.near)
            links.put(batch, Links(near, old.distance))
            unknown[batch] = (near == GONE).any(axis=1)
        if len(entrants):
            many = self.cells and len(entrants) > 2 * len(self.cells.centres)
            index = Index.build(self.vectors, entrants, self.cells if many else None)
            unknown |= index.reaches(rows, links.distance[:, -1])
        return np.flatnonzero(unknown)

    def _batches(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[batch] for batch in slices(len(rows), BATCH_NUMBERS // self.vectors.shape[1])]
