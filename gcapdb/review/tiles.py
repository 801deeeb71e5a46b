"""Images as the page gets them."""

from collections.abc import Sequence

from gcapdb import Collection, Ranking
from gcapdb.errors import InputError
from gcapdb.limits import FEWEST_TAGGED
from gcapdb.review.request import Json

MIN_CONFIDENCE = 0.03


def tiles_of(photos: Collection, ids: Sequence[str], extras: Sequence[Json] = ()) -> list[Json]:
    """In the order given, each with its extras. An image that has been removed is left out."""
    stored = photos.images(*ids)
    return [
        {
            "id": id_,
            "file": image.path is not None,
            "taken": image.taken,
            "tags": image.tags,
            "verdicts": list(image.verdicts.items()),
        }
        | extra
        for id_, extra in zip(ids, extras or [{}] * len(ids))
        if (image := stored.get(id_))
    ]


def stacked(photos: Collection, ids: Sequence[str], extras: Sequence[Json] = ()) -> Json:
    """The `stacks` of these images, each with the extras of its first, and every file's tile."""
    extra, stacks = dict(zip(ids, extras)), photos.stacks(*ids)
    return {
        "stacks": [{"ids": files} | extra.get(files[0], {}) for files in stacks],
        "tiles": tiles_of(photos, [id_ for files in stacks for id_ in files]),
    }


def stored_id(photos: Collection, id_: str) -> str:
    """The client would take any other name for a path, and read that file."""
    if not photos.images(id_):
        raise InputError(f"{id_!r} is not an image in this collection")
    return id_


def confidences(found: Ranking) -> dict[str, float | None]:
    """None marks an uncalibrated guess."""
    return {id_: None if id_ in found.uncalibrated else score for id_, score in found}


def can_calibrate(photos: Collection) -> bool:
    return photos.count(only="tagged") >= FEWEST_TAGGED
