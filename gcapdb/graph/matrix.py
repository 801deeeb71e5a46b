"""The core as a weighted sparse matrix, and queries as attachments to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.power import degrees
from gcapdb.graph.search import NOBODY, Links
from gcapdb.images import BLOB
from gcapdb.settings import Modality, Settings

# scipy merges unsorted rows through arrays over all nodes. Past so many, those no longer fit the
# processor's cache, and sorting the rows first is faster.
CACHED_NODES = 300_000


@dataclass(frozen=True, eq=False)
class Attachment:
    """Images outside the core: each has a node, tied to its regions, which link into the core."""

    images: int
    owner: np.ndarray  # each region's image, ascending
    number: np.ndarray  # its number within that image
    hold: np.ndarray  # the weight of the edge between the two
    links: sparse.csr_array  # regions × core nodes

    def select(self, images: np.ndarray) -> "Attachment":
        """The images at these ascending positions."""
        rows = np.flatnonzero(np.isin(self.owner, images))
        owner = np.searchsorted(images, self.owner[rows])
        return Attachment(len(images), owner, self.number[rows], self.hold[rows], self.links[rows])

    def joined(self, other: "Attachment") -> "Attachment":
        return Attachment(
            self.images + other.images,
            np.concatenate([self.owner, other.owner + self.images]),
            np.concatenate([self.number, other.number]),
            np.concatenate([self.hold, other.hold]),
            sparse.vstack([self.links, other.links], format="csr"),
        )

    @cached_property
    def holds(self) -> sparse.csr_array:
        """Images × regions."""
        regions = len(self.owner)
        return sparse.csr_array(
            (self.hold, (self.owner, np.arange(regions))), (self.images, regions)
        )

    def edges(self, dtype: np.dtype) -> sparse.coo_array:
        """Both ways, among the core's nodes, then these images, then their regions."""
        core, links = self.links.shape[1], self.links.tocoo()
        first, regions = core + self.images, np.arange(len(self.owner))
        ours = (first + np.concatenate([links.row, regions])).astype(np.int32)
        theirs = np.concatenate([links.col, core + self.owner]).astype(np.int32)
        weights = np.tile(np.concatenate([links.data, self.hold]), 2).astype(dtype)
        size = first + len(regions)
        return sparse.coo_array((weights, (np.r_[ours, theirs], np.r_[theirs, ours])), (size, size))

    def onto(self, core: sparse.csr_array) -> sparse.csr_array:
        """The whole graph: the core's weights and these edges."""
        edges = self.edges(core.dtype)
        indptr = np.pad(core.indptr, (0, edges.shape[0] - core.shape[0]), mode="edge")
        return sparse.csr_array((core.data, core.indices, indptr), edges.shape) + edges.tocsr()


