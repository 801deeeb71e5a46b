"""A query's edges into the graph: links to tagged regions, and edges to terms and facets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.matrix import Attachment, link_weights
from gcapdb.graph.regression import regression_shares
from gcapdb.graph.search import NOBODY, Links

if TYPE_CHECKING:
    from gcapdb.graph.graph import Graph

TOTAL_LINKS = 12.0  # a scene's edges weigh as much as so many full links
EVEN_CORE = 15  # with so many tagged images, the regression and a plain vote count the same
VOTE_SHARPNESS = 3.0
LEAST_NAME = 3e-4  # a name that adds less to its term's share gets no edge


def attach(graph: "Graph", queries: Corpus, links: Mapping[str, Links], facets: bool) -> Attachment:
    matrix, edges = graph.matrix, {}
    for modality, layer in queries.layers.items():
        if modality == graph.regressed:
            edges[modality] = _whole_image_edges(graph, queries, layer, links[modality], facets)
        elif modality in matrix.region_node:
            edges[modality] = matrix.links(modality, layer, links.get(modality))
    return matrix.attach(queries, edges)


def _whole_image_edges(
    graph: "Graph", queries: Corpus, layer: Layer, links: Links, facets: bool
) -> sparse.csr_array:
    """Worked out as shares: the links have 1 between them, and names and facets add to that."""
    name, matrix = graph.regressed or "", graph.matrix
    modality, tagged = graph.settings.modality(name), np.count_nonzero(graph.corpus.core)
    vote = link_weights(links, replace(modality, sharpness=VOTE_SHARPNESS)) * (links.near != NOBODY)
    vote /= np.maximum(vote.sum(axis=1, keepdims=True), 1e-30)
    trust = tagged / (tagged + EVEN_CORE)
    shares = trust * regression_shares(graph.spaces[name].vectors, links) + (1 - trust) * vote
    edges = matrix.shared_out(name, links, shares)

    to_terms = np.zeros((len(layer), matrix.terms), np.float32)
    if graph.names and layer.joint is not None:
        gain = graph.names.shares(layer.joint)
        to_terms += np.where(gain > LEAST_NAME, gain, 0)
    if facets and len(matrix.facet_weight):
        members = queries.facets.among(graph.corpus.facets)[layer.owner]
        to_terms += (members @ graph.corpus.events).toarray()
        live = np.flatnonzero(matrix.facet_weight)
        nodes = matrix.facet_node[live]
        entries = matrix.facet_weight[live] / matrix.passing[nodes], (live, nodes)
        edges += members @ sparse.csr_array(entries, (len(matrix.facet_node), matrix.size))
    to_terms = sparse.csr_array(to_terms)
    to_terms.resize(edges.shape)
    edges += to_terms

    total = edges.sum(axis=1) if tagged else np.full(len(layer), 1e3)
    scale = TOTAL_LINKS * max(trust, 0.1) * modality.link_weight / np.maximum(total, 1e-30)
    return sparse.csr_array(edges.multiply(scale[:, None]), dtype=np.float32)
