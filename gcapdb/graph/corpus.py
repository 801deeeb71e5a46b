"""Images, their tags and their regions, as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
from scipy import sparse

from gcapdb.items import BLOB, Region
from gcapdb.terms import term_key

Only = Literal["tagged", "untagged"] | None


@dataclass(frozen=True, eq=False)
class Layer:
    """The regions of one modality, ordered by image and then by number."""

    owner: np.ndarray  # each region's image
    number: np.ndarray  # its number within that image
    values: np.ndarray  # a vector in each row; in the BLOB layer, a token

    def __len__(self) -> int:
        return len(self.owner)

    def take(self, rows: np.ndarray) -> "Layer":
        return Layer(self.owner[rows], self.number[rows], self.values[rows])

    def rows_of(self, image: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.owner, [image, image + 1]))


@dataclass(frozen=True, eq=False)
class Corpus:
    """A stored collection or a batch of queries.

    A collection's images are sorted by id, so "the lower row" means "the lower region id".
    """

    ids: list[str]
    terms: list[str]  # names, sorted by key; each is on some image
    tags: sparse.csr_array  # images × terms, ones
    layers: dict[str, Layer]  # by modality, sorted, none empty

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        tags: Sequence[Iterable[str]],
        regions: Sequence[Sequence[Region]],
    ) -> "Corpus":
        """From each image's tags and regions, in the order given."""
        rows: dict[str, list[tuple[int, int, np.ndarray | str | None]]] = {}
        for image, parts in enumerate(regions):
            for number, part in enumerate(parts):
                value = part.blob if part.vector is None else part.vector
                rows.setdefault(part.modality, []).append((image, number, value))
        layers = {}
        for modality in sorted(rows):
            owner, numbers, values = zip(*rows[modality])
            layers[modality] = Layer(np.int32(owner), np.int32(numbers), np.array(values))  # type: ignore[arg-type]
        return cls(list(ids), *tag_matrix(tags), layers)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def keys(self) -> list[str]:
        return [term_key(term) for term in self.terms]

    @cached_property
    def core(self) -> np.ndarray:
        """Which images are tagged."""
        return np.diff(self.tags.indptr) > 0

    @cached_property
    def frequency(self) -> np.ndarray:
        """How many images have each term."""
        return np.bincount(self.tags.indices, minlength=len(self.terms))

    @property
    def vector_layers(self) -> dict[str, Layer]:
        return {modality: layer for modality, layer in self.layers.items() if modality != BLOB}

    def having(self, only: Only) -> np.ndarray:
        """Which images are tagged, or untagged, or with None either."""
        return np.ones(len(self), bool) if only is None else self.core == (only == "tagged")

    def tag_numbers(self, image: int) -> np.ndarray:
        return self.tags.indices[self.tags.indptr[image] : self.tags.indptr[image + 1]]

    def tags_of(self, image: int) -> list[str]:
        return [self.terms[term] for term in self.tag_numbers(image)]

    def select(self, images: np.ndarray) -> "Corpus":
        """The images at these ascending positions, with the terms that they use."""
        moved = np.full(len(self), -1, np.int32)
        moved[images] = np.arange(len(images))
        layers = {}
        for modality, layer in self.layers.items():
            kept = layer.take(np.flatnonzero(moved[layer.owner] >= 0))
            if len(kept):
                layers[modality] = replace(kept, owner=moved[kept.owner])
        ids = [self.ids[image] for image in images]
        return Corpus(ids, *drop_unused(self.terms, self.tags[images]), layers)

    def with_vectors(self, vectors: Mapping[str, np.ndarray]) -> "Corpus":
        changed = {name: replace(self.layers[name], values=new) for name, new in vectors.items()}
        return replace(self, layers=self.layers | changed)


def tag_matrix(tags: Sequence[Iterable[str]]) -> tuple[list[str], sparse.csr_array]:
    """The vocabulary of these tag lists, and the images × terms matrix."""
    lists = [list(row) for row in tags]
    keys = {name: term_key(name) for name in dict.fromkeys(chain.from_iterable(lists))}
    names = {key: name for name, key in reversed(keys.items())}
    column = {key: number for number, key in enumerate(sorted(names))}
    rows = [sorted({column[keys[name]] for name in row}) for row in lists]
    indices = np.fromiter(chain.from_iterable(rows), np.int32)
    indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    matrix = sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, indptr), shape=(len(rows), len(column))
    )
    return [names[key] for key in column], matrix


def drop_unused(terms: Sequence[str], tags: sparse.csr_array) -> tuple[list[str], sparse.csr_array]:
    used = np.flatnonzero(np.bincount(tags.indices, minlength=len(terms)))
    return [terms[term] for term in used.tolist()], tags[:, used]
