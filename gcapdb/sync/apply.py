"""Adding and removing images. For those that are stored, adding means following their changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError, closest, require_one_of
from gcapdb.features.dask import Cluster
from gcapdb.features.extraction import Extracted, Extraction, extract_items, on_all_cores
from gcapdb.files import absolute, image_id
from gcapdb.images import Item, Problem, Region
from gcapdb.media.capture import iso_time
from gcapdb.progress import counted, log
from gcapdb.replica.lookup import Name, not_stored, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Writer, writing
from gcapdb.settings import Overrides
from gcapdb.sources import ReadOptions, Row, Source, flattened, is_list, read_items
from gcapdb.sources.ignoring import IgnoreCheck
from gcapdb.store.protocol import ImageRecord, RegionRecord
from gcapdb.sync import plan
from gcapdb.sync.plan import Entry, file_digest, file_facts, is_gone
from gcapdb.sync.spellings import Respeller
from gcapdb.sync.verdicts import KEYWORDS
from gcapdb.vocabulary import shown

ROWS = "<rows>"  # the source of tags that a program passes in


@dataclass(frozen=True)
class Added:
    """What an `add` did. `missing` has the stored images whose files are gone."""

    added: int = 0
    updated: int = 0
    moved: int = 0
    unchanged: int = 0
    removed: int = 0
    missing: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()


def add(
    replica: Replica,
    extraction: Extraction | Cluster,
    sources: Iterable[Source],
    overrides: Overrides,
    options: ReadOptions,
    root: Path | None,
    prune: bool,
) -> Added:
    with writing(replica, overrides.for_new()) as writer:
        writer.settings = overrides.for_existing(writer.settings)
        if root is not None:
            plan.check_new_root(replica.store, root)
            writer.settings = replace(writer.settings, root=str(root))
        return _Sync(writer, extraction, options, overrides).run(flattened(sources), prune)


def remove(replica: Replica, images: Sequence[Name]) -> None:
    """Removes those that are stored, so that a second run finishes an interrupted first."""
    with writing(replica) as writer:
        ids, resumed = stored_ids(replica, images), writer.header.pending
        for batch in batches(filter(None, ids), IMAGES_PER_COMMIT):
            writer.put(removed=batch)
    if None in ids and not resumed:
        also = " The others were removed." if any(ids) else ""
        raise InputError(f"{not_stored(images[ids.index(None)])}{also}")


class _Sync:
    def __init__(
        self,
        writer: Writer,
        extraction: Extraction | Cluster,
        options: ReadOptions,
        overrides: Overrides,
    ) -> None:
        self.writer = writer
        self.store = writer.store
        self.extraction = extraction
        self.overrides = overrides
        if options.ignore:
            writer.settings = replace(writer.settings, ignore=list(filter(None, options.ignore)))
        self.options = replace(options, ignore=tuple(writer.settings.ignore))
        self._ignore_check = IgnoreCheck(options.ignore)
        self._respelt = Respeller(writer)
        self._unused_facets = set(options.facets or ())
        self._odd_times: list[Item] = []
        self._counts: Counter[str] = Counter()
        self._problems: list[Problem] = []
        self._folders: list[Path] = []
        self._lists: set[str] = set()
        self._empty: list[Path] = []  # folders, which may be drives that are not mounted

    def run(self, sources: Iterable[Path | Iterable[Row]], prune: bool) -> Added:
        with self.writer.progress.stage("Adding images") as advance:
            waiting = []
            for batch in _distinct_batches(self._entries(sources)):
                waiting += self._add(batch, advance, defer=True)
            # In one commit, because each may take the name that another leaves.
            moved = plan.follow_swaps(self.store, self._root, waiting)
            self._extract([entry for entry in moved if entry.is_due], advance)
            self._put(moved)
            for batch in _distinct_batches(e for e in waiting if not e.has_moved):
                self._add(batch, advance, defer=False)
        self._warn()
        missing = self._missing()
        removed = self._prune(missing) if prune else 0
        problems = tuple(self._problems)
        return Added(**self._counts, removed=removed, missing=missing, problems=problems)

    def _warn(self) -> None:
        for name in self.overrides.unknown_modalities(self.writer.settings):
            log.warning(f"No image has the modality {name!r} yet. Its settings are kept.")
        self._ignore_check.warn()
        for name in sorted(self._unused_facets) if not self._problems else ():
            log.warning(f"No table or JSON row gave the facet {name!r}.")
        for first in self._odd_times[:1]:
            log.warning(
                f"{first.place}: {shown(first.taken or '')} is not a time like 2024-05-31 09:30. "
                f"'taken' was passed over for {counted(len(self._odd_times))}."
            )

    @property
    def _root(self) -> str | None:
        return self.writer.settings.root

    def _entries(self, sources: Iterable[Path | Iterable[Row]]) -> Iterator[Entry]:
        for source in sources:
            try:
                yield from self._entries_of(source)
            except InputError as error:
                self._problems.append(Problem.of(error))

    def _entries_of(self, source: Path | Iterable[Row]) -> Iterator[Entry]:
        name, seen = ROWS, set()
        if isinstance(source, Path):
            path = absolute(source)
            self._find_root(path)
            name = image_id(path, self._root) if is_list(path) else KEYWORDS
        columns = self.writer.settings.facet_columns
        options = self.options._with_earlier(columns.get(name, {}))
        for item in read_items(source, options):
            if isinstance(item, Problem):
                self._problems.append(item)
            elif (id_ := item.id or image_id(absolute(item.path or ""), self._root)) in seen:
                self._problems.append(
                    Problem(item.place, f"{id_!r} was given earlier in this source")
                )
            else:
                seen.add(id_)
                yield Entry(self._noted(item), name, id_)
        if options.facets and name not in (KEYWORDS, ROWS):
            # Or the next sync could take those columns for tags.
            columns = {**columns, name: options.facets}
            self.writer.settings = replace(self.writer.settings, facet_columns=columns)
        if name != KEYWORDS:
            self._lists.add(name)
        elif path.is_dir():
            self._folders.append(path)
            self._empty += [] if seen else [path]

    def _noted(self, item: Item) -> Item:
        """The item with its capture time in ISO 8601, once the warnings have taken note of it."""
        self._ignore_check.see(item)
        self._unused_facets.difference_update(item.facets)
        if item.taken is None:
            return item
        if (taken := iso_time(item.taken)) is None and item.taken != "NaT":  # pandas' empty time
            self._odd_times.append(Item(item.place, taken=item.taken))
        return replace(item, taken=taken)

    def _find_root(self, source: Path) -> None:
        """The first source's folder is the root, and a later one's if the root has moved there."""
        if source.exists() and not (self._root and Path(self._root).exists()):
            folder = source if source.is_dir() else source.parent
            if self._root is None or plan.is_new_root(self.store, folder):
                self.writer.settings = replace(self.writer.settings, root=str(folder))

    def _add(
        self, entries: list[Entry], advance: Callable[[int], None], defer: bool
    ) -> list[Entry]:
        """If `defer`, returns the files that may have swapped names, in place of adding them."""
        stored = {image.id: image for image in self.store.images([e.id for e in entries])}
        for entry in entries:
            entry.stored = stored.get(entry.id)
        self._examine(entries)
        files = [e for e in entries if defer and not e.failed and e.item.path and e.is_fresh]
        waiting = [entry for entry in files if entry.stored]
        waiting += plan.follow_moves(self.store, self._root, [e for e in files if not e.stored])
        entries = [entry for entry in entries if entry not in waiting]
        fresh = [
            entry for entry in entries if not entry.failed and (entry.is_fresh or entry.is_due)
        ]
        advance(len(entries) - len(fresh))
        self._extract(fresh, advance)
        self._put([entry for entry in entries if not entry.failed])
        return waiting

    def _examine(self, entries: list[Entry]) -> None:
        """Sets the facts, hashing only the files whose size or time has changed."""
        for entry in entries:
            try:
                entry.facts = file_facts(entry)
            except OSError as error:
                self._fail(entry, InputError(f"cannot be read ({error.strerror})"))
            if entry.is_anothers_row:
                self._fail(
                    entry,
                    InputError(f"{entry.id!r} came from another list of this name; rename one"),
                )
        unsure = [entry for entry in entries if not entry.failed and entry.facts.digest is None]
        digests = list(on_all_cores(file_digest, [Path(e.facts.path or "") for e in unsure]))
        for entry, digest in zip(unsure, digests):
            if isinstance(digest, InputError):
                self._fail(entry, digest)
            else:
                entry.facts = replace(entry.facts, digest=digest)
        plan.set_capture_times([entry for entry in entries if not entry.failed])

    def _extract(self, entries: list[Entry], advance: Callable[[int], None]) -> None:
        items = [entry.item for entry in entries]
        results, settings = extract_items(
            items, self.extraction, self.writer.settings, advance, adding=True
        )
        for name in self.overrides.unknown_modalities(settings):
            if closest(name, settings.lengths.keys() - set(self.overrides.modalities or ())):
                require_one_of(name, settings.lengths, "modality")
        self.writer.settings = settings
        for result, entry in zip(results, entries):
            if isinstance(result, Extracted):
                entry.regions = result.regions
                entry.facts = replace(entry.facts, width=result.width, height=result.height)
            else:
                self._fail(entry, result)

    def _put(self, entries: list[Entry]) -> None:
        images, lexicon = [], self.writer.lexicon()
        removed: list[str] = []
        regions: list[RegionRecord] = []
        for entry in entries:
            old = entry.stored and self._respelt(entry.stored)
            image = entry.record(old or ImageRecord(entry.id), lexicon)
            self._counts[plan.outcome(old, image)] += 1
            if image == old:
                continue
            images.append(image)
            if entry.regions is not None:
                regions += region_records(entry.id, entry.regions, self.writer.settings.dtype)
            elif old and entry.has_moved:
                regions += [replace(r, image=entry.id) for r in self.store.regions([old.id])]
            if old and (entry.regions is not None or entry.has_moved):
                removed += {old.id, entry.id}
        tags = dict.fromkeys(tag for image in images for tag in image.tags)
        people = [name for entry in entries for name in entry.item.people]
        self.writer.put(images, regions, removed, terms=lexicon.newly_muted(tags, people))

    def _missing(self) -> tuple[str, ...]:
        def covered(image: ImageRecord) -> bool:
            home = Path(self._root or "", image.id)
            return bool(self._lists & image.listed.keys()) or any(
                map(home.is_relative_to, self._folders)
            )

        images = self.store.images() if self._folders or self._lists - {ROWS} else ()
        gone = (i for i in images if i.facts.path and is_gone(i, self._root) and covered(i))
        return tuple(sorted(image.id for image in gone))

    def _prune(self, missing: Sequence[str]) -> int:
        if missing and self._empty:
            cause = "no image is here, so nothing was pruned. Is the drive mounted?"
            self._problems += [Problem(str(folder), cause) for folder in self._empty]
            return 0
        for ids in batches(missing, IMAGES_PER_COMMIT):
            self.writer.put(plan.with_inherited_verdicts(self.store, ids), removed=ids)
        return len(missing)

    def _fail(self, entry: Entry, error: InputError) -> None:
        entry.failed = True
        self._problems.append(entry.item.problem(error))


def _distinct_batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """An image that two sources name waits for the next commit, where it finds itself stored."""
    for batch in batches(entries, IMAGES_PER_COMMIT):
        rounds: list[list[Entry]] = [[] for _ in batch]
        turns: Counter[str] = Counter()
        for entry in batch:
            rounds[turns[entry.id]].append(entry)
            turns[entry.id] += 1
        yield from filter(None, rounds)


def region_records(image: str, regions: Sequence[Region], dtype: str) -> Iterator[RegionRecord]:
    for number, region in enumerate(regions):
        vector = None if region.vector is None else region.vector.astype(dtype).tobytes()
        yield RegionRecord(image, number, region.modality, vector, region.box, region.blob)
