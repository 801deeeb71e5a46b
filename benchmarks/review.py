"""Times the review page from accepting a tag to fresh suggestions, against a rebuild.

python benchmarks/review.py COLLECTION

It works on a copy, through the page's own server and with the requests that the page makes. Each
tag is an untagged image's first, which is the dearest kind: it moves the image into the core.
"""

import argparse
import http.client
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import gcapdb
from gcapdb.review.server import running

PAGE = 20  # images, as on the page
PAGES = 2
REBUILDS = 3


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
    seconds, cards = [], ask(url, "cards", images=page)["tiles"]
    for place, image in enumerate(page):
        if suggestions := cards[place]["suggestions"]:
            term, start = suggestions[0]["term"], time.perf_counter()
            ask(url, "decide", decisions=[{"image": image, "term": term, "verdict": "accepted"}])
            stored = time.perf_counter()
            cards = ask(url, "cards", images=page)["tiles"]
            seconds.append((stored - start, time.perf_counter() - stored))
            assert cards[place]["tags"] == [term]
    return seconds


def time_accepts(db: str) -> list[tuple[float, float]]:
    with running(db, 0) as server:
        images = ask(server.url, "images")
        untagged = [id_ for id_, tagged in zip(images["ids"], images["tagged"]) if not tagged]
        pages = [untagged[n * PAGE : (n + 1) * PAGE] for n in range(PAGES)]
        return [each for page in pages for each in accept_each(server.url, page)]


def time_rebuild(db: str) -> float:
    with gcapdb.open(db) as photos:
        start = time.perf_counter()
        photos.rebuild()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collection", help="with tagged images, and some untagged ones")
    source = parser.parse_args().collection
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GCAPDB_CACHE"], db = folder, str(Path(folder, "copy.gcap"))
        with gcapdb.open(source) as photos:
            info = photos.info()
            photos.copy(db)
        if not (accepts := time_accepts(db)):
            sys.exit(f"{source}: no untagged image has a suggestion. Add some untagged images.")
        rebuild = statistics.median(time_rebuild(db) for _ in range(REBUILDS))
    totals = [sum(each) for each in accepts]
    print(f"{info['images']:,} images, {info['tagged']:,} tagged; {len(totals)} tags accepted")
    for label, seconds in {
        "store the tag, median": statistics.median(each[0] for each in accepts),
        f"suggest for {PAGE} images, median": statistics.median(each[1] for each in accepts),
        "accept to fresh suggestions, median": statistics.median(totals),
        "accept to fresh suggestions, slowest": max(totals),
        f"rebuild, median of {REBUILDS}": rebuild,
    }.items():
        print(f"{label:<38}{seconds:8.3f} s {seconds / rebuild:8.2%}")


if __name__ == "__main__":
    try:
        main()
    except gcapdb.GcapError as error:
        sys.exit(str(error))
