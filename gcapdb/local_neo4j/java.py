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

OLDEST_JAVA = 17
_POM = Path(__file__).with_name("pom.xml")


def missing_tools() -> list[str]:
    """What has to be installed before a server can start. Maven is needed only once."""
    missing = [] if _java_version() >= OLDEST_JAVA else [f"Java {OLDEST_JAVA} or later"]
    if not _jar_folder().is_dir() and not shutil.which("mvn"):
        missing.append("Maven")
    return missing


def java_command(notify: Callable[[str], None]) -> list[str]:
    """The start of a command that runs one of Neo4j's classes."""
    if missing := missing_tools():
        raise StoreError(
            f"Neo4j needs {' and '.join(missing)}, not found on PATH. Install what is missing "
            "('apt install default-jre-headless maven', 'brew install maven'), "
            "or keep the collection in a file, which needs no server."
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
    found = re.search(rb'version "(\d+)', answer.stderr)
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
