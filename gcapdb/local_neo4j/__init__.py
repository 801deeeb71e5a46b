"""A real Neo4j on this machine: fetching it, setting it up, starting, finding and stopping it."""

import hashlib
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs
import psutil
from filelock import FileLock

from gcapdb.errors import StoreError
from gcapdb.files import cache_folder
from gcapdb.progress import log

DEFAULT_PORT = 7687
START_SECONDS = 600  # recovery after a crash replays the transaction log first
STOP_SECONDS = 120
HOST = "127.0.0.1"
SHORTEST_PASSWORD = 8  # Neo4j's rule
_HEADING = "# Written by gcapdb at each start."
_SETTINGS = """\
{heading}
server.default_listen_address={host}
server.bolt.listen_address={host}:{port}
server.bolt.advertised_address={host}:{port}
server.http.enabled=false
server.https.enabled=false
dbms.security.auth_enabled=true
dbms.security.allow_csv_import_from_file_urls=false
dbms.usage_report.enabled=false
client.allow_telemetry=false
server.memory.pagecache.size={cache}m
db.transaction.monitor.check.interval=100ms
db.checkpoint.interval.time=1m
db.tx_log.preallocate=false
db.tx_log.rotation.size=64m
db.tx_log.rotation.retention_policy=keep_none
internal.dbms.bolt.netty_server_shutdown_quiet_period=0
"""
# Servers are found by this argument. A stored process id could pass to another program.
_HOME_OPTION = "-Dgcapdb.home="
_OPEN_PACKAGES = ("java.nio", "java.io", "sun.nio.ch")
# Windows has no SIGTERM. There the server gets a hidden console of its own, and is stopped by a
# Ctrl+C in it. A process has one console at a time, so another one goes there to press the keys.
_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
joined = kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
sys.exit(not (joined and kernel.GenerateConsoleCtrlEvent(0, 0)))
"""

_DETACHED: dict[str, Any] = {  # arguments of Popen, each of which the other systems ignore
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0),
}
JAVAS = (17, 21)  # those that Neo4j 5.26 supports. It cannot run on an older one
_SUPPORTED = f"Java {' or '.join(map(str, JAVAS))}"
_POM = Path(__file__).with_name("pom.xml")


class LocalServer:
    """The Neo4j whose data is in `home`. It outlives the program that starts it."""

    def __init__(self, home: Path | None = None, port: int | None = None) -> None:
        if port is not None and not 0 < port < 2**16:
            raise StoreError(f"{port} is not a port. Choose one from 1 to 65535.")
        default = platformdirs.user_data_path("gcapdb") / "neo4j"
        self.home = Path(home or os.environ.get("GCAPDB_NEO4J_HOME") or default)
        self.home = self.home.expanduser().resolve()
        self.password_file = self.home / "password"  # absent if NEO4J_PASSWORD gave the password
        self._settings = self.home / "conf" / "neo4j.conf"
        self._log = self.home / "console.log"
        self._lock = self.home / "gcapdb.lock"
        self._requested_port = port

    @property
    def port(self) -> int:
        if self._requested_port and not self.running:
            return self._requested_port
        return self._latest_port() or DEFAULT_PORT

    @property
    def uri(self) -> str:
        return f"neo4j://{HOST}:{self.port}"

    @property
    def pid(self) -> int | None:
        return next((pid for pid, home in _servers() if home == self.home), None)

    @property
    def running(self) -> bool:
        return self.pid is not None

    def start(self, notify: Callable[[str], None] = log.info) -> None:
        """Start the server unless it runs already, and return once it answers queries."""
        try:
            self._create_folder()
            with FileLock(self._lock):
                if not self.running:
                    self._start_process(notify)
                elif self._requested_port in (None, self.port):
                    self._wait_until_ready(self._password(), lambda: self.running)
                else:
                    raise StoreError(
                        f"The Neo4j in {self.home} is already running at {self.uri}. "
                        f"Stop it before moving it to port {self._requested_port}."
                    )
        except OSError as error:
            raise StoreError(
                f"Neo4j cannot start in {self.home}: {error}. Check the folder, or give another "
                "with `home`."
            ) from error

    def stop(self) -> bool:
        """Shut the server down cleanly. False if it was not running."""
        if (pid := self.pid) is None:
            return False
        _end_process(pid)
        return True

    def _latest_port(self) -> int | None:
        found = re.search(r"^server\.bolt\.listen_address=.*:(\d+)$", _text(self._settings), re.M)
        return int(found[1]) if found else None

    def _create_folder(self) -> None:
        """Unless it holds other things, such as someone's own Neo4j."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours = self._lock.exists() or _text(self._settings).startswith(_HEADING)
        if not ours and any(self.home.iterdir()):
            raise StoreError(
                f"{self.home} holds files that are not a gcapdb server's. "
                "Give `home` a new or empty folder."
            )
        self._settings.parent.mkdir(exist_ok=True)
        if not self._settings.exists():
            self._settings.write_text(_HEADING + "\n")

    def _start_process(self, notify: Callable[[str], None]) -> None:
        port = self.port
        _check_free(port)
        java = java_command(notify)
        notify(f"Starting Neo4j in {self.home}")
        cache = _memory_share(1 / 6, 256, 8192)
        settings = _SETTINGS.format(heading=_HEADING, host=HOST, port=port, cache=cache)
        self._settings.write_text(settings)
        self._set_first_password(java)
        password = self._password()
        child = self._launch(java)
        # Someone has to collect the exit status, or a stopped server lingers as a zombie.
        waiter = threading.Thread(target=child.wait, daemon=True)
        waiter.start()
        try:
            self._wait_until_ready(password, waiter.is_alive)
        except BaseException:
            if waiter.is_alive():
                _end_process(child.pid)
            raise

    def _password(self) -> str:
        """The password that this server should accept."""
        if known := os.environ.get("NEO4J_PASSWORD") or _text(self.password_file):
            return known
        raise self._wrong_password()

    def _set_first_password(self, java: list[str]) -> None:
        """Give a new server its password. Neo4j keeps it from its first start on."""
        if (self.home / "data" / "databases" / "system").exists():
            return
        self.password_file.unlink(missing_ok=True)
        if not os.environ.get("NEO4J_PASSWORD"):
            self.password_file.touch(mode=0o600)
            self.password_file.write_text(secrets.token_hex(16) + "\n")
        password = self._password()
        if len(password) < SHORTEST_PASSWORD:
            raise StoreError(
                f"NEO4J_PASSWORD is shorter than the {SHORTEST_PASSWORD} characters that Neo4j "
                "asks for. Choose a longer one, or unset it to have one generated."
            )
        arguments = ["org.neo4j.cli.AdminTool", "dbms", "set-initial-password", "--", password]
        # Other users can read a process's arguments, so they go in a private file.
        with tempfile.TemporaryDirectory(dir=self.home) as private:
            listed = Path(private, "arguments")
            listed.write_text("\n".join(json.dumps(x, ensure_ascii=False) for x in arguments))
            command = [*java, "-XX:TieredStopAtLevel=1", f"@{listed}"]
            if cause := _failure(command, env=self._environment()).replace(password, "***"):
                raise StoreError(f"Neo4j could not set its password in {self.home}: {cause}")

    def _environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NEO4J_")}
        return {**inherited, "NEO4J_HOME": str(self.home), "NEO4J_CONF": str(self._settings.parent)}

    def _launch(self, java: list[str]) -> subprocess.Popen[bytes]:
        command = [
            *java,
            f"{_HOME_OPTION}{self.home}",
            f"-Xmx{_memory_share(1 / 4, 1024, 8192)}m",
            "-Dfile.encoding=UTF-8",
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPEN_PACKAGES),
            "org.neo4j.server.CommunityEntryPoint",
            f"--home-dir={self.home}",
            f"--config-dir={self._settings.parent}",
        ]
        with self._log.open("wb") as output:
            return subprocess.Popen(
                command,
                cwd=self.home,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                **_DETACHED,
            )

    def _wait_until_ready(self, password: str, alive: Callable[[], bool]) -> None:
        import neo4j
        from neo4j.exceptions import AuthError, DriverError, Neo4jError

        address, deadline = f"bolt://{HOST}:{self.port}", time.monotonic() + START_SECONDS
        while alive() and time.monotonic() < deadline:
            try:
                driver = neo4j.GraphDatabase.driver(address, auth=("neo4j", password))
                with driver, driver.session() as session:
                    session.run("RETURN 1").consume()
                return
            except (DriverError, Neo4jError, OSError) as error:
                if isinstance(error, AuthError) or "RateLimit" in getattr(error, "code", ""):
                    raise self._wrong_password() from None
            time.sleep(0.2)
        what = f"did not answer in {START_SECONDS} seconds" if alive() else "stopped while starting"
        raise StoreError(f"Neo4j {what}. {self._log} says why.")

    def _wrong_password(self) -> StoreError:
        advice = "Set NEO4J_PASSWORD to the one that it was first started with"
        if os.environ.get("NEO4J_PASSWORD") and self.password_file.exists():
            advice = f"Unset NEO4J_PASSWORD to use the generated one in {self.password_file}"
        return StoreError(f"Wrong password, or none, for the Neo4j in {self.home}. {advice}.")


