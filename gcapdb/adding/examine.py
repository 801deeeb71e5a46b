"""The slow half of adding a batch: hashing, decoding and extracting. No lock is held."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from gcapdb.adding.entries import Entry, file_facts, hashed, read_attributes, sketched
from gcapdb.adding.scan import Scan
from gcapdb.decisions.pairs import Pairing, is_one_shot
from gcapdb.errors import InputError, closest, require_one_of
from gcapdb.features.extraction import Extraction, extract_items, on_all_cores
from gcapdb.images import Problem
from gcapdb.media.draw import keep_small


class Examiner:
    def __init__(self, scan: Scan, pairing: Pairing, extraction: Extraction, reread: bool) -> None:
        self._scan, self._session, self._store = scan, scan.session, scan.session.store
        self._pairing, self._extraction, self._reread = pairing, extraction, reread

    def examined(self, entries: Iterable[Entry]) -> list[Entry]:
        """New entries with their records and facts, less those that fail."""
        entries = [self._scan.renewed(entry) for entry in entries]
        stored = {image.id: image for image in self._store.images([e.id for e in entries])}
        for entry in entries:
            entry.stored = stored.get(entry.id)
            entry.reread = self._reread and bool(entry.item.path)
            self._read_keywords(entry)
        self._set_facts([entry for entry in entries if not entry.failed])
        return [entry for entry in entries if not entry.failed]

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

    def _read_keywords(self, entry: Entry) -> None:
        """Reads them again if they seem changed: the scan may have come before a `write-xmp`.

        They are then newer than the record, and the commit checks that the record is unchanged.
        """
        if entry.stored and entry.stored.keywords.places and entry.has_new_keywords:
            item = self._scan.with_fresh_keywords(entry.item)
            if isinstance(item, Problem):
                entry.failed = True
                self._scan.problems.append(item)
            else:
                entry.item = item

    def _set_facts(self, entries: list[Entry]) -> None:
        """Hashes only the files whose size or time has changed."""
        for entry in entries:
            try:
                entry.facts = file_facts(entry)
            except OSError as error:
                self._fail(entry, InputError(f"cannot be read ({error.strerror})"))
            if entry.clashes_with_another_list:
                cause = f"{entry.id!r} came from another list of this name; rename one"
                self._fail(entry, InputError(cause))
        unsure = [entry for entry in entries if not entry.failed and entry.facts.digest is None]
        for entry, facts in zip(unsure, list(on_all_cores(hashed, unsure))):
            if isinstance(facts, InputError):
                self._fail(entry, facts)
            else:
                entry.facts = facts
        for entry in entries:
            if entry.facts.digest != entry.earlier.digest:
                entry.extracted = None
            if not entry.failed:
                read_attributes(entry)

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
            if isinstance(facts, Exception):
                entry.facts = replace(entry.facts, sketch=None)
            else:
                entry.facts = facts

    def _extract(self, entries: list[Entry], advance: Callable[[int], None]) -> None:
        unextracted = [entry for entry in entries if entry.extracted is None]
        items, settings = [entry.item for entry in unextracted], self._session.settings
        results, settings = extract_items(items, self._extraction, settings, advance, adding=True)
        for name in self._session.overrides.unknown_modalities(settings):
            if closest(
                name, settings.lengths.keys() - set(self._session.overrides.modalities or ())
            ):
                require_one_of(name, settings.lengths, "modality")
        self._session.settings = settings
        for result, entry in zip(results, unextracted):
            if isinstance(result, InputError):
                self._fail(entry, result)
            else:
                entry.extracted = result
        for entry in entries:
            if (found := entry.extracted) and not entry.failed:
                entry.regions = found.regions
                if entry.item.path:
                    entry.facts = replace(
                        entry.facts, width=found.width, height=found.height, sketch=found.sketch
                    )
                    keep_small((entry.facts.fingerprint, entry.facts.turn), found.small)

    def _fail(self, entry: Entry, error: InputError) -> None:
        entry.failed = True
        self._scan.problems.append(entry.item.problem(error))
