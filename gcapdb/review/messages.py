"""What the page sends, and images as it gets them."""

import hashlib
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gcapdb import Collection, Ranking
from gcapdb.errors import InputError
from gcapdb.limits import FEWEST_TAGGED, ID_CHARACTERS

MOST = 2_000  # entries in a list, and results asked for
MIN_CONFIDENCE = 0.03
NEW_SECONDS = 7 * 86_400

Json = dict[str, Any]
Text = Annotated[str, Field(max_length=ID_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MOST)]
Moment = Annotated[float, Field(ge=0, allow_inf_nan=False)]  # in seconds
Count = Annotated[int, Field(ge=1, le=MOST)]


class Decision(BaseModel):
    image: Text
    term: Text
    verdict: Literal["file", "user", "accepted", "rejected"] | None


class Request(BaseModel):
    """Each route reads the fields that it needs."""

    # What it is about
    image: Text = ""
    term: Text = ""
    words: Text = ""
    dropped: Text = ""
    images: Texts = []
    terms: Texts = []
    regions: Texts = []
    second: Moment | None = None  # of a clip

    # Filters
    only: Literal["tagged", "untagged"] | None = None
    unreviewed: bool = False
    name: Text = ""
    under: Text = ""
    since: Text = ""
    until: Text = ""
    new: bool | Moment = False  # added in the last week, or after this time
    facet: Texts = []
    rating: Annotated[int, Field(ge=0, le=5)] = 0
    mentions: Text = ""  # the client's filter `words`

    # Paging
    top: Count = 1
    round: Count = 1
    after: Text = ""
    log: Text = ""
    offset: Moment = 0
    stacked: bool = False
    sample: Count | None = None

    # Changes
    decisions: Annotated[list[Decision], Field(max_length=10 * MOST)] = []
    reviewed: Texts = []
    key: Text = ""  # names a change, so that sending it again does not repeat it
    step: Text = ""
    action: Literal["add", "rename", "mute", "unmute", "distinguish", "accept", "withdraw"] = "add"
    to: Text = ""
    about: Text = ""
    manager: Text = ""
    marks: Texts | None = None  # of the changes that a preview showed

    def filters(self, photos: Collection) -> Json:
        """As the client's arguments."""
        names = "only", "under", "since", "until", "rating"
        given = {name: getattr(self, name) or None for name in names}
        start = time.time() - NEW_SECONDS if self.new is True else self.new
        among = list(photos.arrivals(start)) if start else None
        return given | {"among": among, "facet": self.facet, "words": self.mentions or None}


def mark_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def confidences(found: Ranking) -> dict[str, float | None]:
    """None marks an uncalibrated guess."""
    return {id_: None if id_ in found.uncalibrated else score for id_, score in found}


class Routes:
    """What all routes need of their collection."""

    def __init__(self, photos: Collection) -> None:
        self.photos = photos

    def address(self) -> str:
        return mark_of(self.photos._identity)

    def tiles_of(self, ids: Sequence[str], extras: Sequence[Json] = ()) -> list[Json]:
        """In the order given, each with its extras. An image that has been removed is left out."""
        stored = self.photos.images(*ids)
        return [
            {
                "id": id_,
                "file": image.path is not None,
                "clip": image.is_clip,
                "taken": image.taken,
                "tags": image.tags,
                "verdicts": list(image.verdicts.items()),
                "unreviewed": list(image.unreviewed),
                "reviewed": image.reviewed,
            }
            | extra
            for id_, extra in zip(ids, extras or [{}] * len(ids))
            if (image := stored.get(id_))
        ]

    def stacked(self, ids: Sequence[str], extras: Sequence[Json] = ()) -> Json:
        """The `stacks` of these images, and every file's tile.

        A stack's `match` is the first of these images in it, whose extras it has.
        """
        extra, stacks = dict(zip(ids, extras)), self.photos.stacks(*ids)
        place = {id_: n for n, id_ in enumerate(ids)}
        matches = [min(files, key=lambda id_: place.get(id_, len(ids))) for files in stacks]
        found = [{"ids": its, "match": x} | extra.get(x, {}) for its, x in zip(stacks, matches)]
        return {"stacks": found, "tiles": self.tiles_of([x for files in stacks for x in files])}

    def stored_id(self, id_: str) -> str:
        """The client would take any other name for a path, and read that file."""
        if not self.photos.images(id_):
            raise InputError(f"{id_!r} is not an image in this collection")
        return id_

    def can_calibrate(self) -> bool:
        return self.photos.count(only="tagged") >= FEWEST_TAGGED
