"""Derived arrays on disk. Deleting them loses nothing, and damage to them is noticed.

An entry is an npz archive, whose checksums numpy verifies as it reads. Each large array is an npy
file, which is mapped into memory, never changed, and shared with later entries. Its name ends in
its checksum. Reading gigabytes at each start would take seconds, so a checksum that has matched is
trusted while the file's size, times and inode stay the same.
"""

import json
import math
import mmap
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gcapdb.files import cache_file, file_stamp, recall, remember, replacing
from gcapdb.graph.vectors import Gathered, Vectors, blocks
from gcapdb.progress import log

VERSION = 17  # raise it whenever the same store would give other arrays
MAPPED_BYTES = 2**20
DRIFT = 0.03  # the share of its facts that may change before an array is made again
COUNTERS = 2_048  # of a tally, which then measures a change to within 3%
ORPHAN_SECONDS = 6 * 3_600  # after which a file that no entry names is taken for a killed client's
IDLE_SECONDS = 30 * 86_400

Arrays = dict[str, Any]
_damaged: set[Path] = set()  # remembered, since a read-only cache keeps them


class Cache:
    """One collection's entries, one of each kind."""

    def __init__(self, uuid: str) -> None:
        self.folder = cache_file("collections", uuid, VERSION)
        self._recent: dict[str, Arrays] = {}
        self._in_use = WeakValueDictionary[str, _File]()
        self._sound = True

    def read(self, kind: str, *names: str) -> Arrays | None:
        """The whole entry, or some of its small arrays."""
        try:
            with np.load(self.folder / f"{kind}.npz") as archive:
                arrays = {name: archive[name] for name in names or archive}
            if not names:
                files = json.loads(str(arrays.pop("files")))
                arrays |= {name: self._mapped(file) for name, file in files.items()}
            return arrays
        except Exception:  # missing, or damaged in any way
            return None

    def write(self, kind: str, arrays: Mapping[str, Any]) -> Arrays:
        """Returns the arrays, with the large ones mapped. `Gathered` rows become one array."""
        arrays = {key: x if isinstance(x, Gathered) else np.asarray(x) for key, x in arrays.items()}
        large = {id(x): x for x in arrays.values() if x.shape and _size(x) >= MAPPED_BYTES}
        replaced = set(self._files(kind)) - {self._file_of(x) for x in large.values()}
        # Damage must not pass from those files into new ones, under a new checksum.
        if self._verify(replaced):
            with suppress(OSError):  # a full or read-only cache only costs time
                arrays = self._write(kind, arrays, large)
                self._evict(replaced)
        return {name: np.asarray(array) for name, array in arrays.items()}

    def array(
        self, kind: str, key: str, make: Callable[[], np.ndarray], *facts: np.ndarray
    ) -> np.ndarray:
        """The array that was cached for this key and nearly these facts, or else a new one."""
        counts = np.array([tally(hashes) for hashes in facts]).reshape(-1, COUNTERS + 1)

        def serves(entry: Arrays | None) -> bool:
            if not entry or entry.keys() != {"key", "counts", "array"} or entry["key"] != key:
                return False
            changed = np.square(entry["counts"] - counts)[:, 1:].sum(axis=1)
            return bool((changed <= DRIFT * entry["counts"][:, 0]).all())

        entry = self._recent.get(kind)
        if not serves(entry):
            entry = self.read(kind)
        if not serves(entry):
            entry = self.write(kind, {"key": key, "counts": counts, "array": make()})
        assert entry
        self._recent[kind] = entry
        return entry["array"]

    def is_sound(self, *, thorough: bool = False) -> bool:
        """Whether every array given out still holds what was written. `thorough` reads them all.

        If not, drop this object and all that came of its arrays. It will write nothing more.
        """
        return self._verify({*self._in_use.copy(), *self._files("*")} if thorough else ())

    def _verify(self, in_full: Iterable[str]) -> bool:
        files = dict(self._in_use.copy())
        for name in in_full:
            with suppress(OSError, ValueError):  # what cannot be mapped cannot mislead
                files[name] = files.get(name) or _File.open(self.folder / name)
                files[name].stamp = None
        if self._sound and not all(file.is_sound() for file in files.values()):
            self._sound = False
            self._clear()
        return self._sound

    def _clear(self) -> None:
        """All entries go, since any may have been made from the damaged one."""
        log.warning(f"{self.folder}: this cache was damaged, and will be made again.")
        shutil.rmtree(self.folder, ignore_errors=True)

    def _mapped(self, name: str) -> np.ndarray:
        file = self._in_use.get(name) or _File.open(self.folder / name)
        if not file.is_sound():
            self._clear()
            raise OSError(f"{name} is damaged")
        self._in_use[name] = file
        return file.array()

    def _write(self, kind: str, arrays: Arrays, large: Mapping[int, Vectors]) -> Arrays:
        saved: dict[int, str] = {}
        try:
            for key, array in large.items():
                saved[key] = self._file_of(array) or _save(array, self.folder)
            files = {name: saved[id(x)] for name, x in arrays.items() if id(x) in saved}
            small = {name: x for name, x in arrays.items() if name not in files}
            with replacing(self.folder / f"{kind}.npz") as output:
                np.savez(output, files=json.dumps(files), **small)
        except OSError:
            self._evict(saved.values())
            raise
        return small | {name: self._mapped(file) for name, file in files.items()}

    def _file_of(self, array: Vectors) -> str | None:
        """The file that holds just this array, if it is still there."""
        base: Any = array
        while isinstance(base, np.ndarray):
            base = base.base
        if not (isinstance(base, _File) and (self.folder / base.path.name).exists()):
            return None
        same = base.array().__array_interface__ == np.asarray(array).__array_interface__
        return base.path.name if same else None

    def _files(self, kinds: str) -> Iterable[str]:
        for path in self.folder.glob(f"{kinds}.npz"):
            if entry := self.read(path.stem, "files"):
                yield from json.loads(str(entry["files"])).values()

    def _evict(self, replaced: Iterable[str]) -> None:
        used, unwanted = set(self._files("*")), set(replaced)
        for path in self.folder.iterdir():
            name = path.with_suffix(".npy").name
            if path.suffix != ".npz" and name not in used:
                with suppress(OSError):  # as on Windows, while it is mapped
                    if name in unwanted or _age(path) > ORPHAN_SECONDS:
                        path.unlink()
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


