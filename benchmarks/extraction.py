"""Extraction on a Dask cluster and on a GPU: python benchmarks/extraction.py DATA"""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from harness import large_photos, run_tables, scratch, seconds
from PIL import Image

import gcapdb
from gcapdb.features.dinov2 import Dinov2
from gcapdb.settings import DINOV2


class NoModel:
    """Vectors of DINOv2's shapes, at next to no cost."""

    name, side = "no model", 8

    def extract(self, image: Image.Image) -> list[gcapdb.Region]:
        numbers = np.random.default_rng(image.getpixel((0, 0))).random((10, 384), np.float32)
        return [*map(gcapdb.Region, numbers[:6]), gcapdb.Region(numbers[6:].ravel(), "scene")]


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
            photos.add(first, scheduler=scheduler)  # loads the model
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
    for model in Dinov2(DINOV2), Dinov2(replace(DINOV2, precision="int8")):
        with scratch() as folder, gcapdb.open(folder / "photos.gcap", extractor=model) as photos:
            photos.add(files[:32])
            yield {
                "provider": model._session.get_providers()[0],
                "precision": model.features.precision,
                "cores": len(os.sched_getaffinity(0)),
                "a second": len(files[32:]) / seconds(lambda: photos.add(files[32:])),
            }


if __name__ == "__main__":
    run_tables(__doc__, {table.__name__: table for table in (cluster, gpu)})
