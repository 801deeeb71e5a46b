"""Copying a whole collection from one store to another."""

import hashlib
import uuid
from dataclasses import replace
from typing import Any

from gcapdb.batches import batches
from gcapdb.errors import StoreError
from gcapdb.progress import Progress
from gcapdb.state import journal
from gcapdb.state.replica import Replica
from gcapdb.state.writer import IMAGES_PER_COMMIT, LINKED_PER_COMMIT, Writer
from gcapdb.store.protocol import Store
from gcapdb.store.records import GIVEN, Change, Header


def copy(source: Replica, target: Store, progress: Progress) -> None:
    """The target must be empty, or hold an unfinished copy of this collection.

    A copy's revisions begin with a mark of what was copied, which any other write ends.
    """
    original = source.header()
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
        copier = _Copier(source.store, target, progress)
        copier.finish(source.consistently(copier.run))


def _mark(name: str) -> str:
    return f"copy-{hashlib.sha256(name.encode()).hexdigest()[:16]}-"


class _Copier:
    def __init__(self, source: Store, target: Store, progress: Progress) -> None:
        self.source, self.target, self.progress = source, target, progress
        self.uuid = str(uuid.uuid4())

    def run(self, original: Header) -> Header:
        blobs = [blob for blob in self.source.blobs() if blob.clustering != GIVEN]
        self._commit(original, scaling=self.source.scaling(), blobs=blobs)
        self._copy_images(original)
        if not original.pending:
            with self.progress.stage("Copying links") as advance:
                for links in batches(self.source.links(), LINKED_PER_COMMIT):
                    self._commit(original, links=links)
                    advance(len(links))
        return original

    def finish(self, original: Header) -> None:
        header = self._header(original, _mark(original.revision), pending=original.pending)
        if original.pending:
            Writer(Replica(self.target), header, self.progress).finish()
        else:
            self.target.commit(Change(header))

    def _copy_images(self, original: Header) -> None:
        images = {image.id: image for image in self.source.images()}
        there = {image.id: image for image in self.target.images()}
        outdated = [id_ for id_ in there if there[id_] != images.get(id_)]
        for ids in batches(outdated, IMAGES_PER_COMMIT):
            self._commit(original, removed=ids)
        owed = sorted(id_ for id_ in images if images[id_] != there.get(id_))
        with self.progress.stage("Copying images", len(owed)) as advance:
            for ids in batches(owed, IMAGES_PER_COMMIT):
                regions = list(self.source.regions(ids))
                self._commit(original, images=[images[id_] for id_ in ids], regions=regions)
                advance(len(ids))

    def _commit(self, original: Header, **parts: Any) -> None:
        header = self._header(original, _mark(original.uuid), pending=True)
        self.target.commit(Change(header, **parts))

    def _header(self, original: Header, mark: str, *, pending: bool) -> Header:
        revision = mark + journal.token()
        return replace(original, uuid=self.uuid, revision=revision, pending=pending, journal="[]")
