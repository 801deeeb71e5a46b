"""What can be checked of docker/ without a container engine."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from gcapdb.local_neo4j import java_command, missing_tools

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_bolt_and_the_browser_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert sorted(ports) == ["127.0.0.1:7474:7474", "127.0.0.1:7687:7687"]


def test_gcapdb_can_write_sidecars_and_shares_the_hosts_loopback():
    tools = SERVICES["gcapdb"]
    assert [volume for volume in tools["volumes"] if volume.endswith(":/photos")]
    assert (tools["network_mode"], "ports" in tools) == ("host", False)
    address = tools["environment"]["GCAPDB_DB"].removeprefix("bolt://")
    assert f"{address}:7687" in SERVICES["neo4j"]["ports"]


def test_neither_the_server_nor_its_browser_may_report_usage():
    settings = SERVICES["neo4j"]["environment"]
    names = "NEO4J_client_allow__telemetry", "NEO4J_dbms_usage__report_enabled"
    assert [settings[name] for name in names] == ["false", "false"]


def test_the_password_must_come_from_the_environment():
    assert SERVICES["neo4j"]["environment"]["NEO4J_AUTH"].startswith("neo4j/${NEO4J_PASSWORD:?")
    assert SERVICES["gcapdb"]["environment"]["NEO4J_PASSWORD"].startswith("${NEO4J_PASSWORD:?")


def test_the_image_is_the_release_line_that_the_tests_run():
    line = re.fullmatch(r"neo4j:([\d.]+)-community", SERVICES["neo4j"]["image"])[1]
    assert f"<version>{line}." in (ROOT / "gcapdb/local_neo4j/pom.xml").read_text()


def test_the_build_gets_all_that_the_wheel_needs():
    lines = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE)
    copied = {source for line in lines for source in line.split()}
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", PROJECT["project"]["readme"], *wheel["packages"]}
    assert copied >= needed | set(wheel["force-include"])
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)


def test_the_entry_point_is_the_installed_command():
    (command,) = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
    assert command in PROJECT["project"]["scripts"]


@pytest.mark.skipif(bool(missing_tools()), reason="Neo4j needs Java and Maven")
def test_neo4j_accepts_the_settings_of_the_compose_file(tmp_path, monkeypatch):
    # The image's rule: '_' stands for a dot, and '__' for an underscore.
    settings = [
        f"{name.removeprefix('NEO4J_').replace('_', '.').replace('..', '_')}={value}\n"
        for name, value in SERVICES["neo4j"]["environment"].items()
        if name != "NEO4J_AUTH"
    ]
    (tmp_path / "neo4j.conf").write_text("".join(settings))
    monkeypatch.setenv("NEO4J_HOME", str(tmp_path))
    monkeypatch.setenv("NEO4J_CONF", str(tmp_path))
    admin = "org.neo4j.server.startup.Neo4jAdminCommand"
    command = [*java_command(print), admin, "server", "validate-config"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "validation successful." in done.stdout
