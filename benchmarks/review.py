"""Times the review page from accepting a tag to fresh suggestions, against a rebuild.

python benchmarks/review.py DATA
python benchmarks/review.py --routes COLLECTION

It works on Corel5k, through the page's own server and with the requests that the page makes. Each
tag is an untagged image's first, which is the dearest kind: it moves the image into the core.

With --routes it times each request of the page on a collection that `scale.py --keep` has made.
"""

import http.client
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from harness import collection, rows_of, run_tables, scratch, seconds, show, vectors

import gcapdb
from gcapdb.review.server import running

PAGE = 20  # images, as on the page
PAGES = 2
RESULTS = 48
REBUILDS = 2


def ask(url: str, name: str, /, **body: Any) -> dict[str, Any]:
    address = urlsplit(url).netloc
    connection = http.client.HTTPConnection(address)
    headers = {"Origin": f"http://{address}", "Content-Type": "application/json"}
    connection.request("POST", f"/api/{name}", json.dumps(body), headers)
    answer = json.load(connection.getresponse())
    connection.close()
    if "error" in answer:
        sys.exit(answer["error"])
    return answer


def accept_each(url: str, page: list[str]) -> list[tuple[float, float]]:
    """The seconds to store each image's best suggestion, and then to renew the whole page's."""
    times, cards = [], ask(url, "cards", images=page)["tiles"]
    for place, image in enumerate(page):
        if suggestions := cards[place]["suggestions"]:
            term, start = suggestions[0]["term"], time.perf_counter()
            ask(url, "decide", decisions=[{"image": image, "term": term, "verdict": "accepted"}])
            stored = time.perf_counter()
            cards = ask(url, "cards", images=page)["tiles"]
            times.append((stored - start, time.perf_counter() - stored))
            assert cards[place]["tags"] == [term]
    return times


def time_accepts(db: str) -> list[tuple[float, float]]:
    with gcapdb.open(db) as photos, running(photos, 0) as server:
        stacks = ask(server.url, "listing", only="untagged", top=PAGES * PAGE)["stacks"]
        untagged = [stack["ids"][0] for stack in stacks]
        pages = [untagged[n * PAGE : (n + 1) * PAGE] for n in range(PAGES)]
        return [each for page in pages for each in accept_each(server.url, page)]


def accept(data: Path) -> Iterator[dict]:
    test = vectors(data, "corel5k", "test")[0]
    with scratch() as folder:
        db = str(folder / "photos.gcap")
        with gcapdb.open(collection(data, "corel5k")) as original:
            original.copy(db)
        with gcapdb.open(db) as photos:
            photos.add(rows_of(test, tagged=False))
            stores, suggests = np.transpose(time_accepts(db))
            rebuild = seconds(photos.rebuild, REBUILDS)
    for step, taken in {
        "store the tag, median": np.median(stores),
        f"suggest for {PAGE} images, median": np.median(suggests),
        "both, median": np.median(stores + suggests),
        f"both, slowest of {len(stores)}": max(stores + suggests),
        "rebuild": rebuild,
    }.items():
        yield {"step": step, "s": float(taken), "share of a rebuild": float(taken / rebuild)}


def requests(photos: gcapdb.Collection) -> Iterator[tuple[str, str, dict]]:
    """What each is for, its route and its body, from the middle of the collection."""
    (image,) = photos.find(offset=photos.count() // 2, limit=1)
    page, year = photos.find(only="untagged", after=image, limit=PAGE), image[:4]
    term = sorted(photos.terms(), key=lambda term: -term.images)[10].term
    results = {"top": RESULTS, "stacked": True}
    yield "counts and terms", "summary", {}
    yield "new images", "arrivals", {}
    yield "a page of the queue", "chosen", {"images": page, "top": PAGE}
    yield "a page of untagged images", "listing", {"only": "untagged", "after": image, "top": PAGE}
    yield "its suggestions", "cards", {"images": page}
    yield "folders", "folders", {"under": year}
    yield "search by folder and date", "listing", {"under": year, "since": year} | results
    yield "search by file name", "listing", {"name": "*IMG_0042*"} | results
    yield "images with a term", "listing", {"terms": [term]} | results
    yield "its candidates", "candidates", {"term": term} | results
    yield "search by image", "search", {"images": [image]} | results
    yield "search by region", "search", {"regions": [f"{image}#0"]} | results
    yield "why", "why", {"image": page[0], "term": term}
    yield "the count of sure tags", "sure", {}
    yield "the spot check's report", "report", {}
    yield "vocabulary", "vocabulary", {}
    yield "duplicate terms", "duplicates", {}
    yield "preview of 250 sidecars", "preview", {"after": image, "top": 250}
    yield "audit", "doubts", {"top": 40}


def routes(db: str) -> Iterator[dict]:
    with gcapdb.open(db) as photos, running(photos, 0) as server:
        for purpose, name, body in requests(photos):
            first, *again = (timed(partial(ask, server.url, name, **body)) for _ in range(4))
            wall, used = np.median(again, axis=0).tolist()
            yield {"request": purpose, "first, s": first[0], "again, s": wall, "its CPU, s": used}


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and in CPU time."""
    start = time.process_time()
    return seconds(work), time.process_time() - start


if __name__ == "__main__":
    if sys.argv[1:2] == ["--routes"]:
        show("routes", list(routes(sys.argv[2])))
    else:
        run_tables(__doc__, {"accept": accept})
