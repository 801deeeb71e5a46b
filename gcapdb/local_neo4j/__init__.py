"""A real Neo4j on this machine: starting, finding and stopping its process."""

import logging
import os
import socket
import subprocess
import sys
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
from gcapdb.local_neo4j.home import HOST, Home, memory_share
from gcapdb.local_neo4j.java import java_command, missing_tools

__all__ = ["LocalServer", "local_password", "missing_tools"]

DEFAULT_PORT = 7687
START_SECONDS = 600  # recovery after a crash replays the transaction log first
STOP_SECONDS = 120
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

_DETACHED: dict[str, Any]  # arguments of Popen
if sys.platform == "win32":
    _DETACHED = {"creationflags": subprocess.CREATE_NO_WINDOW}
else:
    _DETACHED = {"start_new_session": True}

_log = logging.getLogger(__name__)


class LocalServer:
    """The Neo4j whose data is in `home`. It outlives the program that starts it."""

    def __init__(self, home: Path | None = None, port: int | None = None) -> None:
        if port is not None and not 0 < port < 2**16:
            raise StoreError(f"{port} is not a port. Choose one from 1 to 65535.")
        default = platformdirs.user_data_path("gcapdb") / "neo4j"
        self.home = Path(home or os.environ.get("GCAPDB_NEO4J_HOME") or default)
        self.home = self.home.expanduser().resolve()
        self._files = Home(self.home)
        self.password_file = self._files.password_file  # absent if NEO4J_PASSWORD gave the password
        self._requested_port = port

    @property
    def port(self) -> int:
        if self.running:
            return self._files.port or DEFAULT_PORT
        return self._requested_port or self._files.port or DEFAULT_PORT

    @property
    def uri(self) -> str:
        return f"neo4j://{HOST}:{self.port}"

    @property
    def pid(self) -> int | None:
        process = self._process()
        return process.pid if process else None

    @property
    def running(self) -> bool:
        return self._process() is not None

    def start(self, notify: Callable[[str], None] = _log.info) -> None:
        """Start the server unless it runs already, and return once it answers queries."""
        try:
            self._files.create()
            with FileLock(self._files.lock):
                if self.running:
                    self._check_running()
                else:
                    self._start_process(notify)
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

    def _process(self) -> psutil.Process | None:
        return next((process for process, home in _servers() if home.path == self.home), None)

    def _check_running(self) -> None:
        if self._requested_port not in (None, self.port):
            raise StoreError(
                f"The Neo4j in {self.home} is already running at {self.uri}. "
                f"Stop it before moving it to port {self._requested_port}."
            )
        self._wait_until_ready(self._files.password(), lambda: self.running)

    def _start_process(self, notify: Callable[[str], None]) -> None:
        port = self.port
        _check_free(port)
        java = java_command(notify)
        notify(f"Starting Neo4j in {self.home}")
        self._files.configure(port)
        self._files.set_first_password(java)
        password = self._files.password()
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

    def _launch(self, java: list[str]) -> subprocess.Popen[bytes]:
        command = [
            *java,
            f"{_HOME_OPTION}{self.home}",
            f"-Xmx{memory_share(1 / 4, 1024, 8192)}m",
            "-Dfile.encoding=UTF-8",
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPEN_PACKAGES),
            "org.neo4j.server.CommunityEntryPoint",
            f"--home-dir={self.home}",
            f"--config-dir={self._files.settings.parent}",
        ]
        with self._files.log.open("wb") as log:
            return subprocess.Popen(
                command,
                cwd=self.home,
                env=self._files.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                **_DETACHED,
            )

    def _wait_until_ready(self, password: str, alive: Callable[[], bool]) -> None:
        port = self.port
        deadline = time.monotonic() + START_SECONDS
        while not self._answers(port, password):
            if not alive():
                raise StoreError(f"Neo4j stopped while starting. {self._files.log} says why.")
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Neo4j did not answer within {START_SECONDS} seconds. See {self._files.log}."
                )
            time.sleep(0.2)

    def _answers(self, port: int, password: str) -> bool:
        import neo4j
        from neo4j.exceptions import AuthError, DriverError, Neo4jError

        try:
            with (
                neo4j.GraphDatabase.driver(f"bolt://{HOST}:{port}", auth=("neo4j", password)) as d,
                d.session() as session,
            ):
                session.run("RETURN 1").consume()
        except (DriverError, Neo4jError, OSError) as error:
            if isinstance(error, AuthError) or "RateLimit" in getattr(error, "code", ""):
                raise self._wrong_password() from None
            return False
        return True

    def _wrong_password(self) -> StoreError:
        advice = "Set NEO4J_PASSWORD to the one that it was first started with"
        if os.environ.get("NEO4J_PASSWORD") and self.password_file.exists():
            advice = f"Unset NEO4J_PASSWORD to use the generated one in {self.password_file}"
        return StoreError(f"Wrong password for the Neo4j in {self.home}. {advice}.")


def local_password(uri: str) -> str | None:
    """The generated password of this user's server at `uri`, if one is running there."""
    try:
        address = urlsplit(uri)
        port = address.port or DEFAULT_PORT
    except ValueError:
        return None
    if address.hostname not in (HOST, "localhost"):
        return None
    return next((home.generated_password for _, home in _servers() if home.port == port), None)


def _servers() -> Iterator[tuple[psutil.Process, Home]]:
    user = psutil.Process().username()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name().startswith("java") and process.username() == user:
                for argument in process.cmdline():
                    if argument.startswith(_HOME_OPTION):
                        yield process, Home(Path(argument.removeprefix(_HOME_OPTION)))


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = "may not be used" if isinstance(error, PermissionError) else "is taken"
        raise StoreError(f"Port {port} on {HOST} {cause}. Choose another with `port`.") from None


def _end_process(pid: int) -> None:
    """Asks the process to end, and kills it if it does not."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if not (_ask_to_end(process) and _wait_for_exit(process)):
            process.kill()
            _wait_for_exit(process)


def _ask_to_end(process: psutil.Process) -> bool:
    if sys.platform == "win32":
        command = [sys.executable, "-I", "-c", _CTRL_C, str(process.pid)]
        return subprocess.run(command, **_DETACHED).returncode == 0
    process.terminate()
    return True


def _wait_for_exit(process: psutil.Process) -> bool:
    # `wait` would never return for a zombie whose parent is another program.
    deadline = time.monotonic() + STOP_SECONDS
    while process.is_running():
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            break
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
