"""Writing keywords inside an image file, which nothing else in gcapdb changes.

exiftool edits a copy. That takes the file's place once its pixels and keywords have been checked.
"""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import ImageSequence

from gcapdb.errors import InputError
from gcapdb.files import printable, replacing
from gcapdb.media import is_raw_name
from gcapdb.media.decode import binary, opened
from gcapdb.media.formats import DeepTiff
from gcapdb.media.keywords import (
    IPTC_BYTES,
    IPTC_KEYWORDS,
    Keywords,
    embedded_keywords,
    iptc_keywords,
)
from gcapdb.media.metadata import Embedded, read_embedded
from gcapdb.media.raw import is_raw, opened_raw
from gcapdb.media.sidecars import Manager, edited, library_of, require_writable, set_keywords
from gcapdb.media.xmp import Packet
from gcapdb.vocabulary import by_key

_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "TIFF": ".tif", DeepTiff.format: ".tif"}
_EXIFTOOL_NAMES = {
    "flat": "XMP-dc:Subject",
    "nested": "XMP-lr:HierarchicalSubject",
    "digikam": "XMP-digiKam:TagsList",
    "machine": "XMP-gcapdb:MachineTerms",
    "microsoft": "XMP-microsoft:LastKeywordXMP",
    "microsoft iptc": "XMP-microsoft:LastKeywordIPTC",
    "mediapro": "XMP-mediapro:CatalogSets",
    "expression": "XMP-expressionmedia:CatalogSets",
    "acdsee": "XMP-acdsee:Keywords",
    "acdsee categories": "XMP-acdsee:Categories",
}
_CONFIG = """%Image::ExifTool::UserDefined = ('Image::ExifTool::XMP::Main' => {
    gcapdb => {SubDirectory => {TagTable => 'Image::ExifTool::UserDefined::gcapdb'}}});
%Image::ExifTool::UserDefined::gcapdb = (
    GROUPS => {0 => 'XMP', 1 => 'XMP-gcapdb'}, NAMESPACE => {gcapdb => 'urn:gcapdb:xmp:1/'},
    WRITABLE => 'string', machineTerms => {List => 'Bag'});
1;
"""
_LIBRAW_COMPRESSIONS = {1, 7, 8, 34892}  # not JPEG XL, as in a recent iPhone's DNG
_IPTC_IN_UTF8 = b"\x1c\x01\x5a\x00\x03\x1b%G"


def can_embed(image: Path) -> bool:
    return not library_of(image) and _true_suffix(image) is not None


def _true_suffix(image: Path) -> str | None:
    """That of its content, if this is a JPEG, a TIFF, or a DNG whose samples can be checked."""
    import tifffile

    with suppress(InputError), binary(image) as file:
        if not is_raw(file):
            with opened(file) as picture:
                return _SUFFIXES.get(picture.format or "")
        if image.suffix.lower() == ".dng" or not is_raw_name(image.name):
            first = tifffile.TiffFile(file, offset=0).pages.first
            compressions = {page.compression for page in (first, *(first.pages or ()))}
            return ".dng" if first.is_dng and compressions <= _LIBRAW_COMPRESSIONS else None
    return None


def find_exiftool() -> str:
    if program := shutil.which("exiftool"):
        return program
    raise InputError("`embed` needs the program exiftool. Install it, and put it on the PATH.")


def embed_keywords(
    image: Path,
    tags: Sequence[str],
    machine: Sequence[str],
    removed: Sequence[str],
    dry_run: bool,
    replaced: Sequence[str],
    manager: Manager,
) -> bool:
    """As `write_sidecar`, but inside the file. Tells whether that changed, or would."""
    try:
        target = Path(os.path.realpath(image))  # a link stays a link
        status, embedded = target.stat(), read_embedded(image)
        before = embedded_keywords(embedded)
        after = edited(before, tags, machine, removed, replaced, manager)
        if (after.terms(), after.machine) == (before.terms(), before.machine):
            return False
        packet = Packet()
        with suppress(InputError):  # exiftool tells of the damage
            packet = Packet(*embedded.packets)
        set_keywords(packet, after)
        require_writable(target, "it")
        if dry_run:
            return True
        with tempfile.TemporaryDirectory(prefix="gcapdb-") as folder:
            copy = Path(shutil.copyfile(target, Path(folder, f"copy{_true_suffix(image)}")))
            pixels = _pixels_digest(copy)
            _exiftool(copy, _values(packet, embedded, after, copy))
            if _pixels_digest(copy) != pixels:
                raise InputError("exiftool changed the pixels of its copy, so it is left as it is")
            found = embedded_keywords(read_embedded(copy))
            if (found.terms(), set(found.given())) != (after.terms(), set(after.given())):
                raise InputError("its copy did not keep the keywords, so it is left as it is")
            with copy.open("rb") as source, replacing(target, durable=True) as file:
                shutil.copyfileobj(source, file)
                now = target.stat()
                if now.st_mtime_ns != status.st_mtime_ns or not os.path.samestat(now, status):
                    raise InputError("another program changed it meanwhile. Write it again.")
        return True
    except InputError as error:
        raise InputError(f"{printable(image)}: {error}") from error
    except OSError as error:
        raise InputError(f"{printable(image)}: cannot be written ({error.strerror})") from error


