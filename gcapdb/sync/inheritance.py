"""Keeping a picture's decisions when its file goes: copies inherit them, or the archive does."""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from gcapdb.images import Held, Item
from gcapdb.replica import archive
from gcapdb.store.protocol import FileFacts, ImageRecord, Store
from gcapdb.sync.copies import Copies
from gcapdb.sync.identity import keys, offline_at
from gcapdb.sync.merge import INSIDE, MACHINE, MERGED, SHADOWED, given, seen_places, terms_of
from gcapdb.sync.verdicts import KEYWORDS, states, with_decisions, with_lists
from gcapdb.vocabulary import Lexicon, by_key


def has_sidecar(path: Path) -> bool:
    from gcapdb.media.metadata import companions

    return bool(companions(path, ".xmp"))


def without_predecessors_tags(
    predecessor: ImageRecord, image: ImageRecord, item: Item
) -> ImageRecord:
    """If the picture that had this name left its sidecar, the tags in that are withdrawn."""
    sidecars = _sidecars(predecessor)
    if item.places:
        stayed = any(item.places.get(place) == held for place, held in sidecars.items())
    else:  # a list's item, whose keywords a later sync may read
        stayed = bool(sidecars and item.path and has_sidecar(item.path))
    if not stayed:
        return image
    theirs, own = _pictures_own(predecessor), states(image) | terms_of(item.places.get(INSIDE))
    foreign = [name for key, name in theirs.items() if key not in own]
    written = by_key([*image.written, *theirs.values()]).values()
    image = replace(image, written=tuple(written), withdrawn=(*image.withdrawn, *foreign))
    if not item.places:
        return image
    # That sidecar is no edit of this picture's keywords, so it neither deletes nor hides any.
    seen = {place: image.seen[place] for place in (MERGED, SHADOWED, INSIDE) if place in image.seen}
    # Its suggestions count as seen, so that this picture does not gain them.
    for place in item.places.keys() - {INSIDE}:
        seen[place] = {name: its for name, its in sidecars.get(place, {}).items() if MACHINE in its}
    return replace(image, seen={INSIDE: {}} | seen)


def with_all_written(image: ImageRecord) -> ImageRecord:
    """For a predecessor that has moved: it keeps all its keywords, so all may be withdrawn."""
    return replace(image, written=(*image.written, *given(image)))


def _sidecars(image: ImageRecord) -> dict[str, Held]:
    return {place: held for place, held in seen_places(image).items() if place != INSIDE}


def _pictures_own(image: ImageRecord) -> dict[str, str]:
    """By key, the keywords of its sidecar that the collection or the file has too.

    Those that only the sidecar has are left alone, since nothing else would keep them.
    """
    return by_key(image.written) | terms_of(image.seen.get(INSIDE))


def is_worth_keeping(image: ImageRecord) -> bool:
    """Whether the record says more than its file does."""
    decided = any(verdict != "file" for verdict in image.verdicts.values())
    return bool(decided or image.withdrawn or image.facets or image.listed.keys() - {KEYWORDS})


class Inheritance:
    """Gathers one commit's changes to the archive, and to the copies that inherit."""

    def __init__(
        self, store: Store, lexicon: Lexicon, copies: Copies, arriving: Sequence[ImageRecord] = ()
    ) -> None:
        self.archive: dict[str, str | None] = {}
        self._store, self._lexicon, self._copies = store, lexicon, copies
        wanted = [key for image in arriving for key in (*keys(image.facts), _name_key(image.id))]
        self._kept = archive.archived(store, wanted)

    def returned(self, facts: FileFacts) -> list[ImageRecord]:
        """What the archive has of an arriving picture, which it then no longer keeps."""
        return [image for key in keys(facts) if (image := self._take(key))]

    def predecessor(self, id_: str) -> ImageRecord | None:
        """The image that left a sidecar behind under an arriving file's name."""
        return self._take(_name_key(id_))

    def vacate(self, image: ImageRecord, root: str | None) -> None:
        """Records that a leaving image's sidecar stays behind, or may have on an offline drive."""
        home = Path(root or "", image.id)
        if not (_sidecars(image) and _pictures_own(image)):
            return
        if has_sidecar(home) or offline_at(home, [Path(root or "")]):
            left = ImageRecord(image.id, written=image.written, seen=image.seen)
            self.archive[_name_key(image.id)] = archive.to_json(left)

    def retire(
        self, leaving: Sequence[ImageRecord], put: Sequence[ImageRecord], removed: Set[str]
    ) -> list[ImageRecord]:
        """Archives the `leaving` records. Returns `put`, and the copies that inherit."""
        leaving = [i for i in leaving if keys(i.facts) and is_worth_keeping(i)]
        if not leaving:
            return list(put)
        earlier = archive.archived(self._store, [keys(image.facts)[0] for image in leaving])
        joint: dict[str, ImageRecord] = {}  # by key, all that its leaving records pass on
        for image in leaving:
            for key in keys(image.facts):
                joint[key] = self.merged(joint[key], [image]) if key in joint else image
            key = keys(image.facts)[0]
            earlier[key] = self.merged(image, [earlier[key]] if key in earlier else [])
        for key in {keys(image.facts)[0] for image in leaving}:
            self.archive[key] = archive.to_json(earlier[key])
        self._copies.load(image.facts for image in leaving)
        heirs = {image.id: image for image in put}
        for key, image in joint.items():
            for alike in self._copies.alike(key):
                if self.merged(one := next(iter(alike)), [image]) != one:
                    heirs |= {i.id: i for i in alike if i.id not in removed and i.id not in heirs}
        for id_, heir in heirs.items():
            for key in filter(joint.__contains__, keys(heir.facts)):
                heirs[id_] = self.merged(heirs[id_], [joint[key]])
        return list(heirs.values())

    def merged(self, image: ImageRecord, others: Sequence[ImageRecord]) -> ImageRecord:
        return with_decisions(with_lists(image, others), others, self._lexicon)

    def _take(self, key: str) -> ImageRecord | None:
        if image := self._kept.pop(key, None):
            self.archive[key] = None
        return image


def _name_key(id_: str) -> str:
    return f"name:{id_}"
