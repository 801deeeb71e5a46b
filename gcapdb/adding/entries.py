"""What each item means for the store: whether it is new, changed, or a stored image that moved."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL.Image import Image

from gcapdb.decisions.merge import has_changed
from gcapdb.errors import InputError, explained
from gcapdb.images import FileAttributes, Item, Region, by_kind
from gcapdb.media.attributes import file_attributes
from gcapdb.media.decode import load_picture
from gcapdb.media.fingerprint import fingerprint, sketch
from gcapdb.replica import identity
from gcapdb.replica.identity import Locations
from gcapdb.store.protocol import FileFacts, ImageRecord, Store

SKETCHED_SIDE = 128
_BOOKKEEPING = ("fingerprint", "turn", "sketch", "ctime", "inode")  # never a change by themselves
UNDATED = ""  # the capture time of a file that was found to have none; None is yet to be read


@dataclass(eq=False)
class Entry:
    item: Item
    source: str
    id: str
    stored: ImageRecord | None = None  # under this id, or under the one that it moved from
    facts: FileFacts = field(default_factory=FileFacts)
    regions: Sequence[Region] | None = None  # None while the stored ones will do
    failed: bool = False
    displaced: ImageRecord | None = None  # another picture, which had this id
    reread: bool = False  # whether to read its file even if that seems unchanged
    listing: Path | None = None  # the list that gave it
    epoch: int = 0  # the session's, when it got its id
    in_file: FileAttributes | None = None  # None while the stored attributes will do

    @property
    def has_new_keywords(self) -> bool:
        """Whether the keywords in its file or sidecars have changed since the last sync."""
        old = self.stored or ImageRecord(self.id)
        return bool(self.item.places) and has_changed(old.keywords, self.item.places)

    @property
    def has_new_content(self) -> bool:
        return self.stored is None or self.stored.facts.digest != self.facts.digest

    @property
    def has_new_pixels(self) -> bool:
        return self.stored is None or not identity.same_picture(self.stored.facts, self.facts)

    @property
    def needs_extraction(self) -> bool:
        if self.stored is None or self.has_new_pixels or self.reread:
            return True
        old = self.stored.facts
        damaged = old.digest is None  # a repair has dropped its vectors
        rotated = self.has_new_content and old.turn != self.facts.turn
        awaited = old.path is not None and old.mtime is None  # since a move to other features
        return damaged or rotated or awaited or self.adds_modalities

    @property
    def adds_modalities(self) -> bool:
        """Whether this is a row of vectors for a stored photo."""
        return bool(self.item.path is None and self.stored and self.stored.facts.path)

    @property
    def has_arrived(self) -> bool:
        """Whether its picture is new under this name."""
        return self.item.path is not None and (self.stored is None or self.has_moved)

    @property
    def has_moved(self) -> bool:
        return self.stored is not None and self.stored.id != self.id

    def inherit(self, previous: ImageRecord) -> None:
        """Takes over the record of the stored image that has moved to this file."""
        self.displaced, self.stored = self.stored, previous
        old = previous.facts
        self.facts = replace(self.facts, width=old.width, height=old.height, sketch=old.sketch)
        read_attributes(self)


def outcome(old: ImageRecord | None, new: ImageRecord) -> str:
    if old is None:
        return "added"
    if old.facts.taken is None and new.facts.path:  # read for the first time, which is no change
        new = replace(new, facts=replace(new.facts, taken=None))
    if old.from_file is None:  # likewise
        new = replace(new, **by_kind(new.given_attributes), from_file=None)
    noted = {name: getattr(old.facts, name) for name in _BOOKKEEPING}
    new = replace(new, facts=replace(new.facts, **noted), ignored=old.ignored)
    new = replace(new, keywords=old.keywords, decided=old.decided, clock=old.clock)
    return "moved" if old.id != new.id else "unchanged" if new == old else "updated"


def read_attributes(entry: Entry) -> None:
    """Sets those of its file, and its capture time. A list's file is read once for each content.

    A time that a row gave stays until the file changes.
    """
    item, old = entry.item, entry.stored or ImageRecord(entry.id)
    entry.in_file = entry.in_file or item.in_file
    is_due = old.from_file is None or entry.has_new_content or entry.reread
    if item.path and is_due and not entry.in_file:
        entry.in_file = file_attributes(item.path)
    taken = None if entry.has_new_content and item.path else old.facts.taken
    if entry.in_file and (not taken or taken == old.clock):
        taken = entry.in_file.taken or UNDATED
    entry.facts = replace(entry.facts, taken=item.taken or taken)


def file_facts(entry: Entry) -> FileFacts:
    """The digest is None if the file has to be read for it."""
    old = entry.stored.facts if entry.stored else FileFacts()
    if entry.adds_modalities:
        return old
    if entry.item.path is None:
        digest = hashlib.sha256()
        if isinstance(image := entry.item.pixels, Image):
            digest.update(repr((image.mode, image.size, image.getpalette())).encode())
            digest.update(image.tobytes())
        for region in entry.item.regions or ():
            vector = b"" if region.vector is None else region.vector.tobytes()
            digest.update(repr((region.modality, region.blob, region.box, len(vector))).encode())
            digest.update(vector)
        return FileFacts(digest=digest.hexdigest())
    with explained():
        status = entry.item.path.stat()
    if entry.reread:
        old = replace(old, fingerprint=None)
    return replace(
        old,
        path=str(entry.item.path),
        bytes=status.st_size,
        mtime=status.st_mtime_ns,
        ctime=status.st_ctime_ns,
        inode=status.st_ino % 2**63,
        digest=old.digest if old.fingerprint and identity.is_untouched(old, status) else None,
    )


def hashed(entry: Entry) -> FileFacts:
    """With the file's digest and fingerprint."""
    path = Path(entry.facts.path or "")
    facts = replace(entry.facts, digest=identity.file_digest(path))
    if entry.stored and entry.stored.facts.digest == facts.digest and facts.fingerprint:
        return facts
    try:
        digest, turn = fingerprint(path)
    except InputError:  # extraction tells of a file that cannot be decoded
        return replace(facts, fingerprint=None, turn=None)
    return replace(facts, fingerprint=digest, turn=turn)


