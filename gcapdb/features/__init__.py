"""From pixels and texts to vectors."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from PIL.Image import Image

from gcapdb.errors import InputError
from gcapdb.features import hub
from gcapdb.images import Region
from gcapdb.progress import log
from gcapdb.settings import DINOV2, SIGLIP2, Features

if TYPE_CHECKING:
    from gcapdb.features.siglip2 import Siglip2Text

# Both libraries read these as they are imported, which only this package's modules do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

FALLBACK = (
    "SigLIP 2's weights are not at hand and cannot be fetched, so this collection starts on "
    "DINOv2, which has no search by words"
)


class Extractor(Protocol):
    """Turns an upright RGB image into regions. It is called from several threads at once."""

    name: str  # stored with the collection; change it when the vectors change
    side: int  # large files are decoded at reduced size, but to no fewer than side × side pixels

    def extract(self, image: Image) -> Sequence[Region]: ...


def default_features() -> Features:
    """For a new collection: SigLIP 2, unless only DINOv2 is available. Downloads nothing."""
    if hub.SIGLIP2.is_available() or not hub.DINOV2.is_available():
        return SIGLIP2
    log.warning(FALLBACK)
    return DINOV2


def load_extractor(features: Features) -> tuple[Extractor, Features]:
    """A built-in extractor, and `features` completed with its precision and weights."""
    if features.name == "classic":
        from gcapdb.features.classic import Classic

        return Classic(), features
    if features.name == "dinov2":
        from gcapdb.features.dinov2 import Dinov2

        extractor = Dinov2(features)
        return extractor, extractor.features
    if features.name == "siglip2":
        from gcapdb.features.siglip2 import Siglip2

        siglip2 = Siglip2(features)
        return siglip2, siglip2.features
    raise InputError(
        f"{features.name!r} is not a built-in extractor ('siglip2', 'dinov2' or 'classic'); "
        "pass yours as gcapdb.open(..., extractor=...)"
    )


def load_text_encoder(features: Features) -> "Siglip2Text | None":
    """None for features that have no text tower. No weights are read until the first text."""
    if features.name != "siglip2":
        return None
    from gcapdb.features.siglip2 import Siglip2Text

    return Siglip2Text(features)
