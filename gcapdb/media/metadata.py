"""The metadata of an image: the blocks in its file, and the files beside it."""

import hashlib
import html
import io
import os
import re
import struct
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from gcapdb import limits, media
from gcapdb.errors import InputError, explained
from gcapdb.files import Listing, check_size, fold, printable, read_lines, read_text
from gcapdb.media import formats, is_clip_name, is_image_name, is_raw_name
from gcapdb.media.decode import binary, load_picture, opened
from gcapdb.media.fingerprint import alike, sketch
from gcapdb.media.formats import clip_tags, find_xmp, is_clip, is_raw, raw_tags, tiff_tags
from gcapdb.media.xmp import Packet, read_sidecar
from gcapdb.progress import warn_once
from gcapdb.vocabulary import split_tags

_PHOTOSHOP, _XMP = b"Photoshop 3.0\0", b"http://ns.adobe.com/xap/1.0/\0"
_GIF_XMP = b"\x21\xff\x0bXMP DataXMP"
_IPTC, _IPTC_DIGEST = b"\x04\x04", b"\x04\x25"  # among Photoshop's resources
_PSD_RESOURCES = {"xmp": 0x424, "iptc": 0x404, "exif": 0x422}
IPTC_KEYWORDS, _IPTC_TITLE = 25, 5
IPTC_BYTES = 64  # of one keyword
# MediaInfo's names for a clip's tags, the most direct first, and without Apple's prefix.
_CLIP_TAGS: Mapping[int, tuple[str, ...]] = {
    Base.DateTimeOriginal: ("creationdate", "recorded_date", "mastered_date", "encoded_date"),
    Base.Make: ("make", "comandroidmanufacturer", "encoded_hardware_companyname"),
    Base.Model: ("model", "comandroidmodel", "encoded_hardware_name"),
    Base.XPTitle: ("title",),
    Base.ImageDescription: ("description",),
    Base.XPKeywords: ("keywords", "keyword"),
    IFD.GPSInfo: ("locationiso6709", "xyz", "recorded_location", "location"),
}
_APPLE = "comapplequicktime"
_UNSET_CLOCK = re.compile(rb"^(1904|1970)-01-01.*| UTC.*")
_SUBTITLES = re.compile(r"(\.[a-z][a-z_-]*)*\.(srt|vtt|ass|ssa)")  # perhaps after a language
# WebVTT's times within a cue, and what no store can hold.
_MARKUP = re.compile(r"<[\d:.]+>|[\0\ud800-\udfff]")
_LIVE_SECONDS, _SKETCHED_SIDE = 5, 128
# Four numbers in a row, as YOLO, KITTI and DOTA write a box, with its class before or after them.
_BOX = re.compile(r"(?:^|\s)(?:-?\d++(?:\.\d*+)?(?:e-?\d++)?(?:\s++|$)){4}", re.IGNORECASE)
_OBJECT = re.compile(r'\[?\s*\{\s*["}]')
_FULL_STOP = re.compile(r"\s[^\W\dA-Z]++[.!?]$|[。！？]$")
_SENTENCE_WORDS = 5  # in lower case, since a long name has capitals

warnings.filterwarnings("ignore", module="pysubs2")  # about margins and layers, and of no file


@dataclass(frozen=True)
class Embedded:
    packets: list[bytes]  # of XMP
    iptc: Mapping[int, list[bytes]]  # the application record, by the number of each field
    iptc_is_newer: bool  # whether it has changed since a program last brought XMP in step
    exif: Mapping[int, Any]

    @cached_property
    def xmp(self) -> Packet:
        """Empty if it is damaged."""
        with suppress(InputError):
            return Packet(*self.packets)
        return Packet()

    @property
    def windows(self) -> str:
        """Windows' keywords, unless they are wrongly declared as text or numbers."""
        data = self.exif.get(Base.XPKeywords)
        return data.decode("utf-16-le", "ignore") if isinstance(data, bytes) else ""


class Metadata:
    """An image's blocks and sidecars, each read once, when it is first needed."""

    def __init__(self, image: Path, listing: Listing | None = None) -> None:
        self.image, self.listing, self.sidecar = image, listing, cache(read_sidecar)

    @cached_property
    def embedded(self) -> Embedded:
        return read_embedded(self.image)

    @cached_property
    def sidecars(self) -> dict[str, Path]:
        return sidecars_by_place(self.image)

    def tags_beside(self, separator: str | None, encoding: str | None) -> list[str]:
        paths = companions(self.image, ".txt")
        return _read_tag_file(paths[0], separator, encoding) if paths else []


