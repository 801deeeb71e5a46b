"""Other systems' paths and code pages, and machines that allow little."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from made_up import draw, random_rows
from packaging.requirements import Requirement
from PIL import Image

from gcapdb.store.sqlite import wal

ROOT = Path(__file__).parents[1]
# Without these two rights, root is bound by a file's mode as any owner is.
ORDINARY = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def python(code, *arguments, **environment):
    """What the code prints, as an ordinary user."""
    command = [*ORDINARY, sys.executable, "-P", "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode()


@pytest.mark.parametrize(
    ("system", "release", "wanted"),
    [
        ("darwin", "22.6.0", False),  # macOS 13
        ("darwin", "23.6.0", False),
        ("darwin", "24.0.0", True),
        ("linux", "5.14.22.1-18-arm64", True),
        ("win32", "11", True),
    ],
)
def test_ladybug_is_installed_wherever_it_has_a_wheel(system, release, wanted):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (ladybug,) = [need for need in map(Requirement, needs) if need.name == "ladybug"]
    assert ladybug.marker.evaluate({"sys_platform": system, "platform_release": release}) == wanted


def test_windows_paths_become_uris_without_a_host(tmp_path):
    assert (
        wal.uri(PureWindowsPath(r"C:\a b\x.gcap"), "mode=ro") == "file:///C:/a%20b/x.gcap?mode=ro"
    )
    # Read as a UNC path, this folder's first two levels are a server and its share.
    real = tmp_path / "100% #ö?.gcap"
    with closing(sqlite3.connect(real)) as db:
        db.execute("PRAGMA user_version = 7")
    shared = PureWindowsPath(f"/{real}")
    assert shared.drive.startswith("\\\\")
    with closing(sqlite3.connect(wal.uri(shared, "mode=ro"), uri=True)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (7,)


def test_redirected_output_is_utf8_whatever_the_code_page(file_photos, file_db):
    file_photos.add([row | {"tags": ["東京 café"]} for row in random_rows(2)])
    command = "from gcapdb.cli import run; run()"
    assert "東京 café" in python(command, "export", "--db", file_db, PYTHONIOENCODING="cp1252")


def test_errors_are_plain_whatever_the_locale(file_photos, file_db, tmp_path):
    def error(*arguments, **variables):
        command = [sys.executable, "-m", "gcapdb", *arguments, "--db", file_db]
        return subprocess.run(command, env=os.environ | variables, capture_output=True).stderr

    file_photos.add(draw(tmp_path / "Föhr.png", "red"), features="classic")
    assert "東京".encode() in error("tag", "東京", "city", PYTHONIOENCODING="cp1252")
    assert error("add", tmp_path, LC_ALL="C", PYTHONUTF8="0").endswith(b"a UTF-8 locale.\n")


def test_loops_compile_in_a_read_only_install_with_no_home(tmp_path):
    shutil.copytree(
        ROOT / "gcapdb", tmp_path / "gcapdb", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "gcapdb/graph").chmod(0o555)
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "gcapdb/graph"))
    code = """
import gcapdb
rows = [[[n % 2, n / 100]] for n in range(80)]  # so many that the compiled solver is used
print(*gcapdb.GCap().fit(rows, ["even", "odd"] * 40).predict(rows)[:2])
"""
    assert python(code, PYTHONPATH=str(tmp_path), **nowhere) == "even odd\n"


def test_progressive_jpegs_take_turns_and_a_lack_of_memory_is_not_called_damage(tmp_path):
    Image.new("L", (7_200, 7_200), 90).save(tmp_path / "a.jpg", progressive=True)  # takes 104 MB
    code = """
import resource, sys, psutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from gcapdb.media.decode import load_picture

def load(path):
    try:
        return load_picture(Path(path), 224).width
    except Exception as error:
        return error

for spare in 60, 170:
    used = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (used + spare * 10**6, resource.RLIM_INFINITY))
    with ThreadPoolExecutor(2) as threads:
        print(*set(map(str, threads.map(load, sys.argv[1:] * 4))))
"""
    assert python(code, tmp_path / "a.jpg", MALLOC_ARENA_MAX="1").splitlines() == [
        "not enough memory to decode the image. Use a smaller copy.",
        "7200",
    ]
