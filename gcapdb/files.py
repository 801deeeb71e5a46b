"""Paths, the cache folder, and writing a file so that it is there whole or not at all."""

import os
import secrets
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from gcapdb.errors import InputError


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well.

    `durable` also guards against a power cut, which a cache does not need.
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
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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


def absolute(name: str | os.PathLike[str]) -> Path:
    """Links are kept: an image belongs to the folder where its owner sees it."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111  (never raises)
    if ".." not in path.parts:
        return path
    last = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:last])), *path.parts[last:])


def printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def image_id(path: Path, root: str | None) -> str:
    """The POSIX path relative to the root, or the absolute one for a file outside it."""
    if root and path.is_relative_to(root):
        path = path.relative_to(root)
    elif root and (real := path.parent.resolve() / path.name).is_relative_to(Path(root).resolve()):
        path = real.relative_to(Path(root).resolve())
    return unicodedata.normalize("NFC", path.as_posix())
