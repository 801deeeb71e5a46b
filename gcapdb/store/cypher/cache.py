"""Finished copies on disk. Deleting them loses nothing.

A copy is never changed once it has its name, so processes share it without a lock. The name says
what it holds and what it was made from, and ends in a checksum: LadybugDB verifies no pages.
"""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gcapdb.files import cache_folder
from gcapdb.store.cypher.tables import Contents
from gcapdb.store.protocol import Header

VERSION = 3  # raise it whenever the same store would give other tables
KEPT = 6  # copies of one collection, each with other contents


class Cache:
    """The copies that have these contents, of the collection in one file."""

    def __init__(self, file: str, header: Header, contents: Contents) -> None:
        place = _digest(header.uuid, os.path.realpath(file), str(VERSION))
        self._folder = cache_folder("collections") / f"cypher-{place}"
        self._header = header
        # A new fit comes with new regions, and with a rebuild after an edit by hand.
        self._contents, self._fit = _digest(*sorted(contents)), header.fit + header.published

    def find(self, revision: str) -> Path | None:
        """An undamaged copy of that revision."""
        with suppress(OSError):
            for path in self._folder.glob(f"{self._prefix(revision)}-*.lbug"):
                if path.stem.endswith(f"-{_checksum(path)}"):
                    return path
        return None

    def newest(self, revisions: list[str]) -> str | None:
        """The first of these that has a copy."""
        with suppress(OSError):
            present = {path.name.rsplit("-", 2)[0] for path in self._folder.glob("*.lbug")}
            return next((each for each in revisions if self._prefix(each) in present), None)
        return None

    def has_current_links(self, path: Path) -> bool:
        return bool(self._header.linked) and f"-{_digest(self._header.linked)}-" in path.name

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Where to make a copy, in a folder of its own for the files that LadybugDB adds."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for left in self._folder.glob("draft-*-*"):
            if (pid := left.name.split("-")[1]).isdecimal() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(left, ignore_errors=True)
        folder = tempfile.mkdtemp(prefix=f"draft-{os.getpid()}-", dir=self._folder)
        try:
            yield Path(folder, "copy.lbug")
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, draft: Path) -> Path:
        """Names a finished copy of the current revision, and removes those that it replaces."""
        parts = self._prefix(self._header.revision), _digest(self._header.linked), _checksum(draft)
        path = draft.replace(self._folder / f"{'-'.join(parts)}.lbug")
        with suppress(OSError):
            for old in set(self._folder.glob(f"{self._contents}-*")) - {path}:
                old.unlink()
            for old in sorted(self._folder.glob("*.lbug"), key=os.path.getmtime)[:-KEPT]:
                old.unlink()
        return path

    def _prefix(self, revision: str) -> str:
        return f"{self._contents}-{_digest(revision, self._fit)}"


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"
