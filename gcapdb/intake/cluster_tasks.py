"""What the workers of a Dask cluster run. `own` is the user's extractor, if there is one."""

import io
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gcapdb.errors import InputError
from gcapdb.features import Extractor
from gcapdb.intake.extraction import Extracted, Extraction, attempt, extract
from gcapdb.settings import Features

_built_in = Extraction()
_loading = threading.Lock()


@dataclass(frozen=True)
class Stamp:
    """Tells that two machines see the same file, by what tells a sync that one is unchanged."""

    path: str
    size: int
    mtime: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        try:
            with path.open("rb"):  # a worker may see a file, and yet have no right to read it
                status = path.stat()
        except OSError:
            return None
        return cls(str(path), status.st_size, status.st_mtime_ns)


def complete(features: Features, own: Extractor | None) -> Features:
    return _load(features, own)[1]


def extract_in_place(
    stamp: Stamp | None, features: Features, own: Extractor | None
) -> Extracted | InputError | None:
    """None if this worker does not see the file."""
    if stamp is None or Stamp.of(Path(stamp.path)) != stamp:
        return None
    return _extract(Path(stamp.path), features, own)


def extract_sent(data: bytes, features: Features, own: Extractor | None) -> Extracted | InputError:
    return _extract(io.BytesIO(data), features, own)


def _extract(
    file: Path | BinaryIO, features: Features, own: Extractor | None
) -> Extracted | InputError:
    extractor, _ = _load(features, own)  # its errors are not the file's, and end the job
    return attempt(partial(extract, extractor), file)


def _load(features: Features, own: Extractor | None) -> tuple[Extractor, Features]:
    with _loading:
        return (Extraction(own) if own else _built_in).load(features)