def read_embedded(path: Path) -> Embedded:
    """No pixels are decoded. An InputError gives the cause alone."""
    with binary(path) as file:
        if is_clip(file):
            return _clip_embedded(file)
        if not is_raw(file):
            with opened(file) as image:
                if image.format != "TIFF":
                    return _embedded(file, image)
        tags = raw_tags(file)
    packets = [tags[Base.XMLPacket]] if Base.XMLPacket in tags else []
    iptc = _iptc(tags.get(Base.IPTCNAA, b""), tags.get(Base.ImageResources, b""))
    return Embedded(packets, *iptc, tags)


def _clip_embedded(file: BinaryIO) -> Embedded:
    """The container's tags, as the fields of IPTC and EXIF that mean the same."""
    tags = clip_tags(file)
    tags |= {name.removeprefix(_APPLE): x for name, x in tags.items() if name.startswith(_APPLE)}
    exif, headers = dict[int, Any](), formats.header_boxes(file)
    for number, names in _CLIP_TAGS.items():
        text = str(next(filter(None, map(tags.get, names)), ""))
        # In some containers, MediaInfo takes UTF-8 for Latin-1.
        exif[number] = text.encode("latin-1" if max(text, default="") <= "ÿ" else "utf-8")
    exif[Base.DateTimeOriginal] = _UNSET_CLOCK.sub(b"", exif[Base.DateTimeOriginal])
    degrees = re.findall(rb"[-+][\d.]+", exif[IFD.GPSInfo])
    if place := re.search(rb"(?s)loci\0{4}..[^\0]*\0.(.{8})", headers):  # 3GPP's, east first
        degrees = [x / 2**16 for x in reversed(struct.unpack(">ii", place[1]))]
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: degrees[:1], GPS.GPSLongitude: degrees[1:2]}
    keywords = re.split(rb"[,;]| / ", exif.pop(Base.XPKeywords))
    iptc = {IPTC_KEYWORDS: keywords, _IPTC_TITLE: [exif.pop(Base.XPTitle)]}
    # Windows' tags follow their size and count. Each has a length and a type, and then UTF-16.
    before, _, after = headers.partition(b"\0\0\0\x0bWM/Category")
    windows = after[4 : int.from_bytes(before[-4:]) - 19]
    exif[Base.XPKeywords] = re.sub(rb"(?s)(\0\0)?\0\0\0.\0\x08", b";\0", windows)
    return Embedded(list(filter(None, [find_xmp(headers)])), iptc, False, exif)


def _embedded(file: BinaryIO, image: Image.Image) -> Embedded:
    info = _png_info(file) if image.format == "PNG" else image.info
    if image.format == "PSD":
        resources = {number: data for number, _, data in getattr(image, "resources", ())}
        info = {name: resources.get(number) for name, number in _PSD_RESOURCES.items()}
    elif image.format == "JPEG2000":
        info = {"xmp": find_xmp(formats.header_boxes(file))}
    elif image.format == "GIF":
        file.seek(0)
        info = {"xmp": file.read().partition(_GIF_XMP)[2].partition(b"\x01\xff\xfe")[0]}
    xmp = info.get("xmp") or b""
    packets = [xmp.encode() if isinstance(xmp, str) else bytes(xmp)]
    records = info.get("iptc") or info.get("8bim") or b""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        # `info` has the last segment of each kind, but a block may take several.
        packets = _segments(image, _XMP)
        # Each part has the digest that the standard packet names, a length and an offset.
        parts = sorted(_segments(image, b"http://ns.adobe.com/xmp/extension/\0"))
        packets.append(b"".join(p[40:] for p in parts if any(p[:32] in x for x in packets)))
        records = b"".join(_segments(image, _PHOTOSHOP))
    block = info.get("exif") or info.get("APP1") or b""
    exif = tiff_tags(io.BytesIO(re.sub(rb"^(Exif\0\0)+", b"", block)))
    return Embedded(list(filter(None, packets)), *_iptc(records), exif)


def _segments(image: JpegImagePlugin.JpegImageFile, name: bytes) -> list[bytes]:
    return [data.removeprefix(name) for _, data in image.applist if data.startswith(name)]


