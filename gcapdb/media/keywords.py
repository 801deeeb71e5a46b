"""An image's keywords: read from the file and the files beside it, and written to its sidecar.

An InputError from a reader gives the cause alone. `xmp` is imported only once there is a packet.
"""

import mmap
import os
import re
import struct
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import ExifTags, Image, IptcImagePlugin, JpegImagePlugin, PngImagePlugin

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import absolute, check_size, printable, read_lines
from gcapdb.media import IMAGE_SUFFIXES, is_image_name
from gcapdb.media.decode import opened
from gcapdb.vocabulary import LEVEL, by_key, clean_tags, split_tags, term_key

if TYPE_CHECKING:
    from gcapdb.media.xmp import Packet

_IPTC_BYTES = 64  # where some tools cut a keyword off
_PHOTOSHOP = b"Photoshop 3.0\0"
_IPTC_KEYWORD = b"\x1c\x02\x19"
_KEYWORD_FIELD = re.compile(rb":(subject|hierarchicalSubject|TagsList)\b")


@dataclass(frozen=True)
class Keywords:
    flat: tuple[str, ...] = ()  # dc:subject, IPTC, Windows and tag files
    nested: tuple[str, ...] = ()  # lr:hierarchicalSubject, as 'People|Ada'
    digikam: tuple[str, ...] = ()  # digiKam:TagsList, as 'People/Ada'
    machine: tuple[str, ...] = ()  # the terms that gcapdb wrote and nobody reviewed

    def terms(self) -> dict[str, str]:
        """Every term by its key. A flat keyword that is a part of a nested one is no term."""
        nested = by_key([*self.nested, *self.digikam_terms()])
        flat = by_key(self.flat)
        repeated = _part_keys([*nested, *flat]) - nested.keys()
        return {key: name for key, name in flat.items() if key not in repeated} | nested

    def given(self) -> list[str]:
        """The terms that a person gave."""
        marked = by_key(self.machine)
        return [name for key, name in self.terms().items() if key not in marked]

    def digikam_terms(self) -> list[str]:
        """digiKam's '/' may be a level or a letter, as in 'Music/AC/DC'. The other fields tell."""
        nested = {term_key(_slashed(term)): term for term in self.nested}
        flat = by_key(self.flat) if self.digikam else {}
        return [nested.get(term_key(path)) or _unslashed(path, flat) for path in self.digikam]

    def edited(
        self, tags: Iterable[str], machine: Iterable[str], gone: Iterable[str]
    ) -> "Keywords":
        """The fields with terms added and removed, and every other entry as it was."""
        before, given, removed = self.terms(), by_key(tags), by_key(gone)
        offered = by_key([*given.values(), *machine])
        new = {key: offered[key] for key in offered if key not in before and key not in removed}
        after = {key: name for key, name in before.items() if key not in removed} | new
        marked = by_key(self.machine).keys() & before.keys()
        unreviewed = (marked | new.keys()) & (after.keys() - given.keys())
        marks = tuple(name for key, name in after.items() if key in unreviewed)
        if after == before:
            return self if unreviewed == marked else replace(self, machine=marks)
        paths = zip(self.digikam, self.digikam_terms())
        kept = [path for path, term in paths if term_key(term) in after]
        digikam = _joined(kept, map(_slashed, new.values()))
        return Keywords(self._flat(after, new), self._nested(after), digikam, marks)

    def _flat(self, terms: dict[str, str], new: Collection[str]) -> tuple[str, ...]:
        allowed = terms.keys() | _part_keys(terms)
        kept = [text for text in self.flat if term_key(text) in allowed]
        due = (name for key, name in terms.items() if key in new or LEVEL not in key)
        return _joined(kept, (name.rpartition(LEVEL)[2] for name in due))

    def _nested(self, terms: dict[str, str]) -> tuple[str, ...]:
        kept = [text for text in self.nested if term_key(text) in terms]
        # Once there is a hierarchy, tools take this field for the whole list, flat terms included.
        needed = kept or any(LEVEL in key for key in terms)
        return _joined(kept, terms.values() if needed else ())


