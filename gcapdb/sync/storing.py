"""The quick half of adding a batch: merging it with the stored records, under the write lock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gcapdb.images import Region
from gcapdb.replica.writer import Writer
from gcapdb.store.protocol import Header, ImageRecord, RegionRecord
from gcapdb.sync import identity, plan
from gcapdb.sync.copies import Copies
from gcapdb.sync.inheritance import (
    Inheritance,
    is_worth_keeping,
    with_all_written,
    without_predecessors_tags,
)
from gcapdb.sync.merge import merge, merged_item
from gcapdb.sync.pairs import Pairing
from gcapdb.sync.plan import Entry
from gcapdb.sync.session import Session
from gcapdb.sync.spellings import Respeller
from gcapdb.sync.verdicts import undecided
from gcapdb.vocabulary import Lexicon


class Storer:
    def __init__(
        self, session: Session, copies: Copies, pairing: Pairing, ignore: Sequence[str]
    ) -> None:
        self._session, self._copies, self._pairing = session, copies, pairing
        self._store, self._ignore = session.store, ignore
        self._respelt = Respeller(session)
        self._written: dict[str, list[str]] = {}  # by a picture's key, during one commit
        self.counts: Counter[str] = Counter()
        self.added: set[str] = set()  # the ids of new files
        self.replaced: list[str] = []  # the ids that other pictures have taken

    def store(self, entries: list[Entry], examined_at: Header | None) -> bool:
        """False, with nothing stored, if another client's write calls for a new look at them."""
        self._respelt.see(entry.stored for entry in entries if entry.stored)
        if self._are_unchanged(entries):
            self.counts["unchanged"] += len(entries)
        else:
            with self._session.writing() as writer:
                if writer.header != examined_at and not self._refresh(entries):
                    return False
                self._copies.catch_up(writer.header)
                self._put(writer, entries)
        for entry in entries:
            if entry.item.path:
                self._pairing.see(entry.id, entry.item.path, arrived=entry.has_arrived)
        return True

    def _are_unchanged(self, entries: list[Entry]) -> bool:
        if any(e.has_new_pixels or e.has_moved or e.has_new_keywords for e in entries):
            return False
        lexicon = self._session.lexicon()
        for entry in entries:
            old = entry.stored and self._respelt(entry.stored)
            if not old or self._regions(entry) is not None:
                return False
            if self._record(entry, old, lexicon) != old:
                return False
        return True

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
        inheritance = Inheritance(self._store, lexicon, self._copies, arriving)
        self._copies.load(entry.facts for entry in new)
        self._written = {}
        followed = {entry.stored.id for entry in entries if entry.stored}
        refilled = {entry.id for entry in new}
        removed: set[str] = set()
        successors: dict[str, str] = {}
        added: list[Entry] = []
        regions: list[RegionRecord] = []
        for entry in entries:
            old, displaced = entry.stored and self._respelt(entry.stored), entry.displaced
            start = old or ImageRecord(entry.id)
            if displaced and displaced.id in followed:
                entry.displaced = with_all_written(displaced)
            if entry in new:
                start = self._with_history(entry, start, inheritance)
            image, new_regions = self._record(entry, start, lexicon), self._regions(entry)
            outcome = plan.outcome(old or displaced, image)
            if outcome == "unchanged" and new_regions is not None:
                outcome = "updated"
            self.counts[outcome] += 1
            if outcome == "added":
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
                inheritance.vacate(with_all_written(old), writer.settings.root)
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

    def _record(self, entry: Entry, start: ImageRecord, lexicon: Lexicon) -> ImageRecord:
        if entry.item.path and entry.item.places:
            moved = entry.has_arrived and bool(start.seen)
            merged = merge(start, entry.item.path, entry.item.places, lexicon, moved=moved)
            self._pairing.note_rejections(start, replace(merged, id=entry.id))
            entry = replace(entry, item=merged_item(entry.item, merged, self._ignore))
            start = merged
        if entry.adds_modalities:
            given = {*start.given, *(region.modality for region in entry.regions or ())}
            start = replace(start, given=tuple(sorted(given)))
        return entry.record(start, lexicon)

    def _may_return(self, entry: Entry, old: ImageRecord) -> bool:
        """Whether the old file may come back: it was retouched, or its whole folder is gone."""
        if entry.has_moved:
            return not (entry.is_same_file(old) or Path(old.facts.path or "").parent.exists())
        return bool(old.facts.path and entry.has_new_pixels)

    def _with_history(
        self, entry: Entry, image: ImageRecord, inheritance: Inheritance
    ) -> ImageRecord:
        """The record that a picture starts from in a file where it is new."""
        if not entry.has_moved:
            returned, keys = inheritance.returned(entry.facts), identity.keys(entry.facts)
            if entry.stored is None and returned:
                image = replace(undecided(returned[0]), given=())
            if entry.stored is None and entry.item.places:
                # The copy may have come with a sidecar that gcapdb wrote for the original.
                written = [name for key in keys for name in self._written_for(key)]
                image = replace(image, written=tuple(dict.fromkeys([*image.written, *written])))
            if returned or self._copies.any_offline(entry.facts):
                copies = [copy for key in keys for copy in self._copies.distinct(key)]
                image = inheritance.merged(inheritance.merged(image, copies), returned)
        if entry.has_arrived:
            predecessor = inheritance.predecessor(entry.id) or entry.displaced
            if predecessor:
                image = without_predecessors_tags(predecessor, image, entry.item)
        return image

    def _written_for(self, key: str) -> list[str]:
        """The keywords that gcapdb has written for the copies of a picture, or may have."""
        if key not in self._written:
            copies = self._copies.distinct(key)
            written = [name for each in copies for name in each.written]
            typed = [t for each in copies for t in each.tags if each.verdicts[t] != "file"]
            self._written[key] = list(dict.fromkeys(written + typed))
        return self._written[key]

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


def _file_state(image: ImageRecord | None) -> tuple[object, ...] | None:
    """What an entry's facts, keywords and regions were compared with. No decision changes it."""
    return (image.facts, image.seen, image.given, image.stamp) if image else None


def region_records(image: str, regions: Sequence[Region], dtype: str) -> Iterator[RegionRecord]:
    for number, region in enumerate(regions):
        vector = None if region.vector is None else region.vector.astype(dtype).tobytes()
        yield RegionRecord(image, number, region.modality, vector, region.box, region.blob)
