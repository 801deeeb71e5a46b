"""`add --scheduler`, on a real Dask scheduler with two worker processes."""

import gc
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from made_up import COLOURS, draw
from PIL import ExifTags, Image
from ports import free_port

import gcapdb
from gcapdb.features import dask as cluster
from gcapdb.features.extraction import Extraction
from gcapdb.settings import Features
from gcapdb.store import open_store


class Dask:
    """Workers have no nanny, so that one which is killed stays dead."""

    def __init__(self, folder):
        self.folder, self.workers = folder, []
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self.scheduler = self._start(
            "scheduler", "--host", self.address, "--dashboard-address", "127.0.0.1:0"
        )
        self.client = Client(self.address, timeout=60, set_as_default=False)

    def hire(self, count):
        options = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --nthreads 1 --no-nanny"
        alive = sum(worker.poll() is None for worker in self.workers)
        for _ in range(count - alive):
            self.workers.append(self._start("worker", self.address, *options.split()))
        self.client.wait_for_workers(count, timeout=60)
        return self

    def tasks_done(self):
        """By the process id of each worker."""
        counts = self.client.run(
            lambda dask_worker: (os.getpid(), dask_worker.state.executed_count)
        )
        return dict(counts.values())

    def close(self):
        self.client.close()
        for process in *self.workers, self.scheduler:
            process.kill()
            process.wait()

    def _start(self, *arguments):
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2])),
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard"]
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL
        )


class Means:
    """An extractor of the user's own. It takes its time, and a grey image ends its process."""

    name, side = "means", 16

    def __init__(self, seconds=0):
        self.seconds = seconds

    def extract(self, image):
        time.sleep(self.seconds)
        mean = np.asarray(image).mean(axis=(0, 1))
        if np.ptp(mean) == 0:
            os._exit(1)
        return [gcapdb.Region(mean)]


def contents(db):
    with closing(open_store(db)) as store:
        images = sorted(store.images(), key=lambda image: image.id)
        regions = sorted(store.regions([image.id for image in images]), key=lambda r: r.id)
        links = sorted(store.links(), key=lambda link: link.region)
        return store.header().settings, images, regions, links


def added_here(folder, extractor=None):
    db = folder.parent / "local.gcap"
    with gcapdb.open(db, extractor=extractor) as photos:
        done = photos.add(folder)
    return done, contents(db)


def gcapdb_add(folder, address):
    command = [sys.executable, "-m", "gcapdb", "add", folder, "--scheduler", address]
    return subprocess.Popen(command, cwd=folder.parent, stderr=subprocess.PIPE, text=True)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        yield dask


@pytest.fixture
def dask(shared):
    return shared.hire(2)


@pytest.fixture
def deserted(tmp_path):
    with closing(Dask(tmp_path)) as dask:
        yield dask


@pytest.fixture
def folder(tmp_path):
    for n, colour in enumerate([*COLOURS] * 10):
        draw(tmp_path / f"photos/{n}.png", colour, n).with_suffix(".txt").write_text(colour)
    return tmp_path / "photos"


def test_a_cluster_gives_the_local_collection_and_names_the_same_bad_files(dask, folder, db):
    (folder / "broken.jpg").write_text("no picture")
    before = dask.tasks_done()
    with gcapdb.open(db) as photos:
        done = photos.add(folder, scheduler=dask.address)
        photos.copy(folder.parent / "copy.gcap")
    assert (done.added, len(done.problems)) == (30, 1)
    assert (done, contents(folder.parent / "copy.gcap")) == added_here(folder)
    work = [count - before[pid] for pid, count in dask.tasks_done().items()]
    assert min(work) > 0 and sum(work) > 30


def test_a_worker_killed_midway_changes_nothing(dask, folder, file_db):
    victim = dask.workers[-1]
    before = dask.tasks_done()[victim.pid]

    def add():
        with gcapdb.open(file_db, extractor=Means(0.2)) as photos:
            return photos.add(folder, scheduler=dask.address)

    with ThreadPoolExecutor() as pool:
        adding = pool.submit(add)
        wait_until(lambda: dask.tasks_done()[victim.pid] > before + 4)
        victim.kill()
        victim.wait()
        assert not adding.done()
        assert (adding.result(), contents(file_db)) == added_here(folder, Means())


