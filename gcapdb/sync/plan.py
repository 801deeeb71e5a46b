"""An item on its way into the store, and the facts that tell whether it has changed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.images import Item, Region
from gcapdb.store.protocol import FileFacts, ImageRecord, Store
from gcapdb.sync.paths import has_size, is_gone, is_unchanged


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
    def has_moved(self) -> bool:
        return self.stored is not None and self.stored.id != self.id

    @property
    def is_anothers_row(self) -> bool:
        """Rows with no name get their list's, which a list in another folder may have too."""
        nameless = self.item.path is None and self.id.startswith(f"{Path(self.source).name}:")
        listed = self.stored.listed if self.stored else {}
        return nameless and bool(listed) and self.source not in listed and self.is_fresh

    def inherit(self, donor: ImageRecord) -> None:
        self.stored = donor
        self.facts = replace(self.facts, width=donor.facts.width, height=donor.facts.height)


def cheap_facts(entry: Entry) -> FileFacts:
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


def follow_moves(store: Store, root: str | None, arrivals: list[Entry]) -> list[Entry]:
    """Gives new files the records of vanished twins.

    Returns those that must wait until every file has been seen: their twin's name now holds
    something else, as when photos are renumbered.
    """
    twins, waiting = _twins(store, arrivals), []
    for entry in arrivals:
        own = twins[entry.facts.digest]
        if donor := next((twin for twin in own if is_gone(twin, root)), None):
            own.remove(donor)
            entry.inherit(donor)
        elif not all(is_unchanged(twin, root) for twin in own):
            waiting.append(entry)
    return waiting


def untangle(store: Store, root: str | None, entries: list[Entry]) -> list[Entry]:
    """Those of the changed and waiting files that are stored images under another name."""
    vacated, twins, movers = {entry.id for entry in entries}, _twins(store, entries), {}
    for entry in entries:
        own = twins[entry.facts.digest]
        donor = next((twin for twin in own if twin.id in vacated or is_gone(twin, root)), None)
        if donor and entry.id not in movers:
            own.remove(donor)
            entry.inherit(donor)
            movers[entry.id] = entry
    return list(movers.values())


def with_bequests(store: Store, doomed: Iterable[str]) -> list[ImageRecord]:
    """The surviving copies of images about to be pruned, with what people decided on those."""
    gone = {image.id: image for image in store.images(list(doomed))}
    by_digest = {image.facts.digest or "": image for image in gone.values()}
    heirs = []
    for heir in store.images([id_ for id_ in store.ids_with(list(by_digest)) if id_ not in gone]):
        left = by_digest[heir.facts.digest or ""].verdicts
        decisions = {
            term: v for term, v in left.items() if v != "file" and term not in heir.verdicts
        }
        heirs.append(replace(heir, verdicts={**heir.verdicts, **decisions}))
    return heirs


def holds_the_images(store: Store, folder: Path) -> bool:
    """Whether most of the images under the old root are in this folder too."""
    found = [has_size(folder / image.id, image) for image in _under_root(store)]
    return 2 * sum(found) > len(found)


def check_new_root(store: Store, root: Path) -> None:
    """Refuses a root that would turn an id into the name of another photo, or of none."""
    for image in _under_root(store):
        if has_size(Path(image.facts.path or ""), image) and not has_size(root / image.id, image):
            raise InputError(
                f"{root}: the photos have not moved here, since {image.id!r} is still at "
                f"{image.facts.path}. To add another folder, leave out --root."
            )


def _under_root(store: Store) -> list[ImageRecord]:
    return [i for i in store.images() if i.facts.path and not Path(i.id).is_absolute()]


def _twins(store: Store, entries: list[Entry]) -> dict[str | None, list[ImageRecord]]:
    twins = defaultdict(list)
    if entries:
        ids = store.ids_with([entry.facts.digest or "" for entry in entries])
        for image in sorted(store.images(ids), key=lambda image: image.id):
            twins[image.facts.digest].append(image)
    return twins
