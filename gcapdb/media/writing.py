"""Writing keywords: to sidecars as a manager reads them, or inside an image file.

Nothing else in gcapdb changes an image file. exiftool edits a copy, which takes the file's place
once its pixels and keywords have been checked.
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
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PIL import ImageSequence

from gcapdb import limits
from gcapdb.errors import InputError, explained
from gcapdb.files import absolute, check_size, printable, replacing
from gcapdb.images import FLAT, INSIDE
from gcapdb.media import CLOSED_RAW, LIBRARY, is_raw_name, metadata
from gcapdb.media.attributes import ORIGINAL, exif_time
from gcapdb.media.decode import binary, opened
from gcapdb.media.formats import is_raw, opened_raw
from gcapdb.media.keywords import KeywordChange, Keywords, embedded_keywords, read_keywords
from gcapdb.media.metadata import Embedded, is_short, may_be_short, read_embedded
from gcapdb.media.xmp import Packet, read_sidecar
from gcapdb.vocabulary import by_key, by_path, clean_tags

_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "TIFF": ".tif"}
_CONFIG = """%Image::ExifTool::UserDefined = ('Image::ExifTool::XMP::Main' => {
    gcapdb => {SubDirectory => {TagTable => 'Image::ExifTool::UserDefined::gcapdb'}}});
%Image::ExifTool::UserDefined::gcapdb = (
    GROUPS => {0 => 'XMP', 1 => 'XMP-gcapdb'}, NAMESPACE => {gcapdb => 'urn:gcapdb:xmp:1/'},
    WRITABLE => 'string', machineTerms => {List => 'Bag'});
1;
"""
_LIBRAW_COMPRESSIONS = {1, 7, 8, 34892}  # not JPEG XL, as in a recent iPhone's DNG
_IPTC_IN_UTF8 = b"\x1c\x01\x5a\x00\x03\x1b%G"


@dataclass(frozen=True)
class Manager:
    """Where a photo manager looks for keywords."""

    name: Literal["long", "short", "either"] = "either"  # a.jpg.xmp or a.xmp
    tags_list: bool = True  # whether a sidecar gets digiKam's field, if it has none
    raw_only: bool = False  # whether it reads sidecars only for files that cannot hold XMP

    def sees(self, image: Path, keywords: Iterable[str]) -> bool:
        """Whether it finds these keywords once `write_sidecar` has written them."""
        if self.raw_only and not image.name.lower().endswith(CLOSED_RAW):
            with suppress(InputError):
                inside = embedded_keywords(read_embedded(image))
                return inside.terms().keys() == by_path(keywords).keys()
            return False
        return self.name != "short" or may_be_short(image)


MANAGERS = {
    "default": Manager(),
    "lightroom": Manager("short", tags_list=False, raw_only=True),
    "darktable": Manager("long", tags_list=False),
    "digikam": Manager("long"),
    "immich": Manager(),
    "captureone": Manager("short", tags_list=False),
}


def write_sidecar(
    image: Path, change: KeywordChange, manager: Manager, *, dry_run: bool, create: bool
) -> Path | None:
    """Returns the first sidecar that changed, or would in a dry run."""
    with explained(f"{printable(image)}: ", failed="its sidecar cannot be written"):
        if not image.is_file():
            raise InputError("no such file")
        changed = {}
        for path, packet in _targets(absolute(image), manager, create).items():
            held = packet.fields() if path.exists() else {}
            before = Keywords(**held) if held else read_keywords(absolute(image))
            short = is_short(path, image)
            after = change.applied(before, "short" if short else "long", manager.tags_list)
            if after != before or (before.terms() and not held):
                if short:  # or another file of that stem, which comes later, would read it too
                    packet.claim(image.suffix[1:].upper())
                _set_keywords(packet, after)
                changed[path] = _checked(path, packet)
        if not dry_run:
            for path, data in changed.items():
                target = Path(os.path.realpath(path))  # a link stays a link
                with replacing(target, durable=True, owner=image) as file:
                    file.write(data)
        return next(iter(changed), None)


def _targets(image: Path, manager: Manager, create: bool) -> dict[Path, Packet]:
    """The files to write, each with what it starts from."""
    found = {path: read_sidecar(path) for path in metadata.sidecars_by_place(image).values()}
    own = {path: its for path, its in found.items() if not metadata.is_shared(path, its, image)}
    short = manager.name == "short" and may_be_short(image)
    # A shared sidecar is copied, so that the other image does not get this one's tags.
    if not (create or (found and not own)):
        return own
    if any(manager.name == "either" or is_short(path, image) == short for path in own):
        return own
    packet = read_sidecar(next(iter(found))) if found else _first_packet(image)
    packet.start_sidecar()
    new = image.with_suffix(".xmp") if short else image.with_name(f"{image.name}.xmp")
    return {new: packet, **own}


def _first_packet(image: Path) -> Packet:
    """Some managers read nothing inside a file that has a sidecar, not even its rating."""
    with suppress(InputError):
        embedded = read_embedded(image)
        # For Immich, any date in a sidecar replaces all of the file's dates and its zone.
        embedded.xmp.drop_dates(but=() if exif_time(embedded) else ORIGINAL)
        return embedded.xmp
    return Packet()


def _checked(path: Path, packet: Packet) -> bytes:
    """What to write to a sidecar, if it can be written."""
    data = packet.to_bytes()
    with explained(f"its sidecar {path.name}, with these tags, "):
        check_size(len(data), limits.SIDECAR_BYTES)
    _require_writable(Path(os.path.realpath(path)), f"its sidecar {path.name}")
    return data


def _require_writable(path: Path, called: str) -> None:
    """Asked beforehand, so that a dry run tells of it too."""
    if library := _library_of(path):
        raise InputError(f"{called} is not written, since {library} belongs to another program")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{called} is read-only. Make it writable first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"its folder is read-only, so {called} cannot be written")


def _library_of(path: Path) -> str | None:
    """The name of another program's library that the file really lies in."""
    return next(filter(LIBRARY.fullmatch, Path(os.path.realpath(path)).parent.parts), None)


