"""First uses, beside an earlier release: python benchmarks/waits.py DATA RELEASED

Each side runs whole commands, and starts with empty caches but for the model's weights.
"""

import csv
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import run_tables, scratch, seconds

import gcapdb

PHOTOS, IMAGES = 500, 200_000
BUILD = f"""
import sys, gcapdb, generated
with gcapdb.open() as photos:
    photos.add(sys.argv[1])  # one real photo, which brings the text model
    photos.add(generated.rows({IMAGES}, {{"region": 768, "scene": 2304}}))
"""


def _sides(released: Path, folder: Path) -> Iterator[tuple[str, Callable[..., float]]]:
    """Each side's name, and a function that times its Python in the folder."""
    for name, code in ("released", released), ("this", Path(gcapdb.__file__).parents[1]):
        paths = {"PYTHONPATH": os.pathsep.join(map(str, [code, Path(__file__).resolve().parent]))}
        paths |= dict.fromkeys(("GCAPDB_CACHE", "NUMBA_CACHE_DIR"), str(folder / name))

        def python(*arguments: str | Path, paths: dict[str, str] = paths) -> float:
            command, quiet = [sys.executable, *arguments], subprocess.DEVNULL
            how = {"cwd": folder, "env": os.environ | paths, "stdout": quiet, "check": True}
            return seconds(lambda: subprocess.run(command, **how))

        yield name, python


def first_suggest(data: Path, released: Path) -> Iterator[dict]:
    """On Corel photos, of which two in five are tagged."""
    with (data / "corel5k/train260.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))[::9][:PHOTOS]
    listed = [(data / "corel5k" / x["image"], x["tags"] * (n % 5 < 2)) for n, x in enumerate(rows)]
    with scratch() as folder:
        with (folder / "photos.csv").open("w", newline="", encoding="utf-8") as table:
            csv.writer(table).writerows([("image", "tags"), *listed])
        for name, python in _sides(released, folder):
            steps = {"add": ["add", "photos.csv"], "suggest": ["suggest"], "again": ["suggest"]}
            yield {"code": name} | {
                f"{step}, s": python("-m", "gcapdb", *words, "--db", f"{name}.gcap")
                for step, words in steps.items()
            }


def first_audit(data: Path, released: Path) -> Iterator[dict]:
    """On the library of scale.py. The earlier release builds it, so that both can read it."""
    with scratch() as folder:
        for name, python in _sides(released, folder):
            if name == "released":
                python("-c", BUILD, data / "corel5k/images/1001.jpeg")
            python("-m", "gcapdb", "caption", "1001.jpeg")  # which fills the caches
            first, again = (python("-m", "gcapdb", "audit") for _ in range(2))
            yield {"code": name, "audit, s": first, "again, s": again}


if __name__ == "__main__":
    run_tables(__doc__, {"first_suggest": first_suggest, "first_audit": first_audit}, released=True)
