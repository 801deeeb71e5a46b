"""What Pillow cannot read, as Pillow images: JPEG XL, and TIFFs of floats or of deep grey.

They are not registered with Pillow, so that other code in the process is not affected.
"""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from gcapdb import limits

WHITE_IS_ZERO = 0  # of TIFF's PhotometricInterpretation; 1 is grey too, and 2 is RGB

_CODESTREAM, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # of JPEG XL's header


def open_other(file: BinaryIO) -> Image.Image:
    """As `Image.open`, this reads only the header."""
    file.seek(0)
    head = file.read(len(_CONTAINER))
    file.seek(0)
    if head.startswith((_CODESTREAM, _CONTAINER)):
        return JpegXl(file)
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return DeepTiff(file)
    raise UnidentifiedImageError


class _Decoded(Image.Image):
    """An image that another library decodes into an array, when it is first needed."""

    _loaded = False
    _orientation = 1

    def _samples(self) -> np.ndarray:
        """Of 8 bits: grey or RGB, and then perhaps alpha."""
        raise NotImplementedError

    def load(self) -> Any:
        if not self._loaded:
            samples = self._samples()
            image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
            self.im, self._mode, self._size, self._loaded = image.im, image.mode, image.size, True
        return super().load()

    def getexif(self) -> Image.Exif:
        """Only the turn that is still to be made."""
        exif = Image.Exif()
        exif[Base.Orientation] = self._orientation
        return exif


class JpegXl(_Decoded):
    format = "JXL"

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._data = file.read()
        start = self._data[:16] if self._data.startswith(_CODESTREAM) else b""
        for kind, content in () if start else _boxes(self._data):
            if kind in (b"jxlc", b"jxlp") and not start:
                start = content[4 * (kind == b"jxlp") :][:16]  # a part begins with its number
            elif kind == b"xml ":
                self.info["xmp"] = content
            elif kind == b"Exif":
                self.info["exif"] = content[4 + int.from_bytes(content[:4]) :]
        self._size = _jxl_size(start)

    def _samples(self) -> np.ndarray:
        import imagecodecs

        samples = np.atleast_3d(imagecodecs.jpegxl_decode(self._data, 0))  # libjxl turns it
        return _eight_bits(samples[..., :4])


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at + 8 <= len(data):
        (size, kind), start = struct.unpack_from(">I4s", data, at), at + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        at = max(at + size, start) if size else len(data)
        content = data[start:at]
        if kind == b"brob" and content[:4] in (b"xml ", b"Exif"):
            import imagecodecs

            room = bytearray(limits.SIDECAR_BYTES)
            kind, content = content[:4], bytes(imagecodecs.brotli_decode(content[4:], out=room))
        yield kind, content


def _jxl_size(codestream: bytes) -> tuple[int, int]:
    """imagecodecs tells the size only by decoding, which is too late to refuse a huge image."""
    bits = io.StringIO("".join(f"{byte:08b}"[::-1] for byte in codestream[2:]))

    def number(count: int) -> int:
        return int(bits.read(count)[::-1] or "0", 2)

    def side() -> int:
        return 8 * (number(5) + 1) if small else number((9, 13, 18, 30)[number(2)]) + 1

    small = number(1)
    height = side()
    if ratio := number(3):
        return height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1], height
    return side(), height


class DeepTiff(_Decoded):
    format = "DEEP TIFF"

    def __init__(self, file: BinaryIO) -> None:
        import tifffile

        super().__init__()
        self._page = page = tifffile.TiffFile(file).pages.first
        self._colours = 3 if page.photometric == 2 else 1
        if page.photometric > 2 or page.imagedepth > 1 or page.samplesperpixel > 8:
            raise UnidentifiedImageError
        self._size = page.imagewidth, page.imagelength
        self._orientation = int(page.tags.valueof(Base.Orientation, 1))

    def _samples(self) -> np.ndarray:
        page = self._page
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        has_alpha = page.extrasamples[:1] in ((1,), (2,))
        samples = _eight_bits(np.concatenate(planes, axis=2)[..., : self._colours + has_alpha])
        if page.photometric == WHITE_IS_ZERO:
            samples[..., 0] = 255 - samples[..., 0]
        return samples


def _eight_bits(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    if samples.dtype.kind == "u" and samples.itemsize <= 2:
        values *= 255 / np.iinfo(samples.dtype).max
    else:
        # White is 1 by custom. A few highlights may pass it without darkening all else.
        colours = values[..., : 3 if values.shape[2] > 2 else 1]
        step = math.isqrt(colours.size // 100_000) + 1
        colours /= max(1.0, float(np.percentile(colours[::step, ::step], 99)))
        values = values.clip(0, 1, out=values) * 255
    return values.round().astype(np.uint8)