def _part_keys(terms: Iterable[str]) -> set[str]:
    return {term_key(part) for term in terms if LEVEL in term for part in term.split(LEVEL)}


def _slashed(term: str) -> str:
    return term.replace(LEVEL, "/")


def _unslashed(path: str, flat: Collection[str]) -> str:
    parts = path.split("/")
    # A leaf with very many slashes is not looked for: the search would be quadratic.
    starts = range(max(0, len(parts) - 8), len(parts))
    leaf = next((n for n in starts if term_key("/".join(parts[n:])) in flat), len(parts) - 1)
    return LEVEL.join([*parts[:leaf], "/".join(parts[leaf:])])


def _joined(kept: list[str], more: Iterable[str]) -> tuple[str, ...]:
    present = by_key(kept)
    return (*kept, *(name for key, name in by_key(more).items() if key not in present))


def read_keywords(
    image: Path, separator: str | None = None, encoding: str | None = None
) -> Keywords:
    """A sidecar's keywords if it has the field, else the embedded ones and a tag file's."""
    for sidecar in _companions(image, ".xmp"):
        from gcapdb.media.xmp import read_sidecar

        if fields := read_sidecar(sidecar).fields():
            return Keywords(**fields)
    keywords = _embedded_keywords(image)
    for tag_file in _companions(image, ".txt")[:1]:
        tags = _read_tag_file(tag_file, separator, encoding)
        keywords = replace(keywords, flat=(*keywords.flat, *tags))
    return keywords


def write_sidecar(
    image: Path,
    tags: Sequence[str],
    machine: Sequence[str] = (),
    removed: Sequence[str] = (),
    dry_run: bool = False,
) -> Path | None:
    """Make the sidecar hold the image's keywords, `tags` and `machine`, less `removed`.

    `machine` terms are marked so that `read_source` leaves them out, unless a person gave them.
    Returns the sidecar if it changed, or would in a dry run.
    """
    from gcapdb.media.xmp import save_sidecar

    try:
        if not image.is_file():
            raise InputError("no such file")
        path, packet = _sidecar(absolute(image))
        held = packet.fields()
        before = Keywords(**held) if held else read_keywords(absolute(image))
        after = before.edited(tags, machine, removed)
        if after == before and (held or not before.terms()):
            return None
        clean_tags(after.given())  # what is written must be readable again
        packet.set_fields(asdict(after))
        save_sidecar(path, packet, dry_run)
        return path
    except InputError as error:
        raise InputError(f"{printable(image)}: {error}") from error
    except OSError as error:
        cause = f"its sidecar cannot be written ({error.strerror})"
        raise InputError(f"{printable(image)}: {cause}") from error


def _sidecar(image: Path) -> tuple[Path, "Packet"]:
    """The file to write, and what it starts from."""
    from gcapdb.media.xmp import Packet, read_sidecar

    own = image.with_name(f"{image.name}.xmp")
    found = []
    for path in _companions(image, ".xmp"):
        found.append((path, packet := read_sidecar(path)))
        if packet.fields() and not _is_shared(path, image):
            return path, packet
    if not found:
        return own, Packet()
    path, packet = found[0]
    # A shared sidecar is copied, so that the other image does not get this one's tags.
    return (own if _is_shared(path, image) else path), packet


def _is_shared(sidecar: Path, image: Path) -> bool:
    stem = str(sidecar.with_suffix(""))
    others = (_existing(stem, (suffix,)) for suffix in IMAGE_SUFFIXES)
    return any(other and not other.samefile(image) for other in others)


def _companions(image: Path, suffix: str) -> list[Path]:
    """Of `a.jpg.xmp` and `a.xmp`, those that exist, in this order."""
    whole = str(image)
    stems = [whole]
    # 'a.jpg.xmp' belongs to 'a.jpg', never to 'a.jpg.png'.
    if image.suffix and not is_image_name(image.stem):
        stems.append(whole.removesuffix(image.suffix))
    return [path for stem in stems if (path := _existing(stem, (suffix,)))]


