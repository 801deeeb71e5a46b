"""The blocks of metadata inside an image file, found without decoding its pixels."""

import mmap
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, IptcImagePlugin

from gcapdb import limits
from gcapdb.media.decode import opened, translated_errors

_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_PHOTOSHOP = b"Photoshop 3.0\0"
_IPTC_KEYWORD = b"\x1c\x02\x19"


@dataclass
class Blocks:
    xmp: list[bytes] = field(default_factory=list)
    iptc: list[bytes] = field(default_factory=list)  # the keywords alone
    windows: bytes = b""  # EXIF's XPKeywords


def read_blocks(path: Path) -> Blocks:
    """An InputError gives the cause alone."""
    with translated_errors(), path.open("rb") as file:
        start = file.read(8)
        if start.startswith(b"\xff\xd8\xff"):
            return _jpeg_blocks(file)
        if start == b"\x89PNG\r\n\x1a\n":
            return _png_blocks(file)
        if start.startswith(b"GIF8"):
            return Blocks([_gif_xmp(file)])
    with opened(path) as image:
        return _pillow_blocks(image)


def _pillow_blocks(image: Image.Image) -> Blocks:
    xmp = image.info.get("xmp") or b""
    blocks = Blocks([xmp.encode() if isinstance(xmp, str) else bytes(xmp)])
    if image.format == "TIFF":
        blocks.windows = bytes(image.getexif().get(ExifTags.Base.XPKeywords, b""))
        values: Any = (IptcImagePlugin.getiptcinfo(image) or {}).get((2, 25))  # type: ignore[arg-type]
        blocks.iptc = [v for v in (values if isinstance(values, list) else [values]) if v]
    else:
        blocks.windows = _windows_keywords(image.info.get("exif") or b"")
    return blocks


def _windows_keywords(data: bytes) -> bytes:
    if b"\x9e\x9c" not in data and b"\x9c\x9e" not in data:  # the tag, in either byte order
        return b""
    exif = Image.Exif()
    exif.load(data)
    return bytes(exif.get(ExifTags.Base.XPKeywords, b""))


def _iptc_keywords(data: bytes) -> list[bytes]:
    """`data` is IPTC's records, bare or among Photoshop's resources."""
    at = 0
    if data.startswith((b"8BIM", _PHOTOSHOP)):
        resource = re.search(rb"8BIM\x04\x04(.)", data, re.DOTALL)
        if not resource:
            return []
        at = resource.end() + (resource[1][0] | 1) + 4  # past its padded name and its length
    keywords = []
    while data[at : at + 1] == b"\x1c":
        kind, length, at = data[at : at + 3], int.from_bytes(data[at + 3 : at + 5]), at + 5
        if length > 0x7FFF:  # a long record gives the size of its length first
            size = length & 0x7FFF
            length, at = int.from_bytes(data[at : at + size]), at + size
        if kind == _IPTC_KEYWORD:
            keywords.append(data[at : at + length])
        at += length
    return keywords


def _jpeg_blocks(file: BinaryIO) -> Blocks:
    """Every sync comes here for every photo, and Pillow's open takes several times as long."""
    blocks, extended, photoshop = Blocks(), [], []
    for data in _jpeg_segments(file):
        if data.startswith(_XMP):
            blocks.xmp.append(data.removeprefix(_XMP))
        elif data.startswith(_EXTENDED_XMP):
            extended.append(data.removeprefix(_EXTENDED_XMP))
        elif data.startswith(_PHOTOSHOP):
            photoshop.append(data.removeprefix(_PHOTOSHOP))
        elif data.startswith(b"Exif\0\0"):
            blocks.windows = blocks.windows or _windows_keywords(data)
    # Each part has a digest, a length and an offset before its text, so they sort into order.
    blocks.xmp.append(b"".join(part[40:] for part in sorted(extended)))
    blocks.iptc = _iptc_keywords(b"".join(photoshop))
    return blocks


def _jpeg_segments(file: BinaryIO) -> Iterator[bytes]:
    """The APP1 and APP13 segments before the pixels."""
    file.seek(2)
    stray = 0
    while len(head := file.read(4)) == 4 and stray < 2**16:
        if head[0] != 0xFF or head[1] == 0xFF or head[1] < 0xC0:  # decoders pass over these too
            file.seek(-3, 1)
            stray += 1
        elif head[1] == 0xDA:
            return
        elif head[1] in (0xE1, 0xED):
            yield file.read(max(0, int.from_bytes(head[2:]) - 2))
        else:
            file.seek(max(0, int.from_bytes(head[2:]) - 2), 1)
    raise ValueError("it ends before its pixels begin")


def _gif_xmp(file: BinaryIO) -> bytes:
    marker = b"\x21\xff\x0bXMP DataXMP"
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(marker)
        if start < 0:
            return b""
        return data[start + len(marker) : data.find(b"\x01\xff\xfe", start)]


def _png_blocks(file: BinaryIO) -> Blocks:
    """Pillow would decode the pixels to reach the chunks that follow them."""
    blocks = Blocks()
    for name, data in _png_chunks(file):
        if name in (b"XML:com.adobe.xmp", b"xmp"):
            blocks.xmp.append(data)
        elif name in (b"exif", b"APP1"):
            blocks.windows = _windows_keywords(data)
        elif name in (b"iptc", b"8bim"):
            blocks.iptc = _iptc_keywords(data)
    return blocks


def _png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        end = file.tell() + length + 4
        if kind == b"IEND" or not kind.isalpha():
            return
        if kind == b"eXIf":
            yield b"exif", file.read(min(length, limits.SIDECAR_BYTES))
        elif kind in (b"iTXt", b"zTXt", b"tEXt"):
            name, _, data = file.read(min(length, limits.SIDECAR_BYTES + 100)).partition(b"\0")
            if name == b"XML:com.adobe.xmp":
                yield name, _png_text(kind, data)
            elif name.startswith(b"Raw profile type "):
                digits = _png_text(kind, data).strip().split(b"\n", 2)[-1]  # past name and size
                yield name.split()[-1], bytes.fromhex(digits.decode())
        file.seek(end)


def _png_text(kind: bytes, data: bytes) -> bytes:
    if kind == b"tEXt":
        return data
    text = data[1:] if kind == b"zTXt" else data[2:].split(b"\0", 2)[-1]
    if kind == b"zTXt" or data[0]:
        return zlib.decompressobj().decompress(text, limits.SIDECAR_BYTES + 1)
    return text
