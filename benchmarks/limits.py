"""The CPU time and memory of reading long lists and large images.

python benchmarks/limits.py [FILE...]    # all, or those of these names
"""

import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from gcapdb import ReadOptions
from gcapdb.cli.output import emit
from gcapdb.images import Item
from gcapdb.media.decode import load_picture
from gcapdb.sources import read_items

LIST_BYTES, FILES, FOLDERS = 100 * 10**6, 200_000, 200
TERMS = [f"term{number}" for number in range(500)]
RANDOM = np.random.default_rng(0)


def read_list(path: Path) -> dict:
    return {"images": sum(isinstance(each, Item) for each in read_items(path, ReadOptions()))}


def read_image(path: Path) -> dict:
    load_picture(path, 224)
    return {}


def measured(read: Callable[[Path], dict], path: Path) -> dict:
    start = time.process_time()
    row = read(path) | {"CPU, s": time.process_time() - start}
    # getrusage would count the parent's peak too.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return row | {"peak, MiB": int(peak) // 1024}


def in_a_new_process(read: Callable[[Path], dict], path: Path) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return {"file": path.name} | process.submit(measured, read, path).result()


def image_name(number: int) -> str:
    return f"{number % FOLDERS}/IMG_{number % FILES:06}.jpg"


def vectors(count: int, length: int) -> list[list[float]]:
    return RANDOM.random((count, length)).round(2).tolist()  # short numbers cost the most


def row(image: str, tags: list[str], **more: object) -> str:
    return json.dumps({"image": image, "tags": tags, **more}, separators=(",", ":"))


def flags(image: str, tags: list[str]) -> str:
    return ",".join([image, *("01"[term in tags] for term in TERMS)])


# The header or the key of the rows, if any, and the row for an image with eight tags.
LISTS: dict[str, tuple[str, Callable[[str, list[str]], str]]] = {
    "cells.csv": ("image,tags", lambda image, tags: f'{image},"{",".join(tags)}"'),
    "short.csv": ("image,tag", lambda image, tags: f"{image},{tags[0]}"),
    "flags.csv": (",".join(["image", *TERMS]), flags),
    "blobs.csv": ("blobs,tags", lambda _, tags: f"{';'.join(t[4:] for t in tags[:4])},{tags[4]}"),
    "short.json": ("", lambda image, tags: row(image, tags[:1])),
    "object.json": ("rows", lambda image, tags: row(image, tags[:1])),
    "short.jsonl": ("", lambda image, tags: row(image, tags[:1])),
    "vectors.json": ("", lambda image, tags: row(image, tags, regions=vectors(4, 128))),
    "vectors.jsonl": ("", lambda image, tags: row(image, tags, regions=vectors(4, 128))),
}


def lines(line: Callable[[str, list[str]], str]) -> Iterator[str]:
    size, random = 0, Random(0)
    for number in count():
        yield (text := line(image_name(number), random.choices(TERMS, k=8)))
        if (size := size + len(text) + 1) > LIST_BYTES:
            return


def lists(folder: Path) -> Iterator[dict]:
    for number in range(FILES):
        (file := folder / image_name(number)).parent.mkdir(exist_ok=True)
        file.touch()
    for name in filter(is_wanted, LISTS):
        header, line = LISTS[name]
        if name.endswith(".json"):
            text = f"[{','.join(lines(line))}]"
            text = f'{{"{header}":{text}}}' if header else text
        else:
            text = "\n".join([header, *lines(line)])
        (folder / name).write_text(text, "utf-8")
        yield in_a_new_process(read_list, folder / name)


def is_wanted(name: str) -> bool:
    return name in sys.argv or len(sys.argv) == 1


def images(folder: Path) -> Iterator[dict]:
    gradient = Image.linear_gradient("L").resize((16_400, 12_300)).convert("RGB")
    formats = {"jpg": {}, "tif": {"compression": "tiff_lzw"}, "png": {"compress_level": 1}}
    for suffix, options in formats.items():
        if is_wanted((path := folder / f"large.{suffix}").name):
            gradient.save(path, **options)
            yield in_a_new_process(read_image, path)


if __name__ == "__main__":
    for table in lists, images:
        with TemporaryDirectory() as folder:
            emit(table(Path(folder)), "jsonl")
