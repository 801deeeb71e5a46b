"""Writing an image's keywords to its sidecars, with the names and fields that a manager reads."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lxml import etree

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import absolute, check_size, printable, replacing
from gcapdb.media import IMAGE_SUFFIXES, LIBRARY, RAW_SUFFIXES, is_image_name, is_raw_name
from gcapdb.media.capture import ORIGINAL, exif_time
from gcapdb.media.keywords import (
    Keywords,
    by_path,
    embedded_keywords,
    part_keys,
    read_keywords,
    slashed,
)
from gcapdb.media.metadata import (
    companions,
    has_namesake,
    has_raw_or_video_namesake,
    is_short,
    read_embedded,
    sidecars,
)
from gcapdb.media.xmp import Packet, read_sidecar
from gcapdb.vocabulary import LEVEL, by_key, clean_tags, leaf, path_key, term_key


@dataclass(frozen=True)
class Manager:
    """Where a photo manager looks for keywords."""

    name: Literal["long", "short", "either"] = "either"  # a.jpg.xmp or a.xmp
    tags_list: bool = True  # whether a sidecar gets digiKam's field, if it has none
    raw_only: bool = False  # whether it reads sidecars only for files that cannot hold XMP

    def sees(self, image: Path, keywords: Iterable[str]) -> bool:
        """Whether it finds these keywords once `write_sidecar` has written them."""
        if self.raw_only and not image.name.lower().endswith(_CLOSED_RAW):
            with suppress(InputError):
                inside = embedded_keywords(read_embedded(image))
                return inside.terms().keys() == by_path(keywords).keys()
            return False
        return self.name != "short" or _may_be_short(image)


MANAGERS = {
    "default": Manager(),
    "lightroom": Manager("short", tags_list=False, raw_only=True),
    "darktable": Manager("long", tags_list=False),
    "digikam": Manager("long"),
    "immich": Manager(),
    "captureone": Manager("short", tags_list=False),
}
_CLOSED_RAW = tuple(suffix for suffix in RAW_SUFFIXES if suffix != ".dng")


def write_sidecar(
    image: Path,
    tags: Sequence[str],
    machine: Sequence[str] = (),
    removed: Sequence[str] = (),
    dry_run: bool = False,
    replaced: Sequence[str] = (),
    manager: Manager = MANAGERS["default"],
    *,
    create: bool = True,
) -> Path | None:
    """Make the image's sidecars hold its keywords, `tags` and `machine`, less `removed`.

    `machine` terms are marked so that `read_source` leaves them out, unless a person gave them.
    `replaced` keywords go first, so that `tags` can give them in another case.
    Returns the first sidecar that changed, or would in a dry run.
    """
    try:
        if not image.is_file():
            raise InputError("no such file")
        changed = {}
        for path, packet in _targets(absolute(image), manager, create).items():
            held = packet.fields() if path.exists() else {}
            before = Keywords(**held) if held else read_keywords(absolute(image))
            after = edited(before, tags, machine, removed, replaced, manager)
            if after != before or (before.terms() and not held):
                set_keywords(packet, after)
                changed[path] = _checked(path, packet)
        if not dry_run:
            for path, data in changed.items():
                target = Path(os.path.realpath(path))  # a link stays a link
                with replacing(target, durable=True, owner=image) as file:
                    file.write(data)
        return next(iter(changed), None)
    except InputError as error:
        raise InputError(f"{printable(image)}: {error}") from error
    except OSError as error:
        cause = f"its sidecar cannot be written ({error.strerror})"
        raise InputError(f"{printable(image)}: {cause}") from error


def _targets(image: Path, manager: Manager, create: bool) -> dict[Path, Packet]:
    """The files to write, each with what it starts from."""
    found = {path: read_sidecar(path) for path in sidecars(image)}
    own = {path: packet for path, packet in found.items() if not _is_shared(path, packet, image)}
    short = manager.name == "short" and _may_be_short(image)
    # A shared sidecar is copied, so that the other image does not get this one's tags.
    if not (create or (found and not own)):
        return own
    if any(manager.name == "either" or is_short(path, image) == short for path in own):
        return own
    packet = read_sidecar(next(iter(found))) if found else _first_packet(image)
    packet.start_sidecar(image.suffix[1:].upper() if short else None)
    new = image.with_suffix(".xmp") if short else image.with_name(f"{image.name}.xmp")
    return {new: packet, **own}


def _first_packet(image: Path) -> Packet:
    """Some managers read nothing inside a file that has a sidecar, not even its rating."""
    try:
        embedded = read_embedded(image)
        packet = Packet(*embedded.packets)
    except InputError:
        return Packet()
    # For Immich, any date in a sidecar replaces all of the file's dates and its zone.
    packet.drop_dates(but=() if exif_time(embedded) else ORIGINAL)
    return packet


def _may_be_short(image: Path) -> bool:
    """Whether `a.xmp` is this image's alone, or would be."""
    for path in companions(image, ".xmp"):
        if is_short(path, image):
            return path in sidecars(image) and not _is_shared(path, read_sidecar(path), image)
    if is_image_name(image.stem):  # the short name of 'a.jpg.png' is the long one of 'a.jpg'
        return False
    return not (has_raw_or_video_namesake(image) or _has_image_namesake(image))


