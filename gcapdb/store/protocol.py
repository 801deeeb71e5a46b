"""What a collection needs from the place that keeps it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from gcapdb.errors import StoreError
from gcapdb.store.records import (
    FORMAT,
    BlobRecord,
    Change,
    Counts,
    Header,
    ImageRecord,
    LinkRecord,
    RegionRecord,
)

WRITER_WAIT = 60.0  # seconds that a writer waits for its turn


class Store(Protocol):
    """A graph of images, regions and terms. Readers give their rows in no particular order."""

    name: str  # for messages; never holds a password

    def header(self) -> Header | None:
        """None if no collection has been started here. Refuses foreign data and newer formats."""

    def reading(self) -> AbstractContextManager[None]:
        """Holds one revision still, where the engine can; else the caller compares headers."""

    def writing(self) -> AbstractContextManager[None]:
        """The right to commit, which one writer has at a time, across processes."""

    def commit(self, change: Change) -> None:
        """Applies all of `change` or none. Terms and given blobs live while something uses them."""

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]: ...

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        """The images that have one of these digests."""

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]: ...

    def links(self) -> Iterator[LinkRecord]:
        """One for each region that has a NEAR link or a found blob."""

    def blobs(self) -> list[BlobRecord]:
        """Found blobs and given ones."""

    def scaling(self) -> bytes | None: ...

    def counts(self) -> Counts: ...

    def faults(self) -> list[str]:
        """Damage that only the engine can see, such as orphans and broken pages."""

    def sweep(self) -> None:
        """Deletes orphans and restores the properties that can be derived."""

    def cypher(self, text: str, parameters: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        """Runs a query that only reads, in the dialect that `dialect` names."""

    @property
    def dialect(self) -> str: ...

    def close(self) -> None: ...


def require_known_format(name: str, found: object) -> None:
    if found != FORMAT:
        raise StoreError(
            f"{name}: the collection has format {found}, and this gcapdb reads format {FORMAT}. "
            "Upgrade gcapdb to open it."
        )


def busy(name: str) -> StoreError:
    return StoreError(
        f"{name}: another writer has had the collection for over {WRITER_WAIT:g} seconds. "
        "Try again when it has finished."
    )
