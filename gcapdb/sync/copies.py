"""The stored images that show one picture. Thousands may, so no batch reads or visits them all."""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import product
from pathlib import Path

from gcapdb.replica import journal
from gcapdb.store.protocol import FileFacts, Header, ImageRecord, Store
from gcapdb.sync.identity import Locations, is_gone, keys

MANY = 10  # copies of a picture that are worth keeping from one batch to the next

_CHANGED, _OFFLINE = "changed", "offline"


class _Group:
    """The images that have one digest or fingerprint."""

    def __init__(self) -> None:
        self.images: dict[str, ImageRecord] = {}
        self.by_content: dict[str, dict[str, ImageRecord]] = defaultdict(dict)
        self.unchecked: list[str] = []  # those whose files are yet to be looked for
        self.heaps: dict[Hashable, list[tuple[str, int]]] = defaultdict(list)  # ids and versions
        self.versions: dict[str, int] = defaultdict(int)

    def add(self, image: ImageRecord) -> None:
        self.images[image.id] = self.by_content[_content(image)][image.id] = image
        self.unchecked.append(image.id)

    def remove(self, id_: str) -> None:
        content = _content(self.images.pop(id_))
        del self.by_content[content][id_]
        if not self.by_content[content]:
            del self.by_content[content]
        self.versions[id_] += 1

    def first(self, label: Hashable, taken: Container[str] = ()) -> ImageRecord | None:
        heap = self.heaps.get(label)
        while heap:
            id_, version = heap[0]
            if version == self.versions[id_] and id_ not in taken:
                return self.images[id_]
            heappop(heap)
        return None


class Copies:
    """An index of stored images by picture, which follows the store through its journal.

    `vacated` has the ids whose files now show another picture.
    """

    def __init__(self, store: Store, locations: Locations, vacated: Container[str] = ()) -> None:
        self._store, self._locations, self._vacated = store, locations, vacated
        self._groups: dict[str, _Group] = {}
        self._keys: dict[str, list[str]] = {}  # by id, of the images in some group
        self._revision = ""

    def clear(self) -> None:
        self._groups, self._keys = {}, {}

    def next_batch(self, header: Header | None, locations: Locations) -> None:
        if locations != self._locations:
            self._locations = locations
            self.clear()
        few = [key for key, group in self._groups.items() if len(group.images) < MANY]
        for id_ in {id_ for key in few for id_ in self._groups.pop(key).images}:
            if self._groups.keys().isdisjoint(self._keys[id_]):
                del self._keys[id_]
        self.catch_up(header)

    def catch_up(self, header: Header | None) -> None:
        touched = journal.touched_since(header, self._revision) if header else None
        self._revision = header.revision if header else ""
        if touched is None:
            self.clear()
        elif touched and self._groups:
            for id_ in touched:
                for key in self._keys.pop(id_, ()):
                    if key in self._groups and id_ in self._groups[key].images:
                        self._groups[key].remove(id_)
            self._add(self._store.images(sorted(touched)), self._groups)

    def load(self, pictures: Iterable[FileFacts]) -> None:
        if wanted := {key for facts in pictures for key in keys(facts)} - self._groups.keys():
            self._groups |= {key: _Group() for key in wanted}
            ids = self._store.ids_with(sorted(wanted))
            self._add(self._store.images(ids) if ids else (), wanted)

    def alike(self, key: str) -> list[Collection[ImageRecord]]:
        """The copies with this key, in groups that have the same tags and decisions."""
        return [images.values() for images in self._groups[key].by_content.values()]

    def distinct(self, key: str) -> list[ImageRecord]:
        """One copy from each group of `alike`."""
        return sorted((next(iter(its)) for its in self.alike(key)), key=lambda image: image.id)

    def any_offline(self, facts: FileFacts) -> bool:
        return any(group.first(_OFFLINE) for group in self._checked(facts))

    def any_changed(self, facts: FileFacts, taken: Container[str]) -> bool:
        """Whether a copy's file is missing, or has been touched since it was stored."""
        return any(group.first(_CHANGED, taken) for group in self._checked(facts))

    def departed(self, id_: str, facts: FileFacts, taken: Container[str]) -> list[ImageRecord]:
        """The likeliest stored images to have been moved to this file, sorted by id."""
        labels = [*product(*((trait, None) for trait in _traits(id_, facts))), ("at", facts.path)]
        found = (group.first(x, taken) for group in self._checked(facts) for x in labels)
        return sorted(filter(None, found), key=lambda image: image.id)

    def _add(self, images: Iterable[ImageRecord], among: Container[str]) -> None:
        for image in sorted(images, key=lambda image: image.id):
            for key in filter(among.__contains__, keys(image.facts)):
                self._groups[key].add(image)
                self._keys[image.id] = [*self._keys.get(image.id, ()), key]

    def _checked(self, facts: FileFacts) -> Iterator[_Group]:
        for group in (self._groups[key] for key in keys(facts)):
            for id_ in filter(group.images.__contains__, set(group.unchecked)):
                for label in self._labels(group.images[id_]):
                    heappush(group.heaps[label], (id_, group.versions[id_]))
            group.unchecked.clear()
            yield group

    def _labels(self, image: ImageRecord) -> Iterator[Hashable]:
        """The heaps that an image goes into. If its file is gone, any of its traits finds it."""
        if Path(image.id).is_absolute():
            yield "at", image.facts.path  # the root may have come to include it
        if not self._locations.is_unchanged(image):
            yield _CHANGED
        gone = is_gone(image, self._locations.root)
        if offline := gone and self._locations.is_offline(image):
            yield _OFFLINE
        if gone or image.id in self._vacated:
            # A copy of an offline file is not that file moved.
            strict = offline and image.facts.inode is not None and image.id not in self._vacated
            file, digest, name = _traits(image.id, image.facts)
            yield from product([file] if strict else [file, None], [digest, None], [name, None])


def _traits(id_: str, facts: FileFacts) -> tuple[Hashable, ...]:
    return (facts.inode, facts.mtime), facts.digest or "", Path(id_).name


def _content(image: ImageRecord) -> str:
    """The parts of a record that a copy passes on, or that decide what it inherits."""
    parts = image.verdicts, image.listed, image.facets, image.written, image.erased, image.withdrawn
    return repr(parts)