def _is_shared(sidecar: Path, packet: Packet, image: Path) -> bool:
    """Whether another image reads it too."""
    return is_short(sidecar, image) and not packet.extension() and _has_image_namesake(image)


def _has_image_namesake(image: Path) -> bool:
    return has_namesake(image, _CLOSED_RAW if is_raw_name(image.name) else IMAGE_SUFFIXES)


def _checked(path: Path, packet: Packet) -> bytes:
    """What to write to a sidecar, if it can be written."""
    data = packet.to_bytes()
    try:
        check_size(len(data), limits.SIDECAR_BYTES)
    except InputError as error:
        raise InputError(f"its sidecar {path.name}, with these tags, {error}") from error
    require_writable(Path(os.path.realpath(path)), f"its sidecar {path.name}")
    return data


def require_writable(path: Path, called: str) -> None:
    """Asked beforehand, so that a dry run tells of it too."""
    if library := library_of(path):
        raise InputError(f"{called} is not written, since {library} belongs to another program")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{called} is read-only. Make it writable first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"its folder is read-only, so {called} cannot be written")


def library_of(path: Path) -> str | None:
    """The name of another program's library that the file really lies in."""
    return next(filter(LIBRARY.fullmatch, Path(os.path.realpath(path)).parent.parts), None)


def set_keywords(packet: Packet, keywords: Keywords) -> None:
    """Other programs' fields are kept in step, where the packet has them."""
    clean_tags(keywords.given())  # what is written must be readable again
    terms = clean_tags(keywords.terms().values())
    paths = tuple(by_key(map(slashed, terms)).values())
    flat = tuple(by_key(keywords.flat).values())
    packet.set_fields(
        {
            "flat": flat,
            "nested": keywords.nested,
            "digikam": keywords.digikam,
            "machine": keywords.machine,
        },
        dict.fromkeys(("microsoft", "microsoft iptc"), paths)
        | dict.fromkeys(("mediapro", "expression", "acdsee"), terms)
        | {"acdsee categories": (_categories(terms),)},
    )


def _categories(terms: Iterable[str]) -> str:
    """ACDSee's tree, which is XML inside a text."""
    root = etree.Element("Categories")
    for term in terms:
        node = root
        for part in term.split(LEVEL):
            known = [child for child in node if child.text == part]
            node = known[0] if known else etree.SubElement(node, "Category", Assigned="0")
            with suppress(ValueError):  # `set_fields` tells of a character that XML cannot hold
                node.text = part
        node.set("Assigned", "1")
    return str(etree.tostring(root, encoding="unicode"))


def edited(
    held: Keywords,
    tags: Iterable[str],
    machine: Iterable[str],
    removed: Iterable[str],
    replaced: Iterable[str],
    manager: Manager,
) -> Keywords:
    """The fields with terms added and removed, and every other entry as it was."""
    new = _changed(_changed(held, (), (), replaced), tags, machine, removed)
    if not (manager.tags_list or held.digikam):
        return new
    # Whoever finds this field reads no other, so it must have every term.
    listed = set(map(path_key, new.digikam_terms()))
    due = (term for term in clean_tags(new.terms().values()) if term_key(term) not in listed)
    return replace(new, digikam=_joined(list(new.digikam), map(slashed, due)))


def _changed(
    held: Keywords, tags: Iterable[str], machine: Iterable[str], gone: Iterable[str]
) -> Keywords:
    before, given, removed = held.terms(), by_path(tags), by_path(gone)
    offered = by_path([*given.values(), *machine])
    new = {key: offered[key] for key in offered if key not in before and key not in removed}
    after = {key: name for key, name in before.items() if key not in removed} | new
    marked = by_path(held.machine).keys()
    unreviewed = ((marked & before.keys()) | new.keys()) & (after.keys() - given.keys())
    marks = tuple(name for key, name in after.items() if key in unreviewed)
    if after == before:
        return held if unreviewed == marked else replace(held, machine=marks)
    paths = zip(held.digikam, held.digikam_terms())
    digikam = tuple(path for path, term in paths if path_key(term) in after)
    return Keywords(_flat(held, after, new), _nested(held, after), digikam, marks)


def _flat(held: Keywords, terms: dict[str, str], new: Collection[str]) -> tuple[str, ...]:
    allowed = terms.keys() | part_keys(terms)
    kept = [text for text in held.flat if path_key(text) in allowed]
    due = (name for key, name in terms.items() if key in new or LEVEL not in key)
    return _joined(kept, map(leaf, due))


def _nested(held: Keywords, terms: dict[str, str]) -> tuple[str, ...]:
    kept = [text for text in held.nested if path_key(text) in terms]
    # Once there is a hierarchy, tools take this field for the whole list, flat terms included.
    needed = kept or any(LEVEL in key for key in terms)
    return _joined(kept, terms.values() if needed else ())


def _joined(kept: list[str], more: Iterable[str]) -> tuple[str, ...]:
    present = by_path(kept)
    return (*kept, *(name for key, name in by_key(more).items() if key not in present))