class Matrix:
    """The core's symmetric weights.

    Nodes are the terms, images, regions by modality, facets' values, and blobs.
    """

    def __init__(self, corpus: Corpus, links: Mapping[str, Links], settings: Settings) -> None:
        self.settings = settings
        self.terms = self.size = len(corpus.terms)
        # From a row of the corpus to its node, or NOBODY outside the core.
        self.image_node = self._number(corpus.core)
        self.region_node = {
            modality: self._number(corpus.core[layer.owner])
            for modality, layer in corpus.layers.items()
        }
        self.facet_weight = _facet_weights(corpus, settings)
        self.facet_node = self._number(self.facet_weight > 0)
        tokens = corpus.layers.get(BLOB)
        self.blobs = np.unique(tokens.values[corpus.core[tokens.owner]] if tokens else [])
        self.blob_node = self._number(np.ones(len(self.blobs), bool))
        self.weights = self._assemble(corpus, links)
        self.degree = degrees(self.weights)
        self._images = slice(self.terms, self.terms + np.count_nonzero(corpus.core))

    @cached_property
    def to_images(self) -> sparse.csr_array:
        """Regions and facets × core images: the part of a walk there that goes on, in two steps,
        through that image to each of its terms."""
        onward = (1 - self.settings.restart) / self.degree
        steps = (
            self.weights[self._images].T.multiply(onward[:, None]).multiply(onward[self._images])
        )
        kept = np.arange(self.size) >= self._images.stop
        return sparse.csr_array(steps.multiply(kept[:, None]))

    @cached_property
    def passing(self) -> np.ndarray:
        return self.to_images.sum(axis=1)

    def votes(self, query: Attachment) -> np.ndarray:
        """Images × terms: the share of the tagged images reached in one link that have the term."""
        outflow = query.holds @ query.links.multiply(
            1 / (query.hold + query.links.sum(axis=1))[:, None]
        )
        reached = outflow @ self.to_images
        votes = (reached @ self.weights[self._images][:, : self.terms]).toarray()
        return votes / np.maximum(reached.sum(axis=1), 1e-30)[:, None]

    def links(self, modality: str, layer: Layer, links: Links | None) -> sparse.csr_array:
        """Regions × nodes: the edges of a query's regions, weighed as the core's are."""
        return self._rows(*self._reach(modality, layer.values, links))

    def shared_out(self, modality: str, links: Links, shares: np.ndarray) -> sparse.csr_array:
        """Regions × nodes: edges by which the linked images' terms get these shares of a walk.

        A region with many edges passes less on to its image, so its link is the heavier.
        """
        nodes = np.append(self.region_node[modality], np.int32(NOBODY))[links.near]
        passing = np.append(self.passing, 1)[nodes]
        return self._rows(nodes, (shares / passing).astype(np.float32))

    def attach(self, queries: Corpus, edges: Mapping[str, sparse.csr_array]) -> Attachment:
        """The queries, whose regions have these edges. Regions that have none are left out."""
        none = np.zeros(0, np.int32)
        parts = [(none, none, none, sparse.csr_array((0, self.size), dtype=np.float32))]
        for modality, rows in edges.items():
            layer = queries.layers[modality]
            hold = np.full(len(layer), self.settings.modality(modality).weight)
            parts.append((layer.owner, layer.number, hold, rows))
        owner, number, hold = (np.concatenate([part[n] for part in parts]) for n in range(3))
        stacked = sparse.vstack([part[3] for part in parts], format="csr")
        order = np.lexsort((number, owner))
        order = order[np.diff(stacked.indptr)[order] > 0]
        return Attachment(len(queries), owner[order], number[order], hold[order], stacked[order])

    def _number(self, present: np.ndarray) -> np.ndarray:
        nodes = np.where(present, self.size + np.cumsum(present) - 1, NOBODY).astype(np.int32)
        self.size += int(present.sum())
        return nodes

    def _assemble(self, corpus: Corpus, links: Mapping[str, Links]) -> sparse.csr_array:
        tags = corpus.learned_tags[np.flatnonzero(corpus.core)]
        blocks = [
            # A term that no image teaches keeps a loop, so that every node has a degree.
            self._rows(
                np.arange(self.terms)[:, None], (tags.sum(axis=0) == 0)[:, None].astype(np.float32)
            ),
            sparse.csr_array((tags.data, tags.indices, tags.indptr), (tags.shape[0], self.size)),
        ]
        for modality, layer in corpus.layers.items():
            rows = np.flatnonzero(corpus.core[layer.owner])
            if modality == BLOB:
                nodes, weights = self._reach(modality, layer.values[rows], None)
            else:
                nodes, weights = self._reach(modality, rows, links[modality].take(rows))
            hold = np.full(len(rows), self.settings.modality(modality).weight, np.float32)
            nodes = np.column_stack([self.image_node[layer.owner[rows]], nodes])
            blocks.append(self._rows(nodes, np.column_stack([hold, weights])))
        if (live := np.flatnonzero(self.facet_weight)).size:
            members = corpus.facets.members[np.flatnonzero(corpus.core)][:, live]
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
            at = np.searchsorted(self.blobs, values.astype(str)) if len(self.blobs) else 0
            known = np.isin(values, self.blobs)
            nodes = np.where(known, self.size - len(self.blobs) + at, NOBODY)[:, None]
            return nodes, np.ones(nodes.shape, np.float32)
        nodes = np.append(self.region_node[modality], np.int32(NOBODY))[links.near]
        return nodes, link_weights(links, self.settings.modality(modality))

    def _rows(self, nodes: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        real = (nodes != NOBODY) & (weights > 0)
        indptr = np.concatenate([[0], np.cumsum(real.sum(axis=1))]).astype(np.int32)
        entries = (weights[real], nodes[real].astype(np.int32, copy=False), indptr)
        return sparse.csr_array(entries, (len(nodes), self.size))


def _facet_weights(corpus: Corpus, settings: Settings) -> np.ndarray:
    """A value that no tagged image has says nothing, and nor does one that most of them have."""
    if not (settings.facet_weight or settings.facets):
        return np.zeros(0, np.float32)
    tagged = corpus.core @ corpus.facets.members
    weights = [
        settings.facets.get(facet, settings.facet_weight) for facet, _ in corpus.facets.values
    ]
    return np.array(weights, np.float32) * ((tagged > 0) & (2 * tagged <= corpus.core.sum()))


def link_weights(links: Links, modality: Modality) -> np.ndarray:
    """`link_weight · exp(-sharpness · (d² - d₁²))`, d₁ being the distance to the nearest."""
    squares = np.square(np.where(links.near == NOBODY, 0, links.distance))
    excess = np.maximum(squares - squares[:, :1], 0)
    return np.float32(modality.link_weight) * np.exp(np.float32(-modality.sharpness) * excess)
