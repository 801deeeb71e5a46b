"""Kills gcapdb at random moments, and verifies what is left.

`python tests/faults.py file 300` and `python tests/faults.py neo4j 30` are the long runs.
"""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import cycle, permutations
from pathlib import Path
from typing import NamedTuple

import neo4j
import psutil
import pytest
from made_up import COLOURS, Palette, draw, random_rows
from ports import free_port
from released import FORMAT_1, FORMAT_2, answers, restore

import gcapdb
from gcapdb.local_neo4j import LocalServer, local_password
from gcapdb.ranking import Ranking, Scored
from gcapdb.store.protocol import UNFINISHED_COPY

BASE, MORE, QUERIES = (
    random_rows(150),
    random_rows(500, 1, prefix="m"),
    random_rows(5, 2, prefix="q"),
)
STORED, UNTAGGED = BASE + MORE[:250], random_rows(60, 3, prefix="u", tagged=False)
GUESSES = [Ranking((Scored("t1", 0.9), Scored("t2", 0.6)), row["image"]) for row in UNTAGGED]
SKOS = "http://www.w3.org/2004/02/skos/core#"
WHOLE = {row["image"]: row for row in BASE + MORE}
REGIONS_OF_BASE = sum(len(row["regions"]) for row in BASE)
EXPECTED = {"migration": answers(FORMAT_1), "migrating add": answers(FORMAT_2)}
PUBLISHED = "MATCH (a:Image)-[:{}]->(b:{}) RETURN a.id AS start, b.{} AS other"
# A server process that has the imports done starts each victim, so that blows land in its work.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *(f"gcapdb.{x}" for x in ("collection", "write_back", "local_neo4j", "graph.push")),
        *(f"gcapdb.{x}" for x in ("store.neo4j", "store.sqlite", "sources.json", "sources.skos")),
        *("gcapdb.media.clips", "gcapdb.media.draw", "chardet", "faiss", "networkx", "pandas"),
        *("pymediainfo", "pysubs2", "pytest", "scipy.optimize", "scipy.stats", "tifffile"),
    ]
)


def album(folder):
    """The same files for every trial, so that their ids and paths agree."""
    if not (album := folder.parent / "album").exists():
        for n, colour in enumerate([*COLOURS] * 30):
            draw(album / f"{n}.png", colour, n).with_suffix(".txt").write_text(colour)
    return album


def with_rows(photos, folder):
    photos.add(STORED)


def with_album(photos, folder):
    photos.add(album(folder), BASE)


def with_renamed(photos, folder):
    photos.add(STORED)
    photos.rename_term("t1", "t2")


def with_published(photos, folder):
    photos.add(STORED)
    photos.publish(top=2)


def with_outdated_publication(photos, folder):
    photos.add(BASE, UNTAGGED)
    photos.publish()
    photos.decide({(row["image"], "t1"): "rejected" for row in UNTAGGED[:20]})
    photos.add(MORE[:5])


def with_untagged(photos, folder):
    photos.add(BASE, UNTAGGED)


def with_unreviewed(photos, folder):
    photos.add(BASE, UNTAGGED)
    photos.accept(*GUESSES, reviewed=False)


def with_unwritten(count, photos, folder):
    for n in range(count):
        draw(folder / "album" / f"{n}.jpg", "red", n).with_suffix(".txt").write_text("old")
    photos.add(folder / "album", BASE)
    photos.tag(folder / "album", "kept", "mistake")
    photos.untag(folder / "album", "old")


def with_clips_beside(photos, folder):
    from test_clips import SRT, write

    photos.add(BASE)
    for n, shots in enumerate(permutations(COLOURS, 2)):
        write(clip := folder / "clips" / f"{n}.mp4", *shots)
        clip.with_suffix(".srt").write_text(SRT, "utf-8")
        clip.with_suffix(".txt").write_text(";".join(shots))


def with_thesaurus_beside(photos, folder):
    """Each stored term is a synonym there, so the import changes every image."""
    photos.add(STORED)
    lines = (
        f'<urn:c:{n}> s:prefLabel "c{n}"; s:altLabel "t{n}"; s:broader <urn:c:{n // 4}> .\n'
        for n in range(60)
    )
    (folder / "t.ttl").write_text(f"@prefix s: <{SKOS}> .\n{''.join(lines)}")


def remove(photos, folder):
    with suppress(gcapdb.InputError):  # they may all be gone already
        photos.remove(*(row["image"] for row in MORE[:250]))


def undo(photos, folder):
    with suppress(gcapdb.InputError):  # it may have been undone already
        photos.undo()


def add_released_photos(photos, folder):
    photos.add(folder / "photos", root=folder / "photos")
    assert photos.count(facet="shape=landscape") and not photos._extraction.own.calls


def write_xmp(embed, photos, folder):
    assert not photos.write_xmp(embed=embed).problems