def _values(
    packet: Packet, embedded: Embedded, keywords: Keywords, copy: Path
) -> dict[str, Iterable[str]]:
    """By exiftool's name. IPTC's and Windows' keywords are kept in step where the file has them."""
    values: dict[str, Iterable[str]] = {
        _EXIFTOOL_NAMES[field]: its for field, its in packet.keyword_fields().items()
    }
    if embedded.windows:
        values["EXIF:XPKeywords"] = [";".join(k for k in keywords.flat if ";" not in k)]
    old = by_key(iptc_keywords(embedded.iptc.get(IPTC_KEYWORDS, ())))
    if old or embedded.iptc_is_newer:
        known = by_key(embedded_keywords(embedded).flat)
        # What an older IPTC alone had is not read beside XMP, so nobody has decided on it.
        unread = () if embedded.iptc_is_newer or not keywords.flat else old.keys() - known
        texts = by_key([*keywords.flat, *(old[key] for key in old if key in unread)]).values()
        encoding = "utf-8" if _IPTC_IN_UTF8 in copy.read_bytes() else "cp1252"
        values["IPTC:Keywords"] = [text for text in texts if _fits_iptc(text, encoding)]
        if not embedded.iptc_is_newer:  # a new digest would hide its newer caption and the like
            values["Photoshop:IPTCDigest"] = ["new"]  # or Adobe's programs prefer IPTC to XMP
    return values


def _fits_iptc(text: str, encoding: str) -> bool:
    return text.encode(encoding, "ignore")[:IPTC_BYTES].decode(encoding, "ignore") == text


def _exiftool(copy: Path, values: dict[str, Iterable[str]]) -> None:
    """Only names of our own are arguments. The keywords go in a file, in base 64."""
    coded = {
        name: [f"base64:{base64.b64encode(text.encode()).decode()}" for text in texts if text]
        for name, texts in values.items()
    }
    row = {name: texts if texts[1:] else texts[0] for name, texts in coded.items() if texts}
    copy.with_name("values.json").write_text(json.dumps([{"SourceFile": "*", **row}]))
    copy.with_name("config").write_text(_CONFIG)
    emptied = [f"-{name}=" for name in coded if name not in row]
    # Android finds a motion photo's video only in XMP of this form.
    compact = "-api", "Compact=Shorthand,OneDesc"
    options = ["-config", "config", *compact, "-overwrite_original", *emptied]
    command = [find_exiftool(), *options, *(["-json=values.json"] if row else []), copy.name]
    done = subprocess.run(command, cwd=copy.parent, capture_output=True, check=False)
    output = (done.stdout + done.stderr).decode(errors="replace")
    # It also declines, with a mere warning, to rewrite metadata of which it would lose a part.
    if done.returncode or "1 image files updated" not in output:
        said = re.findall(r"(?:Error|Warning): (.*) - copy", output)
        cause = "; ".join(said) or "it gave no reason"
        raise InputError(f"exiftool declines to change it ({cause}). Give it a sidecar instead.")


def _pixels_digest(path: Path) -> bytes:
    """Of every frame at full size, or of a raw file's samples."""
    digest = hashlib.sha256()
    with binary(path) as file:
        if is_raw(file):
            with opened_raw(file) as raw:
                digest.update(raw.samples())
        else:
            with opened(file) as image:
                for frame in ImageSequence.Iterator(image):
                    digest.update(repr((frame.mode, frame.size)).encode())
                    digest.update(frame.tobytes())
    return digest.digest()
