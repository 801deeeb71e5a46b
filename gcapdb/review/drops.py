"""Files dropped on the page. They are searched with, and never stored."""

import base64
import io
import secrets
import threading

from gcapdb.errors import InputError
from gcapdb.features.extraction import Extraction, conformed
from gcapdb.images import Item
from gcapdb.media.decode import load_picture
from gcapdb.review.thumbnails import SMALL
from gcapdb.review.tiles import Json
from gcapdb.settings import Settings

KEPT = 16


class Drops:
    """The regions of the latest few, so that a search can be refined without a second upload."""

    def __init__(self) -> None:
        self._extraction = Extraction()
        self._items: dict[str, Item] = {}
        self._lock = threading.Lock()

    def take(self, data: bytes, settings: Settings) -> Json:
        preview, token = _preview(data), secrets.token_hex(8)
        with self._lock:
            (found,) = self._extraction.run([io.BytesIO(data)], settings.features)
            if isinstance(found, InputError):
                raise found
            item = Item(token, id=token, regions=tuple(conformed(found.regions, settings)))
            self._items = dict([*self._items.items(), (token, item)][-KEPT:])
        return {"token": token, "preview": preview}

    def get(self, token: str) -> Item:
        if (item := self._items.get(token)) is None:
            raise InputError("the dropped file is no longer held. Drop it again.")
        return item


def _preview(data: bytes) -> str:
    """Made here, since a browser cannot show TIFF or HEIC."""
    image, buffer = load_picture(io.BytesIO(data), SMALL).image, io.BytesIO()
    image.thumbnail((SMALL, SMALL))
    image.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
