"""RAW+JPEG pairs: two files of one shot, with the same folder and stem."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.media import is_raw_name
from gcapdb.replica.writer import IMAGES_PER_COMMIT
from gcapdb.store.protocol import REJECTED, FileFacts, ImageRecord, Store
from gcapdb.sync.identity import look_alike, taken_apart
from gcapdb.sync.session import Session
from gcapdb.sync.verdicts import undecided, with_decisions
from gcapdb.vocabulary import Lexicon

_DEVELOPED = (".jpg", ".jpeg", ".heic", ".heif", ".hif")  # what cameras save beside a raw file


def is_one_shot(one: FileFacts, other: FileFacts) -> bool:
    return not taken_apart(one, other) and look_alike(one, other)


def partners(store: Store, images: Iterable[ImageRecord]) -> dict[str, ImageRecord]:
    """By the id of each image that is in a pair, the other one."""
    named = {image.id: image.pair for image in images if image.pair}
    found = store.images(list(named.values())) if named else ()
    return {i.pair: i for i in found if i.pair and named.get(i.pair) == i.id}


class Pairing:
    """Sees the files of one sync, and at its end pairs them."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[str]]] = {}
        self._candidates: dict[tuple[str, str], None] = {}  # the JPEG's id and the raw file's
        self._arrived: set[str] = set()
        self._rejected: dict[str, list[str]] = {}  # by the id of a file whose pair is yet to follow

    def siblings(self, id_: str, path: Path) -> list[str]:
        """The ids of the files that could be this one's pair."""
        folder, slash, name = id_.rpartition("/")
        raw = is_raw_name(name)
        if not (raw or name.lower().endswith(_DEVELOPED)):
            return []
        names = self._stems(path.parent).get(_stem(name), [])
        return [folder + slash + other for other in names if is_raw_name(other) != raw]

    def see(self, id_: str, path: Path, *, arrived: bool) -> None:
        for other in self.siblings(id_, path):
            self._candidates[(other, id_) if is_raw_name(id_) else (id_, other)] = None
            if arrived:
                self._arrived.add(id_)

    def note_rejections(self, old: ImageRecord, new: ImageRecord) -> None:
        """Notes the terms that were rejected by deleting a keyword from one file of a pair."""
        if old.pair and (terms := [term for term in new.rejected if term not in old.rejected]):
            self._rejected[new.id] = terms

    def link(self, session: Session) -> None:
        for ids in batches(self._rejected, IMAGES_PER_COMMIT):
            session.update(partial(self._following, session.store, ids))
        for batch in batches(self._candidates, IMAGES_PER_COMMIT):
            session.update(partial(self._paired, session, batch))

    def _following(self, store: Store, ids: list[str]) -> list[ImageRecord]:
        """The other files of their pairs, with the rejections that nobody has overruled since."""
        images = {image.id: image for image in store.images(ids)}
        return [
            _rejecting(other, [t for t in self._rejected[id_] if t in images[id_].rejected])
            for id_, other in partners(store, images.values()).items()
        ]

    def _paired(self, session: Session, candidates: list[tuple[str, str]]) -> list[ImageRecord]:
        ids = sorted({id_ for pair in candidates for id_ in pair})
        images = {image.id: image for image in session.store.images(ids)}
        paired, changed = set(partners(session.store, images.values())), []
        lexicon = session.lexicon()
        for pair in candidates:
            free = images.keys() >= set(pair) and paired.isdisjoint(pair)
            if free and is_one_shot(*(images[id_].facts for id_ in pair)):
                paired.update(pair)
                changed += _joined(lexicon, images, pair, self._arrived)
        return changed

    def _stems(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._folders:
            stems = defaultdict(list)
            with suppress(OSError):
                for name in sorted(os.listdir(folder)):  # noqa: PTH208  (no Path for each entry)
                    if is_raw_name(name) or name.lower().endswith(_DEVELOPED):
                        stems[_stem(name)].append(unicodedata.normalize("NFC", name))
            self._folders[folder] = {stem: names for stem, names in stems.items() if names[1:]}
        return self._folders[folder]


def _rejecting(image: ImageRecord, terms: Iterable[str]) -> ImageRecord:
    return replace(image, verdicts={**image.verdicts, **dict.fromkeys(terms, REJECTED)})


def _joined(
    lexicon: Lexicon,
    images: Mapping[str, ImageRecord],
    pair: tuple[str, str],
    arrived: Collection[str],
) -> list[ImageRecord]:
    """Both records, as a pair. Where decisions differ, the older image wins, or else the JPEG."""
    first, second = (images[id_] for id_ in sorted(pair, key=arrived.__contains__))
    first = with_decisions(first, [second], lexicon)
    second = with_decisions(undecided(second), [first], lexicon)
    return [replace(first, pair=second.id), replace(second, pair=first.id)]


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", name.rpartition(".")[0]).casefold()
