"""SigLIP 2's vectors, kept by their pixels, since the same photos recur in many libraries."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from unittest.mock import patch

import numpy as np
from PIL import Image

import gcapdb
from gcapdb.features.siglip2 import Siglip2
from gcapdb.files import cache_folder

_extract = Siglip2.extract


def remembering() -> AbstractContextManager:
    """Within it, no picture is extracted twice."""
    return patch.object(Siglip2, "extract", _extract_once)


def keep(image: Image.Image, regions: list) -> None:
    rows = [(_key(image), name, vector.astype("f2").tobytes()) for name, vector in regions]
    with _kept() as kept, kept:
        kept.execute("DELETE FROM regions WHERE pixels = ?", [rows[0][0]])
        kept.executemany("INSERT INTO regions VALUES (?, ?, ?)", rows)


def _extract_once(model: Siglip2, image: Image.Image) -> list[gcapdb.Region]:
    with _kept() as kept:
        rows = kept.execute("SELECT * FROM regions WHERE pixels = ?", [_key(image)]).fetchall()
    if rows:
        return [gcapdb.Region(np.frombuffer(vector, "f2"), name) for _, name, vector in rows]
    regions = _extract(model, image)
    keep(image, [(region.modality, region.vector) for region in regions])
    return regions


def _key(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


@contextmanager
def _kept() -> Iterator[sqlite3.Connection]:
    cache_folder("benchmarks").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder("benchmarks") / "regions.sqlite", 60)) as kept:
        kept.execute("PRAGMA synchronous = OFF")
        kept.execute("CREATE TABLE IF NOT EXISTS regions (pixels, modality, vector)")
        kept.execute("CREATE INDEX IF NOT EXISTS by_pixels ON regions (pixels)")
        yield kept
