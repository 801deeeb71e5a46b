"""Scores, region vectors and translation tables, as matrices with named rows and columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gcapdb.batches import batches
from gcapdb.errors import InputError, require_one_of
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.methods import TABLES, MethodOptions, needs_clustering
from gcapdb.methods.translation import Translation
from gcapdb.queries.caption import graph_for, one_method, scored
from gcapdb.queries.inputs import BATCH, Inputs, Picture
from gcapdb.replica.load import region_ids
from gcapdb.replica.reader import Replica
from gcapdb.sources import Source
from gcapdb.store.protocol import GIVEN, blob_id

if TYPE_CHECKING:
    import pandas as pd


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
    clustering = needs_clustering(method, graph.corpus, options) or GIVEN
    columns = [blob_id(clustering, blob) for blob in blobs]
    return LabelledMatrix(table, list(graph.corpus.terms), columns)


def _batches(inputs: Inputs, graph: Graph, sources: Sequence[Source | Picture]) -> Iterator[Any]:
    """With no source, all the stored images."""
    if sources:
        return inputs.batches(graph, sources)
    return map(np.array, batches(range(len(graph.corpus)), BATCH))
