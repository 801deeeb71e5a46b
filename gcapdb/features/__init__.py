"""From pixels to vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from gcapdb.errors import InputError
from gcapdb.images import Region
from gcapdb.settings import Features

if TYPE_CHECKING:
    from PIL.Image import Image


class Extractor(Protocol):
    """Turns an upright RGB image into regions. It is called from several threads at once."""

    name: str  # stored with the collection; change it when the vectors change
    side: int  # large files are decoded at reduced size, but to no fewer than side × side pixels

    def extract(self, image: "Image") -> Sequence[Region]: ...


def load_extractor(features: Features) -> tuple[Extractor, Features]:
    """A built-in extractor, and `features` completed with its precision and weights."""
    if features.name == "classic":
        from gcapdb.features.classic import Classic

        return Classic(), features
    if features.name == "dinov2":
        from gcapdb.features.dinov2 import Dinov2

        extractor = Dinov2(features)
        return extractor, extractor.features
    raise InputError(
        f"{features.name!r} is not a built-in extractor ('dinov2' or 'classic'); "
        "pass yours as gcapdb.open(..., extractor=...)"
    )