def sketched(entry: Entry) -> FileFacts:
    """With what extraction would have found besides the regions."""
    picture = load_picture(Path(entry.facts.path or ""), SKETCHED_SIDE)
    drawn = sketch(picture.image)
    return replace(entry.facts, width=picture.width, height=picture.height, sketch=drawn)


def follow_moves(
    store: Store, locations: Locations, entries: list[Entry], vacated: Container[str] = ()
) -> list[Entry]:
    """Gives files the records of their pictures, if those have left their own files.

    `vacated` has the ids whose files now show another picture. Returns the other entries that must
    wait until all changed files are known, as when photos are renumbered.
    """
    departed: dict[Hashable, list[ImageRecord]] = defaultdict(list)  # by a key and a trait
    changed: dict[str, set[str]] = {}
    for key, copies in identity.copies_of(store, (entry.facts for entry in entries)).items():
        changed[key] = {image.id for image in copies if not locations.is_unchanged(image)}
        for image in copies:
            for trait in _leads(image, locations, image.id in vacated):
                departed[key, trait].append(image)
    taken, waiting = set[str](), []
    for entry in entries:
        traits, its = _traits(entry.id, entry.facts), identity.keys(entry.facts)
        found = (image for trait in traits for key in its for image in departed[key, trait])
        if previous := next((image for image in found if image.id not in taken), None):
            entry.inherit(previous)
            taken.add(previous.id)
        elif any(not changed[key] <= taken for key in its):
            waiting.append(entry)
    return waiting


def _traits(id_: str, facts: FileFacts) -> list[Hashable]:
    """What a file may share with a copy of its picture, with the most telling first."""
    file, name = (facts.inode, facts.mtime), Path(id_).name
    return [facts.path, (file, name), file, (facts.digest, name), facts.digest, (name,), ()]


def _leads(image: ImageRecord, locations: Locations, is_vacated: bool) -> list[Hashable]:
    """The traits by which a file may be taken for this stored image."""
    path, *traits = _traits(image.id, image.facts)
    at = [path] if Path(image.id).is_absolute() else []  # the root may have come to include it
    if not (is_vacated or identity.is_gone(image, locations.root)):
        return at
    # A copy of an offline file is not that file moved.
    offline = not is_vacated and image.facts.inode is not None and locations.is_offline(image)
    return at + (traits[:2] if offline else traits)
