"""The rows that pass between a collection and its store."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from gcapdb.errors import StoreError
from gcapdb.images import Attributes, Extent, Held, Number, attributes_of
from gcapdb.vocabulary import TermRecord, term_key

FORMAT = 3  # what every commit leaves; an earlier format is read as it is
GIVEN = "given"  # the clustering of blobs that came as tokens
COPIED = "copy-"  # how the revisions begin that `copy` writes
UNFINISHED_COPY = "this is an unfinished copy, which may lack images. Run the same copy again."
KEYWORDS = ""  # the source of the tags that an image's own file or sidecar gives

Origin = Literal["file", "user", "accepted"]
Verdict = Origin | Literal["rejected"]
REJECTED: Verdict = "rejected"
Review = Literal["begun", "reviewed"]  # some of an image's tags are known, or all of them
REVIEW = ""  # in place of a term's key, for what is decided about an image as a whole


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
    muting: str = "[]"  # JSON: [pattern, muted] for terms that arrive; the last match decides
    linked: str = ""  # a fresh random token at each commit of links
    published: str = ""  # likewise at each batch that `publish` writes

    @property
    def is_unfinished_copy(self) -> bool:
        return self.pending and self.revision.startswith(COPIED)


@dataclass(frozen=True)
class FileFacts:
    """What is known of an image's file; all None for an item that came as vectors."""

    path: str | None = None
    width: int | None = None
    height: int | None = None
    bytes: int | None = None
    mtime: int | None = None  # nanoseconds; None for a file that must be extracted again
    digest: str | None = None  # of the file, or of the vectors
    taken: str | None = None  # the capture time by the camera's clock, in ISO 8601
    fingerprint: str | None = None  # of the pixels alone
    turn: int | None = None  # which way up those are shown
    sketch: str | None = None  # a tiny copy, by which a retouched picture is known
    ctime: int | None = None  # nanoseconds; tells of a swap of files with one size and mtime
    inode: int | None = None  # tells a move from a copy


@dataclass(frozen=True)
class Place:
    """The keywords of one file: an image's own, or a sidecar."""

    held: Held = field(default_factory=dict)  # when gcapdb last read or wrote it
    given: Sequence[str] = field(default_factory=list)  # those that people put there
    modified: int | None = None  # in seconds, when gcapdb last wrote


@dataclass(frozen=True)
class FileKeywords:
    """An image's keywords, with its file and its sidecars taken together."""

    given: Sequence[str] = field(default_factory=list)  # by people: as if gcapdb had never written
    held: Sequence[str] = field(default_factory=list)  # now, after gcapdb's writing
    guesses: Sequence[str] = field(default_factory=list)  # held too, but marked as a machine's
    deleted: Sequence[str] = field(default_factory=list)  # from one place, and not yet from another
    places: Mapping[str, Place] = field(default_factory=dict)  # none until the files are read
    writing: bool = False  # whether a write has begun, so that `places` may be out of date
    unreviewed: Sequence[str] = field(default_factory=list)  # the guesses that were written as tags


@dataclass(frozen=True)
class ImageRecord:
    """decisions/history.py says how the fields from `verdicts` to `keywords` hang together."""

    id: str
    facts: FileFacts = FileFacts()
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by term name
    listed: Mapping[str, list[str]] = field(default_factory=dict)  # the tags that each source gives
    ignored: Mapping[str, list[str]] = field(default_factory=dict)  # a list's, by `--ignore`
    withdrawn: Sequence[str] = field(default_factory=list)  # by `terms remove`
    decided: Mapping[str, int] = field(default_factory=dict)  # when, in nanoseconds, by term key
    confidences: Mapping[str, float] = field(default_factory=dict)  # of unreviewed tags, by key
    drawn: Mapping[str, int] = field(default_factory=dict)  # when, for a spot check, by key
    review: Review | None = None
    keywords: FileKeywords = FileKeywords()
    facets: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the values of each
    numbers: Mapping[str, Number] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)
    from_file: Sequence[str] | None = None  # the attributes that no row gave; None until it is read
    clock: str | None = None  # the capture time in its file, which a row may have overruled
    serial: str | None = None  # a token by which the undo log finds it after a move
    given: tuple[str, ...] = ()  # the modalities that rows have added to its file's
    file: str | None = None  # with an id of the user's own, the one that its file would give it
    pair: str | None = None  # the id of the other file of a RAW+JPEG pair
    added: float | None = field(default=None, compare=False)  # in Unix time; None before format 3
    # The revision that gave it its regions, or None in format 1. The store sets it.
    stamp: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.facets:  # edges have no order, so equal facets must compare equal without one
            facets = {name: sorted(set(its)) for name, its in sorted(self.facets.items()) if its}
            object.__setattr__(self, "facets", facets)
        if self.numbers:  # JSON gives a position as a list
            numbers = {name: tuple(x) if type(x) is list else x for name, x in self.numbers.items()}
            object.__setattr__(self, "numbers", numbers)

    @property
    def home(self) -> str:
        """Where its file is, from the root."""
        return self.file or self.id

    @property
    def given_attributes(self) -> Attributes:
        own = self.from_file or ()
        return {key: value for key, value in attributes_of(self).items() if key[1] not in own}

    @property
    def tags(self) -> list[str]:
        return sorted(term for term, verdict in self.verdicts.items() if verdict != REJECTED)

    @property
    def unreviewed(self) -> dict[str, float]:
        """The tags that were accepted unseen, with the confidence that they had."""
        accepted = (name for name, verdict in self.verdicts.items() if verdict == "accepted")
        found = ((name, self.confidences.get(term_key(name))) for name in sorted(accepted))
        return {name: confidence for name, confidence in found if confidence is not None}

    @property
    def rejected(self) -> list[str]:
        return sorted(term for term, verdict in self.verdicts.items() if verdict == REJECTED)


