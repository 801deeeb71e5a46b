"""Kills gcapdb at random moments, and verifies what is left.

`python tests/faults.py file 100` and `python tests/faults.py neo4j 20` are the long runs.
"""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import neo4j
import psutil
import pytest
from made_up import COLOURS, Palette, draw, random_rows
from ports import free_port
from released import FORMAT_1, FORMAT_2, answers, restore

import gcapdb
from gcapdb.local_neo4j import LocalServer, local_password
from gcapdb.store.protocol import UNFINISHED_COPY

BASE, MORE, QUERIES = (
    random_rows(150),
    random_rows(500, 1, prefix="m"),
    random_rows(5, 2, prefix="q"),
)
WHOLE = {row["image"]: row for row in BASE + MORE}
REGIONS_OF_BASE = sum(len(row["regions"]) for row in BASE)
JOBS = [
    "first add",
    "add",
    "refitting add",
    "remove",
    "rebuild",
    "copy",
    "migration",
    "migrating add",
    "rename",
    "undo",
    "publish",
    "move",
    "write-xmp",
    "embed",
]
WRITING = {"write-xmp": 60, "embed": 3}  # how many files each writes
EXPECTED = {"migration": answers(FORMAT_1), "migrating add": answers(FORMAT_2)}
# A server process that has the imports done starts each victim at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["gcapdb.collection", "gcapdb.store.neo4j", "gcapdb.local_neo4j"])


def album(folder):
    """The same files for every trial, so that their ids and paths agree."""
    if not (folder / "album").exists():
        for n, colour in enumerate([*COLOURS] * 30):
            draw(folder / "album" / f"{n}.png", colour, n).with_suffix(".txt").write_text(colour)
    return folder / "album"


def prepare(job, db, folder, by_hand):
    if job == "migration":
        restore(FORMAT_1, db, by_hand)
    elif job == "migrating add":
        restore(FORMAT_2, db, by_hand)
        shutil.unpack_archive(FORMAT_2 / "photos.zip", folder)
    elif job == "move":
        with gcapdb.open(db, extractor=Palette(2)) as photos:
            photos.add(album(folder.parent), BASE)
    elif job in WRITING:
        with gcapdb.open(db, extractor=Palette(2)) as photos:
            for n in range(WRITING[job]):
                draw(folder / "album" / f"{n}.jpg", "red", n).with_suffix(".txt").write_text("old")
            photos.add(folder / "album", BASE)
            photos.tag(folder / "album", "kept", "mistake")
            photos.untag(folder / "album", "old")
    elif job != "first add":
        with gcapdb.open(folder / "original.gcap" if job == "copy" else db) as photos:
            photos.add(BASE if job == "refitting add" else BASE + MORE[:250])
            if job == "undo":
                photos.rename_term("t1", "t2")
            elif job == "publish":
                photos.publish(top=2)


def perform(job, db, folder):
    location = folder / "original.gcap" if job == "copy" else db
    extractor = {"move": Palette(3), "migrating add": Palette(2)}.get(job)
    with gcapdb.open(location, extractor=extractor) as photos:
        if job == "copy":
            photos.copy(db)
        elif job == "migrating add":
            photos.add(folder / "photos", root=folder / "photos")
            assert photos.count(facet="shape=landscape") and not extractor.calls
        elif job == "move":
            photos.rebuild(features="palette 3")
        elif job in WRITING:
            assert not photos.write_xmp(embed=job == "embed").problems
        elif job == "migration":
            photos.add_terms("new")
        elif job == "rename":
            photos.rename_term("t1", "t2")
        elif job == "undo":
            with suppress(gcapdb.InputError):  # it may have been undone already
                photos.undo()
        elif job == "publish":
            photos.publish(top=60)
        elif job == "rebuild":
            photos.rebuild(k=4)
        elif job == "remove":
            with suppress(gcapdb.InputError):  # they may all be gone already
                photos.remove(*(row["image"] for row in MORE[:250]))
        else:
            photos.add(MORE)


def victim(started, environment, *job):
    os.environ.update(environment)
    try:
        started.send(None)
        perform(*job)
    except (KeyboardInterrupt, gcapdb.StoreError):
        os._exit(1)


def outcome(db, queries=QUERIES):
    with gcapdb.open(db) as photos:
        assert photos.check() == []
        photos.add()  # which stores the links that a decision has left, for `check` to verify
        assert (photos.check(), photos.info()["pending"]) == ([], False)
        return photos.export(), photos.terms(), list(photos.captions(queries, exact=True))


def scores(photos):
    return [dict(caption) for caption in photos.captions(QUERIES, top=99, exact=True)]


@cache
def scores_of_a_new_build(ids, k):
    with tempfile.TemporaryDirectory() as folder, gcapdb.open(f"{folder}/new.gcap") as photos:
        photos.add([WHOLE[id_] for id_ in ids], k=k)
        return scores(photos)


def assert_whole(db, faults=(), drift=1e-4):
    """The stored images are whole, and captions are those of a new collection of just these.

    `drift` is the share of a caption's scores that may differ.
    """
    with gcapdb.open(db) as photos:
        if photos.info()["images"]:
            assert photos.check() in ([], faults)
            stored = photos.export()
            assert all(row["tags"] == WHOLE[row["image"]]["tags"] for row in stored)
            assert photos.info()["regions"] == sum(
                len(WHOLE[r["image"]]["regions"]) for r in stored
            )
            ids, k = tuple(row["image"] for row in stored), photos.info()["k"]["region"]
            for found, new in zip(scores(photos), scores_of_a_new_build(ids, k), strict=True):
                moved = sum(abs(found.get(term, 0) - new.get(term, 0)) for term in found | new)
                assert moved <= drift * sum(new.values()), (found, new)