def confirm(photos, folder):
    """As the review page does for its cards."""
    answers = zip(GUESSES, cycle(["accepted", "rejected"]))
    decisions = {(guess.image, guess.ids[0]): verdict for guess, verdict in answers}
    photos.decide(decisions, reviewed=[guess.image for guess in GUESSES], step="cards")


def add_attributes(photos, folder):
    photos.add(
        row | {"numbers": {"depth": n}, "words": {"note": f"w{n % 9}"}, "facets": {"box": n % 4}}
        for n, row in enumerate(STORED)
    )


def add_from_query(photos, folder):
    files = sorted(album(folder).glob("*.png"))
    rows = ", ".join(f"['own {x.stem}', '{x}', 'kind {int(x.stem) % 3}']" for x in files)
    first = int("://" not in photos.location)  # a file's Cypher counts from one
    columns = ", ".join(f"r[{n}] AS {x}" for n, x in enumerate(["id", "image", "tags"], first))
    assert not photos.add(cypher=f"UNWIND [{rows}] AS r RETURN {columns}").problems


def collection(db, job):
    return gcapdb.open(db, extractor=Palette(JOBS[job].cells) if JOBS[job].cells else None)


def prepare(job, db, folder, by_hand):
    if job in EXPECTED:
        restore(FORMAT_1 if job == "migration" else FORMAT_2, db, by_hand)
    with collection(folder / "original.gcap" if job == "copy" else db, job) as photos:
        JOBS[job].prepare(photos, folder)


def perform(job, db, folder):
    if job == "copy":
        with gcapdb.open(folder / "original.gcap") as photos:
            photos.copy(db)
    elif job == "move":
        with gcapdb.open(db, extractor=Palette(3)) as photos:
            photos.rebuild(features="palette 3")
    else:
        with collection(db, job) as photos:
            JOBS[job].perform(photos, folder)


def victim(started, environment, *job):
    os.environ.update(environment)
    try:
        started.send(None)
        perform(*job)
    except (KeyboardInterrupt, gcapdb.StoreError):
        os._exit(1)
    os._exit(0)  # at once, so that no blow counts that came after the work


def outcome(db, queries=QUERIES):
    with gcapdb.open(db) as photos:
        assert photos.check() == []
        photos.add()  # which stores the links that a decision has left, for `check` to verify
        assert (photos.check(), photos.info()["pending"]) == ([], False)
        captions = list(photos.captions(queries, exact=True))
        return photos.export(attributes=True), photos.terms(), captions


def state(db):
    """Each image's facts by its id, and the collection's own under None."""
    with gcapdb.open(db) as photos:
        assert photos.check() == []
        rows = photos.export(attributes=True)
        regions = Counter(region.image for region in photos._store.regions())
        facts = photos.terms(), list(photos.history().values()), photos.report().waiting
        return {row["image"]: (row, regions[row["image"]]) for row in rows} | {
            None: (*facts, photos._replica.header().muting)
        }


def published(db):
    kinds = ("SIMILAR_TO", "Image", "id"), ("SUGGESTED", "Term", "name")
    with gcapdb.open(db) as photos:
        rows = (row for kind in kinds for row in photos.cypher(PUBLISHED.format(*kind)))
        return Counter(tuple(row.values()) for row in rows)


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


def all_or_nothing(now, before, after):
    assert before != after
    assert now in (before, after)


def image_by_image(now, before, after):
    assert before != after
    for id_ in {*now, *before} - {None}:
        assert now.get(id_) in (before.get(id_), after[id_]), id_


class Job(NamedTuple):
    prepare: Callable
    perform: Callable | None
    verify: Callable = assert_whole  # what is left of the collection, before the job is run again
    cells: int | None = None  # of its extractor


