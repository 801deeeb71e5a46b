"""Where gcapdb keeps its own files."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again, under `GCAPDB_CACHE` or the user's cache."""
    return Path(os.environ.get("GCAPDB_CACHE") or platformdirs.user_cache_dir("gcapdb")) / name
