"""Keeping a picture's decisions when its file goes: copies inherit them, or the archive does."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from gcapdb.decisions.history import inheriting
from gcapdb.decisions.merge import terms_of
from gcapdb.images import INSIDE, Places
from gcapdb.media.metadata import companions
from gcapdb.replica.identity import copies_of, keys, offline_at
from gcapdb.store.protocol import KEYWORDS, FileKeywords, ImageRecord, Place, Store
from gcapdb.store.records import SIDECAR, archive_entry, archived
from gcapdb.vocabulary import Lexicon, by_key, by_path, term_key


def left_behind(image: ImageRecord, *, moved: bool = False) -> ImageRecord:
    """The record of the sidecars that a picture leaves under its old name.

    They keep as `given` only what nothing else would keep: a picture that has `moved` keeps all
    its keywords, and any other those inside its file.
    """
    keywords = image.keywords
    own = by_key(keywords.given) if moved else terms_of(keywords.places.get(INSIDE, Place()).held)
    places = {
        name: Place(place.held, _among(place.given, terms_of(place.held).keys() - own))
        for name, place in keywords.places.items()
        if name != INSIDE
    }
    orphans = _among(keywords.given, by_key(chain(*(p.given for p in places.values()))).keys())
    return ImageRecord(image.id, image.facts, keywords=FileKeywords(orphans, places=places))


def has_stayed(left: ImageRecord, places: Places) -> bool:
    return any(places.get(name) == place.held for name, place in left.keywords.places.items())


def beside(left: ImageRecord, image: ImageRecord) -> ImageRecord:
    """The image with another picture's sidecars, as if gcapdb had written that one's tags."""
    own, theirs = image.keywords, left.keywords
    given = by_key([*own.given, *theirs.given])
    foreign = [name for place in theirs.places.values() for name in _written(place)]
    held = by_key([*own.held, *theirs.given, *foreign])
    places = {**own.places, **theirs.places}
    keywords = replace(own, given=[*given.values()], held=[*held.values()], places=places)
    return replace(image, keywords=keywords)


def with_copied_sidecars(image: ImageRecord, originals: Iterable[ImageRecord]) -> ImageRecord:
    """For a new copy, whose sidecar may be one that gcapdb wrote. Its tags count all the same."""
    written = set[str]()
    for each in originals:
        written |= by_path(t for t in each.tags if each.verdicts[t] != "file").keys()
        written |= by_key(chain(*map(_written, each.keywords.places.values()))).keys()
    places = {
        name: replace(place, given=_among(place.given, by_key(place.given).keys() - written))
        for name, place in image.keywords.places.items()
        if name != INSIDE
    }
    places = {**image.keywords.places, **places}
    return replace(image, keywords=replace(image.keywords, places=places))


def _written(place: Place) -> list[str]:
    return _among(place.held, terms_of(place.held).keys() - by_key(place.given))


def _among(names: Iterable[str], keys: Set[str]) -> list[str]:
    return [name for name in names if term_key(name) in keys]


def is_worth_keeping(image: ImageRecord) -> bool:
    """Whether the record says more than its files do."""
    decided = any(verdict != "file" for verdict in image.verdicts.values()) or image.withdrawn
    written = set(image.keywords.held) != set(image.keywords.given)
    given = image.given_attributes or image.listed.keys() - {KEYWORDS}
    return bool(decided or image.review or written or given)


class Inheritance:
    """Gathers one commit's changes to the archive, and to the copies that inherit."""

    def __init__(
        self, store: Store, lexicon: Lexicon, arriving: Sequence[ImageRecord] = ()
    ) -> None:
        self.archive: dict[str, str | None] = {}
        self._store, self.merged = store, partial(inheriting, lexicon=lexicon)
        wanted = [key for i in arriving for key in (*keys(i.facts), SIDECAR + i.id)]
        self._kept = archived(store, wanted)

    def take(self, key: str) -> ImageRecord | None:
        """What the archive has of an arriving picture or name, which it then no longer keeps."""
        if image := self._kept.pop(key, None):
            self.archive[key] = None
        return image

    def vacate(self, left: ImageRecord, root: str | None) -> None:
        """Records that a leaving image's sidecar stays behind, or may have on an offline drive."""
        home = Path(root or "", left.id)
        written = any(map(_written, left.keywords.places.values()))
        if written and (companions(home, ".xmp") or offline_at(home, [Path(root or "")])):
            self.archive[SIDECAR + left.id] = archive_entry(left)

    def retire(
        self, leaving: Sequence[ImageRecord], put: Sequence[ImageRecord], removed: Set[str]
    ) -> list[ImageRecord]:
        """Archives the `leaving` records. Returns `put`, and the copies that inherit."""
        leaving = [i for i in leaving if keys(i.facts) and is_worth_keeping(i)]
        if not leaving:
            return list(put)
        earlier = archived(self._store, [keys(image.facts)[0] for image in leaving])
        joint: dict[str, ImageRecord] = {}  # by key, all that its leaving records pass on
        for image in leaving:
            for key in keys(image.facts):
                joint[key] = self.merged(joint[key], [image]) if key in joint else image
            key = keys(image.facts)[0]
            earlier[key] = self.merged(image, [earlier[key]] if key in earlier else [])
        for key in {keys(image.facts)[0] for image in leaving}:
            self.archive[key] = archive_entry(earlier[key])
        copies = copies_of(self._store, (image.facts for image in leaving))
        stored = {i.id: i for key in joint for i in copies[key] if i.id not in removed}
        heirs = stored | {image.id: image for image in put}
        for id_, heir in heirs.items():
            for key in filter(joint.__contains__, keys(heir.facts)):
                heirs[id_] = self.merged(heirs[id_], [joint[key]])
        return [heir for id_, heir in heirs.items() if heir != stored.get(id_)]
