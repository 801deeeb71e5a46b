"""The rows that pass between a collection and its store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gcapdb.items import Box

FORMAT = 1
GIVEN = "given"  # the clustering of blobs that came as tokens

Origin = Literal["file", "user", "accepted"]
Verdict = Origin | Literal["rejected"]
REJECTED: Verdict = "rejected"


@dataclass(frozen=True)
class Header:
    """The one Collection node."""

    uuid: str
    format: int
    revision: str  # a fresh random token at each commit
    settings: str  # JSON
    fit: str = ""  # names the stored scaling; empty before the first fit
    pending: bool = False  # stored links may lag behind the images
    journal: str = "[]"  # JSON: [revision, images touched next] for the latest commits


@dataclass(frozen=True)
class FileFacts:
    """What is known of an image's file; all None for an item that came as vectors."""

    path: str | None = None
    width: int | None = None
    height: int | None = None
    bytes: int | None = None
    mtime: int | None = None  # nanoseconds
    digest: str | None = None  # of the file, or of the vectors


@dataclass(frozen=True)
class ImageRecord:
    id: str
    facts: FileFacts = FileFacts()
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by term name
    # What each source last said, so that a sync of one source leaves the others' tags alone.
    listed: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def tags(self) -> list[str]:
        return sorted(term for term, verdict in self.verdicts.items() if verdict != REJECTED)

    @property
    def rejected(self) -> list[str]:
        return sorted(term for term, verdict in self.verdicts.items() if verdict == REJECTED)


@dataclass(frozen=True, slots=True)
class RegionRecord:
    image: str
    number: int
    modality: str
    vector: bytes | None  # little-endian, in the settings' dtype
    box: Box | None = None
    token: str | None = None  # its given blob

    @property
    def id(self) -> str:
        return region_id(self.image, self.number)


@dataclass(frozen=True, slots=True)
class LinkRecord:
    """All that is derived for one region: its NEAR links, nearest first, and its found blobs."""

    region: str
    near: Sequence[str]
    distances: Sequence[float]
    blobs: Sequence[str] = ()


@dataclass(frozen=True)
class BlobRecord:
    id: str  # "<clustering>:<number or token>"
    clustering: str
    centre: bytes | None  # little-endian float32 in the scaled space; None for a given blob


@dataclass(frozen=True)
class Change:
    """One atomic commit."""

    header: Header
    removed: Sequence[str] = ()  # images that go, with their regions and links
    images: Sequence[ImageRecord] = ()  # created or overwritten, after the removals
    regions: Sequence[RegionRecord] = ()  # of images that are new, or are in `removed` too
    scaling: bytes | None = None
    blobs: Sequence[BlobRecord] | None = None  # all the found blobs; others go
    links: Sequence[LinkRecord] = ()  # each replaces what its region had

    @property
    def touched(self) -> list[str]:
        return sorted({*self.removed, *(image.id for image in self.images)})


@dataclass(frozen=True)
class Counts:
    images: int = 0
    tagged: int = 0
    regions: int = 0
    terms: int = 0
    links: int = 0
    blobs: int = 0


def region_id(image: str, number: int) -> str:
    return f"{image}#{number}"


def blob_id(clustering: str, name: str | int) -> str:
    return f"{clustering}:{name}"


def split_region_id(region: str) -> tuple[str, int]:
    image, _, number = region.rpartition("#")
    return image, int(number)
