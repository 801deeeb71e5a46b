"""Thumbnails, and the pictures made of them."""

import io
import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from gcapdb.errors import InputError
from gcapdb.files import cache_file, cache_folder, file_stamp, recall, remember
from gcapdb.images import Box, Pixels
from gcapdb.media.decode import load_picture

SIDE = 192
MARK = "#ffb000"
GAP = 12
CACHE_BYTES = 512 * 2**20
EVICT_EVERY = 250  # new thumbnails, so that a day's work does not fill the disk
SIGNATURE = b"Software\0gcapdb"

View = tuple["Pixels | None", Box | None, float | None]  # and in a clip, the second

_cached = itertools.count()


def thumbnail(view: View, side: int = SIDE) -> Image.Image | None:
    """The image with the box drawn on it; None if there is no file that can be read."""
    path, box, second = view
    try:
        image = load_picture(path, side, second).image if path else None
    except InputError:
        return None
    if image:
        image.thumbnail((side, side))
        if box:
            corners = [x * (size - 1) for x, size in zip(box, image.size * 2)]
            ImageDraw.Draw(image).rectangle(corners, outline=MARK, width=3)
    return image


def jpeg(
    path: "Pixels | None", box: Box | None = None, second: float | None = None, side: int = SIDE
) -> bytes | None:
    image = thumbnail((path, box, second), side)
    return _encoded(image, "JPEG") if image else None


def pair_sheet(title: str, pairs: Sequence[tuple[View, View, str]]) -> bytes:
    """A PNG with a row for each pair: two views, and the text that goes with them."""
    font, top, step = ImageFont.load_default(15), 44, SIDE + GAP
    sheet = Image.new("RGB", (2 * step + 340, top + step * len(pairs)), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, GAP), title, "black", font)
    for row, (*views, text) in enumerate(pairs):
        y = top + row * step
        for column, view in enumerate(views):
            x = GAP + column * step
            draw.rectangle((x, y, x + SIDE - 1, y + SIDE - 1), "#f0f0f0")
            if image := thumbnail(view):
                sheet.paste(image, (x + (SIDE - image.width) // 2, y + (SIDE - image.height) // 2))
            else:
                draw.text((x + SIDE / 2, y + SIDE / 2), "no picture", "grey", font, "mm")
        draw.text((GAP + 2 * step, y + SIDE / 2), text, "black", font, "lm")
    return _encoded(sheet, "PNG")


def _encoded(image: Image.Image, format_: str) -> bytes:
    buffer, notes = io.BytesIO(), PngInfo()
    notes.add_text("Software", "gcapdb")
    image.save(buffer, format_, quality=85, pnginfo=notes)
    return buffer.getvalue()


def small_jpeg(upright: Image.Image) -> bytes:
    return _encoded(ImageOps.contain(upright, (SIDE, SIDE)), "JPEG")


def keep_small(picture: object, data: bytes) -> None:
    """For when its file is out of reach. `picture` is what tells it from all others."""
    remember(cache_file("pictures", picture), data)


def kept_small(picture: object) -> bytes | None:
    return recall(cache_file("pictures", picture))


def cached_jpeg(path: Path, second: float | None, side: int) -> bytes | None:
    """A thumbnail, kept on disk under a name for the state of the file."""
    cached = cache_file("thumbnails", str(path), file_stamp(path), second, side)
    if not (data := recall(cached)) and (data := jpeg(path, None, second, side)):
        if next(_cached) % EVICT_EVERY == 0:
            evict()
        remember(cached, data)
    return data


def evict(room: int = CACHE_BYTES) -> None:
    """Deletes the oldest thumbnails that do not fit."""
    with suppress(OSError):
        found = {path: path.stat() for path in cache_folder("thumbnails").glob("[!.]*")}
        for path in sorted(found, key=lambda path: -found[path].st_mtime):
            room -= found[path].st_size
            if room < 0:
                path.unlink()
