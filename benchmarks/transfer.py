"""Loading Corel5k into Neo4j and exporting it, beside bare driver scripts.

python benchmarks/transfer.py DATA
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import neo4j
from harness import collection, neo4j_server, run_tables, seconds

import gcapdb
from gcapdb.local_neo4j import local_password
from gcapdb.progress import batches
from gcapdb.replica.load import read_links
from gcapdb.replica.reader import Replica
from gcapdb.store import open_store

WIPE = "MATCH (n) CALL (n) { DETACH DELETE n } IN TRANSACTIONS OF 5000 ROWS"
EXPORTS = [
    "MATCH (i:Image) RETURN properties(i), [(i)-[v:HAS_TERM]->(t) | [t.name, v.origin]]",
    "MATCH (r:Region) RETURN r.id, r.modality, r.vector, r.box",
    "MATCH (r:Region) RETURN r.id, [(r)-[n:NEAR]->(o) | [o.id, n.rank, n.distance]]",
]


def bare_loads(file: Path) -> dict[str, list]:
    """Each statement, with its rows ready in memory."""
    with closing(open_store(file)) as store:
        images, regions, links = list(store.images()), list(store.regions()), list(store.links())
    return {
        "CREATE (i:Image) SET i = row": [{"id": i.id, **vars(i.facts)} for i in images],
        "MATCH (i:Image {id: row[0]}) MERGE (t:Term {key: row[1]}) SET t.name = row[1] "
        "CREATE (i)-[:HAS_TERM {origin: 'file'}]->(t)": [(i.id, t) for i in images for t in i.tags],
        "MATCH (i:Image {id: row[0]}) CREATE (i)-[:HAS_REGION]->"
        "(:Region {id: row[1], modality: row[2], vector: row[3], box: row[4]})": [
            (r.image, r.id, r.modality, r.vector, r.box) for r in regions
        ],
        "MATCH (r:Region {id: row[0]}) UNWIND row[1] AS link MATCH (o:Region {id: link[0]}) "
        "CREATE (r)-[:NEAR {rank: link[1], distance: link[2]}]->(o)": [
            (row.region, list(zip(row.near, range(1, len(row.near) + 1), row.distances)))
            for row in links
        ],
    }


def transfer(data: Path) -> Iterator[dict]:
    file = collection(data, "corel5k")
    loads = bare_loads(file)
    with (
        neo4j_server() as server,
        neo4j.GraphDatabase.driver(
            server.uri, auth=("neo4j", local_password(server.uri))
        ) as driver,
        driver.session() as session,
        gcapdb.open(file) as photos,
        closing(open_store(server.uri)) as store,
    ):

        def bare_load() -> None:
            for statement, rows in loads.items():
                for batch in batches(rows, 5_000):
                    session.run(f"UNWIND $rows AS row {statement}", rows=batch).consume()

        def our_load() -> None:
            photos.copy(server.uri)

        # The first round makes the constraints, and warms the server.
        times = {}
        for load in our_load, bare_load, our_load:
            session.run(WIPE).consume()
            times[load] = seconds(load)
        replica = Replica(store)
        exports = (
            seconds(lambda: [session.run(query).values() for query in EXPORTS], 3),
            seconds(lambda: read_links(store, replica.export(replica.header())), 3),
        )
    for work, (bare, ours) in {
        "load": (times[bare_load], times[our_load]),
        "export": exports,
    }.items():
        yield {"work": work, "bare, s": bare, "gcapdb, s": ours, "ratio": ours / bare}


if __name__ == "__main__":
    run_tables(__doc__, {"transfer": transfer})
