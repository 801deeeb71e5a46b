"""The core as a weighted sparse matrix, and queries as attachments to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.power import degrees, padded
from gcapdb.images import BLOB
from gcapdb.settings import Modality, Settings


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
        own = np.flatnonzero(np.isin(self.owner, images))
        owner = np.searchsorted(images, self.owner[own])
        return Attachment(len(images), owner, self.number[own], self.weight[own], self.links[own])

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
        places = self.owner, np.arange(len(self.owner))
        return sparse.csr_array((self.weight, places), (self.images, len(self.owner)))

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


class Matrix:
    """The core's symmetric weights.

    Its nodes are the terms, images, regions by modality, and blobs.
    """

    def __init__(self, corpus: Corpus, links: Mapping[str, Links], settings: Settings) -> None:
        """`links` are those of the core's regions."""
        self.corpus, self.settings = corpus, settings
        self.terms = self.size = len(corpus.terms)
        self.images = corpus.core_images  # in the order of their nodes
        self.image_node = self._numbered(len(corpus), self.images)
        self.region_node = {  # with a last place, so that the node of NOBODY is NOBODY
            modality: self._numbered(len(corpus.layers[modality]) + 1, rows)
            for modality, rows in corpus.core_rows.items()
        }
        tokens = corpus.layers.get(BLOB)
        self.blobs = np.unique(tokens.values[corpus.core_rows[BLOB]] if tokens else [])
        self.size += len(self.blobs)
        self.tags = corpus.learned_tags[self.images]
        self.weights = self._assemble(links)
        self.degree = degrees(self.weights)

    @cached_property
    def onward(self) -> np.ndarray:
        """For each node, the part of a walk there that goes on along an edge of weight one."""
        return (1 - self.settings.restart) / self.degree

    @cached_property
    def passing(self) -> np.ndarray:
        """For a region, the part of a walk there that reaches each term of its images."""
        return self.onward * (self._to_images @ self.onward[self.image_node[self.images]])

    def votes(self, query: Attachment) -> np.ndarray:
        """Images × terms: the share of the tagged images reached in one link that have the term."""
        reached = self.reached(query)
        return (reached @ self.tags).toarray() / np.maximum(reached.sum(axis=1), 1e-30)[:, None]

    def reached(self, query: Attachment) -> sparse.csr_array:
        """Images × the core's images: the part of a walk that gets there in one link."""
        degree = query.weight + query.links.sum(axis=1)
        outflow = query.to_regions @ (query.links * (1 / degree)[:, None])
        outflow.data *= self.onward[outflow.indices]
        reached = outflow.astype(np.float32) @ self._to_images
        reached.data *= self.onward[self.image_node[self.images[reached.indices]]]
        return reached

    def links(self, modality: str, ends: Links | np.ndarray) -> sparse.csr_array:
        """Regions × nodes: the edges of a query's regions, weighed as the core's are."""
        return self._rows(*self._reach(modality, ends))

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

    def _numbered(self, count: int, rows: np.ndarray) -> np.ndarray:
        nodes = np.full(count, NOBODY, np.int32)
        nodes[rows] = self.size + np.arange(len(rows))
        self.size += len(rows)
        return nodes

    @cached_property
    def _to_images(self) -> sparse.csr_array:
        """Nodes × the core's images: the edges from regions."""
        edges = self.weights[self.terms : self.terms + len(self.images)]
        edges.data[edges.indices < self.terms] = 0
        edges.eliminate_zeros()
        return edges.T.tocsr()

    def _assemble(self, links: Mapping[str, Links]) -> sparse.csr_array:
        corpus = self.corpus
        # A term with no edge to an image gets a loop, so that every node has a degree.
        loops = (~corpus.learned | (corpus.frequency == 0))[:, None].astype(np.float32)
        blocks = [
            self._rows(np.arange(self.terms)[:, None], loops),
            padded(self.tags, (len(self.images), self.size)),
        ]
        for modality, layer in corpus.layers.items():
            rows = corpus.core_rows[modality]
            ends = layer.values[rows] if modality == BLOB else links[modality]
            nodes, weights = self._reach(modality, ends)
            weight = np.full(len(rows), self.settings.modality(modality).weight, np.float32)
            nodes = np.column_stack([self.image_node[layer.owner[rows]], nodes])
            blocks.append(self._rows(nodes, np.column_stack([weight, weights])))
        blocks.append(sparse.csr_array((len(self.blobs), self.size), dtype=np.float32))
        directed = sparse.vstack(blocks, format="csr")
        # Two regions that choose each other share one edge, with the larger weight.
        return directed.maximum(directed.T.tocsr())

    def _reach(self, modality: str, ends: Links | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that regions' links or tokens lead to, and the weights of those edges."""
        if not isinstance(ends, Links):
            return self.blob_nodes(ends)[:, None], np.ones((len(ends), 1), np.float32)
        nodes = self.region_node[modality][ends.near]
        return nodes, link_weights(ends, self.settings.modality(modality))

    def _rows(self, nodes: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        real = (nodes != NOBODY) & (weights > 0)
        indptr = np.concatenate([[0], np.cumsum(real.sum(axis=1))]).astype(np.int32)
        entries = (weights[real], nodes[real].astype(np.int32, copy=False), indptr)
        return sparse.csr_array(entries, (len(nodes), self.size))


def link_weights(links: Links, modality: Modality) -> np.ndarray:
    """`link_weight · exp(-sharpness · (d² - d₁²))`, d₁ being the distance to the nearest."""
    squares = np.square(np.where(links.near == NOBODY, 0, links.distance))
    excess = np.maximum(squares - squares[:, :1], 0)
    return np.float32(modality.link_weight) * np.exp(np.float32(-modality.sharpness) * excess)
