"""An item on its way into the store, and the facts that tell whether it has changed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.items import Item, Region
from gcapdb.store.records import FileFacts, ImageRecord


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
