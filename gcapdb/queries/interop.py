"""The graph, scores, region vectors and translation tables, in forms that other libraries take."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from gcapdb.errors import InputError, require_one_of
from gcapdb.files import save_output
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.power import padded
from gcapdb.methods import TABLES, MethodOptions
from gcapdb.methods.translation import Translation, clustering_for
from gcapdb.progress import batches
from gcapdb.queries.caption import graph_for, one_method, scored
from gcapdb.queries.inputs import BATCH, Inputs, Picture
from gcapdb.replica.load import region_ids
from gcapdb.replica.reader import Replica
from gcapdb.sources import Source
from gcapdb.store.protocol import GIVEN, REJECTED, Store, blob_id
from gcapdb.vocabulary import term_key

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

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
    labels += [label("blob", blob_id(GIVEN, token)) for token in matrix.blobs]
    live = np.flatnonzero(weights := graph.weights.of_facets)
    labels += [label("facet", "=".join(corpus.facets.values[value])) for value in live]
    members = corpus.facets.members[corpus.core_images][:, live].tocoo()
    ends = matrix.terms + members.row, matrix.size + members.col
    edges = sparse.csr_array((weights[live][members.col], ends), (len(labels), len(labels)))
    return (padded(matrix.weights, edges.shape) + edges + edges.T).astype(np.float64), labels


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
        box = dict(zip(("left", "top", "right", "bottom", "second"), region.box or ()))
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


@dataclass(frozen=True, eq=False, repr=False)
class LabelledMatrix:
    """A numpy array of `values`, whose rows `index` names. numpy takes it as that array."""

    values: np.ndarray
    index: list[str]
    columns: Sequence[str | int]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.values, self.index, self.columns)

    def __len__(self) -> int:
        return len(self.index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"LabelledMatrix({len(self.index):,} rows × {len(self.columns):,} columns)"


def scores(
    inputs: Inputs, sources: Sequence[Source | Picture], method: str, options: MethodOptions
) -> LabelledMatrix:
    name = one_method(method)
    graph = graph_for(inputs.replica, [name], options)
    ids, rows = [], [np.zeros((0, len(graph.corpus.terms)))]
    for batch, found in scored(graph, _batches(inputs, graph, sources), name, options):
        ids += batch
        rows.append(found)
    return LabelledMatrix(np.concatenate(rows), ids, list(graph.corpus.terms))


def region_vectors(
    inputs: Inputs, sources: Sequence[Source | Picture], modality: str | None
) -> LabelledMatrix:
    graph = inputs.replica.graph()
    name = graph.corpus.modality(parts=True) if modality is None else modality
    if name is None:
        raise InputError("no image in this collection has vectors")
    require_one_of(name, graph.corpus.vector_layers, "modality")
    ids, vectors = [], [np.zeros((0, graph.settings.lengths[name]), np.float32)]
    for batch in _batches(inputs, graph, sources):
        if isinstance(batch, list):
            corpus, order = Corpus.of_items(batch), np.arange(len(batch))
        else:
            images, order = np.unique(batch, return_inverse=True)
            corpus = inputs.replica.raw(graph, images)
        if layer := corpus.layers.get(name):
            rows = layer.rows_of(order)
            ids += region_ids(corpus, name, rows)
            vectors.append(layer.values[rows])
    return LabelledMatrix(np.concatenate(vectors), ids, range(vectors[0].shape[1]))


def translation_table(replica: Replica, method: str, options: MethodOptions) -> LabelledMatrix:
    require_one_of(method, TABLES, "translation table")
    graph = graph_for(replica, [method], options)
    table, blobs = Translation(method, graph, options.blobs).table()
    clustering = clustering_for(graph.corpus, options.blobs) or GIVEN
    columns = [blob_id(clustering, blob) for blob in blobs]
    return LabelledMatrix(table, list(graph.corpus.terms), columns)


def _batches(inputs: Inputs, graph: Graph, sources: Sequence[Source | Picture]) -> Iterator[Any]:
    """With no source, all the stored images."""
    if sources:
        return inputs.batches(graph, sources)
    return map(np.array, batches(range(len(graph.corpus)), BATCH))
