"""What the benchmarks share: the data sets as collections, a stopwatch and a table."""

import argparse
import compileall
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gcapdb
from gcapdb.cli.output import emit
from gcapdb.features import load_text_encoder
from gcapdb.features.siglip2 import Words
from gcapdb.files import cache_folder
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.local_neo4j import LocalServer
from gcapdb.progress import ShownProgress
from gcapdb.replica.load import read_images, read_layers
from gcapdb.replica.reader import Replica
from gcapdb.settings import Features, Settings, preset
from gcapdb.store import open_store

# Each set's tables within the data folder, and its preset. A suffix names the features.
SETS = {
    "paper": ("corel5k/{}.csv", "paper"),
    "corel5k": ("corel5k/{}260.csv", "default"),
    "ucmerced": ("ucmerced/{}.csv", "default"),
    "corel5k-dinov2": ("corel5k/{}260.csv", "default"),
}


def run_tables(
    description: str | None,
    tables: Mapping[str, Callable[..., Iterable[dict]]],
    *,
    released: bool = False,
) -> None:
    """The command line of a benchmark: its folders, and which of its tables to make."""
    parser = argparse.ArgumentParser(description=description)
    folders = {"data": "the folder that holds the data sets"}
    folders |= {"released": "a folder with an earlier gcapdb package"} if released else {}
    for name, text in folders.items():
        parser.add_argument(name, type=Path, help=text)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    given = vars(parser.parse_args())
    for title in given["tables"] or tables:
        show(title, tables[title](*(given[name].absolute() for name in folders)))


def show(title: str, rows: Iterable[dict]) -> None:
    print(f"\n{title}", flush=True)
    rows = list(rows)
    emit(rows, "table", list(dict.fromkeys(key for row in rows for key in row)))


def collection(data: Path, name: str, split: str = "train") -> Path:
    """The split as a collection in the cache folder, so that its features are extracted once."""
    (table, chosen), features = SETS[name], name.partition("-")[2] or None
    path = cache_folder("benchmarks") / f"{name}-{split}.gcap"
    with gcapdb.open(path, progress=True) as photos:
        for problem in photos.add(
            data / table.format(split), preset=chosen, features=features
        ).problems:
            raise SystemExit(str(problem))
    return path


def vectors(data: Path, name: str, split: str = "train") -> tuple[Corpus, Settings]:
    with closing(open_store(collection(data, name, split))) as store:
        stored = Replica(store).settings()
        today = preset(stored.preset, stored.features.name)
        kept = {"features": stored.features, "lengths": stored.lengths, "dtype": stored.dtype}
        corpus = read_images(store)
        layers = read_layers(store, stored, corpus.ids)
        return replace(corpus, layers=layers), replace(today, **kept)


def build(corpus: Corpus, settings: Settings) -> Graph:
    """The graph of a collection with these images, with its text model if it has one."""
    text = words(settings.features)
    return replace(Graph.build(corpus, settings), embed=text.terms if text else None)


@cache
def words(features: Features) -> Words | None:
    encoder = load_text_encoder(features)
    return Words(encoder, features.weights or "", ShownProgress()) if encoder else None


def rows_of(corpus: Corpus, *, tagged: bool = True) -> Iterator[dict]:
    for image, id_ in enumerate(corpus.ids):
        regions = {
            name: layer.values[layer.rows_of(image)] for name, layer in corpus.layers.items()
        }
        yield {"image": id_, "tags": corpus.tags_of(image) if tagged else [], "regions": regions}


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def large_photos(data: Path, count: int = 200) -> Iterator[list[Path]]:
    """Corel photos enlarged to 12 megapixels, with noise, so that files have a camera's size."""
    noise = np.random.default_rng(0).integers(12, size=(3000, 4000, 3), dtype=np.uint8)

    def enlarge(source: Path) -> Path:
        pixels = np.asarray(Image.open(source).resize((4000, 3000)))
        Image.fromarray(np.minimum(pixels, 244) + noise).save(folder / source.name, quality=90)
        return folder / source.name

    with scratch() as folder, ThreadPoolExecutor() as pool:
        yield list(pool.map(enlarge, sorted((data / "corel5k/images").iterdir())[:count]))


@contextmanager
def neo4j_server(home: Path | None = None) -> Iterator[LocalServer]:
    with nullcontext(home) if home else scratch() as home:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            server = LocalServer(home, probe.getsockname()[1])
        server.start()
        try:
            yield server
        finally:
            server.stop()


def seconds(
    work: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The best of some runs."""
    best = np.inf
    for _ in range(repeats):
        start = clock()
        work()
        best = min(best, clock() - start)
    return best


def python_seconds(*arguments: str | Path, repeats: int = 1) -> float:
    """Of a new Python process, with gcapdb compiled as an install leaves it."""
    compileall.compile_dir(Path(gcapdb.__file__).parent, quiet=1)
    command = [sys.executable, *arguments]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)


def top_five_agreement(found: np.ndarray, true: np.ndarray) -> float:
    """The share of the five terms returned that are among the true five, or tie with the fifth."""
    fifth = np.sort(true)[:, -5, None] * (1 - 1e-6)
    return float((np.take_along_axis(true, np.argsort(-found)[:, :5], axis=1) >= fifth).mean())
