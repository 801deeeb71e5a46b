"""Kills gcapdb at random moments, and verifies what is left.

`python tests/faults.py file 100` and `python tests/faults.py neo4j 20` are the long runs.
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import neo4j
import psutil
from made_up import random_rows
from ports import free_port

import gcapdb
from gcapdb.local_neo4j import LocalServer, local_password

BASE, MORE, QUERIES = (
    random_rows(150),
    random_rows(500, 1, prefix="m"),
    random_rows(5, 2, prefix="q"),
)
WHOLE = {row["image"]: row for row in BASE + MORE}
JOBS = ["first add", "add", "refitting add", "remove", "rebuild", "copy"]
# A server process that has the imports done starts each victim at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["gcapdb.collection", "gcapdb.store.neo4j", "gcapdb.local_neo4j"])


def prepare(job, db, folder):
    if job != "first add":
        with gcapdb.open(folder / "original.gcap" if job == "copy" else db) as photos:
            photos.add(BASE if job == "refitting add" else BASE + MORE[:250])


def perform(job, db, folder):
    with gcapdb.open(folder / "original.gcap" if job == "copy" else db) as photos:
        if job == "copy":
            photos.copy(db)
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


def outcome(db):
    with gcapdb.open(db) as photos:
        assert photos.check() == []
        assert not photos.info()["pending"]
        return photos.export(), list(photos.captions(QUERIES, exact=True))


def assert_whole(db):
    with gcapdb.open(db) as photos:
        if photos.info()["images"]:
            assert photos.check() == []
            stored = photos.export()
            assert all(row["tags"] == WHOLE[row["image"]]["tags"] for row in stored)
            assert photos.info()["regions"] == sum(
                len(WHOLE[r["image"]]["regions"]) for r in stored
            )
            assert photos.caption(QUERIES[0])


class Trials:
    def __init__(self, folder, server=None):
        self.folder, self.server, self.undisturbed = folder, server, {}

    def run(self, job, seed, blow="kill"):
        """Tells whether the blow came before the job had ended."""
        if job not in self.undisturbed:
            db, process, _ = self._start(job)
            began = time.monotonic()
            process.join()
            self.undisturbed[job] = time.monotonic() - began, outcome(db)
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
        assert_whole(db)
        perform(job, db, folder)
        assert outcome(db) == expected
        return landed

    def _start(self, job):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        db = self.server.uri if self.server else str(folder / "photos.gcap")
        if self.server:
            with neo4j.GraphDatabase.driver(db, auth=("neo4j", local_password(db))) as driver:
                driver.execute_query("MATCH (n) DETACH DELETE n")
        prepare(job, db, folder)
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
