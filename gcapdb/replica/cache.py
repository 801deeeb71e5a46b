"""Derived arrays on disk. Deleting them loses nothing.

An entry is an npz archive, whose checksums numpy verifies as it reads. Its large arrays lie in
files of their own, which are mapped into memory, never changed, and shared with later entries.
"""

import hashlib
import json
import mmap
import os
import secrets
import shutil
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.files import cache_folder, replacing

VERSION = 7  # raise it whenever the same store would give other arrays
MAPPED_BYTES = 2**20
DRIFT = 0.03  # the share of its facts that may change before an array is made again
COUNTERS = 2_048  # of a tally, which then measures a change to within 3%
ORPHAN_SECONDS = 6 * 3_600  # after which a file that no entry names is taken for a killed client's
IDLE_SECONDS = 30 * 86_400

Arrays = dict[str, Any]


class Cache:
    """One collection's entries, one of each kind."""

    def __init__(self, uuid: str) -> None:
        self.folder = cache_folder("collections") / _file_name(f"{uuid} {VERSION}")
        self._recent: dict[str, Arrays] = {}

    def read(self, kind: str, *names: str) -> Arrays | None:
        """The whole entry, or some of its small arrays."""
        try:
            with np.load(self._path(kind)) as archive:
                arrays = {name: archive[name] for name in names or archive}
            if not names:
                files = json.loads(str(arrays.pop("files")))
                maps = {x[0]: _mapped(self.folder / x[0], *x[1:]) for x in files.values()}
                arrays |= {name: maps[x[0]] for name, x in files.items()}
            return arrays
        except Exception:  # missing, or damaged in any way
            return None

    def write(self, kind: str, arrays: Mapping[str, Any]) -> Arrays:
        """Returns the arrays, with the large ones mapped."""
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        large = {id(x): x for x in arrays.values() if x.nbytes >= MAPPED_BYTES}
        maps = {key: x if _file_of(x) else self.spooled([x]) for key, x in large.items()}
        arrays = {name: maps.get(id(array), array) for name, array in arrays.items()}
        files = {name: file for name, array in arrays.items() if (file := _file_of(array))}
        named = {n: (x.path.name, arrays[n].dtype.str, arrays[n].shape) for n, x in files.items()}
        with suppress(OSError):  # a full or read-only cache only costs time
            before = self._files(kind)
            with replacing(self._path(kind)) as output:
                small = {name: array for name, array in arrays.items() if name not in files}
                np.savez(output, files=json.dumps(named), **small)
            for file in files.values():
                file.discard.detach()
            self._evict(before)
        return arrays

    def array(
        self, kind: str, key: str, make: Callable[[], np.ndarray], *facts: np.ndarray
    ) -> np.ndarray:
        """The array that was cached for this key and nearly these facts, or else a new one."""
        counts = np.array([tally(hashes) for hashes in facts]).reshape(-1, COUNTERS + 1)

        def serves(entry: Arrays | None) -> bool:
            if not entry or entry.keys() != {"key", "counts", "array"} or entry["key"] != key:
                return False
            return are_close(entry["counts"], counts)

        entry = self._recent.get(kind)
        if not serves(entry):
            entry = self.read(kind)
        if not serves(entry):
            entry = self.write(kind, {"key": key, "counts": counts, "array": make()})
        assert entry
        self._recent[kind] = entry
        return entry["array"]

    def spool(self) -> "Spool":
        return Spool(self.folder / f"{secrets.token_hex(12)}.array")

    def spooled(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        spool = self.spool()
        for block in blocks:
            spool.append(block)
        return spool.array()

    def _path(self, kind: str) -> Path:
        return self.folder / f"{kind}.npz"

    def _files(self, kind: str) -> set[str]:
        entry = self.read(kind, "files")
        return {name for name, *_ in json.loads(str(entry["files"])).values()} if entry else set()

    def _evict(self, replaced: set[str]) -> None:
        used = {name for path in self.folder.glob("*.npz") for name in self._files(path.stem)}
        for path in *self.folder.glob("*.array"), *self.folder.glob(".*.tmp"):
            if path.name not in used and (path.name in replaced or _age(path) > ORPHAN_SECONDS):
                _delete(path)
        for folder in self.folder.parent.iterdir():
            if _age(folder) > IDLE_SECONDS:
                shutil.rmtree(folder)


def tally(hashes: np.ndarray) -> np.ndarray:
    """The number of some facts, and counters to which each adds 1 or -1, as its hash says.

    The squared distance between two tallies estimates how many facts only one of them has (Alon,
    Matias and Szegedy, 1996).
    """
    # The high bits, since a hash may be a product, whose low bits are poorly mixed.
    both = np.bincount((hashes >> 40) % (2 * COUNTERS), minlength=2 * COUNTERS)
    return np.append(len(hashes), both[::2] - both[1::2])


def are_close(then: np.ndarray, now: np.ndarray) -> bool:
    """Whether what was made at these tallies still serves at those."""
    return bool((np.square(then - now)[..., 1:].sum(axis=-1) <= DRIFT * then[..., 0]).all())


class Spool:
    """An array that comes in blocks of rows, and goes to disk if it is large and there is room."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._blocks: list[np.ndarray] = []  # those that are not on disk
        self._written = 0  # rows
        self._refused = False
        self._discard = weakref.finalize(self, _delete, path)

    def append(self, block: np.ndarray) -> None:
        self._blocks.append(np.ascontiguousarray(block))
        if not self._refused and sum(block.nbytes for block in self._blocks) >= MAPPED_BYTES:
            self._flush()

    def array(self) -> np.ndarray:
        if self._written and not self._refused:
            self._flush(last=True)
        if not self._written:
            return np.concatenate(self._blocks)
        dtype, shape = self._blocks[0].dtype, (self._written, *self._blocks[0].shape[1:])
        array = _mapped(self._path, dtype.str, shape, temporary=True)
        self._discard.detach()
        return np.concatenate([array, *self._blocks]) if self._refused else array

    def _flush(self, last: bool = False) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("r+b" if self._written else "wb") as file:
                file.seek(0, os.SEEK_END)
                file.writelines(block.reshape(-1).view(np.uint8).data for block in self._blocks)
                if last:  # the file has no checksum that would show the damage of a power cut
                    file.flush()
                    os.fsync(file.fileno())
        except OSError:
            self._refused = True
        else:
            self._written += sum(map(len, self._blocks))
            self._blocks = [self._blocks[0][:0].copy()]


class _File(mmap.mmap):
    path: Path
    discard: weakref.finalize  # deletes the file, unless an entry has come to name it


def _mapped(path: Path, dtype: str, shape: Sequence[int], temporary: bool = False) -> np.ndarray:
    with path.open("rb") as opened:
        file = _File(opened.fileno(), 0, access=mmap.ACCESS_READ)
    file.path, file.discard = path, weakref.finalize(file, _delete, path)
    if not temporary:
        file.discard.detach()
    return np.ndarray(shape, dtype, file)


def _file_of(array: np.ndarray) -> _File | None:
    """The file that holds just this array, if it is still there."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    whole = isinstance(base, _File) and array.nbytes == len(base) and array.flags.c_contiguous
    return base if whole and base.path.exists() else None


def _delete(path: Path) -> None:
    with suppress(OSError):  # as on Windows, while it is mapped
        path.unlink()


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:24]


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
