"""What sources and extractors hand to a collection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

REGION = "region"  # the modality of vectors that name none
SCENE = "scene"  # one vector for the whole image
BLOB = "blob"  # regions that come as a token and have no vector
INSIDE = "inside"  # the place of the keywords that lie in an image's own file
FLAT, NESTED, DIGIKAM, MACHINE = "flat", "nested", "digikam", "machine"  # the fields of a place
KINDS = FACETS, NUMBERS, WORDS = "facets", "numbers", "words"  # of attributes, besides vectors
TIME, POSITION = "time", "position"
SQUARE = 1.05  # the longest ratio of sides that people still call so

Box = tuple[float, float, float, float]
Extent = tuple[float, ...]  # a box as it is stored: in a clip, its second follows
WHOLE = 0.0, 0.0, 1.0, 1.0
Held = Mapping[str, Sequence[str]]  # the keywords in one place, each with the fields that have it
Places = Mapping[str, Held | None]  # sidecars, None if without keyword fields, and then the file
Number = float | tuple[float, float]  # a position is a latitude and a longitude, in degrees
Attributes = dict[tuple[str, str], Any]  # by kind and name; an empty value takes an attribute off
Pixels: TypeAlias = "Path | BinaryIO | Image"


@dataclass(frozen=True, eq=False)
class Region:
    """A part of an image: a vector in the space that `modality` names, or else a blob token.

    `box` is (left, top, right, bottom), in fractions of the upright image. In a clip, that is the
    frame at `second`.
    """

    vector: np.ndarray | None
    modality: str = REGION
    box: Box | None = None
    blob: str | None = None
    second: float | None = None

    @property
    def extent(self) -> Extent | None:
        return self.box if self.second is None else (*(self.box or WHOLE), self.second)


def box_and_second(extent: Sequence[float] | None) -> dict[str, Any]:
    """As the fields of a region or a place."""
    box, second = (tuple(extent[:4]), [*extent, None][4]) if extent else (None, None)
    return {"box": box, "second": second}


@dataclass(frozen=True)
class FileAttributes:
    """What an image file and its sidecars say of the picture, besides its keywords."""

    taken: str | None = None  # by the camera's clock, as in '2024-05-01T09:30:00'
    camera: str | None = None
    lens: str | None = None
    rating: int | None = None  # 1 to 5 stars; None if unrated or rejected
    position: tuple[float, float] | None = None  # latitude and longitude, in degrees
    title: str | None = None
    caption: str | None = None
    place_names: tuple[str, ...] = ()  # from the narrowest to the country
    media: str | None = None  # 'video' for a clip
    subtitles: str = ""

    def with_shape(self, width: int | None, height: int | None) -> Attributes:
        """All but the time, and the shape of a picture of this size."""
        facets = {name: vars(self)[name] for name in ("camera", "lens", "rating", "media")}
        if width and height:
            oblong = "landscape" if width > height else "portrait"
            facets["shape"] = oblong if max(width / height, height / width) > SQUARE else "square"
        words = {name: vars(self)[name] for name in ("title", "caption", "subtitles")}
        words["place"] = ", ".join(self.place_names)
        found: Attributes = {(FACETS, name): (str(x),) for name, x in facets.items() if x}
        found |= {(WORDS, name): text for name, text in words.items()}
        return filled(found | {(NUMBERS, POSITION): self.position})


@dataclass(frozen=True, eq=False)
class Item:
    """One image as a source gives it: a file to extract, or an id with its regions."""

    place: str  # where it was read, for messages: "tags.csv, line 14"
    tags: tuple[str, ...] = ()
    path: Path | None = None  # absolute
    id: str | None = None
    regions: tuple[Region, ...] | None = None
    pixels: "Pixels | None" = None  # an image in memory, which has no path
    people: tuple[str, ...] = ()  # those of its tags that name a face in the picture
    ignored: tuple[str, ...] = ()  # the tags that a pattern took away
    taken: str | None = None  # a capture time as a row writes it, which overrules the file's
    facets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # () takes a facet off
    places: Places = field(default_factory=dict)  # if its tags are its file's keywords
    numbers: Mapping[str, Number | None] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)
    in_file: FileAttributes | None = None  # if they were read with the keywords

    def problem(self, cause: Exception) -> "Problem":
        named = self.path is None or self.path.name in self.place
        return Problem(self.place, str(cause) if named else f"{self.path}: {cause}")


@dataclass(frozen=True)
class Problem:
    """An input that was skipped, and why."""

    place: str
    cause: str

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        """From an error whose message begins with the place."""
        return cls(*str(error).partition(": ")[::2])

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def attributes_of(image: object) -> Attributes:
    """Of an item or a record."""
    return {(kind, name): x for kind in KINDS for name, x in getattr(image, kind).items()}


def by_kind(attributes: Attributes) -> dict[str, Any]:
    """As the fields of an item or a record."""
    return {kind: {key[1]: x for key, x in attributes.items() if key[0] == kind} for kind in KINDS}


def filled(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value or value == 0}
