"""Paths, the cache folder, reading users' text, and writing a file whole or not at all."""

import hashlib
import os
import secrets
import shutil
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

import platformdirs

from gcapdb import limits
from gcapdb.errors import InputError, explained
from gcapdb.progress import warn_once

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "mac-roman", "cp850", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256"),
    *("cp932", "gb18030", "big5", "cp949"),
)
# A few accents fit many encodings about equally well, and Excel's is by far the most common.
_FAVOURED = {"cp1252": 1.3}


@contextmanager
def replacing(
    path: Path, *, durable: bool = False, owner: Path | None = None
) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well.

    `durable` also guards against a power cut, which a cache does not need. The file keeps its
    mode and owner, and a new one belongs to the owner of the file `owner`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".gcapdb-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            _copy_owner(path, draft)
            shutil.copymode(path, draft)
        elif owner:
            _copy_owner(owner, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_owner(source: Path, target: Path) -> None:
    """As far as this user may: only root can give a file away."""
    status = source.stat()
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(target, user, group)


def save_output(path: Path, data: bytes, signature: bytes) -> None:
    """Replaces an earlier output, known by the `signature` near its start, but no other file."""
    try:
        if path.exists():
            with path.open("rb") as file:
                start = file.read(1_000)
            if start and signature.lower() not in start.lower():
                raise InputError(f"{path}: there is another file by this name. Choose a new one.")
        with replacing(path) as output:
            output.write(data)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be written ({cause})") from error


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again, under `GCAPDB_CACHE` or the user's cache."""
    return Path(os.environ.get("GCAPDB_CACHE") or platformdirs.user_cache_dir("gcapdb")) / name


def cache_file(folder: str, *key: object) -> Path:
    return cache_folder(folder) / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def recall(path: Path) -> bytes | None:
    """What `remember` put there, unless it is gone or damaged."""
    with suppress(OSError):
        data = path.read_bytes()
        if data[-4:] == zlib.crc32(content := data[:-4]).to_bytes(4):
            return content
    return None


def remember(path: Path, data: bytes) -> bytes:
    with suppress(OSError), replacing(path) as file:  # a full cache costs only time
        file.writelines([data, zlib.crc32(data).to_bytes(4)])
    return data


def file_stamp(path: Path) -> str:
    """Changes whenever the file is written to or replaced. Empty if there is none."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def absolute(name: str | os.PathLike[str]) -> Path:
    """Links are kept: an image belongs to the folder where its owner sees it."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111  (never raises)
    if ".." not in path.parts:
        return path
    last = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:last])), *path.parts[last:])


def printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Listing:
    """A folder's names, read once, to find one however it is composed or cased."""

    def __init__(self, folder: Path) -> None:
        self._names: list[str] = []
        with suppress(OSError):
            self._names = sorted(sorted(os.listdir(folder)), key=fold)  # noqa: PTH208  (no Paths)

    def spellings(self, name: str) -> list[str]:
        """The entries that `name` may mean: the closest kind of match only."""
        found, composed = self._between(name, f"{name}\0"), unicodedata.normalize("NFC", name)
        if name in found:
            return [name]
        return [n for n in found if unicodedata.normalize("NFC", n) == composed] or found

    def with_stem(self, stem: str, suffixes: int = 1) -> list[str]:
        """The entries that are `stem` and at most so many suffixes."""
        found = self._between(f"{stem}.", f"{stem}/")  # '/' follows '.'
        return [name for name in found if name.count(".") <= stem.count(".") + suffixes]

    def _between(self, *ends: str) -> list[str]:
        return self._names[slice(*(bisect_left(self._names, fold(x), key=fold) for x in ends))]


def image_id(path: Path, root: str | None) -> str:
    """The POSIX path relative to the root, or the absolute one for a file outside it."""
    if root and path.is_relative_to(root):
        path = path.relative_to(root)
    elif root and (real := path.parent.resolve() / path.name).is_relative_to(Path(root).resolve()):
        path = real.relative_to(Path(root).resolve())
    return unicodedata.normalize("NFC", path.as_posix())


def read_whole(path: Path, limit: int) -> bytes:
    """An InputError gives the cause alone."""
    with explained():
        check_size(path.stat().st_size, limit)
        return path.read_bytes()


def check_size(size: int, limit: int = limits.DOCUMENT_BYTES) -> None:
    if size > limit:
        raise InputError(f"is larger than the limit of {limit // 2**20} MiB")


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """The lines with their ends. One past the limit comes cut short, for `check_line` to refuse.

    Bytes that are not text become lone surrogates, so that they spoil only their own row.
    """
    with open_text(path, encoding) as file:
        while line := file.readline(limits.LINE_BYTES + 1):
            if len(line) <= limits.LINE_BYTES:
                yield line.lstrip("\ufeff").rstrip("\x1a")
                continue
            yield line
            while line and not line.endswith("\n"):
                line = file.readline(limits.LINE_BYTES)


def read_text(path: Path, encoding: str | None) -> str:
    check_size(path.stat().st_size)
    with open_text(path, encoding) as file:
        return file.read().lstrip("\ufeff").rstrip("\x1a")


def check_line(line: str) -> None:
    if len(line) > limits.LINE_BYTES:
        raise InputError(f"longer than the limit of {limits.LINE_BYTES // 2**20} MiB for a line")


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    encoding = encoding or guess_encoding(path)
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            yield file
    except LookupError:
        raise InputError(f"`encoding={encoding!r}` is unknown. Try utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(f"is not {encoding} text throughout. Name another `encoding`.") from None


def guess_encoding(path: Path) -> str:
    import chardet

    with path.open("rb") as file:
        start = file.read(min(path.stat().st_size, limits.LINE_BYTES))
    guesses = chardet.detect_all(
        start,
        ignore_threshold=True,
        max_bytes=limits.LINE_BYTES,
        include_encodings=_ENCODINGS,
        compat_names=False,
    )
    best = max(guesses, key=lambda g: g["confidence"] * _FAVOURED.get(str(g["encoding"]), 1))
    encoding = (best["encoding"] or "ascii").replace("ascii", "utf-8")  # accents may come later
    if not encoding.startswith("utf") and path.suffix.lower() != ".txt":
        warn_once(f"{printable(path)}: read as {encoding}. If accents look wrong, give `encoding`.")
    return encoding
