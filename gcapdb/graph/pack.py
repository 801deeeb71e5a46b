"""Members' vectors side by side, and the search among them.

Matrix products propose candidates. Their distances are then worked out again pair by pair, because
a product's rounding depends on the shape of the batch, and links must not depend on how images were
batched.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gcapdb.batches import slices
from gcapdb.blas import one_thread
from gcapdb.graph.cells import Cells
from gcapdb.graph.labels import ranges
from gcapdb.graph.neighbours import NOBODY, Links
from gcapdb.graph.scan import Candidates, closest, least, scan, scan_cells, squared_norms
from gcapdb.graph.tree import Tree
from gcapdb.graph.vectors import Vectors

SPARE = 3  # candidates beyond k, which settle most near-ties in one pass
BATCH_NUMBERS = 2**20  # candidates that are held at once
ROUNDING = 1e-5  # bounds a product's float32 error, relative to the squared norms
LEAST_CELL = 4  # members for each cell, below which cells are not used


@dataclass(frozen=True, eq=False)
class Pack:
    """Members' vectors side by side, cell by cell. Identical members share one."""

    packed: np.ndarray
    norms: np.ndarray  # squared
    bounds: np.ndarray  # cell n has the vectors from bounds[n] up to bounds[n + 1]
    starts: np.ndarray  # vector n has the members from starts[n] up to starts[n + 1] in `order`
    order: np.ndarray  # places in `rows`, ascending for each vector
    rows: np.ndarray  # ascending, but for NOBODY in the place of a row that went
    leavers: np.ndarray  # the places in `rows` that are members no more
    cells: Cells | None

    @classmethod
    def build(cls, vectors: Vectors, members: np.ndarray, cells: Cells | None) -> "Pack":
        values = np.ascontiguousarray(vectors[members], np.float32)
        firsts, copy_of = _distinct(values)
        bounds = np.array([0, len(firsts)])
        if cells and len(firsts) >= LEAST_CELL * len(cells.centres):
            with one_thread():
                cell_of = cells.assign(values)[firsts]
            by_cell = np.argsort(cell_of, kind="stable")
            firsts, copy_of = firsts[by_cell], np.argsort(by_cell)[copy_of]
            bounds = _offsets(cell_of, len(cells.centres))
        packed, starts = values[firsts], _offsets(copy_of, len(firsts))
        order, rows = np.argsort(copy_of, kind="stable").astype(np.int32), members.astype(np.int32)
        leavers = np.zeros(0, np.intp)
        return cls(packed, squared_norms(packed), bounds, starts, order, rows, leavers, cells)

    @cached_property
    def tree(self) -> Tree | None:
        with one_thread():
            return Tree.build(self.packed)

    def reaches(self, queries: np.ndarray, radius: np.ndarray) -> np.ndarray:
        own = squared_norms(queries)
        return least(queries, self.packed, self.live_norms) + own < _rough_limit(own, radius)

    def measured(self, queries: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The distances to these vectors, each worked out alone."""
        distance, packed = np.full(near.shape, np.inf, np.float32), np.asarray(self.packed)
        asking = np.flatnonzero(near[:, 0] != NOBODY)
        step = 2**16 // (near.shape[1] * queries.shape[1])  # so that the gaps stay in the cache
        for batch in slices(len(asking), step):
            some = asking[batch]
            gaps = packed.take(near[some], axis=0)
            gaps -= queries[some, None]
            distance[some] = np.sqrt(np.square(gaps, out=gaps).sum(axis=2))
        distance[near == NOBODY] = np.inf
        return distance

    def links(self, near: np.ndarray, distance: np.ndarray, k: int) -> Links:
        """The k nearest members that have these vectors."""
        missing, first = near == NOBODY, self.starts.take(near)
        rows = np.where(missing, NOBODY, self.rows.take(self.order.take(first, mode="clip")))
        links = Links.none(len(near), k).merged(Links(rows, distance))
        shared = np.flatnonzero((self.starts.take(near + 1) - first > 1).any(axis=1))
        for batch in slices(len(shared), BATCH_NUMBERS // (k * near.shape[1])):
            some = shared[batch]
            links.put(some, self._links_to_copies(near[some], distance[some], k))
        return links

    def _links_to_copies(self, near: np.ndarray, distance: np.ndarray, k: int) -> Links:
        """Of the members that share a vector, only the first k can be chosen."""
        places, by_distance = self._live_places, np.argsort(distance)
        near = np.take_along_axis(near, by_distance, 1)
        distance = np.take_along_axis(distance, by_distance, 1)
        first = np.searchsorted(places, self.starts.take(near))
        counts = np.clip(np.searchsorted(places, self.starts.take(near + 1)) - first, 0, k)
        enough = np.where(counts.cumsum(axis=1) >= k, distance, np.inf).min(axis=1)
        counts[distance > enough[:, None]] = 0
        totals = counts.sum(axis=1)
        links = Links.none(len(near), max(k, totals.max()))
        filled = np.arange(links.near.shape[1]) < totals[:, None]
        chosen = ranges(first.ravel(), counts.ravel())
        links.near[filled] = self.rows.take(self.order.take(places[chosen]))
        links.distance[filled] = np.repeat(distance.ravel(), counts.ravel())
        return Links.best_of(links.near, links.distance, k)

    @cached_property
    def _live_places(self) -> np.ndarray:
        return np.flatnonzero(self._present)

    @cached_property
    def _present(self) -> np.ndarray:
        """For each place in `order`, whether its row is still a member."""
        present = np.ones(len(self.rows), bool)
        present[self.leavers] = False
        return present.take(self.order)

    @cached_property
    def live_norms(self) -> np.ndarray:
        """Infinite for the vectors whose rows have all left."""
        if not len(self.leavers):
            return np.asarray(self.norms)
        places = np.flatnonzero(~self._present).astype(self.starts.dtype)
        owners = np.searchsorted(self.starts, places, "right") - 1
        touched, left = np.unique(owners, return_counts=True)
        norms = np.array(self.norms)
        norms[touched[left == self.starts[touched + 1] - self.starts[touched]]] = np.inf
        return norms


@dataclass(frozen=True, eq=False)
class PackSearch:
    """A pack, and the way to read it that suits the size of the job. Each gives the same links."""

    pack: Pack
    compiled: bool
    tree: Tree | None

    def nearest(self, queries: np.ndarray, k: int, radius: np.ndarray) -> Links:
        """The k nearest, of which those beyond the radius may be missing."""
        if not len(self.pack.rows):
            return Links.none(len(queries), k)
        probes = self.pack.cells.probes_for(k) if self.pack.cells else None
        return self._widening(queries, k, radius, k + SPARE, probes)

    def _candidates(
        self, queries: np.ndarray, width: int, limit: np.ndarray, probes: int | None
    ) -> Candidates:
        pack, compiled = self.pack, self.compiled
        if self.tree:
            return self.tree.scan(queries, pack.live_norms, width, limit)
        job = queries, pack.packed, pack.live_norms, width, limit
        if pack.cells and probes and not self._reads_all(probes):
            probed = closest(queries, pack.cells.centres, probes, compiled=compiled)
            return scan_cells(*job, pack.bounds, probed, compiled=compiled)
        return scan(*job, compiled=compiled)

    def _reads_all(self, probes: int | None) -> bool:
        """Whether to ignore the cells: reading half of them takes as long as one scan of all."""
        return probes is None or 2 * probes >= len(self.pack.bounds) - 1

    def _widening(
        self, queries: np.ndarray, k: int, radius: np.ndarray, width: int, probes: int | None
    ) -> Links:
        width, norms = min(width, len(self.pack.packed)), squared_norms(queries)
        found = self._candidates(queries, width, _rough_limit(norms, radius), probes)
        links = self.pack.links(found.near, self.pack.measured(queries, found.near), k)
        last = links.distance[:, -1]
        if probes and not self._reads_all(probes):
            unsure, probes = np.isinf(last), 4 * probes  # its cells held too few
        elif width < len(self.pack.packed):
            # A vector beyond the candidates could be as near as the last one chosen.
            unsure = found.squares[:, -1] < _rough_limit(norms, last)
            width *= 4
        else:
            return links
        if len(rows := np.flatnonzero(unsure)):
            firsts, copy_of = _distinct(queries[rows])
            wider, reach = Links.none(len(firsts), k), np.zeros(len(firsts))
            np.maximum.at(reach, copy_of, np.minimum(radius, last)[rows])
            for batch in slices(len(firsts), BATCH_NUMBERS // width):
                some = queries[rows[firsts[batch]]]
                wider.put(batch, self._widening(some, k, reach[batch], width, probes))
            links.put(rows, wider.take(copy_of))
        return links


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row with each vector, and for every row, which of those it equals."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    factors = np.cumprod(np.full(bits.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    hashes = np.einsum("ij,j->i", bits, factors)
    order = np.argsort(hashes, kind="stable")
    fresh = np.ones(len(order), bool)
    alike = np.flatnonzero(np.diff(hashes[order]) == 0)
    fresh[alike + 1] = (bits[order[alike]] != bits[order[alike + 1]]).any(axis=1)
    copy_of = np.empty(len(order), np.intp)
    copy_of[order] = np.cumsum(fresh) - 1
    return order[fresh], copy_of


def _offsets(groups: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))]).astype(np.int32)


def _rough_limit(norms: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The squared radius, widened by a product's rounding for queries of these squared norms."""
    limit = np.square(radius, dtype=np.float64)
    return limit + ROUNDING * (2 * norms + limit) + np.finfo(np.float32).tiny
