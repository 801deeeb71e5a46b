"""`publish`: against a bare driver script on Neo4j, and on a file as the terms grow."""

import argparse
import itertools
import time
from collections import defaultdict

import neo4j
from generated import rows
from harness import neo4j_server, scratch, seconds, show

import gcapdb
from gcapdb.local_neo4j import local_password
from gcapdb.progress import batches
from gcapdb.upkeep.publish import Answers

LENGTHS = {"region": 64, "scene": 384}
IMAGE, TERM, REGION = "Image {id", "Term {key", "Region {id"


def statement(source: str, target: str, clause: str) -> str:
    return f"UNWIND $rows AS row MATCH (a:{source}: row[0]}}), (b:{target}: row[1]}}) {clause}"


BARE = {
    "SUGGESTED": statement(IMAGE, TERM, "CREATE (a)-[:SUGGESTED {confidence: row[2]}]->(b)"),
    "SIMILAR_TO": statement(IMAGE, IMAGE, "CREATE (a)-[:SIMILAR_TO {score: row[2]}]->(b)"),
    "RELATED_TO": statement(TERM, TERM, "CREATE (a)-[:RELATED_TO {score: row[2]}]->(b)"),
    "HAS_TERM": statement(IMAGE, TERM, "MATCH (a)-[e:HAS_TERM]->(b) SET e.weight = row[2]"),
    "HAS_REGION": statement(IMAGE, REGION, "MATCH (a)-[e:HAS_REGION]->(b) SET e.weight = row[2]"),
    "NEAR": statement(REGION, REGION, "MATCH (a)-[e:NEAR]->(b) SET e.weight = row[2]"),
    "HAS_FACET": """UNWIND $rows AS row MATCH (a:Image {id: row[0]})
        MERGE (b:Facet {application: 'gcapdb', name: row[1][0], value: row[1][1]})
        CREATE (a)-[:HAS_FACET {weight: row[2]}]->(b)""",
}
UNPUBLISH = [
    "MATCH ()-[e:SUGGESTED|SIMILAR_TO|RELATED_TO|HAS_FACET]->() DELETE e",
    "MATCH ()-[e]->() WHERE e.weight IS NOT NULL REMOVE e.weight, e.weight_revision",
]


def after_a_tag(photos: gcapdb.Collection) -> None:
    photos.tag(photos.find(only="untagged")[0], "subject 0")
    photos.publish()


def on_a_file(terms: int) -> dict:
    """Of 2,000 images, nine in ten have four of the terms each."""
    found = {"terms": terms}
    with scratch() as folder, gcapdb.open(folder / "photos.gcap") as photos:
        names = (f"subject {n % terms}" for n in itertools.count())
        photos.add(
            row | {"tags": [next(names) for _ in range(4 if n % 10 else 0)]}
            for n, row in enumerate(rows(2_000, LENGTHS))
        )
        for name, work in ("first", photos.publish), ("after a tag", lambda: after_a_tag(photos)):
            before = photos._store.session().db.total_changes
            found[f"{name}, CPU s"] = seconds(work, clock=time.process_time)
            found[f"{name}, rows written"] = photos._store.session().db.total_changes - before
    return found


def measure(photos: gcapdb.Collection, driver: neo4j.Driver) -> dict:
    edges = defaultdict(list)

    def compute() -> None:
        answers = Answers(photos._replica.graph(), photos._suggester, 10, 0.5)
        for batch in answers.publications("", with_vectors=False):
            for kind, its in (pair for each in batch.images.values() for pair in each.items()):
                edges[kind] += its
            edges["RELATED_TO"] += batch.related or ()

    def write() -> None:
        for kind, its in edges.items():
            for batch in batches(its, 10_000):
                driver.execute_query(BARE[kind], rows=batch)

    def unpublish() -> None:
        for query in UNPUBLISH:
            driver.execute_query(query)

    computing, writing = seconds(compute), seconds(write)
    unpublish()
    first, again = seconds(photos.publish), seconds(lambda: after_a_tag(photos))
    unpublish()
    return {
        "edges": sum(map(len, edges.values())),
        "computing, s": computing,
        "bare script, s": writing,
        "publish, s": first,
        "ratio": first / (computing + writing),
        "after one more tag, s": again,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5_000)
    count = parser.parse_args().images
    show("on a file", map(on_a_file, (1_000, 2_000, 4_000)))
    with neo4j_server() as server, gcapdb.open(server.uri, progress=True) as photos:
        photos.add(rows(count, LENGTHS))
        photos.publish()  # so that neither side pays for the calibration or the server's warming
        auth = "neo4j", local_password(server.uri)
        with neo4j.GraphDatabase.driver(server.uri, auth=auth) as driver:
            for query in UNPUBLISH:
                driver.execute_query(query)
            show(f"{count:,} images, three rounds", [measure(photos, driver) for _ in range(3)])


if __name__ == "__main__":
    main()
