"""The slow half of adding a batch: hashing, decoding and extracting. No lock is held."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from gcapdb.adding.entries import Entry, file_facts, hashed, read_attributes, sketched
from gcapdb.adding.scan import Scan
from gcapdb.decisions.pairs import Pairing, is_one_shot
from gcapdb.errors import InputError, closest, require_one_of
from gcapdb.features.extraction import Extracted, Extraction, attempt, extract_items, on_all_cores
from gcapdb.media.draw import keep_small
from gcapdb.store.protocol import FileFacts


class Examiner:
    def __init__(self, scan: Scan, pairing: Pairing, extraction: Extraction, reread: bool) -> None:
        self._scan, self._session, self._store = scan, scan.session, scan.session.store
        self._pairing, self._extraction, self._reread = pairing, extraction, reread
        # Kept until they are stored, since another client's write may call for a second look.
        self.extracted: dict[tuple[str, str | None, int], Extracted | InputError] = {}

    def examined(self, entries: Iterable[Entry]) -> list[Entry]:
        """New entries with their records and facts, less those that fail."""
        entries = [self._scan.renewed(entry) for entry in entries]
        stored = {image.id: image for image in self._store.images([e.id for e in entries])}
        for entry in entries:
            entry.stored = stored.get(entry.id)
            entry.reread = self._reread and bool(entry.item.path)
        self._set_facts(entries, map(partial(attempt, self._glance), entries))
        # Only the files whose size or time has changed are hashed.
        unsure = [entry for entry in entries if not entry.failed and entry.facts.digest is None]
        self._set_facts(unsure, list(on_all_cores(hashed, unsure)))
        for entry in (entries := [entry for entry in entries if not entry.failed]):
            read_attributes(entry)
        return entries

    def read_pixels(self, entries: list[Entry], advance: Callable[[int], None]) -> None:
        """Extracts those that need it, but only one file of a RAW+JPEG pair."""
        due = {entry.id: entry for entry in entries if entry.needs_extraction}
        partners = {id_: self._partner(entry, due) for id_, entry in due.items()}
        self._extract([entry for id_, entry in due.items() if not partners[id_]], advance)
        self._sketch([entry for id_, entry in due.items() if partners[id_]])
        for id_, partner in partners.items():
            if partner and not partner.failed and is_one_shot(due[id_].facts, partner.facts):
                due[id_].regions = partner.regions
        unpaired = [entry for entry in due.values() if entry.regions is None and not entry.failed]
        self._extract(unpaired, advance)
        advance(len(entries) - len(unpaired) - list(partners.values()).count(None))
        # Records of format 1 have no sketch yet.
        self._sketch([e for e in entries if e.item.path and not (e.failed or e.facts.sketch)])

    def _glance(self, entry: Entry) -> FileFacts:
        # The scan may have come before a `write-xmp`. Keywords that are read again are newer than
        # the record, and the commit checks that the record is unchanged.
        if entry.stored and entry.stored.keywords.places and entry.has_new_keywords:
            entry.item = self._scan.with_fresh_keywords(entry.item)
        entry.facts = file_facts(entry)
        # A row with no id is named after its list, and two lists may have the same name.
        nameless = entry.item.path is None and entry.id.startswith(f"{Path(entry.source).name}:")
        listed = entry.stored.listed if entry.stored else {}
        if nameless and listed and entry.source not in listed and entry.has_new_content:
            raise InputError(f"{entry.id!r} came from another list of this name; rename one")
        return entry.facts

    def _set_facts(self, entries: list[Entry], found: Iterable[FileFacts | InputError]) -> None:
        for entry, facts in zip(entries, found):
            if isinstance(facts, InputError):
                self._fail(entry, facts)
            else:
                entry.facts = facts

    def _partner(self, entry: Entry, due: Mapping[str, Entry]) -> Entry | None:
        """The file whose regions may do for this one."""
        path, known = entry.item.path, bool(entry.stored)
        if not (id_ := path and self._pairing.lender(entry.id, path, stored=known, due=due)):
            return None
        if id_ in due:
            return due[id_] if due[id_].item.path else None
        for image in list(self._store.images([id_])):
            if image.facts.digest and image.facts.mtime is not None:
                stored = self._session.regions(id_)
                regions = [region for region in stored if region.modality not in image.given]
                return Entry(entry.item, entry.source, id_, image, image.facts, regions)
        return None

    def _sketch(self, entries: list[Entry]) -> None:
        for entry, facts in zip(entries, list(on_all_cores(sketched, entries))):
            unsketched = replace(entry.facts, sketch=None)
            entry.facts = facts if isinstance(facts, FileFacts) else unsketched

    def _extract(self, entries: list[Entry], advance: Callable[[int], None]) -> None:
        keyed = {(entry.id, entry.facts.digest, entry.epoch): entry for entry in entries}
        due = {key: entry.item for key, entry in keyed.items() if key not in self.extracted}
        items, settings = list(due.values()), self._session.settings
        results, settings = extract_items(items, self._extraction, settings, advance, adding=True)
        overrides = self._session.overrides
        for name in overrides.unknown_modalities(settings):
            if closest(name, settings.lengths.keys() - set(overrides.modalities or ())):
                require_one_of(name, settings.lengths, "modality")
        self._session.settings = settings
        self.extracted |= zip(due, results)
        for key, entry in keyed.items():
            if isinstance(found := self.extracted[key], InputError):
                self._fail(entry, found)
            else:
                entry.regions = found.regions
                if entry.item.path:
                    entry.facts = replace(
                        entry.facts, width=found.width, height=found.height, sketch=found.sketch
                    )
                    keep_small((entry.facts.fingerprint, entry.facts.turn), found.small)

    def _fail(self, entry: Entry, error: InputError) -> None:
        entry.failed = True
        self._scan.problems.append(entry.item.problem(error))
