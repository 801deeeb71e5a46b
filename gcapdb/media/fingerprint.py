"""Telling pictures apart: exactly by a fingerprint, and roughly by a sketch.

Neither depends on a file's metadata, nor on the extractor in use.
"""

import base64
import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcapdb.media.decode import binary, exif_turn, load_picture, opened, opened_clip
from gcapdb.media.formats import is_clip, is_raw, opened_raw

ALIKE = 0.7  # the similarity from which two sketches are taken for one picture

_DECODED_SIDE = 256
_SKETCH_SIDE = 16
_SEGMENT = re.compile(rb"\xff+([^\0\xff])(..)", re.DOTALL)
_START_OF_SCAN, _END_OF_IMAGE = b"\xda", b"\xff\xd9"
_METADATA = bytes([*range(0xE0, 0xF0), 0xFE])  # the markers of APPn and COM
_CROPS = (1, 0.9, 0.8, 0.7)  # of each side
_COLOURFUL = 50  # a mean colour's distance from grey, of 255


class Fingerprint(NamedTuple):
    digest: str
    turn: int  # changes when the same pixels are shown another way up


def fingerprint(path: Path) -> Fingerprint:
    """An InputError gives the cause alone.

    A JPEG's coded data is hashed, as is a clip's and a raw file's preview: this needs no decoding,
    whose result may differ between releases of a decoder. Other files are decoded at a fixed size.
    """
    with binary(path) as file:
        if is_clip(file):
            with opened_clip(file) as clip:
                return Fingerprint(clip.digest(), clip.turn)
        if is_raw(file):
            with opened_raw(file) as raw:
                coded = getattr(raw.preview(), "fp", None)
                if isinstance(coded, io.BytesIO):
                    return Fingerprint(_coded_digest(coded.getvalue(), raw.size), raw.orientation)
        else:
            with opened(file) as image:
                if image.format in ("JPEG", "MPO"):
                    file.seek(0)
                    return Fingerprint(_coded_digest(file.read()), exif_turn(image))
    picture = load_picture(path, _DECODED_SIDE)
    size = sorted((picture.width, picture.height))
    turned = _turns(np.asarray(picture.image))
    return min(
        Fingerprint(hashlib.sha256(repr((size, x.shape)).encode() + x.tobytes()).hexdigest(), turn)
        for turn, x in enumerate(turned)
    )


def _coded_digest(jpeg: bytes, sensor: tuple[int, int] | None = None) -> str:
    """Of the tables and scans, without the metadata before them or a trailer after them."""
    digest, start = hashlib.sha256(repr(sensor).encode()), 2
    while (segment := _SEGMENT.search(jpeg, start)) and segment[1] != _START_OF_SCAN:
        start = segment.start(2) + max(int.from_bytes(segment[2]), 2)
        if segment[1] not in _METADATA:
            digest.update(jpeg[segment.start(1) : start])
    start = segment.start(1) if segment else start
    end = jpeg.find(_END_OF_IMAGE, start)
    digest.update(memoryview(jpeg)[start : end if end > 0 else None])
    return digest.hexdigest()


def _turns(pixels: np.ndarray) -> Iterator[np.ndarray]:
    return (np.rot90(side, n) for side in (pixels, pixels[:, ::-1]) for n in range(4))


def sketch(image: Image.Image) -> str:
    """The mean colour and a tiny grey copy, in base 64."""
    small = image.resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BOX)
    colour = small.resize((1, 1), Image.Resampling.BOX)
    return base64.b64encode(colour.tobytes() + small.convert("L").tobytes()).decode()


def alike(one: str, other: str) -> bool:
    """Whether two sketches show one picture, but for its tones, a turn or a modest crop."""
    (tint, grey), (other_tint, other_grey) = map(_unpacked, (one, other))
    if tint @ other_tint < 0 and min(map(np.linalg.norm, (tint, other_tint))) > _COLOURFUL:
        return False
    tries = ([grey], other_grey), (_crops(grey), other_grey), (_crops(other_grey), grey)
    return one == other or any(
        (_edges(views) @ _edges(_turns(seen)).T).max() >= ALIKE for views, seen in tries
    )


def _unpacked(text: str) -> tuple[np.ndarray, np.ndarray]:
    values = np.frombuffer(base64.b64decode(text), np.uint8).astype(np.float32)
    return values[:3] - values[:3].mean(), values[3:].reshape(_SKETCH_SIDE, _SKETCH_SIDE)


def _crops(grey: np.ndarray) -> Iterator[np.ndarray]:
    image = Image.fromarray(grey)
    spans = set()
    for kept, place in product(_CROPS, (0, 0.5, 1)):
        start = place * (1 - kept) * _SKETCH_SIDE
        spans.add((start, min(start + kept * _SKETCH_SIDE, _SKETCH_SIDE)))
    for (left, right), (top, bottom) in product(spans, spans):
        box = left, top, right, bottom
        yield np.asarray(image.resize(image.size, Image.Resampling.BICUBIC, box))


def _edges(greys: Iterable[np.ndarray]) -> np.ndarray:
    """A unit row of gradients for each. Brightness would make all skies over land alike."""
    stack = np.array(list(greys))
    rows = np.hstack([x.reshape(len(stack), -1) for x in np.gradient(stack, axis=(1, 2))])
    rows = np.sign(rows) * np.sqrt(np.abs(rows))  # or one horizon would outweigh all else
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
