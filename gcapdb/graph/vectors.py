"""Rows of vectors that lie in several arrays, so that adding some copies none."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcapdb.progress import slices

BLOCK_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Gathered:
    """Reads like a matrix whose nth row is row `slots[n]` of the `parts` stacked."""

    parts: tuple[np.ndarray, ...]
    slots: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.slots), *self.parts[0].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.parts[0].dtype

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: np.ndarray | list[int] | slice) -> np.ndarray:
        slots, (first, *others) = self.slots[rows], self.parts
        found, start = first.take(slots, axis=0, mode="clip"), len(first)
        for part in others:
            if (here := (slots >= start) & (slots < start + len(part))).any():
                found[here] = part[slots[here] - start]
            start += len(part)
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


Vectors = np.ndarray | Gathered


def stacked(matrices: list[Vectors], order: np.ndarray) -> Vectors:
    """These rows of the matrices stacked."""
    if len(matrices[0].shape) == 1:  # tokens, whose width varies
        return np.concatenate(matrices)[order]
    parts: list[np.ndarray] = []
    slots = []
    for each in matrices:
        own = each.slots if isinstance(each, Gathered) else np.arange(len(each), dtype=np.int32)
        slots.append(own + sum(map(len, parts)))
        parts += each.parts if isinstance(each, Gathered) else [each]
    return Gathered(tuple(parts), np.concatenate(slots)[order])


def blocks(vectors: Vectors) -> Iterator[np.ndarray]:
    """All rows in order, a few at a time."""
    row_bytes = vectors.dtype.itemsize * math.prod(vectors.shape[1:])
    return (vectors[batch] for batch in slices(len(vectors), BLOCK_BYTES // row_bytes))


def by_row(vectors: Vectors, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The results of `function` for all rows, which it gets block by block and not copied."""
    if isinstance(vectors, Gathered):
        return np.concatenate([by_row(part, function) for part in vectors.parts])[vectors.slots]
    return np.concatenate(list(map(function, blocks(vectors))) or [function(vectors)])
