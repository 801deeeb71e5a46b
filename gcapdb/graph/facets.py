"""Facets: attributes of images, such as their shoot, with a node for each value."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from gcapdb.images import Details

SHOOT = "shoot"
LONG_GAP = timedelta(hours=36)  # so a night does not end a trip


@dataclass(frozen=True, eq=False)
class Facets:
    values: list[tuple[str, str]]  # (facet, value), sorted
    members: sparse.csr_array  # images × values, ones

    @classmethod
    def of(cls, ids: Sequence[str], details: Sequence[Details]) -> "Facets":
        rows = [
            [
                (facet, value)
                for facet, values in {SHOOT: [shoot], **its.facets}.items()
                for value in values
            ]
            for shoot, its in zip(shoots(ids, details), details)
        ]
        values = sorted({pair for row in rows for pair in row})
        column = {pair: number for number, pair in enumerate(values)}
        indices = np.array([column[pair] for row in rows for pair in row], np.int32)
        indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        entries = np.ones(len(indices), np.float32), indices, indptr
        return cls(values, sparse.csr_array(entries, (len(rows), len(values))))

    @cached_property
    def position(self) -> dict[tuple[str, str], int]:
        return {pair: number for number, pair in enumerate(self.values)}

    @cached_property
    def is_shoot(self) -> np.ndarray:
        return np.array([facet == SHOOT for facet, _ in self.values], bool)

    def among(self, other: "Facets") -> sparse.csr_array:
        """These images × the values of `other`."""
        shared = [(n, other.position[x]) for n, x in enumerate(self.values) if x in other.position]
        where = tuple(np.array(shared, np.int32).reshape(-1, 2).T)
        shape = len(self.values), len(other.values)
        return self.members @ sparse.csr_array((np.ones(len(shared), np.float32), where), shape)


def shoots(ids: Sequence[str], details: Sequence[Details]) -> list[str]:
    """Each image's folder, with the day that its shoot began if the folder has several."""
    names = [id_.rpartition("/")[0] or "." for id_ in ids]
    dated = defaultdict(list)
    for image, each in enumerate(details):
        if each.taken:
            dated[names[image]].append((datetime.fromisoformat(each.taken), image))
    for folder, images in dated.items():
        images.sort()
        starts = [images[0][0]]
        for (before, _), (time, _) in pairwise(images):
            starts.append(time if time - before > LONG_GAP else starts[-1])
        if starts[-1] != starts[0]:
            for start, (_, image) in zip(starts, images):
                names[image] = f"{folder} {start.date()}"
    return names
