"""From a file to its image id, and back."""

import os
from pathlib import Path

from gcapdb.store.protocol import ImageRecord


def locate(image: ImageRecord, root: str | None) -> Path | None:
    """The image's file, under the root or else where it last was; None if it is in neither."""
    if image.facts.path is None:
        return None
    for path in Path(root or "", image.id), Path(image.facts.path):
        if os.path.isfile(path):  # noqa: PTH113  (never raises)
            return path
    return None


def is_gone(image: ImageRecord, root: str | None) -> bool:
    """Whether the file is surely not there; one that merely cannot be reached is not gone."""
    for path in Path(root or "", image.id), Path(image.facts.path or ""):
        try:
            path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass
        return False
    return True


def is_unchanged(image: ImageRecord, root: str | None) -> bool:
    status = _status(locate(image, root))
    return status is not None and (status.st_size, status.st_mtime_ns) == (
        image.facts.bytes,
        image.facts.mtime,
    )


def has_size(path: Path, image: ImageRecord) -> bool:
    status = _status(path)
    return status is not None and status.st_size == image.facts.bytes


def _status(path: Path | None) -> os.stat_result | None:
    try:
        return path.stat() if path else None
    except OSError:
        return None
