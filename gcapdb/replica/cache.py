"""Derived arrays on disk, by revision. Deleting them loses nothing.

Each entry is an npz archive, whose checksums numpy verifies as it reads.
"""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gcapdb.files import cache_folder, replacing
from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.fit import fit_from_bytes, fit_to_bytes
from gcapdb.graph.graph import Graph
from gcapdb.graph.links import Space
from gcapdb.graph.search import Links
from gcapdb.images import Details
from gcapdb.settings import Settings
from gcapdb.vocabulary import TermRecord

VERSION = 6  # raise it whenever the same store would give other arrays
KEPT = 2  # entries of each kind
IDLE_SECONDS = 30 * 86_400

Arrays = dict[str, Any]


class Cache:
    def __init__(self, uuid: str) -> None:
        self.folder = cache_folder("collections") / _file_name(f"{uuid} {VERSION}")

    def read(self, kind: str, key: str) -> Arrays | None:
        try:
            with np.load(self._path(kind, key)) as archive:
                arrays = {name: archive[name] for name in archive}
            return arrays if arrays.pop("key") == key else None
        except Exception:  # missing, or damaged in any way
            return None

    def write(self, kind: str, key: str, arrays: Arrays) -> None:
        with suppress(OSError):  # a full or read-only cache only costs time
            with replacing(self._path(kind, key)) as file:
                np.savez(file, key=key, **arrays)
            self._evict(kind)

    def array(self, kind: str, key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        if (arrays := self.read(kind, key)) is None or "array" not in arrays:
            self.write(kind, key, arrays := {"array": make()})
        return arrays["array"]

    def first(self, kind: str, keys: Iterable[str]) -> str | None:
        present = set(self.folder.glob(f"{kind}-*"))
        return next((key for key in keys if present and self._path(kind, key) in present), None)

    def _path(self, kind: str, key: str) -> Path:
        return self.folder / f"{kind}-{_file_name(key)}.npz"

    def _evict(self, kind: str) -> None:
        for path in sorted(self.folder.glob(f"{kind}-*"), key=_age)[KEPT:]:
            path.unlink()
        for draft in self.folder.glob(".*.tmp"):
            if _age(draft) > 3_600:
                draft.unlink()
        for folder in self.folder.parent.iterdir():
            if _age(folder) > IDLE_SECONDS:
                shutil.rmtree(folder)


def pack(graph: Graph) -> Arrays:
    corpus = graph.corpus
    names: list[Any] = [corpus.ids, corpus.terms, list(corpus.layers), list(graph.centres)]
    names.append([(d.taken, d.facets, d.accepted, d.rejected, d.pair) for d in corpus.details])
    names.append({key: vars(record) for key, record in corpus.vocabulary.items()})
    arrays = {
        "names": np.frombuffer(json.dumps(names).encode(), np.uint8),
        "fit": np.frombuffer(fit_to_bytes(graph.fit), np.uint8),
        "tags": corpus.tags.indices,
        "tag_starts": corpus.tags.indptr,
    }
    for n, (name, layer) in enumerate(corpus.layers.items()):
        parts = {part: value for part, value in vars(layer).items() if value is not None}
        if space := graph.spaces.get(name):
            parts |= vars(space.links) | ({"homes": space.homes} if space.cells else {})
        arrays |= {f"{n}.{part}": value for part, value in parts.items()}
    return arrays | {f"{n}.centres": centres for n, centres in enumerate(graph.centres.values())}


def unpack(arrays: Arrays, settings: Settings) -> Graph:
    ids, terms, modalities, clusterings, details, records = json.loads(arrays["names"].tobytes())
    fit = fit_from_bytes(arrays["fit"].tobytes())
    entries = (np.ones(len(arrays["tags"]), np.float32), arrays["tags"], arrays["tag_starts"])
    tags, spaces = sparse.csr_array(entries, (len(ids), len(terms))), {}
    vocabulary = {
        key: TermRecord(**x | {"aliases": tuple(x["aliases"])}) for key, x in records.items()
    }
    corpus = Corpus(ids, terms, tags, {}, [Details(*each) for each in details], vocabulary)
    for n, name in enumerate(modalities):
        owner, number, values = (arrays[f"{n}.{part}"] for part in ("owner", "number", "values"))
        layer = Layer(owner, number, values, arrays.get(f"{n}.joint"))
        corpus.layers[name] = layer
        if name in fit:
            links, homes = (
                Links(arrays[f"{n}.near"], arrays[f"{n}.distance"]),
                arrays.get(f"{n}.homes"),
            )
            spaces[name] = Space(
                layer.values, corpus.core[layer.owner], links, fit[name].cells, homes
            )
    centres = {name: arrays[f"{n}.centres"] for n, name in enumerate(clusterings)}
    return Graph(settings, fit, corpus, spaces, centres)


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:24]


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
