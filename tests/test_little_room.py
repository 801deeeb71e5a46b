"""A full disk, and little memory."""

import os
import shutil
import subprocess
import sys

import pytest
from made_up import random_rows

import gcapdb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's mounts and limits")


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path / "disk"]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a small disk")
    yield tmp_path / "disk"
    subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)


@pytest.fixture
def exported(file_db):
    """With links that lag, so that a copy tries to write them first."""
    with gcapdb.open(file_db) as photos:
        photos.add(random_rows(30))
        photos.tag("i000", "new")
        return photos.export()


def fill(disk):
    (disk / "filling").write_bytes(bytes(shutil.disk_usage(disk).free))


def test_a_collection_on_a_full_disk_is_read_and_copied(exported, file_db, disk, monkeypatch):
    full = shutil.copy(file_db, disk)
    monkeypatch.setenv("GCAPDB_CACHE", str(disk / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(disk))
    fill(disk)
    with gcapdb.open(full) as photos:
        assert photos.export() == exported
        photos.copy(f"{file_db}.copy")
        with gcapdb.open(f"{file_db}.copy") as copy:
            assert (copy.export(), copy.check()) == (exported, [])
        with pytest.raises(gcapdb.StoreError, match="its disk is full"):
            photos.tag("i001", "new")
        (disk / "filling").unlink()
        photos.tag("i001", "new")
        assert photos.find(term="new") == ["i000", "i001"]


def test_commits_that_are_only_in_the_log_are_never_passed_over(exported, file_db, disk):
    with gcapdb.open(file_db) as photos:
        photos.tag("i001", "late")
        full = shutil.copy(file_db, disk)
        shutil.copy(f"{file_db}-wal", disk)
    fill(disk)
    with pytest.raises(gcapdb.StoreError, match="its disk is full"):
        gcapdb.open(full)


def test_a_command_with_little_address_space_says_so(exported, file_db):
    script = 'ulimit -v 500000; exec "$@"'
    command = ["bash", "-c", script, "-", sys.executable, "-m", "gcapdb", "suggest"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"GCAPDB_DB": file_db})
    assert b"limited to 512 MB of address space" in done.stderr
    assert b"Traceback" not in done.stderr
