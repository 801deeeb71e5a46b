"""Adding sources, which for images that are already stored means following their changes."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.intake.extraction import Extracted, Extraction, on_all_cores
from gcapdb.intake.paths import absolute, image_id, locate
from gcapdb.intake.reading import Row, read_items
from gcapdb.intake.vectors import conformed, with_lengths
from gcapdb.intake.verdicts import KEYWORDS, synced
from gcapdb.items import Item, Problem, Region
from gcapdb.sources import ReadOptions, is_list
from gcapdb.state.writer import IMAGES_PER_COMMIT, Writer
from gcapdb.store.records import FileFacts, ImageRecord, RegionRecord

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


@dataclass
class _Entry:
    """An item on its way into the store."""

    item: Item
    source: str
    id: str
    stored: ImageRecord | None = None  # under this id, or under the one that it moved from
    facts: FileFacts = field(default_factory=FileFacts)
    regions: Sequence[Region] | None = None  # None while the stored ones will do
    failed: bool = False

    @property
    def is_fresh(self) -> bool:
        return self.stored is None or self.stored.facts.digest != self.facts.digest


class Sync:
    def __init__(self, writer: Writer, extraction: Extraction, options: ReadOptions) -> None:
        self.writer = writer
        self.store = writer.store
        self.extraction = extraction
        self.options = options
        self._counts: Counter[str] = Counter()
        self._problems: list[Problem] = []
        self._folders: list[Path] = []
        self._lists: set[str] = set()

    def run(self, sources: Iterable[Path | Iterable[Row]], prune: bool) -> Added:
        with self.writer.progress.stage("Adding images") as advance:
            for batch in _distinct_batches(self._entries(sources)):
                self._add(batch, advance)
        missing = self._missing()
        if prune:
            self.writer.remove(missing)
        removed = len(missing) if prune else 0
        problems = tuple(self._problems)
        return Added(**self._counts, removed=removed, missing=missing, problems=problems)

    @property
    def _root(self) -> str | None:
        return self.writer.settings.root

    def _entries(self, sources: Iterable[Path | Iterable[Row]]) -> Iterator[_Entry]:
        for source in sources:
            try:
                yield from self._entries_of(source)
            except InputError as error:
                self._problems.append(Problem.of(error))

    def _entries_of(self, source: Path | Iterable[Row]) -> Iterator[_Entry]:
        name = ROWS
        if isinstance(source, Path):
            path = absolute(source)
            if self._root is None and path.exists():
                root = path if path.is_dir() else path.parent
                self.writer.settings = replace(self.writer.settings, root=str(root))
            name = image_id(path, self._root) if is_list(path) else KEYWORDS
        for item in read_items(source, self.options):
            if isinstance(item, Problem):
                self._problems.append(item)
            else:
                yield _Entry(item, name, item.id or image_id(absolute(item.path or ""), self._root))
        if name != KEYWORDS:
            self._lists.add(name)
        elif path.is_dir():
            self._folders.append(path)

    def _add(self, entries: list[_Entry], advance: Callable[[int], None]) -> None:
        stored = {image.id: image for image in self.store.images([e.id for e in entries])}
        for entry in entries:
            entry.stored = stored.get(entry.id)
        self._examine(entries)
        self._follow_moves([e for e in entries if not e.failed and not e.stored and e.item.path])
        fresh = [entry for entry in entries if not entry.failed and entry.is_fresh]
        advance(len(entries) - len(fresh))
        self._extract(fresh, advance)
        self._conform([entry for entry in fresh if not entry.failed])
        self._put([entry for entry in entries if not entry.failed])

    def _examine(self, entries: list[_Entry]) -> None:
        """Sets the facts, hashing only the files whose size or time has changed."""
        for entry in entries:
            try:
                entry.facts = _cheap_facts(entry)
            except OSError as error:
                self._fail(entry, InputError(f"cannot be read ({error.strerror})"))
        unsure = [entry for entry in entries if not entry.failed and entry.facts.digest is None]
        digests = list(on_all_cores(_file_digest, [Path(e.facts.path or "") for e in unsure]))
        for entry, digest in zip(unsure, digests):
            if isinstance(digest, InputError):
                self._fail(entry, digest)
            else:
                entry.facts = replace(entry.facts, digest=digest)

    def _follow_moves(self, arrivals: list[_Entry]) -> None:
        if not arrivals:
            return
        twins = self.store.ids_with([entry.facts.digest or "" for entry in arrivals])
        for image in sorted(self.store.images(twins), key=lambda image: image.id):
            home = locate(image, self._root)
            if home is None or image_id(home, self._root) != image.id:
                heirs = [
                    e for e in arrivals if not e.stored and e.facts.digest == image.facts.digest
                ]
                heirs = [entry for entry in heirs if home in (None, entry.item.path)]
                if heirs:
                    heirs[0].stored = image
                    old = image.facts
                    heirs[0].facts = replace(heirs[0].facts, width=old.width, height=old.height)

    def _extract(self, entries: list[_Entry], advance: Callable[[int], None]) -> None:
        for entry in entries:
            entry.regions = entry.item.regions
        files = [entry for entry in entries if entry.regions is None]
        advance(len(entries) - len(files))
        if not files:
            return
        settings = self.writer.settings
        _, features = self.extraction.load(settings.features)
        # Half precision is finer than the model's own rounding, and halves the store.
        dtype = "<f2" if features.precision and not settings.lengths else settings.dtype
        self.writer.settings = replace(settings, features=features, dtype=dtype)
        results = self.extraction.run([Path(e.facts.path or "") for e in files], features)
        for result, entry in zip(results, files):
            if isinstance(result, Extracted):
                entry.regions = result.regions
                entry.facts = replace(entry.facts, width=result.width, height=result.height)
            else:
                self._fail(entry, result)
            advance(1)

    def _conform(self, entries: list[_Entry]) -> None:
        self.writer.settings = with_lengths(
            self.writer.settings, [e.regions or () for e in entries]
        )
        for entry in entries:
            try:
                entry.regions = conformed(entry.regions or (), self.writer.settings)
            except InputError as error:
                self._fail(entry, error)

    def _put(self, entries: list[_Entry]) -> None:
        images, removed = [], []
        regions: list[RegionRecord] = []
        for entry in entries:
            old = entry.stored
            image = replace(old or ImageRecord(entry.id), id=entry.id, facts=entry.facts)
            image = synced(image, entry.source, entry.item.tags)
            outcome = "added" if not old else "moved" if old.id != entry.id else "updated"
            self._counts["unchanged" if image == old else outcome] += 1
            if image == old:
                continue
            images.append(image)
            if entry.regions is not None:
                regions += _records(entry.id, entry.regions)
            elif old and outcome == "moved":
                regions += [replace(r, image=entry.id) for r in self.store.regions([old.id])]
            if old and (entry.regions is not None or outcome == "moved"):
                removed.append(old.id)
        self.writer.put(images, regions, removed)

    def _missing(self) -> tuple[str, ...]:
        def covered(image: ImageRecord) -> bool:
            home = Path(self._root or "", image.id)
            return bool(self._lists & image.listed.keys()) or any(
                map(home.is_relative_to, self._folders)
            )

        images = self.store.images() if self._folders or self._lists - {ROWS} else ()
        gone = (i for i in images if i.facts.path and not locate(i, self._root) and covered(i))
        return tuple(sorted(image.id for image in gone))

    def _fail(self, entry: _Entry, error: InputError) -> None:
        entry.failed = True
        self._problems.append(entry.item.problem(error))


def _distinct_batches(entries: Iterable[_Entry]) -> Iterator[list[_Entry]]:
    """An image that two sources name waits for the next commit, where it finds itself stored."""
    for batch in batches(entries, IMAGES_PER_COMMIT):
        rounds: list[list[_Entry]] = [[] for _ in batch]
        turns: Counter[str] = Counter()
        for entry in batch:
            rounds[turns[entry.id]].append(entry)
            turns[entry.id] += 1
        yield from filter(None, rounds)


def _cheap_facts(entry: _Entry) -> FileFacts:
    """The digest is None if the file has to be read for it."""
    if entry.item.path is None:
        digest = hashlib.sha256()
        for region in entry.item.regions or ():
            vector = b"" if region.vector is None else region.vector.tobytes()
            digest.update(
                repr((region.modality, region.blob, region.box, len(vector))).encode() + vector
            )
        return FileFacts(digest=digest.hexdigest())
    status, old = entry.item.path.stat(), entry.stored.facts if entry.stored else FileFacts()
    same = (status.st_size, status.st_mtime_ns) == (old.bytes, old.mtime)
    known = old.digest if same else None
    return FileFacts(
        str(entry.item.path), old.width, old.height, status.st_size, status.st_mtime_ns, known
    )


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error


def _records(image: str, regions: Sequence[Region]) -> list[RegionRecord]:
    return [
        RegionRecord(
            image, n, r.modality, None if r.vector is None else r.vector.tobytes(), r.box, r.blob
        )
        for n, r in enumerate(regions)
    ]
