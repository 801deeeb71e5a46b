"""Writing a file so that it is there whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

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
