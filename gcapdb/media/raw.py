"""Camera raw files: their pixels through LibRaw, and the places where they keep metadata.

A file is known by its content, since a worker or the review page gets its bytes alone.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from gcapdb.errors import InputError
from gcapdb.media import is_raw_name

# Canon's three formats, and those of Fujifilm, Olympus, Panasonic, Minolta, Sigma and Phase One.
_SIGNATURE = re.compile(
    rb"II\*\0....CR|....ftypcrx |......HEAPCCDR|FUJIFILM|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|.{8}IIII",
    re.DOTALL,
)
_TIFF = (b"II*\0", b"MM\0*")
_BIG_TIFF = b"II+\0"
_LIKE_TIFF = (*_TIFF, b"IIRO", b"IIRS", b"MMOR", b"IIU\0", _BIG_TIFF)
_MOSAIC = 32803  # TIFF's PhotometricInterpretation for a colour filter array
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, for each of LibRaw's flips
_SEARCHED_BYTES = 2**20
# Where a TIFF block starts in a RAF's preview, a CR3 and an MRW.
_EXIF_BLOCK = re.compile(rb"(?:Exif\0\0|CMT2|\0TTW....)(?=II\*\0|MM\0\*)", re.DOTALL)


def is_raw(file: BinaryIO) -> bool:
    """Most raw files are TIFFs, of which Pillow would read the thumbnail."""
    file.seek(0)
    head = file.read(16)
    if _SIGNATURE.match(head):
        return True
    if not head.startswith(_TIFF):
        return False
    tags = tiff_tags(file)
    if Base.DNGVersion in tags or is_raw_name(str(getattr(file, "name", ""))):
        return True
    if tags.get(Base.PhotometricInterpretation) == _MOSAIC:
        return True
    if Base.Make not in tags or not (Base.SubIFDs in tags or tags.get(Base.NewSubfileType)):
        return False
    try:  # an editor's TIFF may also name the camera, and hold smaller copies
        with _libraw(file):
            return True
    except InputError:
        return False


class Raw:
    def __init__(self, libraw: Any) -> None:
        self._libraw, sizes = libraw, libraw.sizes
        self.size = (
            round((sizes.crop_width or sizes.width) * max(sizes.pixel_aspect, 1)),
            round((sizes.crop_height or sizes.height) / min(sizes.pixel_aspect, 1)),
        )
        self.sensor_pixels = sizes.raw_width * sizes.raw_height
        self.orientation = _ORIENTATIONS[sizes.flip % 8]

    def preview(self) -> Image.Image | None:
        """The largest one that the camera embedded, not yet decoded."""
        import rawpy

        try:
            data = self._libraw.extract_thumb().data
            if isinstance(data, bytes):
                return Image.open(io.BytesIO(data), formats=["JPEG"])
            return Image.fromarray(data.squeeze())
        except (rawpy.LibRawError, OSError, NotImplementedError):
            return None

    def samples(self) -> bytes:
        """The sensor's own values."""
        with _translated_errors():
            return bytes(self._libraw.raw_image.tobytes())

    def developed(self) -> Image.Image:
        """At half size, which needs no demosaicing, and as the sensor lay."""
        with _translated_errors():
            pixels = self._libraw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
        return Image.fromarray(pixels.squeeze())


@contextmanager
def opened_raw(file: BinaryIO) -> Iterator[Raw]:
    with _libraw(file) as libraw:
        yield Raw(libraw)


@contextmanager
def _libraw(file: BinaryIO) -> Iterator[Any]:
    import rawpy

    # Given a path, LibRaw reads only the parts that it needs. rawpy passes it on as UTF-8.
    name = file.name if isinstance(file, io.BufferedReader) else None
    by_path = isinstance(name, str) and os.fsencode(name) == name.encode(errors="replace")
    file.seek(0)
    with _translated_errors(), rawpy.imread(name if by_path else file) as libraw:  # type: ignore[arg-type]
        yield libraw


@contextmanager
def _translated_errors() -> Iterator[None]:
    import rawpy

    try:
        yield
    except rawpy.LibRawError as error:
        raise InputError(
            "a raw file that LibRaw cannot read: it is damaged, or its camera or compression is "
            "not supported. Convert it to DNG, or export a JPEG."
        ) from error


def raw_tags(file: BinaryIO) -> dict[int, Any]:
    """TIFF's and EXIF's fields. XMP that lies elsewhere is given under TIFF's tag for it."""
    file.seek(0)
    if file.read(4) in _LIKE_TIFF:
        return tiff_tags(file)
    file.seek(0)
    head = file.read(_SEARCHED_BYTES)
    block = _EXIF_BLOCK.search(head)
    tags = tiff_tags(io.BytesIO(head[block.end() :])) if block else _libraw_tags(file)
    file.seek(max(0, file.seek(0, os.SEEK_END) - _SEARCHED_BYTES))
    for part in (head, file.read()):  # editors append to some formats
        _, start, rest = part.partition(b"<x:xmpmeta")
        inside, end, _ = rest.partition(b"</x:xmpmeta>")
        if end:
            tags[Base.XMLPacket] = start + inside + end
    return tags


def tiff_tags(file: BinaryIO) -> dict[int, Any]:
    """The first directory and its EXIF directory, as far as they are sound."""
    tags: dict[int, Any] = {}
    file.seek(0)
    head = file.read(16)
    with suppress(OSError, ValueError, TypeError, OverflowError, SyntaxError, struct.error):
        if not head.startswith(_BIG_TIFF):
            head = _TIFF[head.startswith(b"MM")] + head[4:8]  # some makers change TIFF's number
        tags |= _directory(file, head, ImageFileDirectory_v2(head).next)
        if IFD.Exif in tags:
            tags = _directory(file, head, tags[IFD.Exif]) | tags
    return tags


def _directory(file: BinaryIO, head: bytes, offset: int) -> dict[int, Any]:
    directory = ImageFileDirectory_v2(head)
    file.seek(offset)
    directory.load(file)
    # These blocks are bytes, whichever type they are declared as.
    blocks, undecoded = (Base.IPTCNAA, Base.ImageResources, Base.XMLPacket), directory._tagdata
    return {tag: undecoded[tag] if tag in blocks else directory[tag] for tag in directory}


def _libraw_tags(file: BinaryIO) -> dict[int, Any]:
    """The last resort, since rawpy unpacks the pixels before it tells the time."""
    # The last rawpy for Intel Macs has no `other`.
    with suppress(InputError, AttributeError), _libraw(file) as libraw:
        if (taken := libraw.other.timestamp).timestamp() > 0:
            return {Base.DateTimeOriginal: taken.isoformat()}
    return {}
