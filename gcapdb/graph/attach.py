"""A query's edges into the graph: links to tagged regions, and edges to terms and facets."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.matrix import Attachment, Matrix, link_weights
from gcapdb.graph.names import Names
from gcapdb.graph.regression import regression_shares

TOTAL_LINKS = 12.0  # a scene's edges together weigh as much as this many full links
EVEN_CORE = 15  # with this many tagged images, the regression and a plain vote count the same
VOTE_SHARPNESS = 3.0
LEAST_NAME = 3e-4  # a name that adds less to its term's share gets no edge


def attach(
    matrix: Matrix,
    queries: Corpus,
    links: Mapping[str, Links],
    names: Names | None,
    regressed: str | None,
    facets: bool,
) -> Attachment:
    """The queries' nodes and edges. With `facets` false, they get no edges from their facets."""
    edges = {}
    for modality, layer in queries.layers.items():
        if modality == regressed:
            edges[modality] = _regressed(matrix, modality, links[modality])
        elif modality in matrix.region_node:
            edges[modality] = matrix.links(modality, layer, links.get(modality))
    whole = matrix.corpus.modality() or ""
    if whole in edges and (names or len(matrix.facet_weight)):
        # The unit of a share is what the links bring to a term that every linked image has.
        unit = edges[whole] @ matrix.passing if len(matrix.images) else np.full(1, 1e-3)
        shares = _names_and_facets(matrix, names, queries, queries.layers[whole], facets)
        edges[whole] += sparse.csr_array(shares.multiply(unit[:, None]), dtype=np.float32)
    return matrix.attach(queries, edges)


def _regressed(matrix: Matrix, name: str, links: Links) -> sparse.csr_array:
    """Regions × nodes: links weighed by regression, which a vote replaces while tags are few."""
    modality, tagged = matrix.settings.modality(name), len(matrix.corpus.core_images)
    vote = link_weights(links, replace(modality, sharpness=VOTE_SHARPNESS)) * (links.near != NOBODY)
    vote /= np.maximum(vote.sum(axis=1, keepdims=True), 1e-30)
    trust = tagged / (tagged + EVEN_CORE)
    vectors = matrix.corpus.layers[name].values
    shares = trust * regression_shares(vectors, links) + (1 - trust) * vote
    edges = matrix.shared_out(name, links, shares)
    scale = TOTAL_LINKS * trust * modality.link_weight / np.maximum(edges.sum(axis=1), 1e-30)
    return sparse.csr_array(edges.multiply(scale[:, None]), dtype=np.float32)


def _names_and_facets(
    matrix: Matrix, names: Names | None, queries: Corpus, layer: Layer, facets: bool
) -> sparse.csr_array:
    """Regions × nodes: the edges to terms and facets, in units of all of a region's links."""
    to_terms = np.zeros((len(layer), matrix.terms))
    to_facets = sparse.csr_array((len(layer), matrix.size))
    if names and layer.joint is not None:
        shares = names.shares(layer.joint[:])
        to_terms += np.where(shares > LEAST_NAME, shares, 0)
    if facets and len(matrix.facet_weight):
        members = queries.facets.under(matrix.corpus.facets.values)[layer.owner]
        to_terms += (members @ matrix.corpus.events).toarray()
        live = np.flatnonzero(matrix.facet_weight)
        nodes = matrix.facet_node[live]
        entries = matrix.facet_weight[live] / matrix.passing[nodes], (live, nodes)
        to_facets = members @ sparse.csr_array(entries, (len(matrix.facet_node), matrix.size))
    edges = sparse.csr_array(to_terms)
    edges.resize(to_facets.shape)
    return edges + to_facets
