"""A query's edges into the graph: links to tagged regions, and edges to terms by name."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.matrix import Attachment, Matrix, link_weights
from gcapdb.graph.names import Names
from gcapdb.graph.power import padded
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
) -> Attachment:
    edges = {}
    for modality, layer in queries.layers.items():
        if modality == regressed:
            edges[modality] = _regressed(matrix, modality, links[modality])
        elif modality in matrix.region_node:
            edges[modality] = matrix.links(modality, links.get(modality) or layer.values[:])
    whole = matrix.corpus.modality() or ""
    if whole in edges and names and (joint := queries.layers[whole].joint) is not None:
        # The unit of a share is what the links bring to a term that every linked image has.
        unit = edges[whole] @ matrix.passing if len(matrix.images) else np.full(1, 1e-3)
        shares = names.shares(joint[:])
        to_terms = np.where(shares > LEAST_NAME, shares, 0) * unit[:, None]
        edges[whole] += padded(sparse.csr_array(to_terms, dtype=np.float32), edges[whole].shape)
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
