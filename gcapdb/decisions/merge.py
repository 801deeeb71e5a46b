"""Merging what people have changed in an image's file and sidecars since gcapdb last looked.

Managers each edit one place, and only some of its fields, so no place has the whole truth.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gcapdb.decisions.history import with_source, with_states
from gcapdb.images import DIGIKAM, FLAT, INSIDE, MACHINE, NESTED, Held, Places
from gcapdb.media.metadata import sidecars_by_place
from gcapdb.progress import log
from gcapdb.replica.undo_log import State
from gcapdb.store.protocol import KEYWORDS, REJECTED, FileKeywords, ImageRecord, Place
from gcapdb.vocabulary import LEVEL, Lexicon, by_key, by_path, leaf, path_key, term_key, unignored

TIME_SLACK = 2  # seconds, by which a file system or an editor may round a modification time


def terms_of(held: Held | None) -> dict[str, str]:
    """By key. A mark that has outlived its keyword is no term."""
    return by_key(name for name, fields in (held or {}).items() if set(fields) != {MACHINE})


def hidden(keywords: FileKeywords, place: str) -> dict[str, str]:
    """By key, what people put in a place that does not count, since a sidecar came without it."""
    known = by_key([*keywords.given, *keywords.deleted])
    return by_key(_without(keywords.places.get(place, Place()).given, known))


def has_changed(keywords: FileKeywords, places: Places) -> bool:
    before = {name: place.held for name, place in keywords.places.items()}
    return keywords.writing or _found(keywords, places) != before


def as_written(keywords: FileKeywords, path: Path, places: Places) -> FileKeywords:
    """With the places as gcapdb has just left them."""
    times, written = _modified(path), {}
    for name, held in _found(keywords, places).items():
        written[name] = Place(held, keywords.places.get(name, Place()).given, times.get(name))
    return replace(keywords, places=written, writing=False)


def merge(
    image: ImageRecord,
    path: Path,
    places: Places,
    lexicon: Lexicon,
    ignore: Sequence[str],
    faces: Sequence[str] | None = None,
    *,
    moved: bool = False,
) -> ImageRecord:
    """The image with the changes to its keywords. An addition wins over a deletion.

    With `faces`, the files are being added, and all their keywords count. Else only new ones do,
    since the image may have come from a list. A file that has `moved` may have left its sidecar
    behind, or met another's, so what it has or lacks is nobody's decision.
    """
    old, listed = image.keywords, image.listed.get(KEYWORDS, [])
    edits = _Edits(old, places, moved)
    if reason := edits.overwritten(path):
        edits.disregard(image, reason)
    new = edits.applied(lexicon)
    if faces is not None:
        tags = [*new.given, *_named(faces, image)]
    else:
        tags = _without(listed, by_key(old.given).keys() - by_key(new.given))
        tags += _without(new.given, by_key(old.given)) if old.places else []
    tags = unignored(tags, ignore)
    added = set(edits.added)
    if not old.places:  # only format 1 knows what they held before
        added = set() if image.stamp else added - by_path(listed).keys()
    news = [] if moved else [tag for tag in tags if term_key(tag) in added]
    image = with_source(replace(image, keywords=new), KEYWORDS, tags, news, lexicon)
    return image if moved else _rejecting(image, edits, lexicon)


def _named(faces: Sequence[str], image: ImageRecord) -> list[str]:
    """A face named Ada stays 'People|Ada' when gcapdb has taken that keyword out."""
    leaves = {term_key(leaf(name)): name for name in image.keywords.given if LEVEL in name}
    return [leaves.get(term_key(name), name) for name in faces]


class _Edits:
    """What has happened in the places, by key."""

    def __init__(self, old: FileKeywords, places: Places, moved: bool) -> None:
        self._old, self._found, self._moved = old, _found(old, places), moved
        self._held = by_key([*old.held, *old.guesses])
        self.written = by_key(old.held).keys() - by_key(old.given)
        self.marked = set(by_key(old.guesses))
        self.added: dict[str, str] = {}  # by a person
        self.deleted: dict[str, str] = {}  # likewise
        self._guessed: dict[str, str] = {}
        self._shown: dict[str, str] = {}  # these come, and the next go, with a sidecar
        self._lapsed: set[str] = set()
        self._garbled: set[str] = set()  # what a manager has made of another keyword
        first = next((name for name, held in places.items() if held is not None), INSIDE)
        for name, held in self._found.items():
            if name in old.places:
                self._compare(old.places[name].held, held)
            elif old.places or name == first:  # at first, only one place is read
                self._add_place(held, replaces=name == first)
        if (gone := old.places.keys() - self._found.keys()) and not moved:
            self._remove_places(gone, uncovers=first == INSIDE)

    def overwritten(self, path: Path) -> str | None:
        """Why the changes seem to be a return to older keywords, which is nobody's decision."""
        changed = {
            name: place.modified
            for name, place in self._old.places.items()
            if place.modified and place.held != self._found.get(name)
        }
        now = _modified(path) if changed else {}
        if any(now[name] < changed[name] - TIME_SLACK for name in changed.keys() & now.keys()):
            return "its keywords are older than those that gcapdb wrote"
        # The loss of a single term would be a person's decision.
        back = self.added.keys() & by_key(self._old.given).keys()
        lost = self.written and self.written <= self.deleted.keys()
        if lost and len(self.written | back) > 1 and not self._moved:
            return (
                "all the tags that gcapdb wrote are gone from its keywords, as if a photo manager "
                "had saved older ones"
            )
        return None

    def disregard(self, image: ImageRecord, reason: str) -> None:
        """Forgets the changes to what gcapdb wrote or took out."""
        out = by_path([*self._old.given, *image.rejected, *image.withdrawn]).keys() - self._held
        ours = self.written | self.marked | out
        if not ours.isdisjoint(self.deleted | self.added):
            log.warning(f"{image.id}: {reason}. Its tags stay; untag any that should go.")
        for key in ours:
            self.deleted.pop(key, None)
            self.added.pop(key, None)

    def applied(self, lexicon: Lexicon) -> FileKeywords:
        old, lost = self._old, self._lapsed | self.deleted.keys()
        come = self.added | self._shown
        held = by_key(_without(old.held, lost)) | come
        guesses = by_key(_without(old.guesses, lost)) | self._guessed
        # A keyword goes with the one that gcapdb wrote in its place.
        terms = lexicon.terms(lost).keys() - lexicon.terms(held.values())
        gone = lost | {term_key(name) for name in old.given if lexicon.key(name) in terms}
        given = by_key(_without(old.given, gone)) | come
        places = {name: self._place(name, its) for name, its in self._found.items()}
        ended = lexicon.terms(self.deleted)
        lingering = by_key(name for place in places.values() for name in place.given)
        deleted = [
            name
            for key, name in lingering.items()
            if key not in given and (name in old.deleted or lexicon.key(name) in ended)
        ]
        lists = [*given.values()], [*held.values()], _without(guesses.values(), held), deleted
        return FileKeywords(*lists, places, unreviewed=old.unreviewed)

    def _place(self, name: str, held: Held) -> Place:
        """What is new in a place is people's, unless it is a copy of what gcapdb wrote."""
        old, before = self._old, self._old.places.get(name, Place())
        if name in old.places and held == before.held:
            return before
        ours = self.marked | self._garbled | terms_of(before.held).keys()
        if old.writing:
            ours |= self._held.keys()
        elif name not in old.places:
            ours |= self.written
        unmarked = (name for name, fields in held.items() if MACHINE not in fields)
        stayed = _without(before.given, terms_of(before.held).keys() - terms_of(held))
        given = by_key([*stayed, *_without(unmarked, ours - self.added.keys())])
        return Place(held, list(given.values()), before.modified)

    def _compare(self, old: Held, new: Held) -> None:
        if old == new:
            return
        before, after = _fields(old), _fields(new)
        slashed = {key.replace(LEVEL, "/") for key in before}
        # darktable keeps only what comes before a comma.
        starts = {key: key.partition(",")[0].strip() for key in before.keys() - after.keys()}
        cut = {key: start for key, start in starts.items() if start in after}
        for name, fields in new.items():
            had = before.get(key := term_key(name), set())
            # Alone, digiKam's 'Music/AC/DC' reads as another term than beside the other fields.
            reread = after[key] == {DIGIKAM} and not had and key.replace(LEVEL, "/") in slashed
            if reread or (key in cut.values() and not had):
                self._garbled.add(key)
            elif after[key] - had:
                self._gain(name, fields, had)
        # A manager may drop a whole field, or keep only hierarchies in Lightroom's.
        in_use = set().union(*after.values())
        for key, name in terms_of(old).items():
            telling = {FLAT} | in_use & ({DIGIKAM, NESTED} if LEVEL in key else {DIGIKAM})
            left = after.get(key, set())
            is_gone = (before[key] - left) & telling or left <= {MACHINE}
            if is_gone and key in self._held and key not in cut:
                self.deleted[key] = name

    def _add_place(self, held: Held, *, replaces: bool) -> None:
        """A keyword that another place already had is not an addition."""
        others = (terms_of(place.held) for place in self._old.places.values())
        known = set(self._held).union(*others)
        for name, fields in held.items():
            if term_key(name) not in known:
                self._gain(name, fields, set())
        if replaces:
            self._lapsed |= self._held.keys() - terms_of(held).keys()

    def _remove_places(self, gone: Iterable[str], *, uncovers: bool) -> None:
        """Sidecars were deleted. Without any, what people put inside the file counts again."""
        left = {key for held in self._found.values() for key in terms_of(held)}
        self._lapsed |= {key for n in gone for key in terms_of(self._old.places[n].held)} - left
        if uncovers and INSIDE in self._found:
            self._shown = by_key(self._place(INSIDE, self._found[INSIDE]).given)

    def _gain(self, name: str, fields: Sequence[str], had: set[str]) -> None:
        key = term_key(name)
        if set(fields) == {MACHINE}:
            if key in self.marked or key not in self._held:
                self.deleted[key] = name
                self.marked.add(key)
        elif key not in self._held:
            # A keyword that comes back to its mark was typed by a person.
            (self._guessed if MACHINE in fields and had != {MACHINE} else self.added)[key] = name


