"""The end of an `add`: stored images whose files are gone. Only the commits hold the lock."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from gcapdb.adding.inheritance import Inheritance, left_behind
from gcapdb.adding.scan import Scan
from gcapdb.files import printable
from gcapdb.images import Problem
from gcapdb.progress import batches, counted
from gcapdb.replica import identity
from gcapdb.replica.session import Session
from gcapdb.replica.writer import IMAGES_PER_COMMIT
from gcapdb.store.protocol import ImageRecord


class Missing:
    def __init__(self, session: Session, scan: Scan) -> None:
        self._session, self._store, self._scan = session, session.store, scan
        self.images: dict[str, Path | None] = {}  # by id, the place where a drive may be missing
        self._old: list[ImageRecord] = []  # those that are surely gone, and of format 1

    def find(self) -> None:
        """Notes the images of the scanned sources whose files are gone, and retires doubles.

        A double was added by its absolute path, and the root has since given it a second record.
        """
        if not (self._scan.folders or self._scan.lists):
            return
        absolute, under_root = set(), set()
        for image in self._store.images():
            if path := image.facts.path:
                self._note(image)
                if image.id == path:
                    absolute.add(path)
                elif not Path(image.id).is_absolute():
                    under_root.add(path)
        self._retire(absolute & under_root, lambda image: image.id == image.facts.path)

    def follow_by_vectors(self, added: Collection[str]) -> int:
        """Retires the records of format 1 whose pictures were just added under other names.

        They have no fingerprint, so after an edit of the metadata only their vectors tell.
        Returns the number of pictures.
        """
        if not self._old:
            return 0
        new = [image for image in self._store.images(list(added)) if image.facts.fingerprint]
        equal = identity.with_equal_vectors(self._old, new, self._session.regions)
        found = {image.id: image.facts.fingerprint for image in equal}
        for ids in batches(found, IMAGES_PER_COMMIT):
            with self._session.writing() as writer:
                gone = filter(self._is_gone, self._store.images(ids))
                known = [replace(i, facts=replace(i.facts, fingerprint=found[i.id])) for i in gone]
                writer.put(known)
        retired = self._retire(found, self._is_gone)
        for id_ in found:
            del self.images[id_]
        return len({found[id_] for id_ in retired})

    def prune(self) -> list[str]:
        for place, count in Counter(filter(None, self.images.values())).items():
            cause = (
                f"{counted(count)} from here stayed, since a drive may not be mounted. If they are "
                "gone for good, delete the empty folder or the link, or remove them by name."
            )
            self._scan.problems.append(Problem(printable(place), cause))
        gone = [id_ for id_, place in self.images.items() if place is None]
        for id_ in gone:
            del self.images[id_]
        return self._retire(gone, self._is_gone)

    def _note(self, image: ImageRecord) -> None:
        scan, home = self._scan, Path(self._session.settings.root or "", image.id)
        covered = scan.lists & image.listed.keys() or any(map(home.is_relative_to, scan.folders))
        if covered and self._is_gone(image):
            empty = next(filter(home.is_relative_to, scan.empty), None)
            self.images[image.id] = empty or identity.offline_at(home, scan.folders)
            if not (self.images[image.id] or image.facts.fingerprint):
                self._old.append(image)

    def _is_gone(self, image: ImageRecord) -> bool:
        return bool(image.facts.path) and identity.is_gone(image, self._session.settings.root)

    def _retire(self, ids: Iterable[str], is_due: Callable[[ImageRecord], bool]) -> list[str]:
        """Removes those that are still due under the lock: another client may have added one."""
        retired = []
        for batch in batches(sorted(ids), IMAGES_PER_COMMIT):
            with self._session.writing() as writer:
                inheritance = Inheritance(self._store, writer.lexicon())
                leaving = sorted(filter(is_due, self._store.images(batch)), key=lambda i: i.id)
                for image in leaving:
                    inheritance.vacate(left_behind(image), writer.settings.root)
                removed = [image.id for image in leaving]
                heirs = inheritance.retire(leaving, [], set(removed))
                writer.put(heirs, removed=removed, archive=inheritance.archive)
            retired += removed
        return retired
