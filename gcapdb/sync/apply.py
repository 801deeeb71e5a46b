"""Adding and removing images. For those that are stored, adding means following their changes.

`scan` and `examine` work on a batch with no lock, and `storing` takes the lock to commit it. If
another client has meanwhile changed what the batch was compared with, it is examined again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.features.dask import Cluster
from gcapdb.features.extraction import Extraction
from gcapdb.images import Problem
from gcapdb.progress import counted, log
from gcapdb.replica import journal
from gcapdb.replica.lookup import Name, not_stored, possible_ids, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import relink
from gcapdb.replica.writer import IMAGES_PER_COMMIT
from gcapdb.settings import Overrides
from gcapdb.sources import ReadOptions, Row, Source, flattened
from gcapdb.store.protocol import Header
from gcapdb.sync import identity, plan
from gcapdb.sync.copies import Copies
from gcapdb.sync.examine import Examiner
from gcapdb.sync.missing import Missing
from gcapdb.sync.pairs import Pairing
from gcapdb.sync.plan import Entry
from gcapdb.sync.scan import Scan
from gcapdb.sync.session import Session
from gcapdb.sync.storing import Storer

Advance = Callable[[int], None]


@dataclass(frozen=True)
class Added:
    """What an `add` did. `missing` has the stored images whose files are gone.

    `passed_over` counts, by suffix, the files in its folders that are no images, such as videos.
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
    extraction: Extraction | Cluster,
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
    added = _Sync(session, extraction, options, overrides, reread).run(flattened(sources), prune)
    relink(replica)
    return added


def remove(replica: Replica, images: Sequence[Name]) -> None:
    """Removes those that are stored, so that a second run finishes an interrupted first."""
    session = Session(replica)
    ids = stored_ids(replica, images)
    unknown = _never_removed(session, [name for name, id_ in zip(images, ids) if id_ is None])
    for batch in batches(filter(None, ids), IMAGES_PER_COMMIT):
        with session.writing() as writer:
            writer.put(removed=batch)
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
    def __init__(
        self,
        session: Session,
        extraction: Extraction | Cluster,
        options: ReadOptions,
        overrides: Overrides,
        reread: bool,
    ) -> None:
        self._session, self._overrides = session, overrides
        self._scan = scan = Scan(session, options)
        self._pairing = Pairing()
        self._copies = Copies(session.store, scan.locations)
        self._examiner = Examiner(session, scan, self._pairing, extraction, overrides, reread)
        self._storer = Storer(session, self._copies, self._pairing, scan.options.ignore)

    def run(self, sources: Iterable[Path | Iterable[Row]], prune: bool) -> Added:
        session, scan, counts = self._session, self._scan, self._storer.counts
        with session.replica.progress.stage("Adding images") as advance:
            waiting = []
            for batch in _distinct_batches(scan.entries(sources)):
                waiting += self._add(batch, advance, defer=True)
            for batch in _distinct_batches(self._add_swapped(waiting, advance)):
                self._add(batch, advance, defer=False)
        session.catch_up()
        self._warn()
        self._pairing.link(session)
        missing = Missing(session, scan)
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

    def _add(self, entries: list[Entry], advance: Advance, defer: bool) -> list[Entry]:
        """If `defer`, returns the files that may have swapped names, in place of adding them."""
        waiting: list[Entry] = []
        while True:
            header = self._begin()
            entries = self._examiner.examined(entries)
            files = [e for e in entries if defer and e.item.path and e.has_new_pixels]
            waiting += [entry for entry in files if entry.stored]
            waiting += plan.follow_moves(self._copies, [e for e in files if not e.stored])
            held = set(waiting)
            entries = [entry for entry in entries if entry not in held]
            self._examiner.read_pixels(entries, advance)
            entries = [entry for entry in entries if not entry.failed]
            if self._storer.store(entries, header):
                return waiting
            self._copies.clear()
            advance = _already_counted

    def _add_swapped(self, entries: list[Entry], advance: Advance) -> list[Entry]:
        """Stores the files that swapped names, which takes a single commit. Returns the others."""
        while entries:
            header = self._begin()
            entries = self._examiner.examined(entries)
            moved = plan.follow_swaps(self._session.store, self._scan.locations, entries)
            self._examiner.read_pixels(moved, advance)
            if self._storer.store(moved, header):
                break
            advance = _already_counted
        return [entry for entry in entries if not entry.has_moved]

    def _begin(self) -> Header | None:
        """Starts a batch, and returns the header from before any of its reads."""
        self._session.catch_up()
        self._copies.next_batch(self._session.header, self._scan.locations)
        return self._session.header

    def _warn(self) -> None:
        for name in self._overrides.unknown_modalities(self._session.settings):
            log.warning(f"No image has the modality {name!r} yet. Its settings are kept.")
        if replaced := self._storer.replaced:
            log.warning(
                f"Another picture has taken the name of {counted(len(replaced))}, such as "
                f"{replaced[0]!r}. The old one's decisions are kept for its return."
            )
        self._scan.warn()


def _already_counted(amount: int) -> None:
    pass


def _distinct_batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """An image that two sources name waits for the next commit, where it finds itself stored."""
    for batch in batches(entries, IMAGES_PER_COMMIT):
        rounds: list[list[Entry]] = [[] for _ in batch]
        turns: Counter[str] = Counter()
        for entry in batch:
            rounds[turns[entry.id]].append(entry)
            turns[entry.id] += 1
        yield from filter(None, rounds)