def test_files_that_workers_cannot_see_are_sent_or_if_large_extracted_here(
    dask, folder, monkeypatch
):
    (folder / "broken.png").write_text("no picture")
    monkeypatch.chdir(folder)  # the workers have another folder, so these paths differ for them
    files = [*sorted(Path().glob("*.png")), Path("missing.png")]
    draw(dask.folder / files[0], "blue", 99)
    sizes = sorted(path.stat().st_size for path in files[:-1])
    monkeypatch.setattr(cluster, "SENT_BYTES", sizes[10])
    local, before = Extraction(Means()), sum(dask.tasks_done().values())

    def outcomes(extraction):
        found = extraction.run(files, Features("means"))
        return [str(x) if isinstance(x, Exception) else [*x.regions[0].vector] for x in found]

    with cluster.connected(dask.address, local) as remote:
        assert outcomes(remote) == outcomes(local)
    sent = sum(dask.tasks_done().values()) - before - len(files) - 1
    assert sent == sum(size <= sizes[10] for size in sizes) < len(sizes)


def test_capture_times_are_stored_when_workers_extract(dask, file_photos, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:05:01 09:30:00"
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=exif)
    file_photos.add(tmp_path / "a.jpg", features="classic", scheduler=dask.address)
    assert file_photos.images("a.jpg")["a.jpg"].taken == "2024-05-01T09:30:00"


def test_a_file_that_kills_its_workers_is_named_and_skipped(deserted, folder, file_db):
    Image.new("L", (8, 8)).save(folder / "fatal.png")
    deserted.client.run_on_scheduler(
        lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0)
    )
    deserted.hire(2)
    with gcapdb.open(file_db, extractor=Means()) as photos:
        photos.add(folder / "0.png", scheduler=deserted.address)
        (problem,) = photos.add(folder / "fatal.png", scheduler=deserted.address).problems
        assert "fatal.png" in problem.place and "workers died" in problem.cause
        assert photos.add(folder / "1.png", scheduler=deserted.address).added == 1


def test_a_worker_of_another_version_is_refused(deserted, folder, file_photos):
    (deserted.folder / "gcapdb-99.dist-info").mkdir()
    (deserted.folder / "gcapdb-99.dist-info/METADATA").write_text("Name: gcapdb\nVersion: 99\n")
    with pytest.raises(gcapdb.GcapError, match=r"the worker tcp://\S+ needs gcapdb"):
        file_photos.add(folder, scheduler=deserted.hire(1).address)


def test_an_extractor_that_workers_cannot_import_is_named(dask, folder, file_db, monkeypatch):
    (folder / "only_here.py").write_text("class Mine: name, side, extract = 'mine', 8, None")
    monkeypatch.syspath_prepend(folder)
    from only_here import Mine

    with (
        gcapdb.open(file_db, extractor=Mine()) as photos,
        pytest.raises(gcapdb.GcapError, match="No module named 'only_here'"),
    ):
        photos.add(folder, scheduler=dask.address)
    assert len(dask.tasks_done()) == 2


def test_a_cluster_without_workers_is_not_waited_for(deserted, folder, file_photos, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 1)
    with pytest.raises(gcapdb.GcapError, match="has no worker"):
        file_photos.add(folder, scheduler=deserted.address)


def test_a_lost_scheduler_gets_a_message_and_no_traceback(deserted, folder):
    adding = gcapdb_add(folder, deserted.address)
    wait_until(deserted.client.who_has)
    deserted.client.close()
    deserted.scheduler.kill()
    _, said = adding.communicate(timeout=120)
    assert adding.returncode == 1
    assert "the scheduler was lost" in said and "Traceback" not in said


@pytest.mark.parametrize("address", ["", "127.0.0.1:port", "odd://127.0.0.1:1", "closed"])
def test_a_wrong_address_leaves_no_collection(address, folder, file_db, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as deaf, gcapdb.open(file_db) as photos:
        deaf.bind(("127.0.0.1", 0))
        address = address.replace("closed", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(gcapdb.GcapError, match="scheduler"):
            photos.add(folder, scheduler=address)
    assert not Path(file_db).exists()
    gc.collect()  # a failed Dask client that is collected while the next one starts can block it
