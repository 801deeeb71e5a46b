"""Extraction here, on a Dask cluster and on a GPU: python benchmarks/extraction.py DATA"""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
from harness import large_photos, run_tables, scratch, seconds
from PIL import Image

import gcapdb
from gcapdb.features import load_extractor, load_text_encoder
from gcapdb.features.onnx import unit
from gcapdb.settings import DINOV2, SIGLIP2, Features

BARE_SIZES = {SIGLIP2: (224, 224), DINOV2: (224, 154)}  # the input for a Corel photo


class NoModel:
    """Vectors of DINOv2's shapes, at next to no cost."""

    name, side = "no model", 8

    def extract(self, image: Image.Image) -> list[gcapdb.Region]:
        numbers = np.random.default_rng(image.getpixel((0, 0))).random((10, 384), np.float32)
        return [*map(gcapdb.Region, numbers[:6]), gcapdb.Region(numbers[6:].ravel(), "scene")]


class Timed:
    """Counts the CPU time that a model spends in its bare network."""

    def __init__(self, features: Features, precision: str) -> None:
        self.model, _ = load_extractor(replace(features, precision=precision))
        self.seconds: list[float] = []
        self._tokens, self.model.tokens = self.model.tokens, self.tokens

    def tokens(self, pixels: np.ndarray) -> list[np.ndarray]:
        start = time.thread_time()
        outputs = self._tokens(pixels)
        self.seconds.append(time.thread_time() - start)
        return outputs


def models(data: Path, count: int = 100) -> Iterator[dict]:
    """In CPU time for an image. Both sides of each ratio are timed together, under one load."""
    files = sorted((data / "corel5k/images").iterdir())
    first, *files = files[:: len(files) // (count + 1)][: count + 1]
    for features, size in BARE_SIZES.items():
        fp32, int8 = Timed(features, "fp32"), Timed(features, "int8")
        cosines = []
        for file in files[::4]:
            pixels = np.asarray(Image.open(file).convert("RGB").resize(size))
            # SigLIP's joint vector, or DINOv2's class token.
            true, rough = (unit(model.tokens(pixels)[-1][0]) for model in (fp32, int8))
            cosines.append(float(true @ rough))
        row = {
            "model": features.name,
            "fp32, ms": 1e3 * fmean(fp32.seconds),
            "int8, ms": 1e3 * fmean(int8.seconds),
            "mean cosine": fmean(cosines),
            "least": min(cosines),
        }
        with scratch() as folder, gcapdb.open(folder / "a.gcap", extractor=int8.model) as photos:
            photos.add(first)  # imports what it needs
            add = _cpu_seconds(partial(photos.add, files)) / count
        bare = fmean(int8.seconds[-count:])
        yield row | {"add, ms": 1e3 * add, "share of the bare rate": bare / add}


def text(data: Path, count: int = 30) -> Iterator[dict]:
    encoder = load_text_encoder(SIGLIP2)
    texts = [f"this is a photo of {number} cats." for number in range(count)]
    first = _cpu_seconds(lambda: encoder.encode(["cat"]))
    each = _cpu_seconds(lambda: encoder.encode(texts)) / count
    yield {"first text, CPU ms": 1e3 * first, "each further text, CPU ms": 1e3 * each}


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def cluster(data: Path) -> Iterator[dict]:
    """A worker process for each core. With no model, what is left is what workers cannot share."""
    from distributed import LocalCluster

    small = sorted((data / "corel5k/images").iterdir())
    with (
        large_photos(data) as large,
        LocalCluster(
            n_workers=os.cpu_count(), threads_per_worker=1, dashboard_address=None
        ) as dask,
    ):
        yield {"run": "12 megapixels, local"} | _add(large, None)
        yield {"run": "12 megapixels, cluster"} | _add(large, dask.scheduler_address)
        yield {"run": "Corel, no model, cluster"} | _add(small, dask.scheduler_address, NoModel())


def _add(files: list[Path], scheduler: str | None, extractor: NoModel | None = None) -> dict:
    first, rest = files[:4], files[4:]
    with scratch() as folder:
        with gcapdb.open(folder / "photos.gcap", extractor=extractor) as photos:
            features = None if extractor else "dinov2"
            photos.add(first, features=features, scheduler=scheduler)  # loads the model
            here, there = time.process_time(), _workers_seconds()
            taken = seconds(lambda: photos.add(rest, scheduler=scheduler))
            here, there = time.process_time() - here, _workers_seconds() - there
        return {
            "a second": len(rest) / taken,
            "client and scheduler, CPU ms": 1e3 * here / len(rest),
            "workers, CPU ms": 1e3 * there / len(rest),
            "kB stored": (folder / "photos.gcap").stat().st_size / len(files) / 1e3,
        }


def _workers_seconds() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def gpu(data: Path) -> Iterator[dict]:
    """`add` of 1,000 Corel photos, with the model that a new collection gets and with int8."""
    files = sorted((data / "corel5k/images").iterdir())[:1_000]
    for features, precision in product(BARE_SIZES, (None, "int8")):
        model, _ = load_extractor(replace(features, precision=precision))
        with scratch() as folder, gcapdb.open(folder / "photos.gcap", extractor=model) as photos:
            photos.add(files[:32])
            yield {
                "model": model.name,
                "provider": model._session.get_providers()[0],
                "precision": model.features.precision,
                "cores": len(os.sched_getaffinity(0)),
                "a second": len(files[32:]) / seconds(lambda: photos.add(files[32:])),
            }


if __name__ == "__main__":
    run_tables(__doc__, {table.__name__: table for table in (models, text, cluster, gpu)})
