"""A server's folder: its settings, its password and its log, beside Neo4j's data."""

import os
import re
import secrets
import subprocess
import tempfile
from pathlib import Path

import psutil

from gcapdb.errors import StoreError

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


def memory_share(fraction: float, least: int, most: int) -> int:
    """That fraction of the machine's memory in MiB, kept within bounds."""
    return min(max(int(psutil.virtual_memory().total * fraction) >> 20, least), most)


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "conf" / "neo4j.conf"
        self.password_file = path / "password"
        self.log = path / "console.log"
        self.lock = path / "gcapdb.lock"

    @property
    def port(self) -> int | None:
        """The port of the latest start."""
        found = re.search(r"^server\.bolt\.listen_address=.*:(\d+)$", _text(self.settings), re.M)
        return int(found[1]) if found else None

    @property
    def generated_password(self) -> str | None:
        return _text(self.password_file).strip() or None

    def create(self) -> None:
        """Make the folder, unless it holds other things, such as someone's own Neo4j."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours = self.lock.exists() or _text(self.settings).startswith(_HEADING)
        if not ours and any(self.path.iterdir()):
            raise StoreError(
                f"{self.path} holds files that are not a gcapdb server's. "
                "Give `home` a new or empty folder."
            )
        self.settings.parent.mkdir(exist_ok=True)
        if not self.settings.exists():
            self.settings.write_text(_HEADING + "\n")

    def configure(self, port: int) -> None:
        cache = memory_share(1 / 6, 256, 8192)
        self.settings.write_text(
            _SETTINGS.format(heading=_HEADING, host=HOST, port=port, cache=cache)
        )

    def password(self) -> str:
        """The password that this server should accept."""
        if known := os.environ.get("NEO4J_PASSWORD") or self.generated_password:
            return known
        raise StoreError(
            f"The Neo4j in {self.path} has no generated password. "
            "Set NEO4J_PASSWORD to the one that it was first started with."
        )

    def set_first_password(self, java: list[str]) -> None:
        """Give a new server its password. Neo4j keeps it from its first start on."""
        if (self.path / "data" / "databases" / "system").exists():
            return
        self.password_file.unlink(missing_ok=True)
        if not os.environ.get("NEO4J_PASSWORD"):
            self.password_file.touch(mode=0o600)
            self.password_file.write_text(secrets.token_hex(16) + "\n")
        password = self.password()
        if len(password) < SHORTEST_PASSWORD:
            raise StoreError(
                f"NEO4J_PASSWORD is shorter than the {SHORTEST_PASSWORD} characters that Neo4j "
                "asks for. Choose a longer one, or unset it to have one generated."
            )
        arguments = ["org.neo4j.cli.AdminTool", "dbms", "set-initial-password", "--", password]
        # Other users can read a process's arguments, so they go in a private file.
        with tempfile.TemporaryDirectory(dir=self.path) as private:
            listed = Path(private, "arguments")
            listed.write_text("\n".join(map(_quoted, arguments)))
            done = subprocess.run(
                [*java, "-XX:TieredStopAtLevel=1", f"@{listed}"],
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        if done.returncode:
            cause = done.stderr.replace(password, "***").strip().partition("\n")[0]
            raise StoreError(f"Neo4j could not set its password in {self.path}: {cause}")

    def environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NEO4J_")}
        return {**inherited, "NEO4J_HOME": str(self.path), "NEO4J_CONF": str(self.settings.parent)}


def _quoted(argument: str) -> str:
    """One argument as a Java argument file spells it."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
    return f'"{argument.translate(escapes)}"'


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
