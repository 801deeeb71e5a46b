"""Rows of vectors that lie in several arrays, so that adding some copies none."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCK_BYTES = 2**24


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


def stacked(first: Vectors, last: Vectors, order: np.ndarray) -> Gathered:
    """These rows of the two stacked."""
    one, other = (
        x if isinstance(x, Gathered) else Gathered((x,), np.arange(len(x), dtype=np.int32))
        for x in (first, last)
    )
    slots = np.concatenate([one.slots, other.slots + sum(map(len, one.parts))])
    return Gathered(one.parts + other.parts, slots[order])


def blocks(vectors: Vectors) -> Iterator[np.ndarray]:
    """All rows in order, a few at a time."""
    step = max(BLOCK_BYTES // (vectors.dtype.itemsize * vectors.shape[1]), 1)
    return (vectors[start : start + step] for start in range(0, len(vectors), step))