@dataclass(frozen=True, slots=True)
class RegionRecord:
    image: str
    number: int
    modality: str
    vector: bytes | None  # little-endian, in the settings' dtype
    box: Extent | None = None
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
    # By its old id, the new one of each removed image that was only moved or extracted again.
    successors: Mapping[str, str] = field(default_factory=dict)
    regions: Sequence[RegionRecord] = ()  # of images that are new, or are in `removed` too
    all_regions: bool = False  # every stored region goes first, with its links
    scaling: bytes | None = None
    blobs: Sequence[BlobRecord] | None = None  # all the found blobs; others go
    links: Sequence[LinkRecord] = ()  # each replaces what its region had, if that is still there
    terms: Sequence[TermRecord] = ()  # each replaces its term's record and spelling
    undo: Mapping[int, str | None] = field(default_factory=dict)  # log entries; None deletes one
    archive: Mapping[str, str | None] = field(default_factory=dict)  # by key, likewise

    @property
    def touched(self) -> list[str]:
        return sorted({*self.removed, *(image.id for image in self.images)})


# A source, a target and values. A node is named by its id, its key, or a facet's name and value.
Edge = tuple[Any, ...]
# The values of the edges that `publish` makes. Those that the graph has anyway get a weight.
ANSWERS = {
    "SUGGESTED": ("confidence", "attribute", "evidence"),
    "SIMILAR_TO": ("score",),
    "RELATED_TO": ("score",),
}


@dataclass(frozen=True)
class Publication:
    """One atomic batch of what `publish` writes. It replaces what earlier ones gave its images."""

    revision: str  # that the answers are from
    token: str  # the header's next `published`
    images: Mapping[str, Mapping[str, Sequence[Edge]]] = field(default_factory=dict)  # by type
    related: Sequence[Edge] | None = None  # all the RELATED_TO edges
    vectors: Mapping[str, Sequence[float]] | None = None  # of those of the images that have one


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


UNDO_ENTRIES = 1_000  # the most that the log holds
WRITER_WAIT = 60.0  # seconds that a writer waits for its turn


class Store(Protocol):
    """A graph of images, regions and terms. Readers give their rows in no particular order.

    Threads may share a store. `reading` and `writing` hold for the thread that entered them.
    """

    name: str  # for messages; never holds a password
    dialect: str  # of its Cypher

    def header(self) -> Header | None:
        """None if no collection has been started here. Refuses foreign data and newer formats."""

    def reading(self) -> AbstractContextManager[None]:
        """Holds one revision still, where the engine can; else the caller compares headers."""

    def writing(self) -> AbstractContextManager[None]:
        """The right to commit, which one writer has at a time, across threads and processes."""

    def commit(self, change: Change) -> None:
        """Applies all of `change` or none, and with it migrates an earlier format.

        Facets, given blobs and terms live while something uses them; a `kept` term lives on.
        """

    def publish(self, batch: Publication) -> int:
        """Leaves the revision as it is. Returns how many edges kept a weight of the user's."""

    def index_vectors(self, length: int, metric: str) -> None:
        """Prepares for published vectors, or says why there can be none."""

    def additions(self) -> list[str]:
        """The labels, types and properties that the user has added to the graph by other means."""

    def terms(self) -> list[TermRecord]:
        """One for every term, also for one that is only rejected."""

    def undo_log(self, last: int = UNDO_ENTRIES) -> dict[int, str]:
        """The `last` entries, by number."""

    def archive(self, keys: Sequence[str] | None = None) -> dict[str, str]:
        """By key, what is kept of pictures that have left."""

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]: ...

    def ids(self) -> list[str]:
        """Of all images."""

    def added_after(self, time: float) -> dict[str, float]:
        """By id, when each image was added, if that is known and later."""

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        """The images that have one of these as their digest or their fingerprint."""

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]: ...

    def links(self, images: Sequence[str] | None = None) -> Iterator[LinkRecord]:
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
        """Runs a query that only reads."""

    def close(self) -> None: ...


def require_known_format(name: str, found: object) -> None:
    if found not in range(1, FORMAT + 1):
        raise StoreError(
            f"{name}: the collection has format {found}, and this gcapdb reads up to format "
            f"{FORMAT}. Upgrade gcapdb to open it."
        )


def busy(name: str) -> StoreError:
    return StoreError(
        f"{name}: another writer has had the collection for over {WRITER_WAIT:g} seconds. "
        "Try again when it has finished."
    )
