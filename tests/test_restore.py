"""Backups put back under clients that are open or were killed, and copies that were cut short."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import gcapdb
from gcapdb.errors import GcapError, StoreError
from gcapdb.store.sqlite import SqliteStore

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced")
KILLED = """import gcapdb, os, sys
photos = gcapdb.open(sys.argv[1])
photos.tag("p1", "late")
os.kill(os.getpid(), 9)"""


def rows(numbers):
    return [{"image": f"p{n}", "tags": [f"t{n % 3}"], "regions": [[n, n % 7]]} for n in numbers]


def stored(path):
    """By SQLite alone: the number of images, and the terms that people typed."""
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        typed = db.execute("SELECT term FROM verdicts WHERE verdict = 'user'").fetchall()
        return db.execute("SELECT count(*) FROM images").fetchone()[0], {t for (t,) in typed}


@pytest.fixture(params=["copy", "cp"])
def files(tmp_path, request):
    """A collection of 600 images, and a backup from when it had 20."""
    path, backup = tmp_path / "c.gcap", tmp_path / "backup.gcap"
    with gcapdb.open(path) as photos:
        photos.add(rows(range(20)))
        if request.param == "copy":
            photos.copy(backup)
    if request.param == "cp":
        shutil.copy(path, backup)
    with gcapdb.open(path) as photos:
        photos.add(rows(range(20, 600)))
    return path, backup


def by_copy(backup, path):
    path.unlink()
    with gcapdb.open(backup) as photos:
        photos.copy(path)


def by_mv(backup, path):
    backup.replace(path)


def by_cp(backup, path):
    subprocess.run(["cp", backup, path], check=True)  # here, closing it would drop SQLite's locks


restores = pytest.mark.parametrize("restore", [by_copy, by_mv, by_cp])


def test_a_killed_clients_log_serves_its_own_file_and_no_backup(files, tmp_path_factory):
    assert subprocess.run([sys.executable, "-c", KILLED, files[0]]).returncode == -9
    for restore in None, by_copy, by_mv, by_cp:
        folder = shutil.copytree(files[0].parent, tmp_path_factory.mktemp("killed") / "all")
        path, backup = (folder / file.name for file in files)
        log = (folder / "c.gcap-wal").read_bytes()
        if restore:
            restore(backup, path)
        with gcapdb.open(path) as photos:
            assert not photos.check()
        assert stored(path) == ((20, set()) if restore else (600, {"late"}))
        assert [kept.read_bytes() for kept in folder.glob("*-wal-*")] == [log] * bool(restore)


@restores
@pytest.mark.parametrize("before", [[], ["old"]])
@pytest.mark.parametrize("after", [[], ["new"]])
def test_an_open_client_goes_on_with_the_restored_file(files, restore, before, after):
    path, backup = files
    with gcapdb.open(path) as photos:
        assert photos.info()["images"] == 600
        for term in before:
            photos.tag("p1", term)
        restore(backup, path)
        for term in after:
            photos.tag("p2", term)
    with gcapdb.open(path) as photos:
        assert not photos.check()
    assert stored(path) == (20, set(after))


@pytest.mark.parametrize("restore", [by_mv, by_cp])
def test_a_write_stops_when_its_file_is_replaced(files, restore):
    path, backup = files

    def interrupted():
        yield from rows(range(600, 900))
        restore(backup, path)
        yield from rows(range(900, 950))

    with gcapdb.open(path) as photos, pytest.raises(StoreError, match="replaced or deleted"):
        photos.add(interrupted())
    with gcapdb.open(path) as photos:
        assert not photos.check()
    assert stored(path) == (20, set())


def test_a_decision_on_a_deleted_file_is_refused(files):
    with gcapdb.open(files[0]) as photos:
        photos.tag("p1", "old")
        files[0].unlink()
        with pytest.raises(GcapError, match="no collection"):
            photos.tag("p2", "new")


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_signal_closes_the_review_pages_store(tmp_path, name):
    path = tmp_path / "c.gcap"
    with gcapdb.open(path) as photos:
        photos.add(rows(range(5)))
    command = [sys.executable, "-m", "gcapdb", "review", "--no-browser", "--port=0", "--db", path]
    number = getattr(signal, name)
    earlier = signal.signal(number, signal.SIG_DFL)  # under nohup, the server would ignore it too
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        signal.signal(number, earlier)
        try:
            assert "127.0.0.1" in server.stderr.readline()
            with gcapdb.open(path) as photos:
                photos.tag("p1", "late")
            assert (tmp_path / "c.gcap-wal").stat().st_size
        finally:
            server.send_signal(number)
    assert server.returncode == 0
    assert not (tmp_path / "c.gcap-wal").exists()
    assert stored(path) == (5, {"late"})


def test_only_the_same_copy_finishes_an_unfinished_one(tmp_path, monkeypatch):
    path, commit = tmp_path / "half.gcap", SqliteStore.commit

    def interrupted(store, change):
        commit(store, change)
        if change.images:
            raise KeyboardInterrupt

    with gcapdb.open(tmp_path / "c.gcap") as photos, gcapdb.open(path) as half:
        photos.add(rows(range(300)))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(SqliteStore, "commit", interrupted)
            photos.copy(path)
        for write in (
            half.rebuild,
            lambda: half.check(repair=True),
            lambda: half.tag("p1", "x"),
            lambda: half.add(rows([400])),
            lambda: half.copy(tmp_path / "third.gcap"),
        ):
            with pytest.raises(StoreError, match="unfinished copy"):
                write()
        assert "unfinished copy" in half.check()[0]
        photos.copy(path)
        assert not half.check()
    assert stored(path) == (300, set())
