"""A graph as named arrays for the cache, from which it comes back without reading its vectors.

One array is JSON text. It holds all the rest: each record as its class and its fields, and each
array by its name.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.details import Details
from gcapdb.graph.fit import fit_from_bytes, fit_to_bytes
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import Links, Shard
from gcapdb.graph.labels import Labels, ones
from gcapdb.graph.links import Linked, Space
from gcapdb.graph.vectors import Gathered, Vectors
from gcapdb.replica.cache import Arrays
from gcapdb.settings import Settings
from gcapdb.vocabulary import TermRecord

SCATTERED = 0.25  # with this share of a file's vectors gone or added, it is written anew

# Nothing else is ever made from a cache's text. JSON has no tuples, so those are restored here.
_MAKERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (Corpus, Details, Layer, Linked, Links)},
    "Gathered": lambda first, late, slots: Gathered((first, late), slots),
    "Labels": lambda values, members: Labels(list(map(tuple, values)), members),
    "TermRecord": lambda aliases, **others: TermRecord(aliases=tuple(aliases), **others),
    "ones": ones,
}


def pack(graph: Graph) -> Arrays:
    arrays: Arrays = {"scaling": np.frombuffer(fit_to_bytes(graph.fit), np.uint8)}

    def named(array: Vectors) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {"array": name}

    def described(value: Any) -> dict[str, Any]:
        if isinstance(value, Gathered) and (parts := _keeping_first(value)):
            return {"class": "Gathered"} | {name: named(part) for name, part in parts.items()}
        if isinstance(value, Vectors):
            return named(value)
        if isinstance(value, sparse.csr_array):
            entries = {"indices": value.indices, "counts": np.diff(value.indptr)}
            return {"class": "ones", "columns": value.shape[1], **entries}
        own = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"class": type(value).__name__, **own}

    found = {
        name: (space.cells and space.index.base.to_arrays(), *space.latest())
        for name, space in graph.spaces.items()
    }
    text = json.dumps([graph.corpus, found], default=described)
    return arrays | {"text": np.frombuffer(text.encode(), np.uint8)}


def unpack(arrays: Arrays, settings: Settings) -> Graph:
    def made(record: dict[str, Any]) -> Any:
        # A user's term or modality may be named 'class' or 'array', but never leads to a text.
        if isinstance(record.get("class"), str):
            return _MAKERS[record.pop("class")](**record)
        return arrays[record["array"]] if isinstance(record.get("array"), str) else record

    corpus, found = json.loads(arrays["text"].tobytes(), object_hook=made)
    fit, spaces = fit_from_bytes(arrays["scaling"].tobytes()), {}
    for name, (index, *known) in found.items():
        vectors, core = corpus.layers[name].values, corpus.core_rows[name]
        k, shard = settings.modality(name).k, index and Shard.from_arrays(index)
        spaces[name] = Space(vectors, core, k, fit[name].cells, shard, *known)
    return Graph(settings, fit, corpus, spaces)


def _keeping_first(vectors: Gathered) -> Arrays | None:
    """The first part, which stays in its file, and the later ones joined. None if too scattered."""
    first, slots = vectors.parts[0], vectors.slots.copy()
    late = np.flatnonzero(slots >= len(first))
    gone = len(first) - (len(slots) - len(late))
    if len(late) + gone > SCATTERED * len(first):
        return None
    if len(vectors.parts) == 2:
        return {"first": first, "late": vectors.parts[1], "slots": slots}
    joined = Gathered(vectors.parts, slots[late])
    slots[late] = len(first) + np.arange(len(late))
    return {"first": first, "late": joined, "slots": slots}
