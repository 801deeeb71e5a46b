"""What Pillow cannot read: camera raw files, JPEG XL, TIFFs of floats, and clips' tags.

A file is known by its content, since a worker or the review page gets its bytes alone. Nothing is
registered with Pillow, so that other code in the process is not affected.
"""

import io
import math
import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.media import is_raw_name

# Canon's three formats, and those of Fujifilm, Olympus, Panasonic, Minolta, Sigma and Phase One.
_SIGNATURE = re.compile(
    rb"II\*\0....CR|....ftypcrx |......HEAPCCDR|FUJIFILM|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|.{8}IIII",
    re.DOTALL,
)
# MP4 and QuickTime, Matroska, AVI, MPEG's program and transport streams, WMV, Flash, Ogg and MXF.
_CLIP = re.compile(
    rb"....(ftyp(?!he[iv]|m[is]f1|avi[fs]|crx|jp)|moov|mdat|wide|free|skip|pnot)|\x1aE\xdf\xa3"
    rb"|RIFF....AVI |\0\0\x01[\xba\xb3]|(....)?(G.{187}(....)?){4}|0&\xb2u|FLV\x01|OggS"
    rb"|\x06\x0e\+4",
    re.DOTALL,
)
# Its size, and its stated number of rows, with which MediaInfo would fill the memory.
_TIME_TABLE = re.compile(rb"(?s)(\0...)(?:(?<=edts....)elst.|stts\0)...(....)")
_TIFF = (b"II*\0", b"MM\0*")
_BIG_TIFF = b"II+\0"
_LIKE_TIFF = (*_TIFF, b"IIRO", b"IIRS", b"MMOR", b"IIU\0", _BIG_TIFF)
WHITE_IS_ZERO, _MOSAIC = 0, 32803  # of TIFF's PhotometricInterpretation; 1 is grey too, 2 is RGB
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, for each of LibRaw's flips
_SEARCHED_BYTES = 2**20
# Where a TIFF block starts in a RAF's preview, a CR3 and an MRW.
_EXIF_BLOCK = re.compile(rb"(?:Exif\0\0|CMT[124]|\0TTW....)(?=II\*\0|MM\0\*)", re.DOTALL)
_CODESTREAM, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # of JPEG XL's header


def _head(file: BinaryIO, count: int) -> bytes:
    file.seek(0)
    return file.read(count)


def is_clip(file: BinaryIO) -> bool:
    """FFmpeg is given nothing else, since it would follow a playlist to other files."""
    return bool(_CLIP.match(_head(file, 1_024)))


def clip_tags(file: BinaryIO) -> dict[str, Any]:
    """The container's, by MediaInfo's names, with the picture's stated length as 'seconds'."""
    from pymediainfo import MediaInfo

    if any(rows > size for size, rows in _TIME_TABLE.findall(header_boxes(file))):
        raise InputError("the clip is damaged: a table of its times has an impossible length")
    found = MediaInfo.parse(file, parse_speed=0, encoding_errors="replace")
    if found.audio_tracks and not found.video_tracks:
        raise InputError("the clip has sound, but no picture")
    length = next((track.duration for track in found.video_tracks), None)
    return found.general_tracks[0].to_data() | {"seconds": float(length or 0) / 1_000}


def is_raw(file: BinaryIO) -> bool:
    """Most raw files are TIFFs, of which Pillow would read the thumbnail."""
    head = _head(file, 16)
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
    # An editor's TIFF may also name the camera, and hold smaller copies.
    with suppress(InputError), opened_raw(file):
        return True
    return False


def disk_name(file: BinaryIO) -> str | None:
    """By which a C library can open it: in UTF-8, and not that of stdin or an archive's member."""
    name = file.name if isinstance(getattr(file, "raw", None), io.FileIO) else None
    usable = isinstance(name, str) and os.fsencode(name) == name.encode(errors="replace")
    return name if name and usable and Path(name).is_file() else None


class Raw:
    def __init__(self, libraw: Any) -> None:
        self.libraw, sizes = libraw, libraw.sizes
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
            data = self.libraw.extract_thumb().data
            if isinstance(data, bytes):
                return Image.open(io.BytesIO(data), formats=["JPEG"])
            return Image.fromarray(data.squeeze())
        except (rawpy.LibRawError, OSError, NotImplementedError):
            return None

    def developed(self) -> Image.Image:
        """At half size, which needs no demosaicing, and as the sensor lay."""
        pixels = self.libraw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
        return Image.fromarray(pixels.squeeze())


@contextmanager
def opened_raw(file: BinaryIO) -> Iterator[Raw]:
    import rawpy

    file.seek(0)
    try:  # given a path, LibRaw reads only the parts that it needs
        with rawpy.imread(disk_name(file) or file) as libraw:
            yield Raw(libraw)
    except rawpy.LibRawError as error:
        raise InputError(
            "a raw file that LibRaw cannot read: it is damaged, or its camera or compression is "
            "not supported. Convert it to DNG, or export a JPEG."
        ) from error


