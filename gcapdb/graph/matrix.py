"""The core as a weighted sparse matrix, and queries as attachments to it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.neighbours import NOBODY, Links
from gcapdb.graph.power import degrees, padded
from gcapdb.images import BLOB
from gcapdb.settings import Modality, Settings

# scipy merges unsorted rows through arrays over all nodes. Past this many, those no longer fit the
# processor's cache, and sorting the rows first is faster.
CACHED_NODES = 300_000


@dataclass(frozen=True, eq=False)
class Attachment:
    """Images outside the core: each has a node, tied to its regions, which link into the core."""

    images: int
    owner: np.ndarray  # each region's image, ascending
    number: np.ndarray  # its number within that image
    weight: np.ndarray  # of the edge between the two
    links: sparse.csr_array  # regions × core nodes

    def select(self, images: np.ndarray) -> "Attachment":
        """The images at these ascending positions."""
        rows = np.flatnonzero(np.isin(self.owner, images))
        owner = np.searchsorted(images, self.owner[rows])
        return Attachment(
            len(images), owner, self.number[rows], self.weight[rows], self.links[rows]
        )

    def joined(self, other: "Attachment") -> "Attachment":
        return Attachment(
            self.images + other.images,
            np.concatenate([self.owner, other.owner + self.images]),
            np.concatenate([self.number, other.number]),
            np.concatenate([self.weight, other.weight]),
            sparse.vstack([self.links, other.links], format="csr"),
        )

    @cached_property
    def to_regions(self) -> sparse.csr_array:
        """Images × regions."""
        regions = len(self.owner)
        return sparse.csr_array(
            (self.weight, (self.owner, np.arange(regions))), (self.images, regions)
        )

    def edges(self, dtype: np.dtype) -> sparse.coo_array:
        """Both ways, among the core's nodes, then these images, then their regions."""
        core, links = self.links.shape[1], self.links.tocoo()
        first, regions = core + self.images, np.arange(len(self.owner))
        ours = (first + np.concatenate([links.row, regions])).astype(np.int32)
        theirs = np.concatenate([links.col, core + self.owner]).astype(np.int32)
        weights = np.tile(np.concatenate([links.data, self.weight]), 2).astype(dtype)
        size = first + len(regions)
        return sparse.coo_array((weights, (np.r_[ours, theirs], np.r_[theirs, ours])), (size, size))

    def onto(self, core: sparse.csr_array) -> sparse.csr_array:
        """The whole graph: the core's weights and these edges."""
        edges = self.edges(core.dtype)
        return padded(core, edges.shape) + edges.tocsr()


@dataclass(frozen=True, eq=False)
class Nodes:
    """From the rows of a layer to their nodes, or to NOBODY outside the core."""

    base: np.ndarray  # for each row, and last for NOBODY
    late_rows: np.ndarray  # ascending; those that came after `base` was made
    late_nodes: np.ndarray

    def __getitem__(self, rows: np.ndarray | int) -> np.ndarray:
        if not len(self.late_rows):
            return self.base[rows]
        at = np.searchsorted(self.late_rows, rows).clip(max=len(self.late_rows) - 1)
        return np.where(self.late_rows[at] == rows, self.late_nodes[at], self.base[rows])

    def plus(self, rows: np.ndarray, nodes: np.ndarray) -> "Nodes":
        at = np.searchsorted(self.late_rows, rows)
        late_rows = np.insert(self.late_rows, at, rows)
        return Nodes(self.base, late_rows, np.insert(self.late_nodes, at, nodes))


