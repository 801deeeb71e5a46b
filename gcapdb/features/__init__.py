"""From pixels to vectors."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from gcapdb.errors import InputError
from gcapdb.images import Region
from gcapdb.settings import Features

if TYPE_CHECKING:
    from PIL.Image import Image

# Both libraries read these as they are imported, which only this package's modules do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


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