def _set_keywords(packet: Packet, keywords: Keywords) -> None:
    clean_tags(keywords.given())  # what is written must be readable again
    fields = vars(keywords) | {FLAT: tuple(by_key(keywords.flat).values())}
    packet.set_keywords(fields, clean_tags(keywords.terms().values()))


def can_embed(image: Path) -> bool:
    return not _library_of(image) and _true_suffix(image) is not None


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


def embed_keywords(image: Path, change: KeywordChange, manager: Manager, *, dry_run: bool) -> bool:
    """As `write_sidecar`, but inside the file. Tells whether that changed, or would."""
    with explained(f"{printable(image)}: ", failed="cannot be written"):
        target = Path(os.path.realpath(image))  # a link stays a link
        status, embedded = target.stat(), read_embedded(image)
        before = embedded_keywords(embedded)
        after = change.applied(before, INSIDE, manager.tags_list)
        if (after.terms(), after.machine) == (before.terms(), before.machine):
            return False
        _set_keywords(embedded.xmp, after)  # if that is damaged, exiftool tells of it
        _require_writable(target, "it")
        if dry_run:
            return True
        with tempfile.TemporaryDirectory(prefix="gcapdb-") as folder:
            copy = Path(shutil.copyfile(target, Path(folder, f"copy{_true_suffix(image)}")))
            pixels = _pixels_digest(copy)
            _exiftool(copy, _values(embedded, after, copy))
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


def _values(embedded: Embedded, keywords: Keywords, copy: Path) -> dict[str, Sequence[str]]:
    """By exiftool's name. IPTC's and Windows' keywords are kept in step where the file has them."""
    fields = embedded.xmp.keyword_fields()
    values: dict[str, Sequence[str]] = {f"XMP-{name}": its for name, its in fields.items()}
    if embedded.windows:
        values["EXIF:XPKeywords"] = [";".join(k for k in keywords.flat if ";" not in k)]
    old = by_key(map(metadata.iptc_text, embedded.iptc.get(metadata.IPTC_KEYWORDS, ())))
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
    return text.encode(encoding, "ignore")[: metadata.IPTC_BYTES].decode(encoding, "ignore") == text


def _exiftool(copy: Path, values: dict[str, Sequence[str]]) -> None:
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
                digest.update(raw.libraw.raw_image.tobytes())
        else:
            with opened(file) as image:
                for frame in ImageSequence.Iterator(image):
                    digest.update(repr((frame.mode, frame.size)).encode())
                    digest.update(frame.tobytes())
    return digest.digest()