def raw_tags(file: BinaryIO) -> dict[int, Any]:
    """TIFF's and EXIF's fields. XMP that lies elsewhere is given under TIFF's tag for it."""
    if _head(file, 4) in _LIKE_TIFF:
        return tiff_tags(file)
    head = _head(file, _SEARCHED_BYTES)
    tags: dict[int, Any] = {}
    for block in islice(_EXIF_BLOCK.finditer(head), 3):  # a CR3 has one for each directory
        found = tiff_tags(io.BytesIO(head[block.end() :]))
        tags = ({IFD.GPSInfo: found} if block[0] == b"CMT4" else found) | tags
    tags = tags or _libraw_tags(file)
    file.seek(max(0, file.seek(0, os.SEEK_END) - _SEARCHED_BYTES))
    if packet := find_xmp(file.read()) or find_xmp(head):  # editors append to some formats
        tags[Base.XMLPacket] = packet
    return tags


def find_xmp(data: bytes) -> bytes:
    _, start, rest = data.partition(b"<x:xmpmeta")
    inside, end, _ = rest.partition(b"</x:xmpmeta>")
    return end and start + inside + end


def tiff_tags(file: BinaryIO) -> dict[int, Any]:
    """The first directory and its EXIF directory, with GPS's inside, as far as they are sound."""
    tags: dict[int, Any] = {}
    head = _head(file, 16)
    with suppress(OSError, ValueError, TypeError, OverflowError, SyntaxError, struct.error):
        if not head.startswith(_BIG_TIFF):
            head = _TIFF[head.startswith(b"MM")] + head[4:8]  # some makers change TIFF's number
        tags |= _directory(file, head, ImageFileDirectory_v2(head).next)
        if IFD.Exif in tags:
            tags = _directory(file, head, tags[IFD.Exif]) | tags
        if IFD.GPSInfo in tags:
            tags[IFD.GPSInfo] = _directory(file, head, tags[IFD.GPSInfo])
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
    with suppress(InputError, AttributeError), opened_raw(file) as raw:
        if (taken := raw.libraw.other.timestamp).timestamp() > 0:
            return {Base.DateTimeOriginal: taken.isoformat()}
    return {}


def open_other(file: BinaryIO) -> Image.Image:
    """As `Image.open`, this reads only the header."""
    head = _head(file, len(_CONTAINER))
    file.seek(0)
    if head.startswith((_CODESTREAM, _CONTAINER)):
        return _jpeg_xl(file.read())
    if head.startswith((*_TIFF, _BIG_TIFF, b"MM\0+")):
        return _deep_tiff(file)
    raise UnidentifiedImageError


class _Decoded(Image.Image):
    """An image that another library decodes into an array, when it is first needed."""

    def __init__(self, kind: str, size: tuple[int, int], decode: Callable, turn: int) -> None:
        """`decode` gives eight bits of grey or RGB, perhaps with alpha, which still need `turn`."""
        super().__init__()
        self.format, self._size, self._decode = kind, size, decode
        self.getexif()[Base.Orientation] = turn

    def load(self) -> Any:
        if not self.mode:
            samples = self._decode()
            image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
            self.im, self._mode, self._size = image.im, image.mode, image.size
        return super().load()


def _jpeg_xl(data: bytes) -> Image.Image:
    import imagecodecs

    def decode() -> np.ndarray:  # libjxl turns it upright
        return _eight_bits(np.atleast_3d(imagecodecs.jpegxl_decode(data, 0))[..., :4])

    info, start = {}, data[:16] if data.startswith(_CODESTREAM) else b""
    for kind, size in () if start else boxes(file := io.BytesIO(data)):
        content = file.read(size)
        if kind == b"brob" and content[:4] in (b"xml ", b"Exif"):
            room = bytearray(limits.SIDECAR_BYTES)
            kind, content = content[:4], bytes(imagecodecs.brotli_decode(content[4:], out=room))
        if kind in (b"jxlc", b"jxlp") and not start:
            start = content[4 * (kind == b"jxlp") :][:16]  # a part begins with its number
        elif kind == b"xml ":
            info["xmp"] = content
        elif kind == b"Exif":
            info["exif"] = content[4 + int.from_bytes(content[:4]) :]
    image = _Decoded("JXL", _jxl_size(start), decode, 1)
    image.info.update(info.items())
    return image


def header_boxes(file: BinaryIO) -> bytes:
    """The boxes of MP4, QuickTime or JPEG 2000 that may hold keywords."""
    sizes = (size for kind, size in boxes(file) if kind in (b"uuid", b"moov", b"xml "))
    return b"".join(file.read(size) for size in sizes if size < limits.DOCUMENT_BYTES)


def boxes(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """The kind and size of each box of JPEG XL, JPEG 2000 or MP4, with the file at its content."""
    at, end = 0, file.seek(0, os.SEEK_END)
    while file.seek(at) + 8 <= end:
        size, kind = struct.unpack(">I4s", file.read(8))
        size = int.from_bytes(file.read(8)) if size == 1 else size or end
        at = min(max(at + size, file.tell()), end)
        yield kind, at - file.tell()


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


def _deep_tiff(file: BinaryIO) -> Image.Image:
    import tifffile

    page = tifffile.TiffFile(file).pages.first
    if page.photometric > 2 or page.imagedepth > 1 or page.samplesperpixel > 8:
        raise UnidentifiedImageError

    def decode() -> np.ndarray:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        channels = (3 if page.photometric == 2 else 1) + (page.extrasamples[:1] in ((1,), (2,)))
        samples = _eight_bits(np.concatenate(planes, axis=2)[..., :channels])
        if page.photometric == WHITE_IS_ZERO:
            samples[..., 0] = 255 - samples[..., 0]
        return samples

    turn = int(page.tags.valueof(Base.Orientation, 1))
    return _Decoded("TIFF", (page.imagewidth, page.imagelength), decode, turn)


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
