"""The XMP, IPTC and Windows keywords inside an image file, read without decoding its pixels."""

import mmap
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, IptcImagePlugin

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.sources.files import check_size
from gcapdb.sources.keywords import Keywords
from gcapdb.sources.pixels import opened
from gcapdb.sources.tags import by_key
from gcapdb.sources.text import western
from gcapdb.terms import term_key

_IPTC_KEYWORDS = (2, 25)
_IPTC_BYTES = 64  # where some tools cut a keyword off
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_KEYWORD_FIELD = re.compile(rb":(subject|hierarchicalSubject|TagsList)\b")


@dataclass
class _Blocks:
    xmp: list[bytes] = field(default_factory=list)
    iptc: list[bytes] = field(default_factory=list)
    exif: bytes = b""
    windows: bytes = b""


def embedded_keywords(path: Path) -> Keywords:
    """All the fields merged. An InputError gives the cause alone."""
    with opened(path) as image:
        blocks = _png_blocks(path) if image.format == "PNG" else _blocks(image, path)
    keywords = _xmp_keywords(blocks.xmp)
    flat = [*keywords.flat, *_iptc_keywords(blocks.iptc, keywords.flat)]
    known = by_key(flat)
    for text in _windows_keywords(blocks):
        # Some tools join this field with commas, which only the other fields can reveal.
        if not all(term_key(part) in known for part in text.split(",")):
            flat.append(text)
    return replace(keywords, flat=tuple(flat))


def _xmp_keywords(packets: list[bytes]) -> Keywords:
    for data in packets:
        # Damage to a packet without keywords is no reason to skip the image.
        if _KEYWORD_FIELD.search(data):
            from gcapdb.sources.xmp import Packet

            try:
                check_size(len(data), limits.SIDECAR_BYTES)
                if keywords := Packet(data).keywords():
                    return keywords
            except InputError as error:
                raise InputError(f"its embedded XMP {error}. A sidecar can replace it.") from error
    return Keywords()


def _iptc_keywords(values: list[bytes], whole: tuple[str, ...]) -> Iterator[str]:
    for value in values:
        value = value.rstrip(b"\0")
        if len(value) == _IPTC_BYTES and any(
            text.encode(encoding, "replace").startswith(value)
            for text in whole
            for encoding in ("utf-8", "cp1252")
        ):
            continue
        # The declared character set is missing or wrong too often to be trusted.
        try:
            yield value.decode()
        except UnicodeDecodeError:
            yield western(value)


def _windows_keywords(blocks: _Blocks) -> list[str]:
    value = blocks.windows
    if b"\x9e\x9c" in blocks.exif or b"\x9c\x9e" in blocks.exif:  # the tag, in either byte order
        exif = Image.Exif()
        try:
            exif.load(blocks.exif)
            value = bytes(exif.get(ExifTags.Base.XPKeywords, b""))
        except Exception as error:  # Pillow reports damage with exceptions of every type
            raise InputError(f"its EXIF is damaged ({error})") from error
    text = value.decode("utf-16-le", "ignore").partition("\0")[0]
    return text.split(";") if text else []


def _blocks(image: Image.Image, path: Path) -> _Blocks:
    xmp = image.info.get("xmp") or b""
    blocks = _Blocks([xmp.encode() if isinstance(xmp, str) else bytes(xmp)])
    blocks.exif = image.info.get("exif") or b""
    if image.format == "GIF":
        blocks.xmp.append(_gif_xmp(path))
    elif image.format == "TIFF":
        blocks.windows = bytes(image.getexif().get(ExifTags.Base.XPKeywords, b""))
    segments = [data for _, data in getattr(image, "applist", ()) if data.startswith(_EXTENDED_XMP)]
    # Each has a digest, a length and an offset before its text, so they sort into their order.
    blocks.xmp.append(b"".join(data[len(_EXTENDED_XMP) + 40 :] for data in sorted(segments)))
    values = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS)  # type: ignore[arg-type]
    blocks.iptc = [v for v in (values if isinstance(values, list) else [values]) if v]
    return blocks


def _gif_xmp(path: Path) -> bytes:
    marker = b"\x21\xff\x0bXMP DataXMP"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(marker)
        if start < 0:
            return b""
        return data[start + len(marker) : data.find(b"\x01\xff\xfe", start)]


def _png_blocks(path: Path) -> _Blocks:
    """Pillow would decode the pixels to reach the chunks that follow them."""
    blocks = _Blocks()
    with path.open("rb") as file:
        for name, data in _png_chunks(file):
            if name in (b"XML:com.adobe.xmp", b"xmp"):
                blocks.xmp.append(data)
            elif name in (b"exif", b"APP1"):
                blocks.exif = data
            elif name in (b"iptc", b"8bim"):
                marks = re.finditer(rb"\x1c\x02\x19(..)", data, re.DOTALL)
                blocks.iptc = [data[m.end() : m.end() + int.from_bytes(m[1])] for m in marks]
    return blocks


def _png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    file.seek(8)
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        end = file.tell() + length + 4
        if kind == b"IEND":
            return
        if kind == b"eXIf":
            yield b"exif", file.read(min(length, limits.SIDECAR_BYTES))
        elif kind in (b"iTXt", b"zTXt", b"tEXt"):
            name, _, data = file.read(min(length, limits.SIDECAR_BYTES + 100)).partition(b"\0")
            if name == b"XML:com.adobe.xmp":
                yield name, _png_text(kind, data)
            elif name.startswith(b"Raw profile type "):
                digits = b"".join(_png_text(kind, data).split()[2:])
                yield name.split()[-1], bytes.fromhex(digits.decode())
        file.seek(end)


def _png_text(kind: bytes, data: bytes) -> bytes:
    if kind == b"tEXt":
        return data
    text = data[1:] if kind == b"zTXt" else data[2:].split(b"\0", 2)[-1]
    if kind == b"zTXt" or data[0]:
        return zlib.decompressobj().decompress(text, limits.SIDECAR_BYTES + 1)
    return text
