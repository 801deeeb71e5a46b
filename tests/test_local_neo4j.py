import os
import socket
import stat

import neo4j
import psutil
import pytest
from ports import free_port

from gcapdb.errors import StoreError
from gcapdb.local_neo4j import LocalServer, java_command, local_password, missing_tools

needs_java = pytest.mark.skipif(
    bool(missing_tools()) and os.environ.get("CI") != "true", reason="Neo4j needs Java and Maven"
)


@pytest.fixture(autouse=True)
def no_password_in_the_environment(monkeypatch):
    monkeypatch.delenv("NEO4J_PASSWORD", raising=False)


def run(uri, password, query):
    with neo4j.GraphDatabase.driver(uri, auth=("neo4j", password)) as driver:
        return [record.data() for record in driver.execute_query(query).records]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = LocalServer(tmp_path_factory.mktemp("server") / "my graph", free_port())
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("NEO4J_PASSWORD", raising=False)
        server.start()
    yield server
    server.stop()


@needs_java
def test_the_generated_password_is_private_and_found_by_the_port(server):
    password = server.password_file.read_text().strip()
    assert stat.S_IMODE(server.password_file.stat().st_mode) == 0o600
    assert local_password(server.uri) == password
    assert local_password(f"bolt://localhost:{server.port}/neo4j") == password
    assert run(server.uri, password, "RETURN 1 AS one") == [{"one": 1}]
    assert password not in " ".join(psutil.Process(server.pid).cmdline())
    logs = list(server.home.rglob("*.log"))
    assert logs
    assert not any(password in log.read_text() for log in logs)


@needs_java
def test_the_password_is_offered_for_no_other_address(server):
    assert local_password(f"neo4j://example.invalid:{server.port}") is None
    assert local_password(f"neo4j://localhost.example.invalid:{server.port}") is None
    assert local_password(f"neo4j://127.0.0.1:{free_port()}") is None
    assert local_password("neo4j://localhost:port") is None


@needs_java
def test_it_listens_on_one_loopback_port_and_asks_for_the_password(server):
    sockets = psutil.Process(server.pid).net_connections()
    listening = [s.laddr for s in sockets if s.status == psutil.CONN_LISTEN]
    assert [(ip.removeprefix("::ffff:"), port) for ip, port in listening] == [
        ("127.0.0.1", server.port)
    ]
    with pytest.raises(neo4j.exceptions.AuthError):
        run(server.uri, "not the password", "RETURN 1")


@needs_java
def test_neither_the_server_nor_a_browser_may_report_usage(server):
    query = "SHOW SETTINGS 'client.allow_telemetry', 'dbms.usage_report.enabled' YIELD value"
    assert run(server.uri, local_password(server.uri), query) == [{"value": "false"}] * 2


@needs_java
def test_starting_again_keeps_the_process_and_its_port(server):
    pid, again = server.pid, LocalServer(server.home)
    again.start()
    assert (again.pid, again.uri) == (pid, server.uri)
    with pytest.raises(StoreError, match="already running"):
        LocalServer(server.home, free_port()).start()


@needs_java
def test_a_wrong_password_gets_a_plain_message(server, monkeypatch):
    monkeypatch.setenv("NEO4J_PASSWORD", "not the password")
    with pytest.raises(StoreError, match=r"Wrong password.*Unset NEO4J_PASSWORD"):
        server.start()
    assert server.running


@needs_java
def test_a_given_password_is_not_stored_and_data_outlives_a_stop(tmp_path, monkeypatch):
    password = "-a \"b\" \\c #d 'é'"
    monkeypatch.setenv("NEO4J_PASSWORD", password)
    server = LocalServer(tmp_path, free_port())
    try:
        server.start()
        run(server.uri, password, "CREATE (:Kept {n: 7})")
        assert not server.password_file.exists()
        assert local_password(server.uri) is None
        assert server.stop()
        assert "Stopped." in (tmp_path / "logs/neo4j.log").read_text()
        assert (server.running, server.pid, server.stop()) == (False, None, False)
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="Set NEO4J_PASSWORD"):
            patch.delenv("NEO4J_PASSWORD")
            server.start()
        LocalServer(tmp_path).start()
        assert run(server.uri, password, "MATCH (k:Kept) RETURN k.n AS n") == [{"n": 7}]
    finally:
        server.stop()


@needs_java
def test_a_short_password_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("NEO4J_PASSWORD", "short")
    with pytest.raises(StoreError, match="8 characters"):
        LocalServer(tmp_path, free_port()).start()


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(StoreError, match=f"Port {port} .* is taken"):
            LocalServer(tmp_path, port).start()


def test_missing_java_and_maven_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(StoreError, match="needs Java 17 or 21 and Maven"):
        LocalServer(tmp_path / "home", free_port()).start()


@needs_java
def test_an_old_java_is_refused_and_an_unsupported_one_is_warned_of(tmp_path, monkeypatch, caplog):
    def java_command_on(version):
        java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        return java_command(print)

    java_command(print)  # Maven may have to fetch the jars, on the real Java
    caplog.clear()
    java = tmp_path / "bin/java"
    java.parent.mkdir()
    java.touch(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(StoreError, match=r"needs Java 17 or 21\. Java 8 was found"):
        java_command_on("1.8.0_392")
    assert (java_command_on("21.0.5")[0], caplog.text) == (str(java), "")
    assert java_command_on("25")[0] == str(java)
    assert "supports Java 17 or 21, and this is Java 25" in caplog.text


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    settings = tmp_path / "conf" / "neo4j.conf"
    settings.parent.mkdir()
    settings.write_text("mine")
    with pytest.raises(StoreError, match="new or empty folder"):
        LocalServer(tmp_path, free_port()).start()
    assert sorted(tmp_path.rglob("*")) == [settings.parent, settings]
    assert settings.read_text() == "mine"


def test_the_environment_names_the_default_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GCAPDB_NEO4J_HOME", str(tmp_path / "new"))
    server = LocalServer()
    assert (server.home, server.uri) == (tmp_path.resolve() / "new", "neo4j://127.0.0.1:7687")
    assert (server.running, server.stop(), server.home.exists()) == (False, False, False)
