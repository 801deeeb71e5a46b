"""The metadata of an image: the blocks in its file, and the files beside it."""

import mmap
import os
import re
import struct
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, IptcImagePlugin, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import Base

from gcapdb.errors import InputError
from gcapdb.media import RAW_SUFFIXES, VIDEO_SUFFIXES, is_image_name, is_raw_name
from gcapdb.media.decode import binary, opened
from gcapdb.media.formats import DeepTiff
from gcapdb.media.raw import is_raw, raw_tags

_PHOTOSHOP = b"Photoshop 3.0\0"


@dataclass(frozen=True)
class Embedded:
    packets: list[bytes]  # of XMP
    iptc: Mapping[int, list[bytes]]  # the application record, by the number of each field
    windows: bytes  # EXIF's XPKeywords
    exif: Mapping[int, Any]  # the camera's fields, if they were asked for


def read_embedded(path: Path, *, exif: bool = False) -> Embedded:
    """No pixels are decoded. An InputError gives the cause alone."""
    with binary(path) as file:
        return _raw_embedded(file) if is_raw(file) else _embedded(path, file, exif)


def _raw_embedded(file: BinaryIO) -> Embedded:
    tags = raw_tags(file)
    xmp, iptc = (tags.get(tag, b"") for tag in (Base.XMLPacket, Base.IPTCNAA))
    windows = tags.get(Base.XPKeywords)
    if not isinstance(windows, bytes):  # it is missing, or wrongly declared as text or numbers
        windows = b""
    return Embedded([xmp], _iptc_values(iptc), windows, tags)


def _embedded(path: Path, file: BinaryIO, exif: bool) -> Embedded:
    with opened(file) as image:
        if isinstance(image, DeepTiff):
            return _raw_embedded(file)
        info = _png_info(path) if image.format == "PNG" else image.info
        xmp = _gif_xmp(path) if image.format == "GIF" else info.get("xmp") or b""
        packets = [xmp.encode() if isinstance(xmp, str) else bytes(xmp)]
        records = info.get("iptc") or info.get("8bim") or b""
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            # `info` has the last segment of each kind, but a block may take several.
            packets = _segments(image, b"http://ns.adobe.com/xap/1.0/\0")
            parts = _segments(image, b"http://ns.adobe.com/xmp/extension/\0")
            # Each part has a digest, a length and an offset before its text, so they sort in order.
            packets.append(b"".join(part[40:] for part in sorted(parts)))
            records = b"".join(_segments(image, _PHOTOSHOP))
        block = info.get("exif") or info.get("APP1") or b""
        tiff = image.format == "TIFF"
        # Damage to EXIF without the tag, in either byte order, is no reason to skip the image.
        has_windows = tiff or b"\x9e\x9c" in block or b"\x9c\x9e" in block
        windows = _exif(image, block).get(Base.XPKeywords, b"") if has_windows else b""
        iptc = _tiff_iptc(image) if tiff else _iptc_values(records)
        return Embedded(packets, iptc, bytes(windows), _camera(image, block) if exif else {})


def _exif(image: Image.Image, block: bytes) -> Image.Exif:
    if image.format == "TIFF":
        return image.getexif()
    exif = Image.Exif()
    exif.load(block)
    return exif


def _camera(image: Image.Image, block: bytes) -> dict[int, Any]:
    try:
        exif = _exif(image, block)
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except Exception:  # damage shows as exceptions of every type, and the other blocks may be sound
        return {}


def _tiff_iptc(image: Image.Image) -> dict[int, list[bytes]]:
    found: dict[Any, Any] = IptcImagePlugin.getiptcinfo(image) or {}  # type: ignore[arg-type]
    return {
        field: list(filter(None, values if isinstance(values, list) else [values]))
        for (record, field), values in found.items()
        if record == 2
    }


def _segments(image: JpegImagePlugin.JpegImageFile, name: bytes) -> list[bytes]:
    return [data.removeprefix(name) for _, data in image.applist if data.startswith(name)]


