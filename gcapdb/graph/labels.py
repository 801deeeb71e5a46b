"""Which images have which labels, be they tags, rejections or facets' values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Labels:
    values: list[Any]  # sorted
    members: sparse.csr_array  # images × values, ones

    @classmethod
    def of(cls, rows: Sequence[Iterable[Any]], others: Iterable[Any] = ()) -> "Labels":
        """From each image's labels. The `others` get a column too."""
        values = sorted({*chain.from_iterable(rows), *others})
        column = {value: number for number, value in enumerate(values)}
        columns = [sorted({column[value] for value in row}) if row else () for row in rows]
        indices = np.fromiter(chain.from_iterable(columns), np.int32)
        return cls(values, ones(indices, np.fromiter(map(len, columns), np.int32), len(values)))

    @cached_property
    def position(self) -> dict[Any, int]:
        return {value: number for number, value in enumerate(self.values)}

    @cached_property
    def by_value(self) -> sparse.csr_array:
        """Values × images."""
        return self.members.T.tocsr()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.members.indices, minlength=len(self.values))

    def having(self, value: Any) -> np.ndarray:
        """The images that have this label, ascending."""
        if (column := self.position.get(value)) is None:
            return np.zeros(0, np.int32)
        return self.by_value.indices[slice(*self.by_value.indptr[column : column + 2])]

    def is_like(self, other: "Labels") -> bool:
        """Whether the images have the same labels in both."""
        ours, theirs = self.members, other.under(self.values)
        return (
            theirs.nnz == other.members.nnz
            and np.array_equal(ours.indptr, theirs.indptr)
            and np.array_equal(ours.indices, theirs.indices)
        )

    def take(self, images: np.ndarray) -> "Labels":
        return Labels(self.values, self.members[images])

    def under(self, values: list[Any]) -> sparse.csr_array:
        """Images × these sorted values. Other labels are left out."""
        if values is self.values or values == self.values:
            return self.members
        column = {value: number for number, value in enumerate(values)}
        moved = np.array([column.get(value, -1) for value in self.values], np.int32)
        indices = moved[self.members.indices]
        kept = np.append(0, np.cumsum(indices >= 0))[self.members.indptr]
        return ones(indices[indices >= 0], np.diff(kept), len(values))

    def among(self, values: list[Any]) -> sparse.csr_array:
        """As `under`, for few images that may share a long list of values."""
        used, indices = np.unique(self.members.indices, return_inverse=True)
        members = ones(indices, np.diff(self.members.indptr), len(used))
        return Labels([self.values[column] for column in used], members).under(values)

    def merged(self, order: np.ndarray, fresh: "Labels") -> "Labels":
        """These rows of its images followed by the `fresh` ones."""
        values = sorted({*self.values, *fresh.values})
        both = sparse.vstack([self.under(values), fresh.under(values)], format="csr")
        return Labels(values, both[order])

    def pruned(self, kept: np.ndarray | bool = False) -> "Labels":
        """Without the values that no image has, except the `kept` ones."""
        used = (self.counts > 0) | kept
        if used.all():
            return self
        values = list(compress(self.values, used))
        return Labels(values, self.under(values))


def ones(indices: np.ndarray, counts: np.ndarray, columns: int) -> sparse.csr_array:
    """A matrix of ones, from the column of each entry and the count of entries in each row."""
    indptr = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=indptr[1:])
    entries = np.ones(len(indices), np.float32), indices.astype(np.int32, copy=False), indptr
    return sparse.csr_array(entries, (len(counts), columns))
