"""RAW+JPEG pairs: two files of one shot, with the same folder and stem.

Each file has its own record, keywords and sidecar. They share their vectors and their decisions.
"""

import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

from gcapdb.decisions import history
from gcapdb.files import Listing
from gcapdb.media import DEVELOPED, RAW_SUFFIXES, is_raw_name
from gcapdb.progress import batches
from gcapdb.replica.identity import look_alike, taken_apart
from gcapdb.replica.undo_log import State
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Session
from gcapdb.store.protocol import FileFacts, ImageRecord, Store
from gcapdb.vocabulary import Lexicon

_FOLDERS = 1_000  # whose listings are kept


def is_one_shot(one: FileFacts, other: FileFacts) -> bool:
    return not taken_apart(one, other) and look_alike(one, other)


def partners(store: Store, images: Iterable[ImageRecord]) -> dict[str, ImageRecord]:
    """By the id of each image that is in a pair, the other one."""
    named = {image.id: image.pair for image in images if image.pair}
    found = store.images(list(named.values())) if named else ()
    return {i.pair: i for i in found if i.pair and named.get(i.pair) == i.id}


def shared_tags(store: Store, images: Sequence[ImageRecord]) -> dict[str, set[str]]:
    """By id, the tags of each image and of the other file of its pair."""
    others = partners(store, images)
    return {image.id: {*image.tags, *others.get(image.id, image).tags} for image in images}


def for_partner(other: ImageRecord, state: State | None, lexicon: Lexicon) -> State | None:
    """A decision's state on the other file, whose own sources speak where nothing is decided."""
    if state and state.verdict == "file":
        given = lexicon.terms(chain(*other.listed.values()))
        return state if lexicon.key(state.name) in given else None
    if state and state.confidence is not None:  # nobody's word, so it replaces none
        return history.states(other).get(lexicon.key(state.name), state)
    return state


class Pairing:
    """Sees the files that a sync or a write visits, and at its end pairs them."""

    def __init__(self) -> None:
        self._listing = lru_cache(_FOLDERS)(Listing)
        self._candidates: dict[tuple[str, str], None] = {}  # the JPEG's id and the raw file's
        self._arrived: set[str] = set()

    def lender(self, id_: str, path: Path, *, stored: bool, due: Container[str]) -> str | None:
        """The file whose regions may do for this one, if the two turn out to be one shot.

        Of two that are `due` for extraction, that is the JPEG. One that has changed needs its own.
        """
        raw = is_raw_name(id_)
        other = next(iter(self._siblings(id_, path)), None)
        return other if raw or not (stored or other in due) else None

    def see(self, id_: str, path: Path, *, arrived: bool = False) -> None:
        for other in self._siblings(id_, path):
            self._candidates[(other, id_) if is_raw_name(id_) else (id_, other)] = None
            if arrived:
                self._arrived.add(id_)

    def link(self, session: Session) -> None:
        for batch in batches(self._candidates, IMAGES_PER_COMMIT):
            session.update(partial(self._changed, session, batch))

    def _changed(self, session: Session, candidates: list[tuple[str, str]]) -> list[ImageRecord]:
        ids = sorted({id_ for pair in candidates for id_ in pair})
        images = {image.id: image for image in session.store.images(ids)}
        lexicon, joined = session.lexicon(), []
        for pair in _pairs(candidates, images, partners(session.store, images.values())):
            first, second = (images[id_] for id_ in sorted(pair, key=self._arrived.__contains__))
            joined += _joined(first, second, lexicon)
        return [image for image in joined if image != images[image.id]]

    def _siblings(self, id_: str, path: Path) -> list[str]:
        """The ids of the files that could be this one's pair."""
        folder, slash, name = id_.rpartition("/")
        if not name.lower().endswith(DEVELOPED + RAW_SUFFIXES):
            return []
        names = self._listing(path.parent).with_stem(path.stem)
        wanted = DEVELOPED if is_raw_name(name) else RAW_SUFFIXES
        others = (unicodedata.normalize("NFC", x) for x in names if x.lower().endswith(wanted))
        return [folder + slash + other for other in others]


def _pairs(
    candidates: Iterable[tuple[str, str]],
    images: Mapping[str, ImageRecord],
    others: Mapping[str, ImageRecord],
) -> Iterator[tuple[str, str]]:
    """The candidates that are pairs already, or are free to become one."""
    taken = set(others)
    for pair in candidates:
        if images.keys() >= set(pair):
            one, other = (images[id_] for id_ in pair)
            is_new = taken.isdisjoint(pair) and is_one_shot(one.facts, other.facts)
            if is_new or (one.pair, other.pair) == (other.id, one.id):
                taken.update(pair)
                yield pair


def _joined(first: ImageRecord, second: ImageRecord, lexicon: Lexicon) -> list[ImageRecord]:
    """Both records, with the latest decision on each term. If that is not known, the first wins."""
    both, changes = (history.states(first), history.states(second)), dict[str, State | None]()
    is_new = (first.pair, second.pair) != (second.id, first.id)
    for key in both[0] | both[1]:
        said = [its[key] for its in both if key in its]
        decided = [state for state in said if state.verdict != "file"]
        last = history.latest(decided) if decided else None
        agree = len(said) == 2 and said[0].timeless[1:] == said[1].timeless[1:]
        if last and not agree and (is_new or (last.time and last.verdict != history.WITHDRAWN)):
            overruled = last.verdict in history.AGAINST and history.latest(said).time > last.time
            changes[key] = None if overruled else last
    joined = replace(first, pair=second.id), replace(second, pair=first.id)
    return [history.following_sources(history.with_states(x, changes), lexicon) for x in joined]