def undo_and_assert_whole(db):
    """A change is in the undo log if, and only if, it was stored."""
    with gcapdb.open(db) as photos:
        if "t1" not in [term.term for term in photos.terms()]:
            assert photos.undo().left == ()
        with pytest.raises(gcapdb.InputError, match="nothing to undo"):
            photos.undo()
    assert_whole(db)


def assert_published_whole(db):
    """Each image has all of its old neighbours, or all of its new ones."""
    with gcapdb.open(db) as photos:
        rows = photos.cypher("MATCH (i:Image)-[:SIMILAR_TO]->(:Image) RETURN i.id, count(*) AS n")
        assert len(rows) == photos.info()["images"]
        assert {row["n"] for row in rows} <= {2, 60}
    assert_whole(db)


def assert_kept_whole(expected, db):
    """The collection of an earlier format, wholly before its first write or wholly after it."""
    with gcapdb.open(db) as photos:
        assert photos.check() == []
        assert [row["tags"] for row in photos.export()] == [r["tags"] for r in expected["export"]]
        shaped = any(
            "shape" in i.attributes["facets"] for i in photos.images(*photos.find()).values()
        )
        written = shaped or "new" in [term.term for term in photos.terms()]
        assert (photos.info()["format"] == 3) == written


def assert_one_space(db):
    """Wholly the old features, or wholly the new."""
    with gcapdb.open(db) as photos:
        side = int(photos.info()["features"][-1])
        assert (photos.check(), photos.info()["regions"]) == ([], 90 + REGIONS_OF_BASE)
        assert {photos.regions(f"{n}.png")[0].vector.size for n in (0, 45, 89)} == {3 * side**2}
        assert photos.similar(image="0.png", find="terms").ids[0] == "red"


def untag_and_assert_it_lasts(db):
    """Whether or not a file was written, it is whole, and a sync brings no term back."""
    with gcapdb.open(db, extractor=(extractor := Palette(2))) as photos:
        album = Path(photos._replica.settings().root)
        photos.untag(album, "mistake")
        done = photos.add(album)
        assert (done.problems, done.added, extractor.calls) == ((), 0, [])
        found = {tuple(row["tags"]) for row in photos.export() if row["image"].endswith(".jpg")}
        assert found == {("kept",)}, found
        photos.tag(album, "mistake")


ASSERTIONS = {
    **dict.fromkeys(WRITING, untag_and_assert_it_lasts),
    # These keep the scaling of more or fewer images than are stored.
    **dict.fromkeys(["add", "remove"], partial(assert_whole, drift=0.1)),
    "copy": partial(assert_whole, faults=[UNFINISHED_COPY], drift=0.1),
    **{job: partial(assert_kept_whole, expected) for job, expected in EXPECTED.items()},
    **dict.fromkeys(["rename", "undo"], undo_and_assert_whole),
    "publish": assert_published_whole,
    "move": assert_one_space,
}


class Trials:
    def __init__(self, folder, server=None):
        self.folder, self.server, self.undisturbed = folder, server, {}

    def run(self, job, seed, blow="kill"):
        """Tells whether the blow came before the job had ended."""
        queries = [EXPECTED[job]["query"]] if job in EXPECTED else QUERIES
        if job not in self.undisturbed:
            db, process, _ = self._start(job)
            began = time.monotonic()
            process.join()
            self.undisturbed[job] = time.monotonic() - began, outcome(db, queries)
        seconds, expected = self.undisturbed[job]
        db, process, folder = self._start(job)
        time.sleep(random.Random(seed).uniform(0, 0.9 * seconds))
        landed = process.is_alive()
        if blow == "restart":
            java = psutil.Process(self.server.pid)
            java.kill()
            java.wait()
            self.server.start()
        elif landed:
            os.kill(process.pid, signal.SIGKILL if blow == "kill" else signal.SIGINT)
        process.join()
        ASSERTIONS.get(job, assert_whole)(db)
        perform(job, db, folder)
        *stored, captions = outcome(db, queries)
        assert stored == list(expected[:-1])
        assert list(map(dict, captions)) == [pytest.approx(dict(x), rel=1e-5) for x in expected[-1]]
        return landed

    def _by_hand(self, query, **parameters):
        uri = self.server.uri
        with neo4j.GraphDatabase.driver(uri, auth=("neo4j", local_password(uri))) as driver:
            return driver.execute_query(query, parameters).records

    def _start(self, job):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        db = self.server.uri if self.server else str(folder / "photos.gcap")
        if self.server:
            self._by_hand("MATCH (n) DETACH DELETE n")
        prepare(job, db, folder, self._by_hand)
        ready, started = PROCESSES.Pipe(duplex=False)
        process = PROCESSES.Process(
            target=victim, args=(started, dict(os.environ), job, db, folder)
        )
        process.start()
        ready.recv()
        return db, process, folder


def long_run(store, blows, folder):
    server = None
    if store == "neo4j":
        server = LocalServer(folder / "neo4j", free_port())
        server.start()
    try:
        trials, seed, landed = Trials(folder, server), 0, 0
        while landed < blows:
            blow = "restart" if server and landed % 5 == 4 else "kill"
            landed += trials.run(JOBS[seed % len(JOBS)], seed, blow)
            seed += 1
        print(f"{landed} blows landed in {seed} rounds, and every round ended clean")
    finally:
        if server:
            server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        long_run(sys.argv[1], int(sys.argv[2]), Path(scratch))