class _File(mmap.mmap):
    """An npy file, mapped. It outlives the file's deletion, but shows any change to it."""

    path: Path
    stamp: bytes | None  # the file's, when its checksum last matched

    @classmethod
    def open(cls, path: Path) -> "_File":
        if path in _damaged:
            raise OSError(f"{path} is damaged")
        with path.open("rb") as opened:
            file = cls(opened.fileno(), 0, access=mmap.ACCESS_READ)
        file.path, file.stamp = path, recall(path.with_suffix(".stamp"))
        return file

    def is_sound(self) -> bool:
        if self.size() != len(self):  # reading past the end of a file would kill the process
            return False
        stamp = file_stamp(self.path).encode()
        if stamp != self.stamp:
            if not self.path.stem.endswith(f"-{zlib.crc32(self):08x}"):
                _damaged.add(self.path)
                return False
            self.stamp = stamp
            if stamp:  # or it has been deleted
                remember(self.path.with_suffix(".stamp"), stamp)
        return True

    def array(self) -> np.ndarray:
        start = BytesIO(self[:4_096])
        np.lib.format.read_magic(start)
        shape, _, dtype = np.lib.format.read_array_header_1_0(start)
        return np.ndarray(shape, dtype, self, start.tell())


def _save(array: Vectors, folder: Path) -> str:
    """Returns the new file's name."""
    header, draft = BytesIO(), folder / f"{secrets.token_hex(8)}.npy"
    fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    checksum = 0
    with replacing(draft, durable=True) as file:  # or the stamp might outlast the data
        for block in chain([header.getvalue()], (block.tobytes() for block in blocks(array))):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
    path = draft.rename(draft.with_stem(f"{draft.stem}-{checksum:08x}"))
    # Backdated, or a change within the same tick of the file system's clock would not show.
    os.utime(path, (time.time() - 10,) * 2)
    remember(path.with_suffix(".stamp"), file_stamp(path).encode())
    return path.name


def _size(array: Vectors) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
