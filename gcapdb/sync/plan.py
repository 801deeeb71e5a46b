"""What each item means for the store: whether it is new, changed, or a stored image that moved."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.images import Item, Region
from gcapdb.media.capture import capture_time
from gcapdb.replica.lookup import locate
from gcapdb.store.protocol import FileFacts, ImageRecord, Store
from gcapdb.sync.spellings import as_stored
from gcapdb.sync.verdicts import KEYWORDS, synced
from gcapdb.vocabulary import Lexicon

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

    @property
    def is_fresh(self) -> bool:
        return self.stored is None or self.stored.facts.digest != self.facts.digest

    @property
    def is_due(self) -> bool:
        """Whether a move to other features could not extract this picture."""
        return bool(self.stored and self.stored.facts.path and self.stored.facts.mtime is None)

    @property
    def has_moved(self) -> bool:
        return self.stored is not None and self.stored.id != self.id

    @property
    def is_anothers_row(self) -> bool:
        """Rows with no name get their list's, which a list in another folder may have too."""
        nameless = self.item.path is None and self.id.startswith(f"{Path(self.source).name}:")
        listed = self.stored.listed if self.stored else {}
        return nameless and bool(listed) and self.source not in listed and self.is_fresh

    def inherit(self, previous: ImageRecord) -> None:
        self.stored = previous
        self.facts = replace(self.facts, width=previous.facts.width, height=previous.facts.height)
        if self.item.taken is None and previous.facts.taken:  # which a row may have given
            self.facts = replace(self.facts, taken=previous.facts.taken)

    def record(self, old: ImageRecord, lexicon: Lexicon) -> ImageRecord:
        """What to store in place of `old`. A facet that the item does not speak of stays."""
        item = as_stored(self.item, old) if self.source == KEYWORDS else self.item
        facets = {**old.facets, **item.facets}
        image = replace(old, id=self.id, facts=self.facts, facets=facets)
        if item.people:
            # A face keeps its name when the tag is taken off, so it must never count as news.
            known = [*image.listed.get(KEYWORDS, ()), *item.people]
            image = replace(image, listed={**image.listed, KEYWORDS: known})
        return synced(image, self.source, item.tags, lexicon)


def outcome(old: ImageRecord | None, new: ImageRecord) -> str:
    if old is None:
        return "added"
    if old.facts.taken is None and new.facts.path:  # read for the first time, which is no change
        new = replace(new, facts=replace(new.facts, taken=None))
    return "moved" if old.id != new.id else "unchanged" if new == old else "updated"


def set_capture_times(entries: list[Entry]) -> None:
    """A row's, else the stored one, else the file's. A file is read once for each content."""
    unread = []
    for entry in entries:
        stored = entry.stored.facts.taken if entry.stored else None
        taken = entry.item.taken or (None if entry.is_fresh and entry.item.path else stored)
        entry.facts = replace(entry.facts, taken=taken)
        if taken is None and entry.item.path:
            unread.append(entry)
    for entry in unread:
        with suppress(InputError):  # extraction tells of a file that cannot be read
            taken = capture_time(Path(entry.facts.path or "")) or UNDATED
            entry.facts = replace(entry.facts, taken=taken)


def file_facts(entry: Entry) -> FileFacts:
    """The digest is None if the file has to be read for it."""
    if entry.item.path is None:
        digest = hashlib.sha256()
        for region in entry.item.regions or ():
            vector = b"" if region.vector is None else region.vector.tobytes()
            digest.update(
                repr((region.modality, region.blob, region.box, len(vector))).encode() + vector
            )
        return FileFacts(digest=digest.hexdigest())
    status, old = entry.item.path.stat(), entry.stored.facts if entry.stored else FileFacts()
    same = (status.st_size, status.st_mtime_ns) == (old.bytes, old.mtime)
    known = old.digest if same else None
    return FileFacts(
        str(entry.item.path), old.width, old.height, status.st_size, status.st_mtime_ns, known
    )


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error


