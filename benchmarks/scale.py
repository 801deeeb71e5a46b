"""How work grows with a library: python benchmarks/scale.py [--neo4j] [--short] [SIZE ...]

Each size runs in a process of its own, and they take turns at each row. The last column is the
largest size's over the smallest's.
"""

import argparse
import functools
import json
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # as the command line does

import faiss
import numpy as np
import psutil
from generated import library, rows
from harness import neo4j_server, python_seconds, scratch, seconds, show, top_five_agreement
from PIL import Image
from skimage import data

import gcapdb
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import Index
from gcapdb.review.api import Api
from gcapdb.review.messages import Request
from gcapdb.settings import LENGTHS

SHORT = {"region": 32, "scene": 32}
SPAWN = multiprocessing.get_context("spawn")
PAGE, BATCH, LATE = 20, 60, 2_000


def median_ms(work: Callable[[Any], Any], inputs: Iterable[Any]) -> float:
    """The first input only warms up."""
    return 1e3 * float(np.median([seconds(lambda x=x: work(x)) for x in inputs][1:]))


def command_seconds(location: str, *arguments: str) -> float:
    return python_seconds("-m", "gcapdb", *arguments, "--db", location)


@contextmanager
def own_memory() -> Iterator[list[int]]:
    """Samples of it. Mapped files are left out, since the system takes their pages back at will."""
    samples, over = [0], threading.Event()

    def watch() -> None:
        while not over.wait(0.1):
            memory = psutil.Process().memory_info()
            samples.append(memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        over.set()


def build(photos: gcapdb.Collection, size: int, lengths: dict[str, int]) -> float:
    if lengths != SHORT:  # one real photo, which ties the vectors to SigLIP 2's text model
        with scratch() as folder:
            Image.fromarray(data.astronaut()).save(folder / "astronaut.jpg")
            photos.add(folder, features="siglip2")
    return seconds(lambda: photos.add(rows(size, lengths)))


def changes(photos: gcapdb.Collection, lengths: dict[str, int]) -> Iterator[tuple]:
    """Each decision gives an image its first tag, which is the dearest kind."""
    known = {term.term for term in photos.terms()}
    untagged = set(photos.find(only="untagged", limit=20_000))
    truth = ((x["image"], x["truth"][0]) for x in library(20_000, lengths))
    open_ = [(id_, term) for id_, term in truth if id_ in untagged and term in known]
    decisions = iter(open_[:: len(open_) // 500])
    pages = iter(np.array_split(photos.find(only="untagged", limit=PAGE * 100), 100))

    def decide(count: int) -> None:
        photos.decide(dict.fromkeys(islice(decisions, count), "accepted"))

    def and_suggest(count: int) -> None:
        decide(count)
        photos.suggest(*next(pages).tolist(), min_confidence=0.03)

    def and_queue(count: int) -> None:
        decide(count)
        photos.queue(top=PAGE)

    yield "a decision and suggestions for 20, ms", median_ms(and_suggest, [1] * 41)
    yield "a batch of 60 and suggestions for 20, ms", median_ms(and_suggest, [BATCH] * 6)
    yield "a decision and the queue, ms", median_ms(and_queue, [1] * 6)
    written = psutil.Process().io_counters().write_chars
    alone = median_ms(decide, [1] * 20)
    written = psutil.Process().io_counters().write_chars - written
    yield from {"a decision alone, ms": alone, "it writes, kB": written / 20e3}.items()
    yield from accuracy(photos._replica.graph())

    tag, suggest = [], []
    for id_, term in islice(decisions, 6):
        tag.append(command_seconds(photos.location, "tag", id_, term))
        suggest.append(command_seconds(photos.location, "suggest", id_))
    yield "command: tag, s", float(np.median(tag[1:]))
    yield "command: suggest IMAGE after it, s", float(np.median(suggest[1:]))


def accuracy(graph: Graph) -> Iterator[tuple]:
    random = np.random.default_rng(0)
    images = np.sort(random.choice(np.flatnonzero(~graph.corpus.core), 100, replace=False))
    attached = [graph.attach_stored(page) for page in np.array_split(images, 5)]
    found, true = (
        np.vstack([graph.walk.scores(page, exact=exact) for page in attached])
        for exact in (False, True)
    )
    yield "top five agree with the exact solver", top_five_agreement(found, true)
    for name, space in graph.spaces.items():
        vectors = space.vectors[random.choice(len(space.vectors), 500, replace=False)]
        indexes = space.index, Index.build(space.vectors, space.core, None)
        near, best = (index.nearest(vectors, space.k).near for index in indexes)
        yield f"recall of {name} links", float((best[:, :, None] == near[:, None]).any(2).mean())


def searches(photos: gcapdb.Collection, lengths: dict[str, int]) -> Iterator[tuple]:
    terms = [term.term for term in sorted(photos.terms(), key=lambda term: -term.images)]
    if lengths != SHORT:
        texts = [f"a boat number {n}" for n in range(10)]
        yield "search by words, ms", median_ms(lambda x: photos.similar(text=x, top=PAGE), texts)
    by_term = median_ms(lambda x: photos.similar(term=x, top=PAGE), terms[:100:10])
    yield "search by term, ms", by_term
    images = photos.find(limit=1_000)[::50]
    yield "search by image, ms", median_ms(lambda x: photos.similar(image=x, top=PAGE), images)
    exact = [photos.similar(image=x, top=PAGE, exact=True).ids for x in images]
    shared = [{*photos.similar(image=x, top=PAGE).ids} & {*ids} for x, ids in zip(images, exact)]
    yield "recall of that search", float(np.mean(list(map(len, shared)))) / PAGE

    def first_load(api: Api) -> None:
        api.summary(Request())
        api.arrivals(Request())
        api.cards(Request(images=api.queue(Request(only="untagged", top=PAGE))["ids"]))

    yield "the page's first load, ms", median_ms(first_load, [Api(photos) for _ in range(10)])
    named = ["cypher", "--named", "common-terms"]
    first, *again = (command_seconds(photos.location, *named) for _ in range(4))
    yield "command: cypher, first, s", first
    yield "command: cypher, again, s", float(np.median(again))
    if photos.location.startswith("neo4j"):
        query = "MATCH ()-[link:NEAR]->() RETURN count(link)"
        yield "command: cypher on links, s", command_seconds(photos.location, "cypher", query)


def suggest_all(photos: gcapdb.Collection) -> Iterator[tuple]:
    graph = photos._replica.graph()
    every = seconds(photos.suggest)
    yield "suggest for all, s", every
    yield "that for an image, ms", 1e3 * every / len(graph.corpus)
    bare, images = 0.0, np.arange(512)
    for name, space in graph.spaces.items():
        queries = space.vectors[graph.corpus.layers[name].rows_of(images)]
        search = queries, space.vectors[space.core], graph._k(name)
        bare += seconds(lambda search=search: faiss.knn(*search), 3)
    yield "bare exact FAISS search for an image, ms", 1e3 * bare / len(images)


def late_add(location: str, size: int, lengths: dict[str, int]) -> float:
    """Adds some more images, and gives the longest time for which it held the lock."""
    holds = []
    with gcapdb.open(location) as photos:
        writing = photos._store.writing

        @contextmanager
        def timed() -> Iterator[None]:
            with writing():
                start = time.perf_counter()
                yield
            holds.append(time.perf_counter() - start)

        photos._store.writing = timed
        photos.add(rows(LATE, lengths, first=size))
    return max(holds)


def during_add(photos: gcapdb.Collection, lengths: dict[str, int]) -> Iterator[tuple]:
    ids, waits, size = photos.find(only="tagged"), [], photos.count()
    with ProcessPoolExecutor(1, SPAWN) as process:
        adding = process.submit(late_add, photos.location, size, lengths)
        while not adding.done() and len(waits) < len(ids):
            waits.append(seconds(lambda: photos.tag(ids[len(waits)], f"past {size}")))
            time.sleep(0.1)
        yield "during an add: its longest commit, ms", 1e3 * adding.result()
    yield "the slowest decision, ms", 1e3 * max(waits)
    yield "decisions made", len(waits)
    yield "decisions lost", len(waits) - photos.count(term=f"past {size}")


def steps(size: int, location: str, folder: Path, short: bool, quick: bool) -> Iterator[tuple]:
    lengths = SHORT if short else LENGTHS["siglip2"]
    with own_memory() as memory, gcapdb.open(location, progress=True) as photos:
        if not (built := folder / "built.json").exists():
            built.write_text(json.dumps([build(photos, size, lengths), max(memory)]))
        took, peak = json.loads(built.read_text())
        yield "add from vectors, s", took
        yield from changes(photos, lengths)
        yield from searches(photos, lengths)
        yield from () if quick else suggest_all(photos)
        yield from during_add(photos, lengths)
    yield "peak of own memory, GB", max(peak, *memory) / 1e9


@functools.cache
def started(*job: Any) -> Iterator[tuple]:
    return steps(*job)


def next_step(*job: Any) -> tuple | None:
    return next(started(*job), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[20_000, 200_000])
    parser.add_argument("--neo4j", action="store_true")
    parser.add_argument("--short", action="store_true", help="vectors of 32 numbers")
    parser.add_argument("--quick", action="store_true", help="leave out `suggest` for all")
    parser.add_argument("--keep", type=Path, help="a folder for the collections, to use them again")
    given = parser.parse_args()
    table, jobs = [], {}
    with ExitStack() as stack:
        for size in given.sizes:
            folder = given.keep / str(size) if given.keep else stack.enter_context(scratch())
            folder.mkdir(parents=True, exist_ok=True)
            server = stack.enter_context(neo4j_server(folder)) if given.neo4j else None
            location = server.uri if server else str(folder / "photos.gcap")
            process = stack.enter_context(ProcessPoolExecutor(1, SPAWN))
            job = size, location, folder, given.short, given.quick
            jobs[f"{size:,}"] = functools.partial(process.submit, next_step, *job)
        while all((found := {size: job().result() for size, job in jobs.items()}).values()):
            (name, first), (_, last) = ([*found.values()][n] for n in (0, -1))
            row = {"": name} | {size: value for size, (_, value) in found.items()}
            table.append(row | {"growth": last / first if first else None})
            print(table[-1], file=sys.stderr, flush=True)
    show("Neo4j" if given.neo4j else "file", table)


if __name__ == "__main__":
    main()
