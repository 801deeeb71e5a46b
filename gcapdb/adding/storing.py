"""The quick half of adding a batch: merging it with the stored records, under the write lock."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gcapdb.adding.entries import Entry, outcome
from gcapdb.adding.inheritance import (
    Inheritance,
    beside,
    has_stayed,
    is_worth_keeping,
    left_behind,
    with_copied_sidecars,
)
from gcapdb.adding.scan import Scan
from gcapdb.decisions.history import undecided, with_attributes, with_list
from gcapdb.decisions.merge import merge
from gcapdb.decisions.pairs import Pairing
from gcapdb.errors import InputError
from gcapdb.files import image_id
from gcapdb.images import INSIDE, Places, Region, attributes_of
from gcapdb.media.keywords import held_in, read_places
from gcapdb.replica import identity
from gcapdb.replica.writer import Writer
from gcapdb.store.protocol import Header, ImageRecord, RegionRecord
from gcapdb.store.records import SIDECAR
from gcapdb.vocabulary import Lexicon


class Storer:
    def __init__(self, scan: Scan, pairing: Pairing) -> None:
        self._scan, self._session, self._store = scan, scan.session, scan.session.store
        self._pairing = pairing
        self.counts: Counter[str] = Counter()
        self.added: set[str] = set()  # the ids of new files
        self.replaced: list[str] = []  # the ids that other pictures have taken

    def store(self, entries: list[Entry], examined_at: Header | None) -> bool:
        """False, with nothing stored, if another client's write calls for a new look at them."""
        if self._are_unchanged(entries):
            self.counts["unchanged"] += len(entries)
        else:
            with self._session.writing() as writer:
                if writer.header != examined_at and not self._refresh(entries):
                    return False
                self._put(writer, entries)
        for entry in entries:
            if entry.item.path:
                self._pairing.see(entry.id, entry.item.path, arrived=entry.has_arrived)
        return True

    def _are_unchanged(self, entries: list[Entry]) -> bool:
        if any(e.has_new_pixels or e.has_moved or e.has_new_keywords for e in entries):
            return False
        lexicon = self._session.lexicon()
        return all(
            e.stored and self._regions(e) is None and self._record(e, e.stored, lexicon) == e.stored
            for e in entries
        )

    def _refresh(self, entries: list[Entry]) -> bool:
        """Gives them their records as they are now. False if more than tags has changed there."""
        if any(entry.epoch != self._session.epoch for entry in entries):
            return False
        then: dict[str, ImageRecord | None] = dict.fromkeys(entry.id for entry in entries)
        then |= {i.id: i for entry in entries for i in (entry.stored, entry.displaced) if i}
        now = {image.id: image for image in self._store.images(list(then))}
        if any(_file_state(image) != _file_state(now.get(id_)) for id_, image in then.items()):
            return False
        for entry in entries:
            entry.stored = entry.stored and now[entry.stored.id]
            entry.displaced = entry.displaced and now[entry.displaced.id]
        return True

    def _is_replaced(self, entry: Entry) -> bool:
        """Whether another photo has taken a stored one's name."""
        old, new = entry.stored and entry.stored.facts, entry.facts
        if not (old and old.path and old.digest and entry.has_new_pixels):
            return False
        if entry.item.taken:  # a row's time goes with the name, whatever the picture
            new = replace(new, taken=None)
        if old.sketch or (old.taken and new.taken):
            return not identity.is_retouched(old, new)
        return not identity.have_close_vectors(self._session.regions(entry.id), entry.regions or ())

    def _put(self, writer: Writer, entries: list[Entry]) -> None:
        for entry in filter(self._is_replaced, entries):
            entry.displaced, entry.stored = entry.stored, None
        lexicon, images, leaving = writer.lexicon(), [], list[ImageRecord]()
        new = {e for e in entries if e.item.path and (e.has_arrived or e.has_new_pixels)}
        arriving = [ImageRecord(entry.id, entry.facts) for entry in new]
        inheritance = Inheritance(self._store, lexicon, arriving)
        copies = self._copies(new)
        followed = {entry.stored.id for entry in entries if entry.stored}
        refilled = {entry.id for entry in new}
        removed: set[str] = set()
        successors: dict[str, str] = {}
        added: list[Entry] = []
        regions: list[RegionRecord] = []
        for entry in entries:
            old, displaced = entry.stored, entry.displaced
            if entry in new:
                left = displaced and left_behind(displaced, moved=displaced.id in followed)
                image = self._arrival(entry, left, copies, inheritance, lexicon)
            else:
                image = self._record(entry, old or ImageRecord(entry.id), lexicon)
            new_regions = self._regions(entry)
            result = outcome(old or displaced, image)
            if result == "unchanged" and new_regions is not None:
                result = "updated"
            self.counts[result] += 1
            if result == "added":
                added.append(entry)
            if image != old or new_regions is not None:
                images.append(image)
            if new_regions is not None:
                regions += new_regions
                removed.update(each.id for each in (old, displaced) if each)
                if old and (entry.has_moved or old.id not in successors):
                    successors[old.id] = entry.id
            if displaced and displaced.id not in followed and is_worth_keeping(displaced):
                leaving.append(displaced)
                self.replaced.append(entry.id)
            if old and self._may_return(entry, old):
                leaving.append(replace(old, serial=None))
            if old and entry.has_moved and old.id not in refilled:
                inheritance.vacate(left_behind(old, moved=True), writer.settings.root)
        images = inheritance.retire(leaving, images, removed)
        tags = dict.fromkeys(tag for image in images for tag in image.tags)
        people = [name for entry in entries for name in entry.item.people]
        terms = lexicon.newly_muted(tags, people)
        writer.put(
            images,
            regions,
            sorted(removed),
            successors=successors,
            terms=terms,
            archive=inheritance.archive,
        )
        self.added.update(entry.id for entry in added if entry.item.path)
        self._session.last_added = [entry.id for entry in added]

    def _record(self, entry: Entry, old: ImageRecord, lexicon: Lexicon) -> ImageRecord:
        """What to store in place of `old`."""
        item, pair = entry.item, None if entry.has_arrived else old.pair
        file, facts = entry.in_file, entry.facts
        in_file = file.with_shape(facts.width, facts.height) if file else None
        image = with_attributes(old, attributes_of(item), in_file)
        clock = file.taken if file else old.clock
        added = entry.stored.added if entry.stored else time.time()
        image = replace(image, id=entry.id, facts=facts, pair=pair, clock=clock, added=added)
        if item.path:
            home = image_id(item.path, self._session.settings.root) if item.id else entry.id
            image = replace(image, file=None if home == entry.id else home)
        if entry.adds_modalities:
            given = {*old.given, *(region.modality for region in entry.regions or ())}
            image = replace(image, given=tuple(sorted(given)))
        if item.path and item.places:
            ignore, moved = self._scan.options.ignore, entry.has_arrived
            return merge(image, item.path, item.places, lexicon, ignore, item.people, moved=moved)
        is_new = entry.stored is None
        return with_list(image, entry.source, item.tags, item.ignored, lexicon, is_new=is_new)

    def _may_return(self, entry: Entry, old: ImageRecord) -> bool:
        """Whether the old file may come back: it was retouched, or its whole folder is gone."""
        if entry.has_moved:
            same_file = (old.facts.inode, old.facts.mtime) == (entry.facts.inode, entry.facts.mtime)
            return not (same_file or Path(old.facts.path or "").parent.exists())
        return bool(old.facts.path and entry.has_new_pixels)

    def _copies(self, entries: set[Entry]) -> dict[str, tuple[list[ImageRecord], bool]]:
        """By a picture's key, its copies that differ in their tags, and whether any is offline."""
        found = {}
        for key, copies in identity.copies_of(self._store, (e.facts for e in entries)).items():
            distinct = {repr((i.verdicts, i.listed, i.facets, i.keywords)): i for i in copies}
            found[key] = [*distinct.values()], any(map(self._scan.locations.is_offline, copies))
        return found

    def _arrival(
        self,
        entry: Entry,
        left: ImageRecord | None,
        copies: Mapping[str, tuple[list[ImageRecord], bool]],
        inheritance: Inheritance,
        lexicon: Lexicon,
    ) -> ImageRecord:
        """The record of a picture in a file where it is new. `left` is the displaced sidecar's."""
        image, keys = entry.stored or ImageRecord(entry.id), identity.keys(entry.facts)
        others = [copy for key in keys for copy in copies[key][0]]
        if not entry.has_moved:
            returned = list(filter(None, map(inheritance.take, keys)))
            if entry.stored is None and returned:
                image = undecided(returned[0])
            if returned or any(copies[key][1] for key in keys):
                image = inheritance.merged(inheritance.merged(image, others), returned)
        if entry.has_arrived and (earlier := inheritance.take(SIDECAR + entry.id)):
            same = identity.same_picture(earlier.facts, entry.facts)
            if same or identity.is_retouched(earlier.facts, entry.facts):
                others.append(earlier)
            else:
                left = left_behind(earlier)
        if left and entry.item.path and has_stayed(left, places := _places(entry)):
            inside = {INSIDE: places.get(INSIDE) or {}}
            image = beside(left, merge(image, entry.item.path, inside, lexicon, (), moved=True))
        image = self._record(entry, image, lexicon)
        return image if entry.stored else with_copied_sidecars(image, others)

    def _regions(self, entry: Entry) -> list[RegionRecord] | None:
        """All that the image is to have, or None if the stored ones stay as they are."""
        old, regions = entry.stored, list(entry.regions or ())
        if entry.regions is None and not entry.has_moved:
            return None
        if old and (entry.regions is None or entry.adds_modalities or old.given):
            stored, fresh = self._session.regions(old.id), {region.modality for region in regions}
            kept = [region for region in stored if region.modality not in fresh]
            if entry.adds_modalities:
                regions = kept + regions
                if self._by_modality(regions) == self._by_modality(stored):
                    return None
            else:
                regions += [r for r in kept if entry.regions is None or r.modality in old.given]
        return list(region_records(entry.id, regions, self._session.settings.dtype))

    def _by_modality(self, regions: list[Region]) -> list[RegionRecord]:
        ordered = sorted(regions, key=lambda region: region.modality)
        return list(region_records("", ordered, self._session.settings.dtype))


def _places(entry: Entry) -> Places:
    """Those of a list's file too, whose keywords a later sync may read."""
    with suppress(InputError):
        return entry.item.places or held_in(read_places(Path(entry.facts.path or "")))
    return {}


def _file_state(image: ImageRecord | None) -> tuple[object, ...] | None:
    """What an entry's facts, keywords and regions were compared with. No decision changes it."""
    return (image.facts, image.keywords, image.given, image.stamp) if image else None


def region_records(image: str, regions: Sequence[Region], dtype: str) -> Iterator[RegionRecord]:
    for number, region in enumerate(regions):
        vector = None if region.vector is None else region.vector.astype(dtype).tobytes()
        yield RegionRecord(image, number, region.modality, vector, region.extent, region.blob)