def follow_moves(store: Store, root: str | None, new: list[Entry]) -> list[Entry]:
    """Gives new files the records of vanished copies.

    Returns those that must wait until every file has been seen: their copy's name now holds
    something else, as when photos are renumbered.
    """
    copies, waiting = _by_digest(store, new), []
    for entry in new:
        own = copies[entry.facts.digest]
        if previous := next((copy for copy in own if is_gone(copy, root)), None):
            own.remove(previous)
            entry.inherit(previous)
        elif not all(is_unchanged(copy, root) for copy in own):
            waiting.append(entry)
    return waiting


def follow_swaps(store: Store, root: str | None, entries: list[Entry]) -> list[Entry]:
    """Those of the changed and waiting files that are stored images under another name."""
    vacated, copies, moved = {entry.id for entry in entries}, _by_digest(store, entries), {}
    for entry in entries:
        own = copies[entry.facts.digest]
        previous = next((copy for copy in own if copy.id in vacated or is_gone(copy, root)), None)
        if previous and entry.id not in moved:
            own.remove(previous)
            entry.inherit(previous)
            moved[entry.id] = entry
    return list(moved.values())


def with_inherited_verdicts(store: Store, pruned: Iterable[str]) -> list[ImageRecord]:
    """The surviving copies of images about to be pruned, with what people decided on those."""
    gone = {image.id: image for image in store.images(list(pruned))}
    by_digest = {image.facts.digest or "": image for image in gone.values()}
    survivors = []
    for survivor in store.images(
        [id_ for id_ in store.ids_with(list(by_digest)) if id_ not in gone]
    ):
        left = by_digest[survivor.facts.digest or ""].verdicts
        decisions = {
            term: v for term, v in left.items() if v != "file" and term not in survivor.verdicts
        }
        survivors.append(replace(survivor, verdicts={**survivor.verdicts, **decisions}))
    return survivors


def is_new_root(store: Store, folder: Path) -> bool:
    """Whether most of the images under the old root are in this folder too."""
    found = [has_size(folder / image.id, image) for image in _under_root(store)]
    return 2 * sum(found) > len(found)


def check_new_root(store: Store, root: Path) -> None:
    """Refuses a root that would turn an id into the name of another photo, or of none."""
    for image in _under_root(store):
        if has_size(Path(image.facts.path or ""), image) and not has_size(root / image.id, image):
            raise InputError(
                f"{root}: the photos have not moved here, since {image.id!r} is still at "
                f"{image.facts.path}. To add another folder, leave out `root`."
            )


def _under_root(store: Store) -> list[ImageRecord]:
    return [i for i in store.images() if i.facts.path and not Path(i.id).is_absolute()]


def _by_digest(store: Store, entries: list[Entry]) -> dict[str | None, list[ImageRecord]]:
    copies = defaultdict(list)
    if entries:
        ids = store.ids_with([entry.facts.digest or "" for entry in entries])
        for image in sorted(store.images(ids), key=lambda image: image.id):
            copies[image.facts.digest].append(image)
    return copies


def is_gone(image: ImageRecord, root: str | None) -> bool:
    """Whether the file is surely not there; one that merely cannot be reached is not gone."""
    for path in Path(root or "", image.id), Path(image.facts.path or ""):
        try:
            path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass
        return False
    return True


def is_unchanged(image: ImageRecord, root: str | None) -> bool:
    status = _status(locate(image, root))
    return status is not None and (status.st_size, status.st_mtime_ns) == (
        image.facts.bytes,
        image.facts.mtime,
    )


def has_size(path: Path, image: ImageRecord) -> bool:
    status = _status(path)
    return status is not None and status.st_size == image.facts.bytes


def _status(path: Path | None) -> os.stat_result | None:
    try:
        return path.stat() if path else None
    except OSError:
        return None