def _png_info(file: BinaryIO) -> dict[Any, Any]:
    """Image.open stops at the pixels, and would decode them to reach the chunks that follow."""
    texts: list[tuple[str, str]] = []
    with suppress(struct.error, SyntaxError):  # the end may be missing
        file.seek(8)
        chunks = PngImagePlugin.PngStream(file)
        while (chunk := chunks.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind in (b"eXIf", b"iTXt", b"zTXt", b"tEXt"):
                chunks.call(kind, start, length)
                texts += chunks.im_text.items()
                chunks.im_text.clear()  # EXIF and XMP may both be named APP1
            file.seek(start + length + 4)
    info: dict[Any, Any] = chunks.im_info
    for name, text in texts:
        if name == "XML:com.adobe.xmp" and "xmp" not in info:
            info["xmp"] = text.encode("latin-1")  # UTF-8 in a chunk that is meant for Latin-1
        elif name.startswith("Raw profile type "):  # ImageMagick's: a name, a size, hex digits
            data = bytes.fromhex(text.strip().split("\n", 2)[-1])
            profile = "xmp" if data.startswith(_XMP) else name.split()[-1]
            info.setdefault(profile, data.removeprefix(_XMP))
    return info


def _iptc(data: bytes, resources: bytes = b"") -> tuple[dict[int, list[bytes]], bool]:
    """IPTC's records, bare or among Photoshop's resources, and whether their digest is stale."""
    if data.startswith((b"8BIM", _PHOTOSHOP)):
        data, resources = _resource(data, _IPTC), data
    at = 0
    values: dict[int, list[bytes]] = {}
    while data[at : at + 1] == b"\x1c":
        kind, length, at = data[at : at + 3], int.from_bytes(data[at + 3 : at + 5]), at + 5
        if length > 0x7FFF:  # a long record gives the size of its length first
            size = length & 0x7FFF
            length, at = int.from_bytes(data[at : at + size]), at + size
        if kind[:-1] == b"\x1c\x02":
            values.setdefault(kind[-1], []).append(data[at : at + length])
        at += length
    # Writers differ on whether the padding counts.
    current = [hashlib.md5(x, usedforsecurity=False).digest() for x in (data, data[:at])]
    return values, bool(values) and _resource(resources, _IPTC_DIGEST) not in (b"", *current)


def iptc_text(value: bytes) -> str:
    # The declared character set is missing or wrong too often to be trusted.
    with suppress(UnicodeDecodeError):
        return value.rstrip(b"\0").decode()
    return value.rstrip(b"\0").decode("cp1252", "replace")


def _resource(resources: bytes, number: bytes) -> bytes:
    if not (found := re.search(b"8BIM%b(.)" % number, resources, re.DOTALL)):
        return b""
    at = found.end() + (found[1][0] | 1) + 4  # past its padded name and its length
    return resources[at : at + int.from_bytes(resources[at - 4 : at])]


def companions(image: Path, suffix: str) -> list[Path]:
    """Of `a.jpg.xmp` and `a.xmp`, those that exist, in this order."""
    whole = str(image)
    stem = whole.removesuffix(image.suffix)
    # 'a.jpg.xmp' is also that of 'a.JPG', as on Windows and macOS, unless there is an 'a.jpg'.
    spellings = dict.fromkeys([whole, stem + image.suffix.lower(), stem + image.suffix.upper()])
    found = []
    for name in spellings:
        path = _existing(name, suffix)
        if path and (name == whole or not Path(name).exists()):
            found.append(path)
            break
    # 'a.jpg.xmp' belongs to 'a.jpg', never to 'a.jpg.png'.
    if image.suffix and not is_image_name(image.stem) and (path := _existing(stem, suffix)):
        found.append(path)
    return found


def sidecars_by_place(image: Path) -> dict[str, Path]:
    """`a.jpg.xmp` under "long", and `a.xmp` under "short" unless it belongs to another file."""
    found = {"short" if is_short(x, image) else "long": x for x in companions(image, ".xmp")}
    return {place: x for place, x in found.items() if place == "long" or _describes(x, image)}


def is_short(sidecar: Path, image: Path) -> bool:
    """Whether it is named like `a.xmp`, and not like `a.jpg.xmp`."""
    return sidecar.name.count(".") == image.name.count(".")


def _describes(sidecar: Path, image: Path) -> bool:
    with suppress(InputError):  # whoever reads its keywords tells of the damage
        if extension := read_sidecar(sidecar).extension():
            return image.suffix.lower() == f".{extension.lower()}"
    return not _has_better_claimant(image)


def may_be_short(image: Path) -> bool:
    """Whether `a.xmp` is this image's alone, or would be."""
    if any(is_short(path, image) for path in companions(image, ".xmp")):
        own = sidecars_by_place(image).get("short")
        return own is not None and not is_shared(own, read_sidecar(own), image)
    if is_image_name(image.stem):  # the short name of 'a.jpg.png' is the long one of 'a.jpg'
        return False
    return not (_has_better_claimant(image) or _has_image_namesake(image))


def is_shared(sidecar: Path, packet: Packet, image: Path) -> bool:
    """Whether another image reads it too."""
    return is_short(sidecar, image) and not packet.extension() and _has_image_namesake(image)


def _has_image_namesake(image: Path) -> bool:
    sharing = media.CLOSED_RAW if is_raw_name(image.name) else media.IMAGE_SUFFIXES
    return bool(namesakes(image, sharing))


def _has_better_claimant(image: Path) -> bool:
    """Whether a raw file or a video has its stem, and so the better claim to `a.xmp`."""
    suffix = image.suffix.lower()
    clips = () if suffix == ".dng" else media.VIDEO_SUFFIXES  # a DNG can hold its XMP
    return suffix not in media.CLOSED_RAW and bool(namesakes(image, media.RAW_SUFFIXES + clips))


def namesakes(image: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The other files with its stem and one of these suffixes, but for a Live Photo's clip."""
    others = (_existing(str(image.with_suffix("")), suffix) for suffix in suffixes)
    return [other for other in others if other and not (other.samefile(image) or is_live(other))]


def is_live(clip: Path) -> bool:
    """Whether this is the moving half of a Live Photo. An export may lack Apple's mark."""
    for photo in namesakes(clip, media.DEVELOPED) if is_clip_name(clip.name) else ():
        with suppress(InputError), binary(clip) as file:
            tags = clip_tags(file)
            pictures = (sketch(load_picture(x, _SKETCHED_SIDE).image) for x in (photo, clip))
            marked = f"{_APPLE}contentidentifier" in tags
            return tags["seconds"] <= _LIVE_SECONDS and (marked or alike(*pictures))
    return False


def subtitles_of(clip: Path, listing: Listing | None) -> Iterator[Path]:
    """Such as `a.srt` and `a.en.vtt`."""
    if is_clip_name(clip.name):
        for name in (listing or Listing(clip.parent)).with_stem(clip.stem, 3):
            rest = fold(name).removeprefix(fold(clip.stem)).removeprefix(fold(clip.suffix))
            if _SUBTITLES.fullmatch(rest) and clip.with_name(name).is_file():
                yield clip.with_name(name)


def read_cues(metadata: Metadata, encoding: str | None = None) -> Iterator[tuple[float, str]]:
    """The second and the text of each subtitle."""
    for path in subtitles_of(metadata.image, metadata.listing):
        import pysubs2

        try:
            check_size(path.stat().st_size, limits.SIDECAR_BYTES)
            # pysubs2 would take minutes over a long run of blank lines.
            cues = pysubs2.SSAFile.from_string(re.sub(r"\n\n+", "\n\n", read_text(path, encoding)))
            for cue in (cue for cue in cues if cue.is_text):
                # In WebVTT, notes and the next cue's name follow a blank line.
                text = cue.plaintext.partition("\n\n")[0] if cues.format == "vtt" else cue.plaintext
                yield cue.start / 1_000, html.unescape(_MARKUP.sub("", text))
        except Exception as error:  # its parsers have errors of every type
            warn_once(f"{printable(path)}: these subtitles were not read ({error})")


def _read_tag_file(path: Path, separator: str | None, encoding: str | None) -> list[str]:
    """One tag a line, or a single line of tags between semicolons or else commas.

    It may hold boxes, JSON or a caption instead. With a `separator`, sentences are taken as tags.
    """
    with explained(f"its tag file {path.name} "):
        check_size(path.stat().st_size, limits.SIDECAR_BYTES)
        lines = [line.strip() for line in read_lines(path, encoding) if line.strip()]
    text = "\n".join(lines)
    if _OBJECT.match(text) or (lines and all(map(_BOX.search, lines))):
        return _passed_over(path, "boxes or JSON objects", [])
    commas = "," in text and ";" not in text and (len(lines) == 1 or lines[0].endswith(","))
    tags = split_tags(text, separator or ("," if commas else ";"))
    if separator or not (sentences := set(filter(_is_sentence, tags))):
        return tags
    # The commas of a caption leave short pieces too, which are no more tags than the rest.
    prose = 2 * sum(map(len, sentences)) >= sum(map(len, tags)) and (commas or len(tags) == 1)
    return _passed_over(path, "sentences", [] if prose else [t for t in tags if t not in sentences])


def _is_sentence(text: str) -> bool:
    words = text.split()
    lower = sum(word.islower() for word in words)
    if _FULL_STOP.search(text):
        return lower >= 2 or text.endswith(("。", "！", "？"))
    return lower >= _SENTENCE_WORDS - (bool(words) and words[0] in ("a", "an", "A", "An"))


def _passed_over(path: Path, what: str, tags: list[str]) -> list[str]:
    warn_once(f"{printable(path.parent)}: {what} in .txt files here are not taken for tags.")
    return tags


def _existing(stem: str, suffix: str) -> Path | None:
    """The file with this stem, in either Unicode composition, and a suffix in either case."""
    stems = [stem]
    if not stem.isascii():
        folder, name = os.path.split(stem)
        stems += (folder + os.sep + unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    for spelling in dict.fromkeys(stems):
        for name in (spelling + suffix, spelling + suffix.upper()):
            if os.access(name, os.F_OK) and Path(name).is_file():
                return Path(name)
    return None