def _rejecting(image: ImageRecord, edits: _Edits, lexicon: Lexicon) -> ImageRecord:
    """To delete a keyword that gcapdb wrote is to decide against it."""
    staying, tags = lexicon.terms(image.keywords.held), {path_key(tag): tag for tag in image.tags}
    seen, rejected = by_key(image.verdicts.keys() - image.unreviewed), []
    for key, name in edits.deleted.items():
        term = lexicon.term(name)
        if term_key(term) in staying:
            continue
        if key in edits.written and (tag := tags.get(path_key(term))):
            log.warning(f"{image.id}: {tag!r} was deleted from its keywords, so it is untagged.")
            rejected.append(tag)
        elif key in edits.marked and term_key(term) not in seen:
            rejected.append(term)
    changes = {term_key(term): State(term, REJECTED, time.time_ns()) for term in rejected}
    return with_states(image, changes) if changes else image


def _found(old: FileKeywords, places: Places) -> dict[str, Held]:
    """Unreadable metadata inside the file has not changed."""
    inside = {INSIDE: old.places[INSIDE].held} if INSIDE in old.places else {}
    stated = (name for name, held in places.items() if held is not None or name in old.places)
    return inside | {name: places[name] or {} for name in stated}


def _modified(path: Path) -> dict[str, int]:
    files = sidecars_by_place(path) | {INSIDE: path}
    with suppress(OSError):
        return {place: int(file.stat().st_mtime) for place, file in files.items()}
    return {}


def _fields(held: Held) -> Mapping[str, set[str]]:
    return {term_key(name): set(fields) for name, fields in held.items()}


def _without(names: Iterable[str], keys: Iterable[str]) -> list[str]:
    keys = set(keys)
    return [name for name in names if path_key(name) not in keys]
