"""Writing an image's keywords to its sidecar."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import absolute, check_size, printable, replacing
from gcapdb.media import IMAGE_SUFFIXES, RAW_SUFFIXES, is_raw_name
from gcapdb.media.keywords import Keywords, _by_path, _part_keys, _slashed, read_keywords
from gcapdb.media.metadata import has_namesake, is_short, sidecars
from gcapdb.media.xmp import Packet, read_sidecar
from gcapdb.vocabulary import LEVEL, by_key, clean_tags, path_key


def write_sidecar(
    image: Path,
    tags: Sequence[str],
    machine: Sequence[str] = (),
    removed: Sequence[str] = (),
    dry_run: bool = False,
    replaced: Sequence[str] = (),
) -> Path | None:
    """Make the sidecar hold the image's keywords, `tags` and `machine`, less `removed`.

    `machine` terms are marked so that `read_source` leaves them out, unless a person gave them.
    `replaced` keywords go first, so that `tags` can give them in another case.
    Returns the sidecar if it changed, or would in a dry run.
    """
    try:
        if not image.is_file():
            raise InputError("no such file")
        path, packet = _sidecar(absolute(image))
        held = packet.fields()
        before = Keywords(**held) if held else read_keywords(absolute(image))
        after = edited(edited(before, (), (), replaced), tags, machine, removed)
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


def _sidecar(image: Path) -> tuple[Path, Packet]:
    """The file to write, and what it starts from."""
    own = image.with_name(f"{image.name}.xmp")
    found = []
    for path in sidecars(image):
        found.append((path, packet := read_sidecar(path)))
        if packet.fields() and not _is_shared(path, packet, image):
            return path, packet
    if not found:
        return own, Packet()
    path, packet = found[0]
    # A shared sidecar is copied, so that the other image does not get this one's tags.
    return (own if _is_shared(path, packet, image) else path), packet


def _is_shared(sidecar: Path, packet: Packet, image: Path) -> bool:
    """Whether another image reads it too."""
    if not is_short(sidecar, image) or packet.extension():
        return False
    if is_raw_name(image.name):
        return has_namesake(image, tuple(suffix for suffix in RAW_SUFFIXES if suffix != ".dng"))
    return has_namesake(image, IMAGE_SUFFIXES)


def save_sidecar(path: Path, packet: Packet, dry_run: bool) -> None:
    data = packet.to_bytes()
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


def edited(
    held: Keywords, tags: Iterable[str], machine: Iterable[str], gone: Iterable[str]
) -> Keywords:
    """The fields with terms added and removed, and every other entry as it was."""
    before, given, removed = held.terms(), _by_path(tags), _by_path(gone)
    offered = _by_path([*given.values(), *machine])
    new = {key: offered[key] for key in offered if key not in before and key not in removed}
    after = {key: name for key, name in before.items() if key not in removed} | new
    marked = _by_path(held.machine).keys() & before.keys()
    unreviewed = (marked | new.keys()) & (after.keys() - given.keys())
    marks = tuple(name for key, name in after.items() if key in unreviewed)
    if after == before:
        return held if unreviewed == marked else replace(held, machine=marks)
    paths = zip(held.digikam, held.digikam_terms())
    kept = [path for path, term in paths if path_key(term) in after]
    digikam = _joined(kept, map(_slashed, new.values()))
    return Keywords(_flat(held, after, new), _nested(held, after), digikam, marks)


def _flat(held: Keywords, terms: dict[str, str], new: Collection[str]) -> tuple[str, ...]:
    allowed = terms.keys() | _part_keys(terms)
    kept = [text for text in held.flat if path_key(text) in allowed]
    due = (name for key, name in terms.items() if key in new or LEVEL not in key)
    return _joined(kept, (name.rpartition(LEVEL)[2] for name in due))


def _nested(held: Keywords, terms: dict[str, str]) -> tuple[str, ...]:
    kept = [text for text in held.nested if path_key(text) in terms]
    # Once there is a hierarchy, tools take this field for the whole list, flat terms included.
    needed = kept or any(LEVEL in key for key in terms)
    return _joined(kept, terms.values() if needed else ())


def _joined(kept: list[str], more: Iterable[str]) -> tuple[str, ...]:
    present = _by_path(kept)
    return (*kept, *(name for key, name in by_key(more).items() if key not in present))
