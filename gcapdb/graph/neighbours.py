"""The result of a search."""

from dataclasses import dataclass

import numpy as np

NOBODY = -1  # fills the places of neighbours that do not exist, as in FAISS


@dataclass(frozen=True, eq=False)
class Links:
    """For each region its k nearest, nearest first, and NOBODY at an infinite distance after."""

    near: np.ndarray
    distance: np.ndarray

    @classmethod
    def none(cls, count: int, k: int) -> "Links":
        return cls(np.full((count, k), NOBODY, np.int32), np.full((count, k), np.inf, np.float32))

    @classmethod
    def best_of(cls, near: np.ndarray, distance: np.ndarray, k: int) -> "Links":
        """The k nearest of each row's candidates; ties go to the lower region."""
        # Floats that are not negative sort as their bits do, so one integer holds both keys.
        keys = np.asarray(distance, np.float32).view(np.int32).astype(np.int64) << 32
        keys |= near - NOBODY
        keys.sort()
        best = keys[:, :k]
        return cls(best.astype(np.int32) + NOBODY, (best >> 32).astype(np.int32).view(np.float32))

    def take(self, rows: np.ndarray) -> "Links":
        return Links(self.near.take(rows, axis=0), self.distance.take(rows, axis=0))

    def put(self, rows: np.ndarray | slice, links: "Links") -> None:
        self.near[rows], self.distance[rows] = links.near, links.distance

    def merged(self, other: "Links") -> "Links":
        """As many links as these, the nearest of both."""
        near = np.hstack([self.near, other.near])
        return Links.best_of(near, np.hstack([self.distance, other.distance]), self.near.shape[1])

    def without(self, rows: np.ndarray) -> "Links":
        """One link fewer: the one to the row given for each region, or else the last."""
        # By row, because among duplicates a region need not be its own first link.
        later = np.logical_or.accumulate(self.near[:, :-1] == rows[:, None], axis=1)
        return Links(*(np.where(later, x[:, 1:], x[:, :-1]) for x in (self.near, self.distance)))
