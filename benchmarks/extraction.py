"""Extraction on a Dask cluster and on a GPU: python benchmarks/extraction.py DATA"""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil
from harness import large_photos, run_tables, scratch, seconds

import gcapdb
from gcapdb.features.dinov2 import Dinov2
from gcapdb.settings import DINOV2


def cluster(data: Path) -> Iterator[dict]:
    """One worker process for each core, beside threads. What the workers don't do caps the rate."""
    from distributed import LocalCluster

    with (
        large_photos(data) as files,
        scratch() as folder,
        LocalCluster(
            n_workers=os.cpu_count(), threads_per_worker=1, dashboard_address=None
        ) as dask,
    ):
        for name, scheduler in {"local": None, "cluster": dask.scheduler_address}.items():
            with gcapdb.open(folder / f"{name}.gcap") as photos:
                photos.add(files[:4], scheduler=scheduler)  # loads the model
                rest, here, there = files[4:], time.process_time(), _workers_seconds()
                taken = seconds(lambda rest=rest, to=scheduler: photos.add(rest, scheduler=to))
                here, there = time.process_time() - here, _workers_seconds() - there
            yield {
                "extraction": name,
                "a second": len(rest) / taken,
                "client and scheduler, CPU ms": 1e3 * here / len(rest),
                "workers, CPU ms": 1e3 * there / len(rest),
                "kB stored": (folder / f"{name}.gcap").stat().st_size / len(files) / 1e3,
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
