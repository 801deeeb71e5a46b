"""Java, Maven, and the Neo4j jars that Maven fetches."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from gcapdb.errors import StoreError
from gcapdb.files import cache_folder
from gcapdb.progress import log

JAVAS = (17, 21)  # those that Neo4j 5.26 supports. It cannot run on an older one
_SUPPORTED = f"Java {' or '.join(map(str, JAVAS))}"
_POM = Path(__file__).with_name("pom.xml")


def missing_tools() -> list[str]:
    """What has to be installed before a server can start. Maven is needed only once."""
    missing = [] if _java_version() >= min(JAVAS) else [_SUPPORTED]
    if not _jar_folder().is_dir() and not shutil.which("mvn"):
        missing.append("Maven")
    return missing


def java_command(notify: Callable[[str], None]) -> list[str]:
    """The start of a command that runs one of Neo4j's classes."""
    version = _java_version()
    if missing := missing_tools():
        found = f" Java {version} was found." if 0 < version < min(JAVAS) else ""
        raise StoreError(
            f"Neo4j needs {' and '.join(missing)}.{found} Install what is missing "
            "('apt install default-jre-headless maven', 'brew install openjdk@21 maven') and "
            "put it on PATH, or keep the collection in a file, which needs no server."
        )
    if version not in JAVAS:
        log.warning(
            f"Neo4j supports {_SUPPORTED}, and this is Java {version}. "
            "If it fails, set JAVA_HOME to a supported one."
        )
    return [_java(), "-cp", str(_fetched_jars(notify) / "*")]


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    return (home and shutil.which("java", path=Path(home, "bin"))) or "java"


def _java_version() -> int:
    try:
        answer = subprocess.run([_java(), "-version"], capture_output=True)
    except OSError:
        return 0
    found = re.search(rb'version "(?:1\.)?(\d+)', answer.stderr)  # 8 calls itself 1.8
    return int(found[1]) if found else 0


def _jar_folder() -> Path:
    return cache_folder("neo4j").absolute() / hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]


def _fetched_jars(notify: Callable[[str], None]) -> Path:
    jars = _jar_folder()
    if jars.is_dir():
        return jars
    jars.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(jars.with_suffix(".lock")):
        if not jars.is_dir():
            notify("Fetching Neo4j through Maven (about 130 MB, once)")
            # The folder gets its name last, so that a broken download is never taken for whole.
            with tempfile.TemporaryDirectory(dir=jars.parent) as draft:
                _run_maven(Path(draft))
                Path(draft, "lib").rename(jars)
    return jars


def _run_maven(folder: Path) -> None:
    shutil.copy(_POM, folder)
    done = subprocess.run(
        [shutil.which("mvn") or "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = re.sub(r"\x1b\[\d*m", "", done.stdout).strip().partition("\n")[0]
        raise StoreError(
            f"Maven could not fetch Neo4j: {cause}\n"
            "Check the network, and any proxy or mirror in ~/.m2/settings.xml."
        )
