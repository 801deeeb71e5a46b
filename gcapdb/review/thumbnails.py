"""Thumbnails on disk, named for the state of the file that they show."""

import hashlib
from contextlib import suppress
from pathlib import Path

from gcapdb.files import cache_folder, replacing
from gcapdb.media.draw import jpeg

SMALL, LARGE = 480, 1200
CACHE_BYTES = 512 * 2**20


def thumbnail(path: Path, side: int) -> bytes | None:
    """None if the file cannot be read as an image."""
    try:
        status = path.stat()
    except OSError:
        return None
    key = ascii((str(path), status.st_size, status.st_mtime_ns, side))
    cached = cache_folder("thumbnails") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.jpg"
    with suppress(OSError):
        return cached.read_bytes()
    if data := jpeg(path, side=side):
        with suppress(OSError), replacing(cached) as file:  # a full cache only costs time
            file.write(data)
    return data


def evict(room: int = CACHE_BYTES) -> None:
    """Deletes the oldest thumbnails that do not fit."""
    with suppress(OSError):
        found = {path: path.stat() for path in cache_folder("thumbnails").glob("*.jpg")}
        for path in sorted(found, key=lambda path: -found[path].st_mtime):
            room -= found[path].st_size
            if room < 0:
                path.unlink()
