"""Whole commands, beside bare scripts: python benchmarks/pipeline.py DATA"""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    collection,
    large_photos,
    python_seconds,
    rows_of,
    run_tables,
    scratch,
    seconds,
    vectors,
)
from PIL import Image

import gcapdb
from gcapdb.features.dinov2 import MODEL, Dinov2
from gcapdb.settings import DINOV2

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from raw_files import dng

BARE_CAPTION = """
import sys, faiss, numpy as np, onnxruntime, scipy.cluster.hierarchy, scipy.sparse
from PIL import Image
pixels = np.asarray(Image.open(sys.argv[2]).resize((224, 154)), np.float32)
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"patches": pixels.reshape(1, 11, 16, -1)})
"""


def add(data: Path) -> Iterator[dict]:
    model = Dinov2(DINOV2)

    def bare(path: Path) -> None:
        image = Image.open(path)
        image.draft("RGB", (210, 154))
        model.tokens(np.asarray(image.resize((210, 154))))

    with large_photos(data) as files, ThreadPoolExecutor(os.cpu_count()) as pool:
        least = seconds(lambda: list(pool.map(bare, files)), 2)
        taken = seconds(partial(_add, files[0].parent), 2)
        yield {
            "MB a file": files[0].stat().st_size / 1e6,
            "bare, a second": len(files) / least,
            "add, a second": len(files) / taken,
            "share": least / taken,
        }


def raw(data: Path) -> Iterator[dict]:
    """12-megapixel raw files of 24 MB, beside their previews as JPEG files, in CPU time."""
    with large_photos(data, 24) as files:
        for size in (1616, 1212), (4000, 3000):
            with scratch() as raws, scratch() as jpegs:
                for file in files:
                    photo, jpeg = Image.open(file), jpegs / file.name
                    photo.resize(size).save(jpeg, quality=90)
                    content = dng(np.asarray(photo), jpeg.read_bytes())
                    (raws / file.name).with_suffix(".dng").write_bytes(content)
                least, taken = (
                    seconds(partial(_add, folder), 2, time.process_time) for folder in (jpegs, raws)
                )
            yield {
                "preview's width": size[0],
                "JPEG, ms": 1e3 * least / len(files),
                "raw, ms": 1e3 * taken / len(files),
                "share": least / taken,
            }


def caption(data: Path) -> Iterator[dict]:
    db, photo = collection(data, "corel5k-dinov2"), data / "corel5k/images/1001.jpeg"
    with scratch() as folder:
        (folder / "model.onnx").write_bytes(MODEL.load(Dinov2(DINOV2).features)[0])
        least = python_seconds("-c", BARE_CAPTION, folder / "model.onnx", photo, repeats=7)
        taken = python_seconds("-m", "gcapdb", "caption", photo, "--db", db, repeats=7)
    yield {"bare, s": least, "gcapdb caption, s": taken, "ratio": taken / least}


def sync(data: Path) -> Iterator[dict]:
    with scratch() as folder:
        add = ("-m", "gcapdb", "add", data / "corel5k/train260.csv", "--db", folder / "photos.gcap")
        add += ("--features", "dinov2")
        first, again = python_seconds(*add), python_seconds(*add, repeats=3)
    yield {"first add, s": first, "again, s": again, "share": again / first}


def change(data: Path) -> Iterator[dict]:
    """One change and then a caption, in an open client on Corel5k, beside a rebuild."""
    test = vectors(data, "corel5k", "test")[0]
    tagged, untagged = list(rows_of(test)), list(rows_of(test, tagged=False))
    with scratch() as folder:
        with gcapdb.open(collection(data, "corel5k")) as original:
            original.copy(folder / "photos.gcap")
        with gcapdb.open(folder / "photos.gcap") as photos:
            photos.add(untagged[:20])
            rebuild = seconds(photos.rebuild)
            changes = {
                "add": lambda n: photos.add(tagged[20 + n]),
                "first tag": lambda n: photos.tag(test.ids[n], "sky"),
            }
            for name, make in changes.items():
                times = [
                    seconds(lambda n=n, make=make: (make(n), photos.caption(tagged[-1])))
                    for n in range(11)
                ]
                taken = float(np.median(times))
                yield {
                    "change": name,
                    "ms": 1e3 * taken,
                    "rebuild, s": rebuild,
                    "share": taken / rebuild,
                }


def _add(folder: Path) -> None:
    with scratch() as other, gcapdb.open(other / "photos.gcap") as photos:
        assert not photos.add(folder, features="dinov2").problems


if __name__ == "__main__":
    run_tables(__doc__, {table.__name__: table for table in (add, raw, caption, sync, change)})
