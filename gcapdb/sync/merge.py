"""Merging what has changed, since the last sync, in each place that holds an image's keywords.

The places are the file and its sidecars. Managers each edit one place, and only some of its
fields, so no place has the whole truth. A record's `seen` keeps what each held, and under MERGED
the keywords that the image is taken to have. Under MODIFIED it keeps each place's modification
time when gcapdb last wrote. SHADOWED has the keywords that do not count only because a sidecar
came without them. Nobody has decided against those, so they stay in their files.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gcapdb.images import Held, Item, Places
from gcapdb.progress import log
from gcapdb.sources import without_ignored
from gcapdb.store.protocol import REJECTED, ImageRecord
from gcapdb.vocabulary import LEVEL, Lexicon, by_key, path_key, path_name, term_key

INSIDE = "inside"
MERGED, MODIFIED, SHADOWED = _NOTES = "merged", "modified", "shadowed"
TIME_SLACK = 2  # seconds, by which a file system or an editor may round a modification time
FLAT, NESTED, DIGIKAM, MACHINE = "fndm"  # the letters of `Keywords.held`


def given(image: ImageRecord) -> list[str]:
    """The merged keywords that people gave."""
    return [name for name, mark in image.seen.get(MERGED, {}).items() if not mark]


def guessed(image: ImageRecord) -> list[str]:
    """The merged keywords that gcapdb wrote and nobody reviewed."""
    return [name for name, mark in image.seen.get(MERGED, {}).items() if mark]


def shadowed(image: ImageRecord) -> dict[str, str]:
    """By key."""
    return by_key(image.seen.get(SHADOWED, ()))


def terms_of(held: Held | None) -> dict[str, str]:
    """By key. A mark that has outlived its keyword is no term."""
    return by_key(name for name, fields in (held or {}).items() if fields != MACHINE)


def seen_places(image: ImageRecord) -> dict[str, Held]:
    return {place: held for place, held in image.seen.items() if place not in _NOTES}


def with_seen(image: ImageRecord, places: Places) -> ImageRecord:
    """With the places as they are now. Unreadable metadata inside the file has not changed."""
    seen = {place: image.seen[place] for place in (*_NOTES, INSIDE) if place in image.seen}
    for place, held in places.items():
        if held is not None or place in image.seen:
            seen[place] = held or {}
    return replace(image, seen=seen)


def with_times(image: ImageRecord, path: Path) -> ImageRecord:
    """With the times by which a file that was restored from a backup is told from an edited one."""
    times = {place: str(time) for place, time in _modified(path).items()}
    return replace(image, seen={**image.seen, MODIFIED: times})


def _modified(path: Path) -> dict[str, int]:
    from gcapdb.media.metadata import sidecars_by_place

    files = sidecars_by_place(path) | {INSIDE: path}
    with suppress(OSError):
        return {place: int(file.stat().st_mtime) for place, file in files.items()}
    return {}


def _is_restored(image: ImageRecord, path: Path, places: Places) -> bool:
    """Whether a place that has changed is older than it was when gcapdb last wrote."""
    times = image.seen.get(MODIFIED, {})
    changed = {place for place in times if (places.get(place) or {}) != image.seen.get(place, {})}
    now = _modified(path) if changed else {}
    return any(now[place] < int(times[place]) - TIME_SLACK for place in changed & now.keys())


def with_merged(image: ImageRecord, tags: Iterable[str], machine: Iterable[str]) -> ImageRecord:
    tags, machine = by_key(map(path_name, tags)), by_key(map(path_name, machine))
    marks = {name: "" if key in tags else MACHINE for key, name in (machine | tags).items()}
    seen = {place: held for place, held in image.seen.items() if place != SHADOWED}
    left = {name: "" for key, name in shadowed(image).items() if key not in tags}
    return replace(image, seen={**seen, MERGED: marks} | ({SHADOWED: left} if left else {}))


def merged_item(item: Item, image: ImageRecord, ignore: Iterable[str]) -> Item:
    """The item with the keywords of an image that `merge` has brought up to date."""
    whole = replace(item, tags=tuple(by_key([*given(image), *item.people]).values()))
    [kept] = without_ignored(iter([whole]), tuple(ignore))
    assert isinstance(kept, Item)
    # An ignored face is among the item's ignored tags alone.
    return replace(kept, ignored=tuple(by_key([*kept.ignored, *item.ignored]).values()))


def merge(
    image: ImageRecord, path: Path, places: Places, lexicon: Lexicon, *, moved: bool = False
) -> ImageRecord:
    """With each place's changes in `seen`, and a rejection for gcapdb's terms that were deleted.

    An addition wins over a deletion. A file that has `moved` may have left its sidecar behind, or
    met another's, so what it lacks is nobody's decision.
    """
    changes = _Changes(image)
    first = next((place for place, held in places.items() if held is not None), INSIDE)
    for place, held in places.items():
        if place in image.seen:
            changes.compare(image.seen[place], held or {})
        elif held is not None and (image.seen or place == first):
            changes.add_place(held, replaces=place == first)
    # At the first sync only one place is read, and later a new sidecar takes over.
    hidden = {
        name: ""
        for held in filter(None, places.values())
        for name, fields in held.items()
        if MACHINE not in fields and (not image.seen or term_key(name) in changes.removed)
    }
    if (gone := seen_places(image).keys() - places.keys() - {INSIDE}) and not moved:
        changes.remove_places(
            [image.seen[place] for place in gone], places, uncovers=first == INSIDE
        )
    if _is_restored(image, path, places):
        changes.treat_as_overwritten("its keywords are older than those that gcapdb wrote")
    elif not moved and changes.revert_write_back:
        changes.treat_as_overwritten(
            "all the tags that gcapdb wrote are gone from its keywords, as if a photo manager had "
            "saved older ones"
        )
    lost = changes.removed | changes.deleted.keys()
    tags = [name for name in given(image) if term_key(name) not in lost] + changes.added
    machine = [name for name in guessed(image) if term_key(name) not in lost] + changes.guessed
    new = replace(image, seen={**image.seen, SHADOWED: {**image.seen.get(SHADOWED, {}), **hidden}})
    new = with_merged(with_seen(new, places), tags, machine)
    return new if moved or not changes.deleted else _rejecting(new, image, changes, lexicon)


class _Changes:
    def __init__(self, image: ImageRecord) -> None:
        self._image = image
        self._merged = by_key(image.seen.get(MERGED, ()))
        self.added: list[str] = []
        self.guessed: list[str] = []
        self.removed: set[str] = set()
        self.deleted: dict[str, str] = {}  # by a person, from a place that had them
        self.marked = set(by_key(guessed(image)))

    @property
    def revert_write_back(self) -> bool:
        """Whether all that gcapdb wrote is gone. A single term would be a person's decision."""
        written = set(map(path_key, self._image.written)) & self._merged.keys()
        back = set(map(path_key, self._image.erased)) & by_key(self.added).keys()
        return bool(written) and len(written | back) > 1 and written <= self.deleted.keys()

    def treat_as_overwritten(self, reason: str) -> None:
        """The place is as it was before gcapdb wrote, which is nobody's decision."""
        ours = set(map(path_key, [*self._image.written, *self._image.erased])) | self.marked
        if not ours.isdisjoint([*self.deleted, *by_key(self.added)]):
            log.warning(f"{self._image.id}: {reason}. Its tags stay; untag any that should go.")
        self.deleted = {key: name for key, name in self.deleted.items() if key not in ours}
        self.added = [name for name in self.added if term_key(name) not in ours]

    def compare(self, old: Held, new: Held) -> None:
        if old == new:
            return
        before, after = _fields(old), _fields(new)
        slashed = {key.replace(LEVEL, "/") for key in before}
        # darktable keeps only what comes before a comma.
        starts = {key: key.partition(",")[0].strip() for key in before.keys() - after.keys()}
        cut = {key: start for key, start in starts.items() if start in after}
        for name, fields in new.items():
            had = before.get(key := term_key(name), "")
            # Alone, digiKam's 'Music/AC/DC' reads as another term than beside the other fields.
            reread = fields == DIGIKAM and not had and key.replace(LEVEL, "/") in slashed
            if set(fields) - set(had) and not reread and key not in cut.values():
                self._gain(name, fields, had)
        in_use = set("".join(new.values()))
        for key, name in terms_of(old).items():
            lost = set(before[key]) - set(after.get(key, ""))
            # A manager may drop a whole field, or keep only hierarchies in Lightroom's.
            telling = {FLAT} | in_use & ({DIGIKAM, NESTED} if LEVEL in key else {DIGIKAM})
            is_gone = lost & telling or after.get(key, MACHINE) == MACHINE
            if is_gone and key in self._merged and key not in cut:
                self.deleted[key] = name

    def add_place(self, held: Held, *, replaces: bool) -> None:
        """Reads a new place. A keyword that another place already had is not an addition."""
        known = set(self._merged).union(*map(terms_of, seen_places(self._image).values()))
        for name, fields in held.items():
            if term_key(name) not in known:
                self._gain(name, fields, "")
        if replaces:
            self.removed |= self._merged.keys() - terms_of(held).keys()

    def remove_places(self, gone: list[Held], places: Places, *, uncovers: bool) -> None:
        """Sidecars were deleted. What gcapdb took out of them stays out."""
        left = {key for held in places.values() for key in terms_of(held)}
        self.removed |= {key for held in gone for key in terms_of(held)} - left
        out = set(map(path_key, [*self._image.erased, *self._image.rejected]))
        uncovered = places.get(INSIDE) if uncovers else None
        for name, fields in (uncovered or {}).items():
            if MACHINE not in fields and term_key(name) not in out:
                self._gain(name, fields, "")

    def _gain(self, name: str, fields: str, had: str) -> None:
        key = term_key(name)
        if fields == MACHINE:
            if key in self.marked or key not in self._merged:
                self.deleted[key] = name
                self.marked.add(key)
        elif key not in self._merged:
            # A keyword that comes back to its mark was typed by a person.
            (self.guessed if MACHINE in fields and had != MACHINE else self.added).append(name)


def _fields(held: Held) -> Mapping[str, str]:
    return {term_key(name): fields for name, fields in held.items()}


def _rejecting(
    new: ImageRecord, old: ImageRecord, changes: _Changes, lexicon: Lexicon
) -> ImageRecord:
    """To delete a keyword that gcapdb wrote is to decide against it."""
    staying, written = lexicon.terms(given(new)), set(map(path_key, old.written))
    verdicts, decided = dict(new.verdicts), by_key(new.verdicts)
    tags = {path_key(tag): tag for tag in new.tags}
    for key, name in changes.deleted.items():
        term = lexicon.record(lexicon.resolve(name)).name
        if term_key(term) in staying:
            continue
        if key in written and (tag := tags.get(path_key(term))):
            log.warning(f"{new.id}: {tag!r} was deleted from its keywords, so it is untagged.")
            verdicts[tag] = REJECTED
        elif key in changes.marked and term_key(term) not in decided:
            verdicts[term] = REJECTED
    return replace(new, verdicts=verdicts)
