"""Adding and removing images. For those that are stored, adding means following their changes.

`scan` and `examine` work on a batch with no lock, and `storing` takes the lock to commit it. If
another client has meanwhile changed what the batch was compared with, it is examined again.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gcapdb.adding.entries import Entry, follow_moves
from gcapdb.adding.examine import Examiner
from gcapdb.adding.inheritance import Inheritance, left_behind
from gcapdb.adding.scan import Scan
from gcapdb.adding.storing import Storer
from gcapdb.decisions import terms
from gcapdb.decisions.pairs import Pairing
from gcapdb.errors import InputError
from gcapdb.features.extraction import Extraction
from gcapdb.files import printable
from gcapdb.images import Problem
from gcapdb.progress import batches, counted, log
from gcapdb.replica import identity, journal
from gcapdb.replica.lookup import Name, not_stored, possible_ids, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import relink
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Session
from gcapdb.settings import Overrides
from gcapdb.sources import ReadOptions, Row, Source, flattened
from gcapdb.store.protocol import ImageRecord

Advance = Callable[[int], None]
Due = Callable[[ImageRecord], bool]


@dataclass(frozen=True)
class Added:
    """What an `add` did. `missing` has the stored images whose files are gone.

    `passed_over` counts, by suffix, the files in its folders that are neither images nor clips.
    """

    added: int = 0
    updated: int = 0
    moved: int = 0
    unchanged: int = 0
    removed: int = 0
    missing: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    passed_over: Mapping[str, int] = field(default_factory=dict, hash=False)


def add(
    replica: Replica,
    extraction: Extraction,
    sources: Iterable[Source],
    overrides: Overrides,
    options: ReadOptions,
    root: Path | None,
    prune: bool,
    reread: bool,
) -> Added:
    session = Session(replica, overrides, None if root is None else str(root))
    if root is not None:
        identity.check_new_root(replica.store, root)
    if session.header:
        terms.respell(replica)
    added = _Sync(Scan(session, options), extraction, reread).run(flattened(sources), prune)
    relink(replica)
    return added


def remove(replica: Replica, images: Sequence[Name]) -> None:
    """Removes those that are stored, so that a second run finishes an interrupted first."""
    session = Session(replica)
    ids = stored_ids(replica, images)
    unknown = _never_removed(session, [name for name, id_ in zip(images, ids) if id_ is None])
    _retire(session, filter(None, ids), lambda image: True, hand_on=False)
    relink(replica)
    if unknown:
        also = " The others were removed." if any(ids) else ""
        raise InputError(f"{not_stored(unknown[0])}{also}")


def _never_removed(session: Session, absent: Sequence[Name]) -> Sequence[Name]:
    """The absent names after the last one that the journal shows an interrupted run to remove."""
    header = session.header
    if not (absent and header and header.pending):
        return absent
    touched = journal.touched_since(header, journal.revisions(header)[-1]) or set()
    for position in reversed(range(len(absent))):
        name, *others = possible_ids(absent[position], session.settings.root)
        if name and touched & {name, *others}:
            return absent[position + 1 :]
    return absent


class _Sync:
    def __init__(self, scan: Scan, extraction: Extraction, reread: bool) -> None:
        self._session, self._scan, self._pairing = scan.session, scan, Pairing()
        self._examiner = Examiner(scan, self._pairing, extraction, reread)
        self._storer = Storer(scan, self._pairing)

    def run(self, sources: Iterable[Path | Iterable[Row]], prune: bool) -> Added:
        session, scan, counts = self._session, self._scan, self._storer.counts
        stage, waiting, new = session.replica.progress.stage, list[Entry](), list[Entry]()
        with stage("Reading the sources") as advance:
            for batch in _distinct_batches(self._but_new(scan.entries(sources), new, advance)):
                waiting += self._add(batch, advance, self._unsure)
        with stage("Adding new images", len(new) + len(waiting)) as advance:
            for batch in _distinct_batches(_tagged_first(new)):
                waiting += self._add(batch, advance, self._unsure)
            waiting = self._add(waiting, advance, self._unswapped) if waiting else []
            for batch in _distinct_batches(waiting):
                self._add(batch, advance, lambda entries: [])
        session.catch_up()
        self._warn()
        self._pairing.link(session)
        missing = Missing(scan)
        missing.find()
        moved = missing.follow_by_vectors(self._storer.added)
        counts.update(moved=moved, added=-moved)
        removed = missing.prune() if prune else []
        session.store_settings()
        return Added(
            **counts,
            removed=len(removed),
            missing=tuple(sorted(removed or missing.images)),
            problems=tuple(scan.problems),
            passed_over=dict(scan.passed.most_common()),
        )

    def _but_new(
        self, entries: Iterable[Entry], new: list[Entry], advance: Advance
    ) -> Iterator[Entry]:
        """Sets the `new` files aside, with whatever later sources say of them."""
        aside = set[str]()
        for batch in batches(entries, IMAGES_PER_COMMIT):
            files = {entry.id for entry in batch if entry.item.path}
            files -= {image.id for image in self._session.store.images(list(files))}
            for entry in batch:
                if entry.id in aside or (entry.item.path and entry.id in files):
                    aside.add(entry.id)
                    new.append(entry)
                    advance(1)
                else:
                    yield entry

    def _add(
        self, entries: list[Entry], advance: Advance, defer: Callable[[list[Entry]], list[Entry]]
    ) -> list[Entry]:
        """Stores the entries in one commit, but for those that `defer` picks, which it returns."""
        while True:
            self._session.catch_up()
            header = self._session.header  # from before any of the batch's reads
            entries = self._examiner.examined(entries)
            held = set(waiting := defer(entries))
            due = [entry for entry in entries if entry not in held]
            self._examiner.read_pixels(due, advance)
            if self._storer.store([entry for entry in due if not entry.failed], header):
                self._examiner.extracted.clear()
                return waiting
            entries, advance = [e for e in entries if not e.failed], lambda counted: None

    def _unsure(self, entries: list[Entry]) -> list[Entry]:
        """The files that may have swapped names, which only the rest of the sources can tell."""
        files = [entry for entry in entries if entry.item.path and entry.has_new_pixels]
        changed, new = [e for e in files if e.stored], [e for e in files if not e.stored]
        return changed + follow_moves(self._session.store, self._scan.locations, new)

    def _unswapped(self, entries: list[Entry]) -> list[Entry]:
        """Those of the changed and waiting files that are no stored image under another name."""
        firsts = {entry.id: entry for entry in reversed(entries) if entry.has_new_pixels}
        files = [entry for entry in entries if firsts.get(entry.id) is entry]
        follow_moves(self._session.store, self._scan.locations, files, vacated=firsts)
        return [entry for entry in entries if not entry.has_moved]

    def _warn(self) -> None:
        for name in self._session.overrides.unknown_modalities(self._session.settings):
            log.warning(f"No image has the modality {name!r} yet. Its settings are kept.")
        if replaced := self._storer.replaced:
            log.warning(
                f"Another picture has taken the name of {counted(len(replaced))}, such as "
                f"{replaced[0]!r}. The old one's decisions are kept for its return."
            )
        self._scan.warn()


def _tagged_first(entries: list[Entry]) -> list[Entry]:
    """So that suggestions can begin long before the end. A RAW+JPEG pair stays together."""
    stem = {entry: entry.id.rpartition(".")[0] or entry.id for entry in entries}
    tagged = {stem[entry] for entry in entries if entry.item.tags}
    return sorted(entries, key=lambda entry: stem[entry] not in tagged)


def _distinct_batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """An image that two sources name waits for the next commit, where it finds itself stored."""
    for batch in batches(entries, IMAGES_PER_COMMIT):
        rounds: list[list[Entry]] = [[] for _ in batch]
        turns: Counter[str] = Counter()
        for entry in batch:
            rounds[turns[entry.id]].append(entry)
            turns[entry.id] += 1
        yield from filter(None, rounds)


class Missing:
    """The end of an `add`: stored images whose files are gone. Only the commits hold the lock."""

    def __init__(self, scan: Scan) -> None:
        self._session, self._store, self._scan = scan.session, scan.session.store, scan
        self._retire = partial(_retire, scan.session)
        self.images: dict[str, Path | None] = {}  # by id, the place where a drive may be missing
        self._old: list[ImageRecord] = []  # those that are surely gone, and of format 1

    def find(self) -> None:
        """Notes the images of the scanned sources whose files are gone, and retires doubles.

        A double was added by its absolute path, and the root has since given it a second record.
        """
        if not (self._scan.folders or self._scan.lists):
            return
        absolute, under_root = set(), set()
        for image in self._store.images():
            if path := image.facts.path:
                self._note(image)
                if image.id == path:
                    absolute.add(path)
                elif not (image.file or Path(image.id).is_absolute()):
                    under_root.add(path)
        self._retire(sorted(absolute & under_root), lambda image: image.id == image.facts.path)

    def follow_by_vectors(self, added: Collection[str]) -> int:
        """Retires the records of format 1 whose pictures were just added under other names.

        They have no fingerprint, so after an edit of the metadata only their vectors tell.
        Returns the number of pictures.
        """
        if not self._old:
            return 0
        new = [image for image in self._store.images(list(added)) if image.facts.fingerprint]
        equal = identity.with_equal_vectors(self._old, new, self._session.regions)
        found = {image.id: image.facts.fingerprint for image in equal}
        for ids in batches(found, IMAGES_PER_COMMIT):
            with self._session.writing() as writer:
                gone = filter(self._is_gone, self._store.images(ids))
                known = [replace(i, facts=replace(i.facts, fingerprint=found[i.id])) for i in gone]
                writer.put(known)
        retired = self._retire(sorted(found), self._is_gone)
        for id_ in found:
            del self.images[id_]
        return len({found[id_] for id_ in retired})

    def prune(self) -> list[str]:
        for place, count in Counter(filter(None, self.images.values())).items():
            cause = (
                f"{counted(count)} from here stayed, since a drive may not be mounted. If they are "
                "gone for good, delete the empty folder or the link, or remove them by name."
            )
            self._scan.problems.append(Problem(printable(place), cause))
        gone = [id_ for id_, place in self.images.items() if place is None]
        for id_ in gone:
            del self.images[id_]
        return self._retire(sorted(gone), self._is_gone)

    def _note(self, image: ImageRecord) -> None:
        scan, home = self._scan, Path(self._session.settings.root or "", image.home)
        covered = scan.lists & image.listed.keys() or any(map(home.is_relative_to, scan.folders))
        if covered and self._is_gone(image):
            empty = next(filter(home.is_relative_to, scan.empty), None)
            self.images[image.id] = empty or identity.offline_at(home, scan.folders)
            if not (self.images[image.id] or image.facts.fingerprint):
                self._old.append(image)

    def _is_gone(self, image: ImageRecord) -> bool:
        return bool(image.facts.path) and identity.is_gone(image, self._session.settings.root)


def _retire(session: Session, ids: Iterable[str], is_due: Due, hand_on: bool = True) -> list[str]:
    """Removes those that are still due under the lock: another client may have added one."""
    retired = []
    for batch in batches(ids, IMAGES_PER_COMMIT):
        with session.writing() as writer:
            inheritance = Inheritance(session.store, writer.lexicon())
            leaving = sorted(filter(is_due, session.store.images(batch)), key=lambda i: i.id)
            for image in leaving:
                inheritance.vacate(left_behind(image), writer.settings.root)
            removed = [image.id for image in leaving]
            heirs = inheritance.retire(leaving if hand_on else [], [], set(removed))
            writer.put(heirs, removed=removed, archive=inheritance.archive)
        retired += removed
    return retired