class Matrix:
    """The core's symmetric weights: a `base`, and a `delta` for the tags given since.

    The base's nodes are the terms, images, regions by modality, facets' values, and blobs.
    """

    def __init__(self, corpus: Corpus, links: Mapping[str, Links], settings: Settings) -> None:
        """`links` are those of the core's regions."""
        self.corpus, self.settings = corpus, settings
        self.terms = self.size = len(corpus.terms)
        self.images = corpus.core_images  # in the order of their nodes
        self.image_node = self._numbered(len(corpus), self.images)
        none = np.zeros(0, np.int32)
        self.region_node = {
            modality: Nodes(self._numbered(len(corpus.layers[modality]) + 1, rows), none, none)
            for modality, rows in corpus.core_rows.items()
        }
        self.facet_weight = _facet_weights(corpus, settings)
        self.facet_node = self._numbered(len(self.facet_weight), np.flatnonzero(self.facet_weight))
        tokens = corpus.layers.get(BLOB)
        self.blobs = np.unique(tokens.values[corpus.core_rows[BLOB]] if tokens else [])
        self._new_nodes(len(self.blobs))
        self.tags = corpus.learned_tags[self.images]
        self.base = self._assemble(links)
        self.delta: sparse.csr_array | None = None
        self.degree = degrees(self.base)
        self._to_images = self._edges_to_images(self.images, 0)

    def extended(
        self, corpus: Corpus, links_of: Callable[[str, np.ndarray], Links]
    ) -> "Matrix | None":
        """With the tags of `corpus`, by a delta alone. None if it takes more than that.

        A newly tagged image links to the core, but displaces none of the links that are there.
        """
        facet_weight = _facet_weights(corpus, self.settings)
        if not self._only_grows_to(corpus, facet_weight):
            return None
        new = copy.copy(self)
        # The copy must not keep the values of cached properties.
        new.__dict__ = {key: x for key, x in vars(self).items() if not hasattr(Matrix, key)}
        new.corpus, new.facet_weight = corpus, facet_weight
        entrants = corpus.core_images[self.image_node[corpus.core_images] == NOBODY]
        new.images, new.image_node = np.append(self.images, entrants), self.image_node.copy()
        new.image_node[entrants] = new._new_nodes(len(entrants))
        rows = {name: layer.rows_of(entrants) for name, layer in corpus.layers.items()}
        new.region_node = {
            name: self.region_node[name].plus(its, new._new_nodes(len(its)))
            for name, its in rows.items()
        }
        values = np.flatnonzero(facet_weight != self.facet_weight)
        new.facet_node = self.facet_node.copy()
        new.facet_node[values] = new._new_nodes(len(values))

        new.tags = corpus.learned_tags[new.images]
        tags = (new.tags - padded(self.tags, new.tags.shape)).tocoo()
        to_entrants = new._edges_to_images(entrants, len(self.images))
        new._to_images = padded(self._to_images, to_entrants.shape) + to_entrants
        nodes, added = new.image_node[new.images], to_entrants.tocoo()
        edges = [(nodes[tags.row], tags.col, tags.data), (added.row, nodes[added.col], added.data)]
        for name, its in rows.items():
            if len(its):
                edges.append(new._near_edges(name, its, links_of(name, its)))
        one, other, weights = map(np.concatenate, zip(*edges))
        places = np.r_[one, other].astype(np.int32), np.r_[other, one].astype(np.int32)
        delta = sparse.coo_array((np.tile(weights, 2), places), (new.size, new.size), np.float32)
        new.degree = np.pad(self.degree, (0, new.size - self.size)) + degrees(delta)
        new.delta = delta.tocsr()
        if self.delta is not None:
            new.delta += padded(self.delta, delta.shape)
        return new

    @cached_property
    def weights(self) -> sparse.csr_array:
        return self.base if self.delta is None else padded(self.base, self.delta.shape) + self.delta

    @cached_property
    def onward(self) -> np.ndarray:
        """For each node, the part of a walk there that goes on along an edge of weight one."""
        return (1 - self.settings.restart) / self.degree

    @cached_property
    def passing(self) -> np.ndarray:
        """For a region or facet, the part of a walk there that reaches each term of its images."""
        return self.onward * (self._to_images @ self.onward[self.image_node[self.images]])

    @cached_property
    def between_terms(self) -> sparse.csr_array:
        """Terms × terms: a walk's step from each column's term, through an image, to each row's."""
        through = self.tags.T @ _rows_times(self.tags, self.onward[self.image_node[self.images]])
        loops = sparse.diags_array(_without_edges(self.corpus).astype(np.float32))
        return (through + loops).multiply(self.onward[: self.terms]).tocsr()

    def votes(self, query: Attachment) -> np.ndarray:
        """Images × terms: the share of the tagged images reached in one link that have the term."""
        outflow = query.to_regions @ _rows_times(
            query.links, 1 / (query.weight + query.links.sum(axis=1))
        )
        outflow.data *= self.onward[outflow.indices]
        reached = outflow.astype(np.float32) @ self._to_images
        reached.data *= self.onward[self.image_node[self.images[reached.indices]]]
        return (reached @ self.tags).toarray() / np.maximum(reached.sum(axis=1), 1e-30)[:, None]

    def links(self, modality: str, layer: Layer, links: Links | None) -> sparse.csr_array:
        """Regions × nodes: the edges of a query's regions, weighed as the core's are."""
        return self._rows(*self._reach(modality, layer.values[:], links))

    def shared_out(self, modality: str, links: Links, shares: np.ndarray) -> sparse.csr_array:
        """Regions × nodes: edges by which the linked images' terms get these shares of a walk.

        A region with many edges passes less on to its image, so its link is the heavier.
        """
        nodes = self.region_node[modality][links.near]
        passing = np.append(self.passing, 1)[nodes]
        return self._rows(nodes, (shares / passing).astype(np.float32))

    def attach(self, queries: Corpus, edges: Mapping[str, sparse.csr_array]) -> Attachment:
        """The queries, whose regions have these edges. Regions that have none are left out."""
        none = np.zeros(0, np.int32)
        parts = [(none, none, none, sparse.csr_array((0, self.size), dtype=np.float32))]
        for modality, rows in edges.items():
            layer = queries.layers[modality]
            weight = np.full(len(layer), self.settings.modality(modality).weight)
            parts.append((layer.owner, layer.number, weight, rows))
        owner, number, weight = (np.concatenate([part[n] for part in parts]) for n in range(3))
        stacked = sparse.vstack([part[3] for part in parts], format="csr")
        order = np.lexsort((number, owner))
        order = order[np.diff(stacked.indptr)[order] > 0]
        return Attachment(len(queries), owner[order], number[order], weight[order], stacked[order])

    def blob_nodes(self, tokens: np.ndarray) -> np.ndarray:
        """NOBODY for a token that no tagged image has."""
        at = np.searchsorted(self.blobs, tokens.astype(str)) if len(self.blobs) else 0
        return np.where(np.isin(tokens, self.blobs), self.size - len(self.blobs) + at, NOBODY)

    def _new_nodes(self, count: int) -> np.ndarray:
        self.size += count
        return np.arange(self.size - count, self.size, dtype=np.int32)

    def _numbered(self, count: int, rows: np.ndarray) -> np.ndarray:
        nodes = np.full(count, NOBODY, np.int32)
        nodes[rows] = self._new_nodes(len(rows))
        return nodes

    def _only_grows_to(self, corpus: Corpus, facet_weight: np.ndarray) -> bool:
        """Whether every node stays, and the new ones are few."""
        old = self.corpus
        return (
            corpus.details is old.details
            and BLOB not in corpus.layers
            and (corpus.terms, corpus.vocabulary) == (old.terms, old.vocabulary)
            and np.array_equal(_without_edges(corpus), _without_edges(self.corpus))
            and bool(corpus.core[self.images].all())
            and len(corpus.core_images) - len(self.images) + self.size < 1.1 * self.base.shape[0]
            and not any(
                old.core[old.facets.having(old.facets.values[value])].any()
                for value in np.flatnonzero(facet_weight != self.facet_weight)
            )
        )

    def _edges_to_images(self, images: np.ndarray, first: int) -> sparse.csr_array:
        """Nodes × the core's images: the edges from regions and facets to the last `images`."""
        members = self.corpus.facets.take(images).members.tocoo()
        live = self.facet_weight[members.col] > 0 if len(self.facet_weight) else members.col < 0
        values = members.col[live]
        parts = [(self.facet_node[values], members.row[live], self.facet_weight[values])]
        for modality, layer in self.corpus.layers.items():
            rows = layer.rows_of(images)
            weight = np.full(len(rows), self.settings.modality(modality).weight, np.float32)
            owners = np.searchsorted(images, layer.owner[rows])
            parts.append((self.region_node[modality][rows], owners, weight))
        nodes, owners, weights = map(np.concatenate, zip(*parts))
        places = nodes.astype(np.int32), (first + owners).astype(np.int32)
        return sparse.csr_array((weights, places), (self.size, first + len(images)))

    def _near_edges(
        self, modality: str, rows: np.ndarray, links: Links
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The two ends and the weight of these regions' links, with each pair of ends once."""
        reached = self._rows(*self._reach(modality, rows, links)).tocoo()
        order = np.argsort(-reached.data, kind="stable")  # as in the base, the larger weight counts
        starts = self.region_node[modality][rows][reached.row]
        ends = np.sort([starts, reached.col], axis=0)[:, order]
        firsts = np.unique(ends[0].astype(np.int64) << 32 | ends[1], return_index=True)[1]
        return ends[0, firsts], ends[1, firsts], reached.data[order[firsts]]

    def _assemble(self, links: Mapping[str, Links]) -> sparse.csr_array:
        corpus, loops = self.corpus, _without_edges(self.corpus)[:, None].astype(np.float32)
        blocks = [
            self._rows(np.arange(self.terms)[:, None], loops),
            padded(self.tags, (len(self.images), self.size)),
        ]
        for modality, layer in corpus.layers.items():
            rows = corpus.core_rows[modality]
            if modality == BLOB:
                nodes, weights = self._reach(modality, layer.values[rows], None)
            else:
                nodes, weights = self._reach(modality, rows, links[modality])
            weight = np.full(len(rows), self.settings.modality(modality).weight, np.float32)
            nodes = np.column_stack([self.image_node[layer.owner[rows]], nodes])
            blocks.append(self._rows(nodes, np.column_stack([weight, weights])))
        if (live := np.flatnonzero(self.facet_weight)).size:
            members = corpus.facets.members[self.images][:, live]
            edges = sparse.csr_array(members.multiply(self.facet_weight[live]).T)
            entries = edges.data, edges.indices + self.terms, edges.indptr
            blocks.append(sparse.csr_array(entries, (len(live), self.size)))
        blocks.append(sparse.csr_array((len(self.blobs), self.size), dtype=np.float32))
        directed = sparse.vstack(blocks, format="csr")
        if self.size > CACHED_NODES:
            directed.sort_indices()
        # Two regions that choose each other share one edge, with the larger weight.
        return directed.maximum(directed.T.tocsr())

    def _reach(
        self, modality: str, values: np.ndarray, links: Links | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that each region leads to, and the weights of those edges."""
        if links is None:
            nodes = self.blob_nodes(values)[:, None]
            return nodes, np.ones(nodes.shape, np.float32)
        nodes = self.region_node[modality][links.near]
        return nodes, link_weights(links, self.settings.modality(modality))

    def _rows(self, nodes: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        real = (nodes != NOBODY) & (weights > 0)
        indptr = np.concatenate([[0], np.cumsum(real.sum(axis=1))]).astype(np.int32)
        entries = (weights[real], nodes[real].astype(np.int32, copy=False), indptr)
        return sparse.csr_array(entries, (len(nodes), self.size))


def _without_edges(corpus: Corpus) -> np.ndarray:
    """Which terms have no edge to an image. Each gets a loop, so that every node has a degree."""
    return ~corpus.learned | (corpus.frequency == 0)


def _facet_weights(corpus: Corpus, settings: Settings) -> np.ndarray:
    """A value that no tagged image has says nothing, and nor does one that most of them have."""
    if not (settings.facet_weight or settings.facets):
        return np.zeros(0, np.float32)
    tagged = corpus.facets.take(corpus.core_images).counts
    informative = (tagged > 0) & (2 * tagged <= len(corpus.core_images))
    weights = [settings.facets.get(name, settings.facet_weight) for name, _ in corpus.facets.values]
    return np.array(weights, np.float32) * informative


def _rows_times(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def link_weights(links: Links, modality: Modality) -> np.ndarray:
    """`link_weight · exp(-sharpness · (d² - d₁²))`, d₁ being the distance to the nearest."""
    squares = np.square(np.where(links.near == NOBODY, 0, links.distance))
    excess = np.maximum(squares - squares[:, :1], 0)
    return np.float32(modality.link_weight) * np.exp(np.float32(-modality.sharpness) * excess)
