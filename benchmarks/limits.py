"""The CPU time and memory of reading long lists and large images: python benchmarks/limits.py"""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from gcapdb import ReadOptions
from gcapdb.cli.output import emit
from gcapdb.images import Item
from gcapdb.media.decode import load_picture
from gcapdb.sources import read_items

LIST_BYTES, FILES, FOLDERS = 20 * 2**20, 200_000, 200
TERMS = [f"term{number}" for number in range(500)]
RANDOM = np.random.default_rng(0)


def read_list(path: Path) -> dict:
    return {"rows": sum(isinstance(each, Item) for each in read_items(path, ReadOptions()))}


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


def lines(line: Callable[[str, list[str]], str]) -> Iterator[str]:
    """Of an image and eight tags each, until the list has its size."""
    size = 0
    for number in count():
        yield (text := line(image_name(number), [TERMS[n] for n in RANDOM.choice(500, 8, False)]))
        if (size := size + len(text) + 1) > LIST_BYTES:
            return


def lists(folder: Path) -> Iterator[dict]:
    for number in range(FILES):
        (file := folder / image_name(number)).parent.mkdir(exist_ok=True)
        file.touch()
    cells = lines(lambda image, tags: f"{image},{';'.join(tags)}")
    ones = lines(lambda image, tags: ",".join([image, *("01"[term in tags] for term in TERMS)]))
    rows = lines(lambda image, tags: json.dumps({"image": image, "tags": tags}))
    texts = {
        "tags.csv": "\n".join(["image,tags", *cells]),
        "columns.csv": "\n".join([",".join(["image", *TERMS]), *ones]),
        "array.json": f"[{','.join(rows)}]",
    }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
        yield in_a_new_process(read_list, folder / name)


def images(folder: Path) -> Iterator[dict]:
    gradient = Image.linear_gradient("L").resize((16_400, 12_300)).convert("RGB")
    formats = {"jpg": {}, "tif": {"compression": "tiff_lzw"}, "png": {"compress_level": 1}}
    for suffix, options in formats.items():
        gradient.save(path := folder / f"large.{suffix}", **options)
        yield in_a_new_process(read_image, path)


if __name__ == "__main__":
    for table in lists, images:
        with TemporaryDirectory() as folder:
            emit(table(Path(folder)), "table")
