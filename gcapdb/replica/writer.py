"""Changing a collection so that it is whole after every commit.

A commit of images or decisions marks the header pending, and leaves the links to relink.py.
"""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gcapdb.errors import StoreError
from gcapdb.graph.fit import fit_to_bytes
from gcapdb.images import Region
from gcapdb.replica import journal
from gcapdb.replica.lookup import regions_of
from gcapdb.replica.reader import Replica, read_settings
from gcapdb.settings import Overrides, Settings
from gcapdb.store import protocol
from gcapdb.store.protocol import Change, Header, ImageRecord, RegionRecord, Store
from gcapdb.vocabulary import Lexicon

IMAGES_PER_COMMIT = 200  # few, since a decision waits for the commit that is under way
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
            header = Header(str(uuid.uuid4()), protocol.FORMAT, journal.token(), new.to_json())
            header = replace(header, muting=FIRST_MUTING)
        require_finished(replica.store, header)
        writer = Writer(replica, header, is_stored=is_stored)
        yield writer
        if writer.is_stored and writer.settings.to_json() != writer.header.settings:
            writer.commit(pending=writer.header.pending)


def require_finished(store: Store, header: Header) -> None:
    if header.is_unfinished_copy:
        raise StoreError(f"{store.name}: {protocol.UNFINISHED_COPY}")


class Writer:
    def __init__(self, replica: Replica, header: Header, *, is_stored: bool = True) -> None:
        self.replica = replica
        self.store = replica.store
        self.header = header
        self.is_stored = is_stored  # False until the commit that starts a collection
        self.settings = read_settings(self.store, header)  # stored with the next commit

    def lexicon(self) -> Lexicon:
        return Lexicon(self.store.terms(), json.loads(self.header.muting))

    def put(
        self,
        images: Sequence[ImageRecord] = (),
        regions: Sequence[RegionRecord] = (),
        removed: Sequence[str] = (),
        **others: Any,
    ) -> None:
        """One commit, unless there is nothing to store. The `others` are a Change's fields too."""
        if images or removed or any(others.values()):
            self.commit(images=images, regions=regions, removed=removed, **others)

    def drop_fit(self, **parts: Any) -> None:
        """A commit that also drops the scaling, so that the next reader fits it again."""
        self.header = replace(self.header, fit=journal.token())
        self.commit(scaling=fit_to_bytes({}), **parts)

    def commit(self, *, pending: bool = True, **parts: Any) -> None:
        """The `parts` are a Change's fields."""
        change = Change(self.header, **parts)
        touched = change.touched + [journal.VOCABULARY] * bool(change.terms)
        header, settings = journal.next_header(self.header, touched), self.settings.to_json()
        header = replace(header, format=protocol.FORMAT, pending=pending, settings=settings)
        self.store.commit(replace(change, header=header))
        self.header, self.is_stored = header, True


class Session:
    """A write of many commits, which holds the lock only for each. Others may write in between.

    Changes to `settings` are stored with the next commit, merged with those of other clients.
    With `overrides`, the first commit starts a collection if there is none.
    """

    def __init__(
        self, replica: Replica, overrides: Overrides | None = None, root: str | None = None
    ) -> None:
        self.replica, self.store = replica, replica.store
        self.overrides, self._root = overrides or Overrides(), root
        self._new = overrides.for_new() if overrides else None
        self.header = self.store.header() if overrides else replica.header()  # the last one seen
        if self.header:
            require_finished(self.store, self.header)
            self._stored = read_settings(self.store, self.header)
        else:
            self._stored = self.overrides.for_new()
        self.settings = self.overrides.for_existing(self._stored)
        if root:
            self.settings = replace(self.settings, root=root)
        # Goes up when another client's root or vector space overrules the one in use here.
        self.epoch = 0
        self.last_added: Sequence[str] = ()

    def catch_up(self) -> None:
        self._follow(self.store.header())

    def lexicon(self) -> Lexicon:
        return Lexicon(self.store.terms(), json.loads(self.header.muting) if self.header else ())

    def regions(self, id_: str) -> list[Region]:
        """The stored regions of an image."""
        return regions_of(self.store.regions([id_]), self.settings.dtype)

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        with writing(self.replica, self._new) as writer:
            self._follow(writer.header if writer.is_stored else None)
            writer.settings = self.settings
            yield writer
        if writer.is_stored:
            self.header, self._stored = writer.header, writer.settings

    def update(self, changed: Callable[[], Sequence[ImageRecord]]) -> None:
        """Stores the records that `changed` gives. It is asked first, to spare taking the lock."""
        if changed():
            with self.writing() as writer:
                writer.put(changed())

    def store_settings(self) -> None:
        if self.header and self.settings.to_json() != self.header.settings:
            with self.writing():
                pass  # a writer commits changed settings as it ends

    def _follow(self, header: Header | None) -> None:
        last = self.header
        if last and (header is None or header.uuid != last.uuid or self._is_restored(header, last)):
            raise StoreError(
                f"{self.store.name}: the collection was replaced or deleted during a write, which "
                "is not saved. Run it again."
            )
        if header and (last is None or header.settings != last.settings):
            theirs = read_settings(self.store, header)
            merged = self._merged(theirs)
            self.epoch += not _is_compatible(self.settings, merged)
            self.settings, self._stored = merged, theirs
        self.header = header

    def _is_restored(self, header: Header, last: Header) -> bool:
        """A backup has the collection's uuid, but neither its last revision nor its last images."""
        if not self.last_added or last.revision in journal.revisions(header):
            return False
        return not list(self.store.images(self.last_added))

    def _merged(self, theirs: Settings) -> Settings:
        """Field by field. What another client has stored of the root or the vectors stands."""
        base, ours = self._stored, self.settings
        if self._new and self.header and _has_other_vectors(base, theirs):
            raise StoreError(
                f"{self.store.name}: another client has moved the collection to the features "
                f"{theirs.features.name!r} during this add. Run it again to add the rest."
            )
        changes = _changes(vars(base), vars(ours))
        if theirs.root not in (base.root, ours.root):
            if self._root:
                raise StoreError(
                    f"{self.store.name}: another client has set the root to {theirs.root} during "
                    "this add. Run it again."
                )
            changes.pop("root", None)
        for name in changes.keys() & {"modalities", "lengths", "columns"}:
            changes[name] = {**vars(theirs)[name], **_changes(vars(base)[name], changes[name])}
        if self.header and _space(theirs) == _space(base):
            return replace(theirs, **changes)
        for name in "features", "dtype", "lengths", "modalities":
            changes.pop(name, None)
        return self.overrides.for_existing(replace(theirs, **changes))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in new.items() if value != old.get(name)}


def _space(settings: Settings) -> tuple[object, ...]:
    return settings.features, settings.dtype, settings.lengths


def _has_other_vectors(old: Settings, new: Settings) -> bool:
    """Whether features or lengths that were fixed have changed, which only a rebuild does."""
    renamed = old.features.name not in ("", new.features.name)
    return renamed or not old.lengths.items() <= new.lengths.items()


def _is_compatible(old: Settings, new: Settings) -> bool:
    """Whether ids and vectors that were made under the old settings hold under the new."""
    same = (old.root, old.features, old.dtype) == (new.root, new.features, new.dtype)
    return same and old.lengths.items() <= new.lengths.items()