def _png_info(path: Path) -> dict[Any, Any]:
    """Image.open stops at the pixels, and would decode them to reach the chunks that follow."""
    with path.open("rb") as file, suppress(struct.error, SyntaxError):  # the end may be missing
        file.seek(8)
        chunks = PngImagePlugin.PngStream(file)
        while (chunk := chunks.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind in (b"eXIf", b"iTXt", b"zTXt", b"tEXt"):
                chunks.call(kind, start, length)
            file.seek(start + length + 4)
    info: dict[Any, Any] = chunks.im_info
    for name, text in chunks.im_text.items():
        if name == "XML:com.adobe.xmp" and "xmp" not in info:
            info["xmp"] = text.encode("latin-1")  # UTF-8 in a chunk that is meant for Latin-1
        elif name.startswith("Raw profile type "):  # ImageMagick's: a name, a size, hex digits
            info.setdefault(name.split()[-1], bytes.fromhex(text.strip().split("\n", 2)[-1]))
    return info


def _gif_xmp(path: Path) -> bytes:
    marker = b"\x21\xff\x0bXMP DataXMP"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(marker)
        if start < 0:
            return b""
        return data[start + len(marker) : data.find(b"\x01\xff\xfe", start)]


def _iptc_values(data: bytes) -> dict[int, list[bytes]]:
    """IPTC's records, bare or among Photoshop's resources. Pillow reads no PNG's."""
    at = 0
    if data.startswith((b"8BIM", _PHOTOSHOP)):
        resource = re.search(rb"8BIM\x04\x04(.)", data, re.DOTALL)
        if not resource:
            return {}
        at = resource.end() + (resource[1][0] | 1) + 4  # past its padded name and its length
    values: dict[int, list[bytes]] = {}
    while data[at : at + 1] == b"\x1c":
        kind, length, at = data[at : at + 3], int.from_bytes(data[at + 3 : at + 5]), at + 5
        if length > 0x7FFF:  # a long record gives the size of its length first
            size = length & 0x7FFF
            length, at = int.from_bytes(data[at : at + size]), at + size
        if kind[:-1] == b"\x1c\x02":
            values.setdefault(kind[-1], []).append(data[at : at + length])
        at += length
    return values


def companions(image: Path, suffix: str) -> list[Path]:
    """Of `a.jpg.xmp` and `a.xmp`, those that exist, in this order."""
    whole = str(image)
    stem = whole.removesuffix(image.suffix)
    # 'a.jpg.xmp' is also that of 'a.JPG', as on Windows and macOS, unless there is an 'a.jpg'.
    spellings = dict.fromkeys([whole, stem + image.suffix.lower(), stem + image.suffix.upper()])
    found = []
    for name in spellings:
        path = existing(name, (suffix,))
        if path and (name == whole or not Path(name).exists()):
            found.append(path)
            break
    # 'a.jpg.xmp' belongs to 'a.jpg', never to 'a.jpg.png'.
    if image.suffix and not is_image_name(image.stem) and (path := existing(stem, (suffix,))):
        found.append(path)
    return found


def sidecars(image: Path) -> list[Path]:
    """Its XMP companions, but not an `a.xmp` that belongs to another file."""
    found = companions(image, ".xmp")
    return [path for path in found if not is_short(path, image) or _describes(path, image)]


def sidecars_by_place(image: Path) -> dict[str, Path]:
    """`a.jpg.xmp` under "long", and then `a.xmp` under "short"."""
    return {"short" if is_short(path, image) else "long": path for path in sidecars(image)}


def is_short(sidecar: Path, image: Path) -> bool:
    """Whether it is named like `a.xmp`, and not like `a.jpg.xmp`."""
    return sidecar.name.count(".") == image.name.count(".")


def _describes(sidecar: Path, image: Path) -> bool:
    from gcapdb.media.xmp import read_sidecar

    with suppress(InputError):  # whoever reads its keywords tells of the damage
        if extension := read_sidecar(sidecar).extension():
            return image.suffix.lower() == f".{extension.lower()}"
    return not has_raw_or_video_namesake(image)


def has_raw_or_video_namesake(image: Path) -> bool:
    """Whether a raw file or a video has its stem, and so the better claim to `a.xmp`."""
    if image.suffix.lower() == ".dng":  # which can hold its own XMP
        return has_namesake(image, RAW_SUFFIXES)
    return not is_raw_name(image.name) and has_namesake(image, RAW_SUFFIXES + VIDEO_SUFFIXES)


def has_namesake(image: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether another file has its stem and one of these suffixes."""
    others = (existing(str(image.with_suffix("")), (suffix,)) for suffix in suffixes)
    return any(other and not other.samefile(image) for other in others)


def existing(stem: str, suffixes: tuple[str, ...]) -> Path | None:
    """The file with this stem, in either Unicode composition, and a suffix in either case."""
    stems = [stem]
    if not stem.isascii():
        folder, name = os.path.split(stem)
        stems += (folder + os.sep + unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    for spelling in dict.fromkeys(stems):
        for suffix in suffixes:
            for name in (spelling + suffix, spelling + suffix.upper()):
                if os.access(name, os.F_OK) and Path(name).is_file():
                    return Path(name)
    return None
