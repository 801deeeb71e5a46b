"""Whether a file is a stored picture, and whether a stored picture's file is still there."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gcapdb.errors import InputError, explained
from gcapdb.images import Region
from gcapdb.media import is_clip_name, is_raw_name
from gcapdb.media.fingerprint import alike, fingerprint
from gcapdb.replica.lookup import locate
from gcapdb.store.protocol import FileFacts, ImageRecord, Store

SAMPLED = 25  # files that are read to judge a root
CLOSE_VECTORS = 0.85  # a cosine
EQUAL_VECTORS = 1e-3  # a distance, as a share of the length

_STRIDE, _SAMPLE = 2**20, 2**16  # bytes
_SAMPLES = 1_000  # at most


def file_digest(path: Path) -> str:
    """A large raw file or clip is sampled, since reading all of it would slow an `add` down."""
    with explained(), path.open("rb") as file:
        size = path.stat().st_size
        if size < 4 * _STRIDE or not (is_raw_name(path.name) or is_clip_name(path.name)):
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256(f"{size} ".encode() + file.read(_STRIDE))
        for start in [*range(_STRIDE, size, max(_STRIDE, size // _SAMPLES)), size - _SAMPLE]:
            file.seek(start)
            digest.update(file.read(_SAMPLE))
        return digest.hexdigest()


def keys(facts: FileFacts) -> list[str]:
    """What a picture is known by. A record of format 1 has no fingerprint until it is synced."""
    return [key for key in (facts.fingerprint, facts.digest) if key]


def copies_of(store: Store, pictures: Iterable[FileFacts]) -> dict[str, list[ImageRecord]]:
    """By each key of these pictures, the stored images that have it, in the order of their ids.

    One with an id of the user's is nobody's copy: two products may share a picture.
    """
    copies: dict[str, list[ImageRecord]] = {key: [] for facts in pictures for key in keys(facts)}
    ids = store.ids_with(sorted(copies)) if copies else []
    for image in sorted(store.images(ids) if ids else (), key=lambda image: image.id):
        for key in filter(copies.__contains__, () if image.file else keys(image.facts)):
            copies[key].append(image)
    return copies


def same_picture(one: FileFacts, other: FileFacts) -> bool:
    return not set(keys(one)).isdisjoint(keys(other))


def taken_apart(one: FileFacts, other: FileFacts) -> bool:
    """Whether their capture times differ, other than by a fraction that an editor dropped."""
    times = sorted(filter(None, (one.taken, other.taken)))
    return len(times) == 2 and not times[1].startswith(times[0])


def look_alike(one: FileFacts, other: FileFacts) -> bool:
    return bool(one.sketch and other.sketch and alike(one.sketch, other.sketch))


def is_retouched(old: FileFacts, new: FileFacts) -> bool:
    """Whether other pixels under the same name are a version of the same photo.

    Capture times decide, since a burst's frames look alike and a tight crop does not. Midnight
    is a mere date, or a clock that was never set.
    """
    if taken_apart(old, new):
        return False
    timed = old.taken and new.taken and not new.taken.endswith("T00:00:00")
    return bool(timed) or look_alike(old, new)


def have_close_vectors(old: Sequence[Region], new: Sequence[Region]) -> bool:
    """The only evidence for a record of format 1, which has neither a sketch nor a time."""

    def direction(regions: Sequence[Region], modality: str) -> np.ndarray:
        total = np.array([r.vector for r in regions if r.modality == modality], float).sum(axis=0)
        return total / (np.linalg.norm(total) or 1)

    shared = {r.modality for r in old if r.vector is not None} & {r.modality for r in new}
    return all(direction(old, name) @ direction(new, name) >= CLOSE_VECTORS for name in shared)


def with_equal_vectors(
    gone: Sequence[ImageRecord],
    added: Sequence[ImageRecord],
    regions: Callable[[str], Sequence[Region]],
) -> Iterator[ImageRecord]:
    """Each `gone` image with the size and vectors of one `added` picture, given its fingerprint."""

    def vector(image: ImageRecord) -> np.ndarray:
        return np.hstack([[], *(r.vector for r in regions(image.id) if r.vector is not None)])

    sizes = {(image.facts.width, image.facts.height) for image in gone}
    rows = defaultdict(list)
    for image in added:
        if (size := (image.facts.width, image.facts.height)) in sizes:
            own = vector(image)
            rows[size, len(own)].append((image.facts.fingerprint, own))
    tables = {shape: tuple(map(np.array, zip(*its))) for shape, its in rows.items()}
    for image in gone if tables else ():
        own = vector(image)
        if table := tables.get(((image.facts.width, image.facts.height), len(own))):
            fingerprints, vectors = table
            equal = np.linalg.norm(vectors - own, axis=1) < EQUAL_VECTORS * np.linalg.norm(own)
            if len(found := set(fingerprints[equal].tolist())) == 1:
                yield replace(image, facts=replace(image.facts, fingerprint=found.pop()))


def is_untouched(facts: FileFacts, status: os.stat_result) -> bool:
    same = (status.st_size, status.st_mtime_ns) == (facts.bytes, facts.mtime)
    return same and facts.ctime in (None, status.st_ctime_ns)


def holds(path: Path, image: ImageRecord) -> bool:
    """Whether this file has the image's pixels. It is read only if it may have changed."""
    facts = image.facts
    with suppress(OSError, InputError):
        if facts.ctime and is_untouched(facts, path.stat()):
            return True
        return file_digest(path) == facts.digest or fingerprint(path).digest == facts.fingerprint
    return False


