"""What every captioning method takes and gives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from gcapdb.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from gcapdb.graph.corpus import Corpus


class Method(Protocol):
    def scores(self, queries: "Corpus") -> "np.ndarray":
        """Queries × the collection's terms; a caption is the highest scores above zero.

        The queries' vectors are scaled. Their tags are never read, and no query affects another.
        """


@dataclass(frozen=True)
class MethodOptions:
    exact: bool = False  # for gcap: power iteration instead of the fast solver
    blobs: int | None = None  # for the tables: k-means with this count instead of G-means

    def __post_init__(self) -> None:
        count = self.blobs
        if count is not None and (isinstance(count, bool) or not hasattr(count, "__index__")):
            raise InputError(f"The number of blobs must be a whole number, not {count!r}.")
        if count is not None and count < 1:
            raise InputError(f"The number of blobs must be 1 or more, not {count}.")


class Unsuited(InputError):
    """A method that cannot run on this data."""
