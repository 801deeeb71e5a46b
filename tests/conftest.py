import os
from contextlib import suppress

# As the command line does, and before FAISS loads: spinning threads starve the servers under test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A server that lives for minutes would spend much of them in Java's optimising compiler, and a
# sixth of its first one in verifying its own classes.
os.environ.setdefault(
    "JDK_JAVA_OPTIONS",
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -Xms1g "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
)
# Containers often set this, and each program that a test starts would then compile gcapdb anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are the other workers'
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import neo4j
import pytest
from ports import free_port
from released import restore
from tiny_siglip2 import write_tiny_siglip2

import gcapdb
from gcapdb import local_neo4j
from gcapdb.local_neo4j import LocalServer, local_password, missing_tools

USERS_MODEL_DIR = os.environ.get("GCAPDB_MODEL_DIR", "")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Neo4j takes minutes to plan the statements that it meets, so one worker has all its tests.

    The test that restarts it comes first, while there are no plans to lose. Any other file stays
    on one worker, so that its fixtures are made once.
    """
    for item in items:
        named = "neo4j" in item.name and item.path.stem != "test_notebooks"  # which has its own
        on_server = named or "neo4j_server" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("neo4j" if on_server else item.path.stem))
    items.sort(key=lambda item: not item.name.endswith("-restart]"))


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Keeps the tests away from the user's collections, passwords and caches."""
    from gcapdb.files import cache_folder

    cache = tmp_path_factory.mktemp("cache")
    for name in "neo4j", "models":  # downloads, which are worth sharing
        cache_folder(name).mkdir(parents=True, exist_ok=True)
        (cache / name).symlink_to(cache_folder(name))
    with pytest.MonkeyPatch.context() as patch:
        for name in "GCAPDB_DB", "GCAPDB_NEO4J_HOME", "NEO4J_USERNAME", "NEO4J_PASSWORD":
            patch.delenv(name, raising=False)
        patch.setenv("GCAPDB_CACHE", str(cache))
        yield


@pytest.fixture(scope="session", autouse=True)
def model_dir(own_environment, tmp_path_factory):
    """The real DINOv2, and tiny weights in place of SigLIP 2's, whatever the hub's cache has."""
    from gcapdb.features import hub

    folder = tmp_path_factory.mktemp("weights")
    write_tiny_siglip2(folder / "siglip2")
    with suppress(gcapdb.GcapError):  # offline, only the tests that need it fail
        (folder / "dinov2").symlink_to(hub.DINOV2.find().parent.absolute())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCAPDB_MODEL_DIR", str(folder))
        yield folder


@pytest.fixture
def real_siglip2(monkeypatch):
    from gcapdb.features import hub

    monkeypatch.setenv("GCAPDB_MODEL_DIR", USERS_MODEL_DIR)
    if not all(map(hub.SIGLIP2.on_disk, hub.SIGLIP2.files)):
        pytest.skip(f"the 1.5 GB of {hub.SIGLIP2.repository} have not been downloaded")


@pytest.fixture(scope="session")
def neo4j_server(own_environment, tmp_path_factory):
    if missing := missing_tools():
        reason = f"the Neo4j tests need {' and '.join(missing)}"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    server = LocalServer(tmp_path_factory.mktemp("neo4j"), free_port())
    with pytest.MonkeyPatch.context() as patch:
        # Each test fills an empty database, after which Neo4j would plan every statement again.
        settings = f"{local_neo4j._SETTINGS}dbms.cypher.min_replan_interval=24h\n"
        patch.setattr(local_neo4j, "_SETTINGS", settings)
        server.start()
        yield server
        server.stop()


@pytest.fixture
def by_hand(neo4j_server):
    """Runs any Cypher on the test server, as someone in Neo4j Browser would."""
    auth = ("neo4j", local_password(neo4j_server.uri))
    with neo4j.GraphDatabase.driver(neo4j_server.uri, auth=auth) as driver:
        yield lambda query, **parameters: driver.execute_query(query, parameters).records


@pytest.fixture
def neo4j_db(neo4j_server, by_hand):
    by_hand("MATCH (n) DETACH DELETE n")
    return neo4j_server.uri


@pytest.fixture
def file_db(tmp_path):
    return str(tmp_path / "photos.gcap")


@pytest.fixture(params=["file", "neo4j"])
def db(request):
    """An empty location on each store in turn."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def photos(db):
    with gcapdb.open(db) as collection:
        yield collection


@pytest.fixture
def file_photos(file_db):
    with gcapdb.open(file_db) as collection:
        yield collection


@pytest.fixture
def approximate(monkeypatch):
    """A search among a few hundred regions counts as large, and so gets an inverted index."""
    monkeypatch.setattr("gcapdb.graph.index.EXACT_MEMBERS", 200)
    monkeypatch.setattr("gcapdb.graph.index.CELL_COST", 0)


@pytest.fixture
def restored(db, request):
    """Puts a released collection into each store in turn, and gives its location."""

    def put(kept):
        restore(kept, db, request.getfixturevalue("by_hand") if "://" in db else None)
        return db

    return put
