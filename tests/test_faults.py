import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from xml.etree import ElementTree

import numpy as np
import pytest
from faults import BASE, COMPARING, JOBS, MORE, QUERIES, Trials, assert_whole, outcome
from made_up import draw, random_rows, write_rows

import gcapdb


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_job_on_a_file_loses_nothing_and_a_rerun_finishes_it(job, tmp_path):
    trials = Trials(tmp_path)
    # The seeds strike at 0.84, 0.24 and 0.13 of a job. One commit needs fewer blows than many.
    blows = [(0, "kill"), (3, "interrupt"), (1, "kill")]
    blows = blows[:1] if JOBS[job].verify in COMPARING else blows
    landed = [trials.run(job, *blow) for blow in blows]
    assert any(landed) or any(trials.run(job, seed) for seed in (1, 31, 31))


@pytest.mark.parametrize(
    ("job", "blow"),
    [
        ("add", "kill"),
        ("copy", "kill"),
        ("migration", "kill"),
        ("migrating add", "kill"),
        ("move", "kill"),
        ("rebuild", "restart"),
    ],
)
def test_a_killed_job_or_server_on_neo4j_loses_nothing(job, blow, neo4j_server, tmp_path):
    trials = Trials(tmp_path, neo4j_server)
    assert any(trials.run(job, seed, blow) for seed in (4, 1, 31))


def test_a_full_disk_is_reported_and_loses_nothing(file_db, tmp_path):
    for location in file_db, tmp_path / "undisturbed.gcap":
        with gcapdb.open(location) as photos:
            photos.add(BASE)
    source, room = write_rows(tmp_path / "more.jsonl", MORE), Path(file_db).stat().st_size
    full = subprocess.run(
        [sys.executable, "-m", "gcapdb", "add", source, "--db", file_db],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (full.returncode, full.stderr.startswith(f"Error: {file_db}")) == (1, True)
    assert_whole(file_db)
    for location in file_db, tmp_path / "undisturbed.gcap":
        with gcapdb.open(location) as photos:
            photos.add(source)
    assert outcome(file_db) == outcome(tmp_path / "undisturbed.gcap")


def test_after_ctrl_c_stored_images_are_not_extracted_again(file_db, tmp_path):
    class Tiring:
        name, side, calls, strength = "tiring", 8, 0, 230

        def extract(self, image):
            self.calls += 1
            if self.calls > self.strength:
                raise KeyboardInterrupt
            return [gcapdb.Region(np.asarray(image).mean(axis=(0, 1)))]

    for n in range(260):
        draw(tmp_path / "album" / f"{n}.png", "red", n)
    extractor = Tiring()
    with gcapdb.open(file_db, extractor=extractor) as photos:
        with pytest.raises(KeyboardInterrupt):
            photos.add(tmp_path / "album")
        extractor.calls = 0
        assert photos.add(tmp_path / "album").unchanged == 200
    assert extractor.calls == 60


def test_a_killed_write_xmp_leaves_whole_sidecars_and_a_rerun_writes_the_rest(
    file_photos, file_db, tmp_path
):
    rows = [{"image": draw(tmp_path / f"{n}.png", "red", n), "tags": [f"t{n}"]} for n in range(150)]
    file_photos.add(rows, features="classic", root=tmp_path)
    with subprocess.Popen([sys.executable, "-m", "gcapdb", "write-xmp", "--db", file_db]) as victim:
        while victim.poll() is None and not any(tmp_path.glob("*.xmp")):
            time.sleep(0.001)
        victim.kill()
    written = list(tmp_path.glob("*.xmp"))
    for sidecar in written:
        assert f"t{sidecar.name.split('.')[0]}" in ElementTree.parse(sidecar).getroot().itertext()
    assert len(file_photos.write_xmp().sidecars) == 150 - len(written) < 150


def test_four_writers_and_four_readers_lose_no_tag(photos, db):
    photos.add(random_rows(30))
    done = Event()

    def write(who):
        with gcapdb.open(db) as own:
            for n, row in enumerate(random_rows(5, who, prefix=f"w{who}-")):
                own.tag("i000", f"{who}-{n} a", f"{who}-{n} b")
                own.add(row)

    def read():
        with gcapdb.open(db) as own:
            while not done.wait(0.02):
                terms = own.similar(image="i000", find="terms", top=99).ids
                assert sum(t.endswith(" a") for t in terms) == sum(t.endswith(" b") for t in terms)
                assert own.caption(QUERIES[0]).ids[0] in QUERIES[0]["tags"]

    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(read) for _ in range(4)]
        try:
            list(pool.map(write, range(4)))
        finally:
            done.set()
        for reader in readers:
            reader.result()
    # This client has been open all along.
    assert sum(" " in term for term in photos.similar(image="i000", find="terms", top=99).ids) == 40
    assert (photos.info()["images"], photos.check()) == (50, [])