def _existing(stem: str, suffixes: tuple[str, ...]) -> Path | None:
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


def _read_tag_file(path: Path, separator: str | None, encoding: str | None) -> list[str]:
    """One tag a line, or a single line of tags between semicolons or else commas."""
    try:
        check_size(path.stat().st_size, limits.SIDECAR_BYTES)
        lines = [line.strip() for line in read_lines(path, encoding) if line.strip()]
    except InputError as error:
        raise InputError(f"its tag file {path.name} {error}") from error
    except OSError as error:
        raise InputError(f"its tag file {path.name} cannot be read ({error.strerror})") from error
    text = "\n".join(lines)
    commas = "," in text and ";" not in text and (len(lines) == 1 or lines[0].endswith(","))
    return split_tags(text, separator or ("," if commas else ";"))


def _embedded_keywords(path: Path) -> Keywords:
    """The XMP, IPTC and Windows keywords, merged. No pixels are decoded."""
    with opened(path) as image:
        packets, iptc, windows = _metadata(path, image)
    keywords = _xmp_keywords(packets)
    flat = [*keywords.flat, *_iptc_keywords(iptc, keywords.flat)]
    known = by_key(flat)
    for text in filter(None, windows.decode("utf-16-le", "ignore").partition("\0")[0].split(";")):
        # Some tools join this field with commas, which only the other fields can reveal.
        if not all(term_key(part) in known for part in text.split(",")):
            flat.append(text)
    return replace(keywords, flat=tuple(flat))


def _xmp_keywords(packets: list[bytes]) -> Keywords:
    for data in packets:
        # Damage to a packet without keywords is no reason to skip the image.
        if _KEYWORD_FIELD.search(data):
            from gcapdb.media.xmp import Packet

            try:
                check_size(len(data), limits.SIDECAR_BYTES)
                if fields := Packet(data).fields():
                    return Keywords(**fields)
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
            yield value.decode("cp1252", "replace")


def _metadata(path: Path, image: Image.Image) -> tuple[list[bytes], list[bytes], bytes]:
    """The XMP packets, the IPTC keywords, and EXIF's XPKeywords."""
    info = _png_info(path) if image.format == "PNG" else image.info
    xmp = _gif_xmp(path) if image.format == "GIF" else info.get("xmp") or b""
    packets = [xmp.encode() if isinstance(xmp, str) else bytes(xmp)]
    if image.format == "TIFF":
        values: Any = (IptcImagePlugin.getiptcinfo(image) or {}).get((2, 25))  # type: ignore[arg-type]
        iptc = [v for v in (values if isinstance(values, list) else [values]) if v]
        return packets, iptc, bytes(image.getexif().get(ExifTags.Base.XPKeywords, b""))
    records = info.get("iptc") or info.get("8bim") or b""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        # `info` has the last segment of each kind, but a block may take several.
        packets = _segments(image, b"http://ns.adobe.com/xap/1.0/\0")
        parts = _segments(image, b"http://ns.adobe.com/xmp/extension/\0")
        # Each part has a digest, a length and an offset before its text, so they sort into order.
        packets.append(b"".join(part[40:] for part in sorted(parts)))
        records = b"".join(_segments(image, _PHOTOSHOP))
    return packets, _iptc_values(records), _windows_keywords(info.get("exif") or info.get("APP1"))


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


def _windows_keywords(data: bytes | None) -> bytes:
    # Damage to EXIF without the tag, in either byte order, is no reason to skip the image.
    if not data or (b"\x9e\x9c" not in data and b"\x9c\x9e" not in data):
        return b""
    exif = Image.Exif()
    exif.load(data)
    return bytes(exif.get(ExifTags.Base.XPKeywords, b""))


def _iptc_values(data: bytes) -> list[bytes]:
    """The keywords in IPTC records, bare or among Photoshop's resources. Pillow reads no PNG's."""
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
