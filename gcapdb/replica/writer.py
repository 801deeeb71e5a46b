"""Changing a collection so that it is whole after every commit.

A commit of images or decisions marks the header pending, and leaves the links to relink.py.
"""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gcapdb.errors import StoreError
from gcapdb.graph.fit import fit_to_bytes
from gcapdb.replica import journal, reader
from gcapdb.replica.reader import Replica
from gcapdb.settings import Settings
from gcapdb.store.protocol import (
    FORMAT,
    UNFINISHED_COPY,
    Change,
    Header,
    ImageRecord,
    RegionRecord,
    Store,
)
from gcapdb.vocabulary import Lexicon, TermRecord

IMAGES_PER_COMMIT = 200
FIRST_MUTING = json.dumps([["people|*", True]])  # gcapdb does not recognise faces


@contextmanager
def writing(replica: Replica, new: Settings | None = None) -> Iterator["Writer"]:
    """Holds the write lock. If there is no collection, one is started with the settings `new`."""
    if new is None:
        replica.header()  # so that a mistyped location is reported, not locked
    with replica.store.writing():
        header = replica.store.header() if new else replica.header()
        is_stored = header is not None
        if header is None:
            assert new
            header = Header(str(uuid.uuid4()), FORMAT, journal.token(), new.to_json())
            header = replace(header, muting=FIRST_MUTING)
        require_finished(replica.store, header)
        writer = Writer(replica, header, is_stored=is_stored)
        yield writer
        if writer.is_stored and writer.settings.to_json() != writer.header.settings:
            writer.commit(pending=writer.header.pending)


def require_finished(store: Store, header: Header) -> None:
    if header.is_unfinished_copy:
        raise StoreError(f"{store.name}: {UNFINISHED_COPY}")


class Writer:
    def __init__(self, replica: Replica, header: Header, *, is_stored: bool = True) -> None:
        self.replica = replica
        self.store = replica.store
        self.header = header
        self.is_stored = is_stored  # False until the commit that starts a collection
        self.settings = reader.read_settings(self.store, header)  # stored with the next commit
        self.progress = replica.progress

    def lexicon(self) -> Lexicon:
        return Lexicon(self.store.terms(), json.loads(self.header.muting))

    def put(
        self,
        images: Sequence[ImageRecord] = (),
        regions: Sequence[RegionRecord] = (),
        removed: Sequence[str] = (),
        *,
        successors: Mapping[str, str] | None = None,
        terms: Sequence[TermRecord] = (),
        undo: Mapping[int, str | None] | None = None,
        archive: Mapping[str, str | None] | None = None,
    ) -> None:
        """One commit, unless there is nothing to store."""
        if images or removed or terms or undo or archive:
            parts: dict[str, Any] = {"terms": terms, "undo": undo or {}, "archive": archive or {}}
            parts["successors"] = successors or {}
            self.commit(removed=removed, images=images, regions=regions, **parts)

    def drop_fit(self, **parts: Any) -> None:
        """A commit that also drops the scaling, so that the next reader fits it again."""
        self.header = replace(self.header, fit=journal.token())
        self.commit(scaling=fit_to_bytes({}), **parts)

    def replace_regions(
        self, images: Sequence[ImageRecord], regions: Sequence[RegionRecord]
    ) -> None:
        """Replaces all regions in one commit, which also drops what was fitted to the old ones."""
        self.drop_fit(images=images, regions=regions, all_regions=True, blobs=[])

    def commit(self, *, pending: bool = True, **parts: Any) -> None:
        """The `parts` are a Change's fields."""
        change = Change(self.header, **parts)
        touched = change.touched + [journal.VOCABULARY] * bool(change.terms)
        header = journal.next_header(self.header, touched)
        header = replace(header, format=FORMAT, pending=pending, settings=self.settings.to_json())
        self.store.commit(replace(change, header=header))
        self.header, self.is_stored = header, True
