"""Copying a collection to another store, so that a second run finishes an interrupted one."""

import hashlib
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gcapdb.errors import StoreError
from gcapdb.progress import Progress, batches, log
from gcapdb.replica import journal, reader
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import LINKED_PER_COMMIT, relink
from gcapdb.replica.writer import IMAGES_PER_COMMIT, require_finished
from gcapdb.store.protocol import COPIED, FORMAT, GIVEN, Change, Header, Store
from gcapdb.vocabulary import TermRecord


def copy(source: Replica, target: Store) -> None:
    """The target must be empty, or hold an unfinished copy of this collection.

    The names of a copy's revisions begin with a hash of what was copied, by which a second run
    knows it. Other writes are refused until it is finished, and the first one removes the hash.
    """
    with suppress(StoreError):  # then the copy finds its links itself
        relink(source)
    original = source.header()
    require_finished(source.store, original)
    if original == target.header():
        raise StoreError(f"{target.name}: this is the collection itself. Copy to another place.")
    with target.writing():
        if found := target.header():
            if not found.pending and found.revision.startswith(_mark(original.revision)):
                return
            if not found.revision.startswith(_mark(original.uuid)):
                raise StoreError(
                    f"{target.name}: there is a collection here already. Copy to a new file or "
                    "an empty database."
                )
        copier = _Copier(source.store, target, source.progress)
        copier.finish(source.consistently(copier.run))
    relink(Replica(target, source.progress))
    if additions := ", ".join(source.store.additions()[:30]):
        log.warning(
            f"The copy leaves out what you added to the graph yourself: {additions}. "
            "Use neo4j-admin to copy a whole database."
        )
    if original.published:
        log.warning("The copy leaves out what was published. Publish there to get it again.")


def _mark(name: str) -> str:
    return f"{COPIED}{hashlib.sha256(name.encode()).hexdigest()[:16]}-"


class _Copier:
    def __init__(self, source: Store, target: Store, progress: Progress) -> None:
        self.source, self.target, self.progress = source, target, progress
        self.uuid = str(uuid.uuid4())

    def run(self, original: Header) -> Header:
        blobs = [blob for blob in self.source.blobs() if blob.clustering != GIVEN]
        stale = self._of_other_features(original)
        self._commit(original, removed=stale, scaling=self.source.scaling(), blobs=blobs)
        self._copy_images(original)
        self._copy_terms_and_entries(original)
        if not original.pending:
            with self.progress.stage("Copying links") as advance:
                for links in batches(self.source.links(), LINKED_PER_COMMIT):
                    self._commit(original, links=links)
                    advance(len(links))
        return original

    def finish(self, original: Header) -> None:
        # With the mark, a copy whose links lag would pass for an unfinished one.
        mark = "" if original.pending else _mark(original.revision)
        self.target.commit(Change(self._header(original, mark)))

    def _of_other_features(self, original: Header) -> list[str]:
        """All images of an unfinished copy, if the original has changed its features since."""
        headers = original, self.target.header() or original
        now, then = (reader.read_settings(self.source, header) for header in headers)
        same = (now.features, now.dtype) == (then.features, then.dtype)
        return [] if same else self.target.ids()

    def _copy_images(self, original: Header) -> None:
        images = {image.id: image for image in self.source.images()}
        there = {image.id: image for image in self.target.images()}
        outdated = [id_ for id_ in there if there[id_] != images.get(id_)]
        for ids in batches(outdated, IMAGES_PER_COMMIT):
            self._commit(original, removed=ids)
        uncopied = sorted(id_ for id_ in images if images[id_] != there.get(id_))
        with self.progress.stage("Copying images", len(uncopied)) as advance:
            for ids in batches(uncopied, IMAGES_PER_COMMIT):
                regions = list(self.source.regions(ids))
                self._commit(original, images=[images[id_] for id_ in ids], regions=regions)
                advance(len(ids))

    def _copy_terms_and_entries(self, original: Header) -> None:
        """Each replaces what an unfinished copy has left."""
        terms = {term.key: TermRecord(term.name) for term in self.target.terms()}
        terms |= {term.key: term for term in self.source.terms()}
        undo = dict.fromkeys(self.target.undo_log()) | self.source.undo_log()
        entries = dict.fromkeys(self.target.archive()) | self.source.archive()
        self._commit(original, terms=list(terms.values()), undo=undo, archive=entries)

    def _commit(self, original: Header, **parts: Any) -> None:
        header = self._header(original, _mark(original.uuid))
        self.target.commit(Change(replace(header, pending=True), **parts))

    def _header(self, original: Header, mark: str) -> Header:
        header = replace(original, uuid=self.uuid, format=FORMAT, revision=mark + journal.token())
        return replace(header, journal="[]", published="")
