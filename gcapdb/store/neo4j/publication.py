"""Writing the walk's answers into the graph, and the index of the images' vectors."""

from neo4j import ManagedTransaction

from gcapdb.errors import StoreError
from gcapdb.store.neo4j import queries
from gcapdb.store.neo4j.connection import Connection, unwind
from gcapdb.store.protocol import Publication

LONGEST_VECTOR = 4_096  # that Neo4j indexes


def write_publication(tx: ManagedTransaction, batch: Publication) -> int:
    """Returns how many edges kept a weight of the user's.

    An edge to which the user has added a property stays for as long as it is published.
    """
    old = unwind(tx, queries.UNPUBLISH_IMAGES, batch.images)
    if batch.related is not None:
        old += tx.run(queries.UNPUBLISH_TERMS).values()
    spared = {(kind, source, _hashable(to)): edge for kind, source, to, edge, _ in old if edge}
    theirs, renewed = 0, []
    for kind, query in queries.PUBLISH.items():
        rows, name = [], queries.VALUES.get(kind)
        for its in *batch.images.values(), {"RELATED_TO": batch.related or ()}:
            for source, target, value in its.get(kind, ()):
                if edge := spared.pop((kind, source, target), None):
                    valued = {name: value} if name else {}
                    renewed.append((edge, {"revision": batch.revision} | valued))
                if not (edge and name):
                    rows.append((source, target, value))
        theirs += sum(count for (count,) in unwind(tx, query, rows, revision=batch.revision))
    unwind(tx, queries.EXTEND_EDGES, renewed)
    unwind(tx, queries.DROP_EDGES, zip(spared.values()))
    unwind(tx, queries.UNPUBLISH_WEIGHTS, batch.images, revision=batch.revision)
    unwind(tx, queries.DROP_UNUSED_FACETS, {node for kind, *_, node in old if kind == "HAS_FACET"})
    if batch.vectors is not None:
        unwind(tx, queries.UNPUBLISH_VECTORS, batch.images.keys() - batch.vectors.keys())
        unwind(tx, queries.PUBLISH_VECTORS, batch.vectors.items(), revision=batch.revision)
    tx.run(queries.SET_PUBLISHED, token=batch.token).consume()
    return theirs


def _hashable(target: str | list[str]) -> str | tuple[str, ...]:
    return target if isinstance(target, str) else tuple(target)


def prepare_vector_index(connection: Connection, length: int, metric: str) -> None:
    """Makes the index, or makes it again if the vectors are now of another kind."""

    def refusal(cause: str) -> StoreError:
        return StoreError(f"{connection.name}: {cause}, or publish without `vectors`.")

    if length > LONGEST_VECTOR:
        raise refusal(f"Neo4j indexes no vectors of {length:,} numbers. Use shorter ones")
    if connection.read(queries.FOREIGN_VECTORS):
        raise refusal("some images have an 'embedding' that gcapdb did not write. Rename it")
    for name, kind, labels, properties, options in connection.read(queries.INDEXES):
        on_embeddings = (kind, labels, properties) == ("VECTOR", ["Image"], ["embedding"])
        if on_embeddings != (name == queries.VECTOR_INDEX):
            raise refusal(f"the index {name!r} is in the way of gcapdb's. Drop it")
        if on_embeddings:
            config = options["indexConfig"]
            has = config.get("vector.dimensions"), config["vector.similarity_function"].lower()
            if has != (length, metric):
                connection.write(queries.DROP_VECTOR_INDEX)
    config = {
        "vector.dimensions": length,
        "vector.similarity_function": metric,
        "vector.quantization.enabled": False,  # it loses some of the ten nearest
    }
    connection.write(queries.CREATE_VECTOR_INDEX, config=config)
    connection.read(queries.AWAIT_VECTOR_INDEX)