def is_gone(image: ImageRecord, root: str | None) -> bool:
    """Whether the file is surely not there; one that merely cannot be reached is not gone."""
    for path in Path(root or "", image.home), Path(image.facts.path or ""):
        try:
            path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass
        return False
    return True


def offline_at(path: Path, searched: Sequence[Path]) -> Path | None:
    """For a file that is gone, the place where its drive may be missing, if there is one.

    That is a dangling link, an empty folder, or a lost folder outside the `searched` ones.
    """
    lost = path
    while not os.path.lexists(lost.parent):
        lost = lost.parent
    try:
        with os.scandir(lost.parent) as entries:
            if all(entry.name.startswith(".") for entry in entries):
                return lost.parent
    except NotADirectoryError:
        return None
    except OSError:
        return lost.parent
    return None if lost == path or any(map(lost.parent.is_relative_to, searched)) else lost


@dataclass(frozen=True)
class Locations:
    """Where a sync looks for stored images' files."""

    root: str | None
    folders: Sequence[Path]  # those that it searches

    def is_offline(self, image: ImageRecord) -> bool:
        searched = [*self.folders, *map(Path, filter(None, [self.root]))]
        home = Path(self.root or "", image.home)
        return is_gone(image, self.root) and offline_at(home, searched) is not None

    def is_unchanged(self, image: ImageRecord) -> bool:
        with suppress(OSError):
            if path := locate(image, self.root):
                return is_untouched(image.facts, path.stat())
        return False


def moved_root(store: Store, folder: Path) -> Path | None:
    """This folder or one above it, if most of the pictures under the old root are there."""
    sample = _sample(_under_root(store))
    for root in (folder, *folder.parents):
        if 2 * sum(holds(root / image.home, image) for image in sample) > len(sample):
            return root
    return None


def check_new_root(store: Store, root: Path) -> None:
    """Refuses a root that would turn an id into the name of another photo, or of none."""
    images = _under_root(store)
    suspects = (image for image in images if _size(root / image.home) != image.facts.bytes)
    for image in (*_sample(images), *suspects):
        if not holds(root / image.home, image) and holds(Path(image.facts.path or ""), image):
            raise InputError(
                f"{root}: the photos have not moved here, since {image.id!r} is still at "
                f"{image.facts.path}. To add another folder, leave out `root`."
            )


def _under_root(store: Store) -> list[ImageRecord]:
    images = (i for i in store.images() if i.facts.path and not Path(i.home).is_absolute())
    return sorted(images, key=lambda image: image.id)


def _sample(images: list[ImageRecord]) -> list[ImageRecord]:
    return images[:: len(images) // SAMPLED + 1]


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
