"""Adding and removing images. For those that are stored, adding means following their changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError, closest, require_one_of
from gcapdb.features.dask import Cluster
from gcapdb.features.extraction import Extraction, extract_items, on_all_cores
from gcapdb.files import absolute, image_id, printable
from gcapdb.images import Item, Problem, Region
from gcapdb.media import is_raw_name
from gcapdb.media.capture import iso_time
from gcapdb.progress import counted, log
from gcapdb.replica.lookup import Name, not_stored, regions_of, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import relink
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Writer, writing
from gcapdb.settings import Overrides
from gcapdb.sources import ReadOptions, Row, Source, flattened, is_list, read_items
from gcapdb.sources.ignoring import IgnoreCheck
from gcapdb.store.protocol import ImageRecord, RegionRecord
from gcapdb.sync import identity, plan
from gcapdb.sync.handover import Handover, beside_sidecar_of, is_worth_keeping, moved_on
from gcapdb.sync.merge import merge, merged_item
from gcapdb.sync.pairs import Pairing, is_one_shot
from gcapdb.sync.plan import Entry, file_facts
from gcapdb.sync.spellings import Respeller
from gcapdb.sync.verdicts import KEYWORDS, undecided
from gcapdb.vocabulary import Lexicon, shown

ROWS = "<rows>"  # the source of tags that a program passes in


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
    with writing(replica, overrides.for_new()) as writer:
        writer.settings = overrides.for_existing(writer.settings)
        if root is not None:
            identity.check_new_root(replica.store, root)
            writer.settings = replace(writer.settings, root=str(root))
        added = _Sync(writer, extraction, options, overrides, reread).run(flattened(sources), prune)
    relink(replica)
    return added


def remove(replica: Replica, images: Sequence[Name]) -> None:
    """Removes those that are stored, so that a second run finishes an interrupted first."""
    with writing(replica) as writer:
        ids, resumed = stored_ids(replica, images), writer.header.pending
        for batch in batches(filter(None, ids), IMAGES_PER_COMMIT):
            writer.put(removed=batch)
    relink(replica)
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
        reread: bool,
    ) -> None:
        self.writer = writer
        self.store = writer.store
        self.extraction = extraction
        self.overrides = overrides
        self.reread = reread
        if options.ignore:
            writer.settings = replace(writer.settings, ignore=list(filter(None, options.ignore)))
        self.options = replace(options, ignore=tuple(writer.settings.ignore))
        self._ignore_check = IgnoreCheck(options.ignore)
        self._respelt = Respeller(writer)
        self._pairing = Pairing()
        self._replaced: list[str] = []
        self._added: set[str] = set()
        self._unused_facets = set(options.facets or ())
        self._odd_times: list[Item] = []
        self._counts: Counter[str] = Counter()
        self._passed: Counter[str] = Counter()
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
            moved = plan.follow_swaps(self.store, self._places, waiting)
            self._read_pixels(moved, advance)
            self._put(moved)
            for batch in _distinct_batches(e for e in waiting if not e.has_moved):
                self._add(batch, advance, defer=False)
        self._warn()
        self._pairing.link(self.writer)
        images = list(self.store.images()) if self._folders or self._lists - {ROWS} else []
        self._retire(self._doubles(images))
        missing = self._missing(images)
        for id_ in self._follow_by_vectors(images, missing):
            del missing[id_]
        removed = self._prune(missing) if prune else []
        ids, problems = tuple(sorted(removed or missing)), tuple(self._problems)
        return Added(
            **self._counts,
            removed=len(removed),
            missing=ids,
            problems=problems,
            passed_over=dict(self._passed.most_common()),
        )

    def _warn(self) -> None:
        for name in self.overrides.unknown_modalities(self.writer.settings):
            log.warning(f"No image has the modality {name!r} yet. Its settings are kept.")
        self._ignore_check.warn()
        if self._replaced:
            log.warning(
                f"Another picture has taken the name of {counted(len(self._replaced))}, such as "
                f"{self._replaced[0]!r}. The old one's decisions are kept for its return."
            )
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

    @property
    def _places(self) -> plan.Places:
        return plan.Places(self._root, self._folders)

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
            if path.is_dir():
                self._folders.append(path)
        columns = self.writer.settings.facet_columns
        options = self.options._with_earlier(columns.get(name, {}))
        for item in read_items(source, options, self._passed):
            if isinstance(item, Problem):
                self._problems.append(item)
            elif (id_ := item.id or image_id(absolute(item.path or ""), self._root)) in seen:
                self._problems.append(
                    Problem(item.place, f"{id_!r} was given earlier in this source")
                )
            else:
                seen.add(id_)
                yield Entry(self._noted(item), name, id_, reread=self.reread and bool(item.path))
        if options.facets and name not in (KEYWORDS, ROWS):
            # Or the next sync could take those columns for tags.
            columns = {**columns, name: options.facets}
            self.writer.settings = replace(self.writer.settings, facet_columns=columns)
        if name != KEYWORDS:
            self._lists.add(name)
        elif path.is_dir() and not seen:
            self._empty.append(path)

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
        """The first source's folder is the root, until a later source shows where it has moved."""
        if source.exists() and not (self._root and Path(self._root).exists()):
            folder = source if source.is_dir() else source.parent
            if root := identity.moved_root(self.store, folder) if self._root else folder:
                self.writer.settings = replace(self.writer.settings, root=str(root))

    def _add(
        self, entries: list[Entry], advance: Callable[[int], None], defer: bool
    ) -> list[Entry]:
        """If `defer`, returns the files that may have swapped names, in place of adding them."""
        stored = {image.id: image for image in self.store.images([e.id for e in entries])}
        for entry in entries:
            entry.stored = stored.get(entry.id)
        self._examine(entries)
        files = [e for e in entries if defer and not e.failed and e.item.path and e.has_new_pixels]
        waiting = [entry for entry in files if entry.stored]
        waiting += plan.follow_moves(self.store, self._places, [e for e in files if not e.stored])
        entries = [entry for entry in entries if entry not in waiting]
        self._read_pixels(entries, advance)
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
        for entry, facts in zip(unsure, list(on_all_cores(plan.hashed, unsure))):
            if isinstance(facts, InputError):
                self._fail(entry, facts)
            else:
                entry.facts = facts
        plan.set_capture_times([entry for entry in entries if not entry.failed])

    def _read_pixels(self, entries: list[Entry], advance: Callable[[int], None]) -> None:
        """Extracts those that need it, but only one file of a RAW+JPEG pair."""
        due = {entry.id: entry for entry in entries if not entry.failed and entry.needs_extraction}
        partners = {id_: self._partner(entry, due) for id_, entry in due.items()}
        self._extract([entry for id_, entry in due.items() if not partners[id_]], advance)
        self._sketch([entry for id_, entry in due.items() if partners[id_]])
        for id_, partner in partners.items():
            if partner and not partner.failed and is_one_shot(due[id_].facts, partner.facts):
                due[id_].regions = partner.regions
        unpaired = [entry for entry in due.values() if entry.regions is None and not entry.failed]
        self._extract(unpaired, advance)
        advance(len(entries) - len(unpaired) - list(partners.values()).count(None))
        # Records of format 1.
        self._sketch([e for e in entries if e.item.path and not (e.failed or e.facts.sketch)])

    def _partner(self, entry: Entry, due: Mapping[str, Entry]) -> Entry | None:
        """The file whose regions may do for this one. A stored JPEG that changed needs its own."""
        raw, path = is_raw_name(entry.id), entry.item.path
        siblings = self._pairing.siblings(entry.id, path) if path else []
        if not siblings or (entry.stored and not raw):
            return None
        if (id_ := siblings[0]) in due:
            return due[id_] if raw and due[id_].item.path else None
        for image in self.store.images([id_]):
            if image.facts.digest and image.facts.mtime is not None:
                regions = [r for r in self._stored_regions(id_) if r.modality not in image.given]
                return Entry(entry.item, entry.source, id_, image, image.facts, regions)
        return None

    def _sketch(self, entries: list[Entry]) -> None:
        for entry, facts in zip(entries, list(on_all_cores(plan.sketched, entries))):
            entry.facts = (
                replace(entry.facts, sketch=None) if isinstance(facts, Exception) else facts
            )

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
            if isinstance(result, InputError):
                self._fail(entry, result)
                continue
            entry.regions = result.regions
            if entry.item.path:
                entry.facts = replace(
                    entry.facts, width=result.width, height=result.height, sketch=result.sketch
                )

    def _stored_regions(self, id_: str) -> list[Region]:
        return regions_of(self.store.regions([id_]), self.writer.settings.dtype)

    def _is_replaced(self, entry: Entry) -> bool:
        """Whether another photo has taken a stored one's name."""
        old, new = entry.stored and entry.stored.facts, entry.facts
        if not (old and old.path and old.digest and entry.has_new_pixels):
            return False
        if entry.item.taken:  # a row's time goes with the name, whatever the picture
            new = replace(new, taken=None)
        if old.sketch or (old.taken and new.taken):
            return not identity.is_retouched(old, new)
        return not identity.have_close_vectors(self._stored_regions(entry.id), entry.regions or ())

    def _put(self, entries: list[Entry]) -> None:
        for entry in filter(self._is_replaced, entries):
            entry.displaced, entry.stored = entry.stored, None
        lexicon, images, leaving = self.writer.lexicon(), [], list[ImageRecord]()
        new = [e for e in entries if e.item.path and (e.has_arrived or e.has_new_pixels)]
        handover = Handover(self.store, lexicon, [ImageRecord(e.id, e.facts) for e in new])
        copies = identity.Copies(self.store, (entry.facts for entry in new))
        followed = {entry.stored.id for entry in entries if entry.stored}
        refilled = {entry.id for entry in new}
        removed: set[str] = set()
        regions: list[RegionRecord] = []
        for entry in entries:
            old, displaced = entry.stored and self._respelt(entry.stored), entry.displaced
            start = old or ImageRecord(entry.id)
            if displaced and displaced.id in followed:
                entry.displaced = moved_on(displaced)
            if entry in new:
                start = self._with_history(entry, start, handover, copies.of(entry.facts))
            image, its = self._record(entry, start, lexicon), self._regions(entry)
            outcome = plan.outcome(old or displaced, image)
            self._counts["updated" if outcome == "unchanged" and its is not None else outcome] += 1
            if outcome == "added":
                self._added.add(image.id)
            if image != old or its is not None:
                images.append(image)
            if its is not None:
                regions += its
                removed.update(each.id for each in (old, displaced) if each)
            if displaced and displaced.id not in followed and is_worth_keeping(displaced):
                leaving.append(displaced)
                self._replaced.append(entry.id)
            if old and self._may_return(entry, old):
                leaving.append(replace(old, serial=None))
            if old and entry.has_moved and old.id not in refilled:
                handover.vacate(moved_on(old), self._root)
        images = handover.retire(leaving, images, removed)
        tags = dict.fromkeys(tag for image in images for tag in image.tags)
        people = [name for entry in entries for name in entry.item.people]
        terms = lexicon.newly_muted(tags, people)
        self.writer.put(images, regions, sorted(removed), terms=terms, archive=handover.archive)

    def _record(self, entry: Entry, start: ImageRecord, lexicon: Lexicon) -> ImageRecord:
        if entry.item.path and entry.item.places:
            moved = entry.has_arrived and bool(start.seen)
            merged = merge(start, entry.item.path, entry.item.places, lexicon, moved=moved)
            self._pairing.note_rejections(start, merged)
            start, entry.item = merged, merged_item(entry.item, merged, self.options.ignore)
        if entry.item.path:
            self._pairing.see(entry.id, entry.item.path, arrived=entry.has_arrived)
        if entry.adds_modalities:
            given = {*start.given, *(region.modality for region in entry.regions or ())}
            start = replace(start, given=tuple(sorted(given)))
        return entry.record(start, lexicon)

    def _may_return(self, entry: Entry, old: ImageRecord) -> bool:
        """Whether the record passes to another version, or to a copy from a folder now lost."""
        if entry.has_moved:
            return not (entry.is_same_file(old) or Path(old.facts.path or "").parent.exists())
        return bool(old.facts.path and entry.has_new_pixels)

    def _with_history(
        self, entry: Entry, image: ImageRecord, handover: Handover, copies: list[ImageRecord]
    ) -> ImageRecord:
        """The record that a picture starts from in a file where it is new."""
        if not entry.has_moved:
            returned = handover.returned(entry.facts)
            if entry.stored is None and returned:
                image = replace(undecided(returned[0]), given=())
            if entry.stored is None and entry.item.places:
                # The copy may have come with a sidecar that gcapdb wrote for the original.
                written = [name for each in (image, *copies) for name in each.written]
                typed = [t for each in copies for t in each.tags if each.verdicts[t] != "file"]
                image = replace(image, written=tuple(dict.fromkeys(written + typed)))
            if returned or any(map(self._places.is_offline, copies)):
                image = handover.merged(handover.merged(image, copies), returned)
        if entry.has_arrived and (predecessor := handover.predecessor(entry.id) or entry.displaced):
            image = beside_sidecar_of(predecessor, image, entry.item)
        return image

    def _regions(self, entry: Entry) -> list[RegionRecord] | None:
        """All that the image is to have, or None if the stored ones stay as they are."""
        old, regions = entry.stored, list(entry.regions or ())
        if entry.regions is None and not entry.has_moved:
            return None
        if old and (entry.regions is None or entry.adds_modalities or old.given):
            stored, fresh = self._stored_regions(old.id), {region.modality for region in regions}
            kept = [region for region in stored if region.modality not in fresh]
            if entry.adds_modalities:
                regions = kept + regions
                if self._by_modality(regions) == self._by_modality(stored):
                    return None
            else:
                regions += [r for r in kept if entry.regions is None or r.modality in old.given]
        return list(region_records(entry.id, regions, self.writer.settings.dtype))

    def _by_modality(self, regions: list[Region]) -> list[RegionRecord]:
        ordered = sorted(regions, key=lambda region: region.modality)
        return list(region_records("", ordered, self.writer.settings.dtype))

    def _missing(self, images: Iterable[ImageRecord]) -> dict[str, Path | None]:
        """The images of these sources whose files are gone, and where a drive may be missing."""
        missing = {}
        for image in images:
            home = Path(self._root or "", image.id)
            covered = self._lists & image.listed.keys() or any(
                map(home.is_relative_to, self._folders)
            )
            if image.facts.path and covered and identity.is_gone(image, self._root):
                empty = next(filter(home.is_relative_to, self._empty), None)
                missing[image.id] = empty or identity.offline_at(home, self._folders)
        return missing

    def _follow_by_vectors(
        self, images: Sequence[ImageRecord], missing: Mapping[str, Path | None]
    ) -> list[str]:
        """Retires the records of format 1 whose pictures were just added under other names.

        They have no fingerprint, so after an edit of the metadata only their vectors tell.
        """
        gone = [i for i in images if i.id in missing and not (missing[i.id] or i.facts.fingerprint)]
        added = [image for image in images if image.id in self._added and image.facts.fingerprint]
        found = list(identity.with_equal_vectors(gone, added, self._stored_regions))
        for batch in batches(found, IMAGES_PER_COMMIT):
            self.writer.put(batch)
        self._retire(ids := [image.id for image in found])
        moved = len({image.facts.fingerprint for image in found})
        self._counts.update(moved=moved, added=-moved)
        return ids

    def _doubles(self, images: Sequence[ImageRecord]) -> list[str]:
        """Those added by their absolute path, which the root has since given a second record."""
        paths = {i.facts.path for i in images if not Path(i.id).is_absolute()}
        return [i.id for i in images if i.id == i.facts.path and i.id in paths]

    def _prune(self, missing: Mapping[str, Path | None]) -> list[str]:
        for place, count in Counter(filter(None, missing.values())).items():
            cause = (
                f"{counted(count)} from here stayed, since a drive may not be mounted. If they are "
                "gone for good, delete the empty folder or the link, or remove them by name."
            )
            self._problems.append(Problem(printable(place), cause))
        self._retire(gone := [id_ for id_, place in missing.items() if place is None])
        return gone

    def _retire(self, ids: Sequence[str]) -> None:
        for batch in batches(sorted(ids), IMAGES_PER_COMMIT):
            handover = Handover(self.store, self.writer.lexicon())
            leaving = sorted(self.store.images(batch), key=lambda image: image.id)
            for image in leaving:
                handover.vacate(image, self._root)
            heirs = handover.retire(leaving, [], batch)
            self.writer.put(heirs, removed=batch, archive=handover.archive)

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
