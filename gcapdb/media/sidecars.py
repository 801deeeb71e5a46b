"""Writing tags to an image's XMP sidecar. The image file itself is only read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import absolute, printable, replacing
from gcapdb.sources.files import IMAGE_SUFFIXES, check_size
from gcapdb.sources.keywords import Keywords
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.photos import companions, existing, photo_keywords, read_sidecar
from gcapdb.sources.xmp import EMPTY, Packet
from gcapdb.vocabulary import clean_tags, shown

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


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
    try:
        if not image.is_file():
            raise InputError("no such file")
        path, packet = _sidecar(absolute(image))
        held = packet.keywords()
        before = held or photo_keywords(absolute(image), ReadOptions())
        after = before.edited(tags, machine, removed)
        if after == before and (held or not before.terms()):
            return None
        _fill(packet, after)
        _save(path, packet.to_bytes(), dry_run)
        return path
    except InputError as error:
        raise InputError(f"{printable(image)}: {error}") from error
    except OSError as error:
        cause = f"its sidecar cannot be written ({error.strerror})"
        raise InputError(f"{printable(image)}: {cause}") from error


def _sidecar(image: Path) -> tuple[Path, Packet]:
    """The file to write, and what it starts from."""
    own = image.with_name(f"{image.name}.xmp")
    found = []
    for path in companions(image, ".xmp"):
        found.append((path, packet := read_sidecar(path)))
        if packet.keywords() and not _is_shared(path, image):
            return path, packet
    if not found:
        return own, Packet(EMPTY)
    path, packet = found[0]
    # A shared sidecar is copied, so that the other image does not get this one's tags.
    return (own if _is_shared(path, image) else path), packet


def _is_shared(sidecar: Path, image: Path) -> bool:
    stem = str(sidecar.with_suffix(""))
    others = (existing(stem, (suffix,)) for suffix in IMAGE_SUFFIXES)
    return any(other and not other.samefile(image) for other in others)


def _fill(packet: Packet, keywords: Keywords) -> None:
    clean_tags(keywords.given())  # what is written must be readable again
    terms = keywords.terms()
    for text in (*terms.values(), *keywords.flat):
        if _NOT_XML.search(text):
            raise InputError(f"the tag {shown(text)} has a character that XMP cannot hold")
    packet.set_keywords(keywords)


def _save(path: Path, data: bytes, dry_run: bool) -> None:
    try:
        check_size(len(data), limits.SIDECAR_BYTES)
    except InputError as error:
        raise InputError(f"its sidecar {path.name}, with these tags, {error}") from error
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"its sidecar {path.name} is read-only. Make it writable first.")
    if not os.access(target.parent, os.W_OK):  # so that a dry run tells of it too
        raise InputError("its folder is read-only, so no sidecar can be written")
    if not dry_run:
        with replacing(target, durable=True) as file:
            file.write(data)
