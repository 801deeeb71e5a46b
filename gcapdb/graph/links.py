"""The NEAR links of one modality. They are found when asked for, from those known earlier."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gcapdb.graph.cells import Cells
from gcapdb.graph.search import NOBODY, Index, Links
from gcapdb.graph.vectors import Vectors

BATCH_NUMBERS = 2**23  # in the vectors that are searched for at once
GONE = NOBODY - 1


@dataclass(frozen=True, eq=False)
class Linked:
    """The links that some regions had at some time, in the row numbers of that time."""

    rows: np.ndarray  # ascending
    links: Links
    core: np.ndarray  # the rows that they were found among
    moved: np.ndarray | None = None  # each row's number today, or NOBODY; None if all have stayed

    def renumbered(self, moved: np.ndarray | None) -> "Linked":
        if moved is None:
            return self
        return replace(self, moved=np.append(moved, np.int32(NOBODY))[self.today(None, len(moved))])

    def today(self, rows: np.ndarray | None, count: int = 0) -> np.ndarray:
        """The numbers that these rows have now; or all rows, of which there are `count` now."""
        if self.moved is None:
            return np.arange(count, dtype=np.int32) if rows is None else rows
        return self.moved if rows is None else self.moved[rows]

    def places(self, count: int) -> np.ndarray:
        """For each of today's `count` rows, its place in `links`, or NOBODY."""
        places = np.full(count + 1, NOBODY, np.int32)
        places[self.today(self.rows)] = np.arange(len(self.rows))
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
    known_index: Index | None = None  # of this core, or of an earlier one in the same rows
    known_core: Linked | None = None
    known_all: Linked | None = None
    stored: Linked | None = None  # what the store holds, if that is known

    @cached_property
    def index(self) -> Index:
        if self.known_index is None:
            return Index.build(self.vectors, self.core, self.cells)
        if np.array_equal(self.known_index.members, self.core):
            return self.known_index
        return self.known_index.updated(self.vectors, self.core, None)

    @cached_property
    def core_links(self) -> Linked:
        return self._caught_up(
            self._found("all_links") or self.known_core or self.known_all, self.core
        )

    @cached_property
    def all_links(self) -> Linked:
        known = self.known_all or self._found("core_links") or self.known_core
        return self._caught_up(known, np.arange(len(self.vectors), dtype=np.int32))

    def links_of(self, rows: np.ndarray) -> Links:
        known = self._found("all_links") or self.known_all
        if known and self._is_current(known):
            return known.links.take(rows)
        return self.index.nearest(self.vectors[rows], self.k, rows)

    def foreign_links(self, rows: np.ndarray, owner: np.ndarray, k: int) -> Links:
        """For each of `rows`, the k nearest core regions of other images."""
        most = np.unique(owner[rows], return_counts=True)[1].max()
        found = self.index.nearest(self.vectors[rows], k + int(most))
        own = owner[found.near] == owner[rows, None]
        found.near[own], found.distance[own] = NOBODY, np.inf
        return Links.best_of(found.near, found.distance, k)

    def updated(self, vectors: Vectors, core: np.ndarray, moved: np.ndarray | None) -> "Space":
        """With another core. `moved` has each old row's new number; None if all have stayed."""
        index = self.__dict__.get("index", self.known_index)
        if index and moved is not None:
            index = index.updated(vectors, core, moved)
        every = self._found("all_links")
        known = every or self._found("core_links") or self.known_core, every or self.known_all
        linked = (each and each.renumbered(moved) for each in (*known, self.stored))
        return Space(vectors, core, self.k, self.cells, index, *linked)

    def latest(self) -> tuple[Linked, Linked | None, Linked | None]:
        """The core's links, the latest that are known of all regions, and the stored ones."""
        return self.core_links, self._found("all_links") or self.known_all, self.stored

    def stale_rows(self) -> np.ndarray:
        """The regions whose `stored` links are wrong or gone."""
        assert self.stored
        stored, links = self.stored, self.all_links.links
        today = stored.today(None, len(self.vectors))
        today = np.append(np.where(today == NOBODY, GONE, today), NOBODY)
        places = stored.places(len(self.vectors))
        stale = places == NOBODY
        for batch in self._batches(np.flatnonzero(~stale)):
            near = today[stored.links.near[places[batch]]]
            stale[batch] = (near != links.near[batch]).any(axis=1)
        return np.flatnonzero(stale)

    def _found(self, links: str) -> Linked | None:
        """These links, if they have been asked for."""
        return self.__dict__.get(links)

    def _is_current(self, known: Linked) -> bool:
        return known.moved is None and np.array_equal(known.core, self.core)

    def _caught_up(self, known: Linked | None, rows: np.ndarray) -> Linked:
        """What a search would give for these rows."""
        if known and self._is_current(known) and np.array_equal(known.rows, rows):
            return known
        links, unknown = Links.none(len(rows), self.k), np.ones(len(rows), bool)
        if known and len(known.rows):
            self._carry_over(known, rows, links, unknown)
        for batch in self._batches(np.flatnonzero(unknown)):
            links.put(batch, self.index.nearest(self.vectors[rows[batch]], self.k, rows[batch]))
        return Linked(rows, links, self.core)

    def _carry_over(
        self, known: Linked, rows: np.ndarray, links: Links, unknown: np.ndarray
    ) -> None:
        """Fills in the rows that have lost no link, whose links only entrants can displace."""
        stayed = known.core[np.isin(known.today(known.core), self.core)]
        entrants = np.setdiff1d(self.core, known.today(stayed), assume_unique=True)
        if len(entrants) > len(stayed):
            return
        today = np.full(
            len(self.vectors if known.moved is None else known.moved) + 1, GONE, np.int32
        )
        today[stayed], today[NOBODY] = known.today(stayed), NOBODY
        many = self.cells and len(entrants) > 2 * len(self.cells.centres)
        index = Index.build(self.vectors, entrants, self.cells if many else None)
        places = known.places(len(self.vectors))[rows]
        for batch in self._batches(np.flatnonzero(places != NOBODY)):
            old = known.links.take(places[batch])
            links.put(batch, Links(near := today[old.near], old.distance))
            unknown[batch] = (near == GONE).any(axis=1)
            if len(entrants):
                self._displace(index, rows, batch[~unknown[batch]], links)

    def _displace(self, entrants: Index, rows: np.ndarray, batch: np.ndarray, links: Links) -> None:
        vectors = self.vectors[rows[batch]]
        reached = np.flatnonzero(entrants.reaches(vectors, links.distance[batch, -1]))
        batch = batch[reached]
        old, new = links.take(batch), entrants.nearest(vectors[reached], self.k, rows[batch])
        near, distance = np.hstack([old.near, new.near]), np.hstack([old.distance, new.distance])
        links.put(batch, Links.best_of(near, distance, self.k))

    def _batches(self, rows: np.ndarray) -> list[np.ndarray]:
        size = max(BATCH_NUMBERS // self.vectors.shape[1], 1)
        return [rows[start : start + size] for start in range(0, len(rows), size)]
