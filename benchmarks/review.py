"""Times the review page from accepting a tag to fresh suggestions, against a rebuild.

python benchmarks/review.py DATA

It works on Corel5k, through the page's own server and with the requests that the page makes. Each
tag is an untagged image's first, which is the dearest kind: it moves the image into the core.
"""

import http.client
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from harness import collection, rows_of, run_tables, scratch, seconds, vectors

import gcapdb
from gcapdb.review.server import running

PAGE = 20  # images, as on the page
PAGES = 2
REBUILDS = 2


def ask(url: str, name: str, **body: Any) -> dict[str, Any]:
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
        untagged = ask(server.url, "queue", only="untagged", top=PAGES * PAGE)["ids"]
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


if __name__ == "__main__":
    run_tables(__doc__, {"accept": accept})