# These keep the scaling of more or fewer images than are stored.
assert_nearly_whole = partial(assert_whole, drift=0.1)
JOBS = {
    "first add": Job(lambda *_: None, lambda photos, _: photos.add(MORE)),
    "add": Job(with_rows, lambda photos, _: photos.add(MORE), assert_nearly_whole),
    "refitting add": Job(lambda photos, _: photos.add(BASE), lambda photos, _: photos.add(MORE)),
    "remove": Job(with_rows, remove, assert_nearly_whole),
    "rebuild": Job(with_rows, lambda photos, _: photos.rebuild(k=4)),
    "copy": Job(with_rows, None, partial(assert_nearly_whole, faults=[UNFINISHED_COPY])),
    "migration": Job(
        lambda *_: None,
        lambda photos, _: photos.add_terms("new"),
        partial(assert_kept_whole, EXPECTED["migration"]),
    ),
    "migrating add": Job(
        lambda _, folder: shutil.unpack_archive(FORMAT_2 / "photos.zip", folder),
        add_released_photos,
        partial(assert_kept_whole, EXPECTED["migrating add"]),
        cells=2,
    ),
    "rename": Job(with_rows, lambda x, _: x.rename_term("t1", "t2"), undo_and_assert_whole),
    "undo": Job(with_renamed, undo, undo_and_assert_whole),
    "publish": Job(with_published, lambda x, _: x.publish(top=60), assert_published_whole),
    "move": Job(with_album, None, assert_one_space, cells=2),
    "write-xmp": Job(
        partial(with_unwritten, 60), partial(write_xmp, False), untag_and_assert_it_lasts, cells=2
    ),
    "embed": Job(
        partial(with_unwritten, 3), partial(write_xmp, True), untag_and_assert_it_lasts, cells=2
    ),
    "accept": Job(with_untagged, lambda x, _: x.accept(*GUESSES, reviewed=False), all_or_nothing),
    "confirm": Job(with_unreviewed, confirm, all_or_nothing),
    "spot check": Job(with_unreviewed, lambda x, _: x.audit(sample=40), all_or_nothing),
    "withdraw": Job(with_unreviewed, lambda photos, _: photos.withdraw(), all_or_nothing),
    "thesaurus": Job(
        with_thesaurus_beside, lambda x, folder: x.import_terms(folder / "t.ttl"), all_or_nothing
    ),
    "lock": Job(with_untagged, lambda photos, _: photos.lock_terms(), all_or_nothing),
    "attributes": Job(with_rows, add_attributes, image_by_image),
    "clips": Job(with_clips_beside, lambda x, at: x.add(at / "clips"), image_by_image, cells=2),
    "query": Job(lambda x, _: x.add(BASE), add_from_query, image_by_image, cells=2),
    "publish again": Job(with_outdated_publication, lambda x, _: x.publish(), state),
}
COMPARING = all_or_nothing, image_by_image  # they get the states, and not the collection


class Undisturbed(NamedTuple):
    seconds: float
    before: dict | None
    after: dict | None
    outcome: tuple
    published: Counter | None


class Trials:
    def __init__(self, folder, server=None):
        self.folder, self.server, self.undisturbed = folder, server, {}

    def run(self, job, seed, blow="kill"):
        """Tells whether the blow came before the job had ended."""
        queries = [EXPECTED[job]["query"]] if job in EXPECTED else QUERIES
        if job not in self.undisturbed:
            self.undisturbed[job] = self._undisturbed(job, queries)
        due, verify = self.undisturbed[job], JOBS[job].verify
        db, folder = self._prepared(job)
        process = self._start(job, db, folder)
        time.sleep(delay := random.Random(seed).uniform(0, due.seconds))
        if not (landed := self._strike(process, blow)):  # the job is quicker on a warm server
            self.undisturbed[job] = due._replace(seconds=delay)
        verify(*([state(db), due.before, due.after] if verify in COMPARING else [db]))
        perform(job, db, folder)
        assert due.published is None or published(db) == due.published
        *stored, captions = outcome(db, queries)
        *expected, usual = due.outcome
        assert stored == expected
        assert list(map(dict, captions)) == [pytest.approx(dict(x), rel=1e-5) for x in usual]
        return landed

    def _undisturbed(self, job, queries):
        db, folder = self._prepared(job)
        before = state(db) if JOBS[job].verify in COMPARING else None
        process, began = self._start(job, db, folder), time.monotonic()
        process.join()
        seconds = time.monotonic() - began
        assert process.exitcode == 0
        edges = published(db) if job == "publish again" else None
        return Undisturbed(seconds, before, before and state(db), outcome(db, queries), edges)

    def _strike(self, process, blow):
        if blow == "restart":
            java, landed = psutil.Process(self.server.pid), process.is_alive()
            java.kill()
            java.wait()
            self.server.start()
            process.join()
            return landed
        if process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL if blow == "kill" else signal.SIGINT)
        process.join()
        assert blow == "interrupt" or process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode != 0

    def _by_hand(self, query, **parameters):
        uri = self.server.uri
        with neo4j.GraphDatabase.driver(uri, auth=("neo4j", local_password(uri))) as driver:
            return driver.execute_query(query, parameters).records

    def _prepared(self, job):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        db = self.server.uri if self.server else str(folder / "photos.gcap")
        if self.server:
            self._by_hand("MATCH (n) DETACH DELETE n")
        prepare(job, db, folder, self._by_hand)
        return db, folder

    def _start(self, *job):
        ready, started = PROCESSES.Pipe(duplex=False)
        process = PROCESSES.Process(target=victim, args=(started, dict(os.environ), *job))
        process.start()
        ready.recv()
        return process


def long_run(store, blows, folder):
    server = None
    if store == "neo4j":
        server = LocalServer(folder / "neo4j", free_port())
        server.start()
    try:
        trials, rounds, landed = Trials(folder, server), 0, Counter()
        while landed.total() < blows:
            job = min(JOBS, key=landed.__getitem__)
            blow = "restart" if server and landed.total() % 10 == 9 else "kill"
            landed[job] += trials.run(job, rounds, blow)
            rounds += 1
        print(f"{landed.total()} blows landed in {rounds} rounds, and every round ended clean")
        print(dict(landed))
    finally:
        if server:
            server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        long_run(sys.argv[1], int(sys.argv[2]), Path(scratch))