def local_password(uri: str) -> str | None:
    """The generated password of this user's server at `uri`, if one is running there."""
    try:
        address = urlsplit(uri)
        port = address.port or DEFAULT_PORT
    except ValueError:
        return None
    if address.hostname not in (HOST, "localhost"):
        return None
    servers = (LocalServer(home) for _, home in _servers())
    return next((_text(x.password_file) or None for x in servers if x._latest_port() == port), None)


def _servers() -> Iterator[tuple[int, Path]]:
    """The process id and the folder of each of this user's servers."""
    user = psutil.Process().username()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name().startswith("java") and process.username() == user:
                for argument in process.cmdline():
                    if argument.startswith(_HOME_OPTION):
                        yield process.pid, Path(argument.removeprefix(_HOME_OPTION))


def _memory_share(fraction: float, least: int, most: int) -> int:
    """That fraction of the machine's memory in MiB, kept within bounds."""
    return min(max(int(psutil.virtual_memory().total * fraction) >> 20, least), most)


def _failure(command: list[str], **others: Any) -> str:
    """Runs it. Returns the first line that it printed if it failed, and else nothing."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **others)
    printed = re.sub(r"\x1b\[\d*m", "", (done.stdout + done.stderr).decode(errors="replace"))
    return (printed.strip().partition("\n")[0] or "no cause given") if done.returncode else ""


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = "may not be used" if isinstance(error, PermissionError) else "is taken"
        raise StoreError(f"Port {port} on {HOST} {cause}. Choose another with `port`.") from None


def _end_process(pid: int) -> None:
    """Asks the process to end, and kills it if it does not."""
    with suppress(psutil.NoSuchProcess):
        process, unheard = psutil.Process(pid), ""
        if sys.platform == "win32":
            unheard = _failure([sys.executable, "-I", "-c", _CTRL_C, str(pid)], **_DETACHED)
        else:
            process.terminate()
        if unheard or not _has_ended(process):
            process.kill()
            _has_ended(process)


def _has_ended(process: psutil.Process) -> bool:
    # `wait` would never return for a zombie whose parent is another program.
    deadline = time.monotonic() + STOP_SECONDS
    while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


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
    if not (jars := _jar_folder()).is_dir():
        with FileLock(jars.with_suffix(".lock")):  # which makes the folder that it is in
            if not jars.is_dir():
                notify("Fetching Neo4j through Maven (about 130 MB, once)")
                _fetch(jars)
    return [_java(), "-cp", str(jars / "*")]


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


def _fetch(jars: Path) -> None:
    """The folder gets its name last, so that a broken download is never taken for whole."""
    command = [shutil.which("mvn") or "mvn", "--batch-mode", "-q", "dependency:copy-dependencies"]
    with tempfile.TemporaryDirectory(dir=jars.parent) as draft:
        shutil.copy(_POM, draft)
        if cause := _failure(command, cwd=draft):
            raise StoreError(
                f"Maven could not fetch Neo4j: {cause}\n"
                "Check the network, and any proxy or mirror in ~/.m2/settings.xml."
            )
        Path(draft, "lib").rename(jars)
