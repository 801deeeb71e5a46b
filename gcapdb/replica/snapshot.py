"""A graph as named arrays for the cache, from which it comes back without reading its vectors."""

import json
from typing import Any, cast

import numpy as np

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.details import Columns, Details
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


def pack(graph: Graph) -> Arrays:
    corpus, details = graph.corpus, graph.corpus.details
    labels = corpus.labels, corpus.marks, details.given, details.facets, details.words
    records = [vars(record) for record in corpus.vocabulary.values()]
    names = [corpus.ids, corpus.terms, list(corpus.layers), records, [x.values for x in labels]]
    names.append(list(details.numbers))
    arrays: Arrays = {
        "names": np.frombuffer(json.dumps(names).encode(), np.uint8),
        "scaling": np.frombuffer(fit_to_bytes(graph.fit), np.uint8),
    }
    columns = *details.columns, *details.numbers.values()
    arrays |= {f"details.{n}": column for n, column in enumerate(columns)}
    for n, members in enumerate(each.members for each in labels):
        entries = {"indices": members.indices, "counts": np.diff(members.indptr)}
        arrays |= _under(f"labels.{n}", entries)
    for n, (name, layer) in enumerate(corpus.layers.items()):
        parts = {"owner": layer.owner, "number": layer.number}
        for part, vectors in ("values", layer.values), ("joint", layer.joint):
            parts |= {} if vectors is None else _under(part, _packed_vectors(vectors))
        if space := graph.spaces.get(name):
            parts |= _under("index", space.index.base.to_arrays()) if space.cells else {}
            for part, linked in zip(("core", "all", "stored"), space.latest()):
                parts |= _under(part, _packed_links(linked)) if linked else {}
        arrays |= _under(f"layer.{n}", parts)
    return arrays


def unpack(arrays: Arrays, settings: Settings) -> Graph:
    ids, terms, modalities, records, values, numbers = json.loads(arrays["names"].tobytes())
    values[1:] = [list(map(tuple, pairs)) for pairs in values[1:]]
    tags, marks, given, facets, words = (
        Labels(its, ones(**_from(f"labels.{n}", arrays), columns=len(its)))
        for n, its in enumerate(values)
    )
    columns = cast(Columns, [arrays[f"details.{n}"] for n in range(5)])
    points = {name: arrays[f"details.{n}"] for n, name in enumerate(numbers, 5)}
    parts = {name: _from(f"layer.{n}", arrays) for n, name in enumerate(modalities)}
    layers = {
        name: Layer(
            its["owner"],
            its["number"],
            _vectors(_from("values", its)),
            _vectors(joint) if (joint := _from("joint", its)) else None,
        )
        for name, its in parts.items()
    }
    records = [TermRecord(**fields | {"aliases": tuple(fields["aliases"])}) for fields in records]
    vocabulary = {record.key: record for record in records}
    details = Details(*columns, given, facets, words, points)
    corpus = Corpus(ids, terms, tags.members, layers, details, marks, vocabulary)
    fit, spaces = fit_from_bytes(arrays["scaling"].tobytes()), {}
    for name, layer in corpus.vector_layers.items():
        k, cells = settings.modality(name).k, fit[name].cells
        shard = Shard.from_arrays(_from("index", parts[name])) if cells else None
        known = (_links(_from(part, parts[name])) for part in ("core", "all", "stored"))
        spaces[name] = Space(layer.values, corpus.core_rows[name], k, cells, shard, *known)
    return Graph(settings, fit, corpus, spaces)


def _packed_vectors(vectors: Vectors) -> Arrays:
    """The first part stays in its file, and the later ones are joined."""
    if not isinstance(vectors, Gathered):
        return {"first": vectors}
    first, slots = vectors.parts[0], vectors.slots.copy()
    late = np.flatnonzero(slots >= len(first))
    gone = len(first) - (len(slots) - len(late))
    if len(late) + gone > SCATTERED * len(first):
        return {"first": vectors}
    if not len(late):
        return {"first": first, "late": vectors.parts[-1][:0], "slots": slots}
    if len(vectors.parts) == 2:
        return {"first": first, "late": vectors.parts[1], "slots": slots}
    joined = Gathered(vectors.parts, slots[late])
    slots[late] = len(first) + np.arange(len(late))
    return {"first": first, "late": joined, "slots": slots}


def _vectors(arrays: Arrays) -> Vectors:
    if "slots" not in arrays:
        return arrays["first"]
    return Gathered((arrays["first"], arrays["late"]), arrays["slots"])


def _packed_links(linked: Linked) -> Arrays:
    moved = {} if linked.moved is None else {"moved": linked.moved}
    return {"rows": linked.rows, "core": linked.core, **vars(linked.links), **moved}


def _links(arrays: Arrays) -> Linked | None:
    if not arrays:
        return None
    links = Links(arrays["near"], arrays["distance"])
    return Linked(arrays["rows"], links, arrays["core"], arrays.get("moved"))


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _from(prefix: str, arrays: Arrays) -> dict[str, Any]:
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}
