"""The connection to Neo4j, where it is the caller's own, restricted or unreliable."""

import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial

import neo4j
import pytest
from made_up import random_rows

import gcapdb
from gcapdb.local_neo4j import local_password
from gcapdb.store import neo4j as neo4j_store

COMMIT = b"\x00\x02\xb0\x12\x00\x00"  # the whole Bolt message


@pytest.fixture
def driver(neo4j_db):
    with neo4j.GraphDatabase.driver(neo4j_db, auth=("neo4j", local_password(neo4j_db))) as own:
        yield own


@contextmanager
def listening(handle):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server.server_address[1]
        server.shutdown()


class Relay:
    """Passes connections on to the server. It cuts the first that commits after sending `cut`."""

    def __init__(self, port):
        self.port, self.cut, self.sent = port, None, []

    def __call__(self, client):
        armed, cutting = False, threading.Event()

        def answer():
            with suppress(OSError):
                while (data := server.recv(65_536)) and not cutting.is_set():
                    client.sendall(data)
                client.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=answer, daemon=True).start()
            while data := client.recv(65_536):
                self.sent.append(data)
                armed |= bool(self.cut) and self.cut in data
                if armed and COMMIT in data:
                    self.cut = None
                    cutting.set()
                server.sendall(data)


@pytest.fixture
def relayed(neo4j_db, neo4j_server):
    auth, relay = ("neo4j", local_password(neo4j_db)), Relay(neo4j_server.port)
    with listening(relay) as port, gcapdb.open(f"bolt://127.0.0.1:{port}", auth=auth) as photos:
        photos.add(random_rows(5))
        yield photos, relay


def test_a_commit_whose_answer_is_lost_counts_once(relayed):
    photos, relay = relayed
    relay.cut = b"SET c += $header"
    photos.tag("i000", "once")
    assert relay.cut is None
    assert photos.find(term="once") == ["i000"]
    assert photos.undo().images == ("i000",)
    with pytest.raises(gcapdb.InputError, match="nothing to undo"):
        photos.undo()


def test_a_users_query_waits_for_the_clients_own_writes(relayed):
    photos, relay = relayed
    relay.sent.clear()
    photos.cypher("RETURN 1 AS one")
    (begin,) = [message for message in relay.sent if b"tx_metadata" in message]
    assert b"bookmarks" in begin


def test_the_callers_driver_is_used_and_left_open(driver):
    with gcapdb.open(driver, database="neo4j") as photos:
        photos.add(random_rows(5))
        assert photos.location.endswith("/neo4j")
    assert driver.execute_query("MATCH (i:Image) RETURN count(i)").records[0][0] == 5
    with pytest.raises(gcapdb.StoreError, match="absent"):
        gcapdb.open(driver, database="absent")


def test_someone_who_may_only_read_can_ask_while_another_writes(driver, neo4j_db):
    driver.session = partial(driver.session, default_access_mode=neo4j.READ_ACCESS)
    with gcapdb.open(neo4j_db) as writer:
        writer.add(random_rows(20))
        expected = writer.similar(term="t1")
        with writer._store.writing():
            assert gcapdb.open(driver).similar(term="t1") == expected


def test_a_failed_connection_names_its_cause(tmp_path):
    both = tmp_path / "key and certificate.pem"
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*make, "-keyout", both, "-out", both], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(both)
    with listening(lambda client: context.wrap_socket(client, server_side=True)) as port:
        for scheme in "neo4j", "bolt":
            with pytest.raises(
                gcapdb.StoreError, match=r"certificate is not trusted \(self.signed"
            ):
                gcapdb.open(f"{scheme}+s://127.0.0.1:{port}")
    for scheme in "neo4j", "bolt":
        with pytest.raises(gcapdb.StoreError, match="no Neo4j answers there"):
            gcapdb.open(f"{scheme}://127.0.0.1:{port}")


def test_reads_and_sweeps_go_on_past_their_first_batch(neo4j_db, by_hand, monkeypatch):
    for name in "PAGE", "SWEPT":
        monkeypatch.setattr(neo4j_store, name, 3)
    rows = random_rows(12)
    with gcapdb.open(neo4j_db) as photos:
        photos.add(rows)
        by_hand("MATCH ()-[h:HAS_TERM]->() REMOVE h.origin")
        assert photos.check(repair=True) == []
        assert [row["tags"] for row in photos.export()] == [row["tags"] for row in rows]
