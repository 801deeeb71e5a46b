"""The graph, for other libraries."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from gcapdb.errors import InputError
from gcapdb.files import save_output
from gcapdb.graph.graph import Graph
from gcapdb.replica.load import region_ids
from gcapdb.store.protocol import GIVEN, REJECTED, Store, blob_id
from gcapdb.vocabulary import term_key

if TYPE_CHECKING:
    import networkx as nx

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def label(kind: str, id_: str) -> str:
    """A node's name outside gcapdb, where a term and an image might otherwise share one."""
    return f"{kind}:{id_}"


def to_scipy(graph: Graph) -> tuple[sparse.csr_array, list[str]]:
    corpus, matrix = graph.corpus, graph.matrix
    labels = [label("term", term) for term in corpus.terms]
    labels += [label("image", corpus.ids[image]) for image in np.flatnonzero(corpus.core)]
    for name, rows in corpus.core_rows.items():
        labels += [label("region", id_) for id_ in region_ids(corpus, name, rows)]
    live = np.flatnonzero(matrix.facet_weight)
    labels += [label("facet", "=".join(corpus.facets.values[value])) for value in live]
    labels += [label("blob", blob_id(GIVEN, token)) for token in matrix.blobs]
    return matrix.weights.astype(np.float64), labels


def to_networkx(
    store: Store, graph: Graph, around: Collection[tuple[str, str]], radius: int
) -> "nx.Graph":
    """Every stored node; an edge's `weight` is what the walk gives it, so 0 outside the core."""
    import networkx as nx

    whole = nx.Graph()
    _add_stored(whole, store)
    weights, labels = to_scipy(graph)
    for node in (node for node in labels if node not in whole):  # facets, and terms on no image
        kind, _, name = node.partition(":")
        whole.add_node(node, kind=kind, name=name)
    edges = sparse.triu(weights).tocoo()
    for one, other, weight in zip(edges.row.tolist(), edges.col.tolist(), edges.data.tolist()):
        if one != other:  # a term's loop only stands in for the edges that it lacks
            whole.add_edge(labels[one], labels[other], weight=weight)
    if not around:
        return whole
    for kind, id_ in around:
        if label(kind, id_) not in whole:
            raise InputError(f"there is no {kind} {id_!r} in this collection")
    rings = nx.bfs_layers(whole, [label(*node) for node in around])
    return whole.subgraph(n for _, ring in zip(range(radius + 1), rings) for n in ring).copy()


def _add_stored(whole: "nx.Graph", store: Store) -> None:
    def node(kind: str, id_: str, **facts: Any) -> str:
        known = {name: value for name, value in facts.items() if value is not None}
        whole.add_node(label(kind, id_), kind=kind, name=id_, **known)
        return label(kind, id_)

    for image in store.images():
        facts = image.facts
        here = node("image", image.id, path=facts.path, width=facts.width, height=facts.height)
        for term, verdict in image.verdicts.items():
            if verdict != REJECTED:
                there = node("term", term, key=term_key(term))
                whole.add_edge(here, there, kind="HAS_TERM", origin=verdict, weight=0.0)
    for region in store.regions():
        box = dict(zip(("left", "top", "right", "bottom"), region.box or ()))
        here = node("region", region.id, modality=region.modality, **box)
        whole.add_edge(label("image", region.image), here, kind="HAS_REGION", weight=0.0)
        if region.token is not None:
            there = node("blob", blob_id(GIVEN, region.token))
            whole.add_edge(here, there, kind="IN_BLOB", weight=0.0)
    for link in store.links():
        here = label("region", link.region)
        for other, distance in zip(link.near, link.distances):
            if (there := label("region", other)) in whole:
                whole.add_edge(here, there, kind="NEAR", distance=distance, weight=0.0)
        for blob in link.blobs:
            whole.add_edge(here, node("blob", blob), kind="IN_BLOB", weight=0.0)


def write_graphml(graph: "nx.Graph", path: Path) -> None:
    import networkx as nx

    for node, file in graph.nodes(data="path", default=""):
        if _NOT_XML.search(node + file):
            raise InputError(f"{node!r} has a control character, which GraphML cannot hold")
    buffer = io.BytesIO()
    nx.write_graphml(graph, buffer)
    save_output(path, buffer.getvalue(), b"<graphml")
