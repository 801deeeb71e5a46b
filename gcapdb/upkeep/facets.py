"""Facets that come from the user's own part of the graph, through a Cypher query."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from gcapdb.decisions.history import with_attributes
from gcapdb.errors import InputError, explained
from gcapdb.images import FACETS
from gcapdb.progress import batches, counted, log
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import IMAGES_PER_COMMIT, writing
from gcapdb.sources import attribute_name, facet_values
from gcapdb.store.protocol import Store

TIME_LIMIT = 3_600  # seconds for one query

Values = dict[str, tuple[str, ...]]  # of one facet, by image


def refresh(replica: Replica, given: Mapping[str, str]) -> None:
    """Runs the `given` queries, which are then remembered, and those of earlier rebuilds.

    An empty query removes its facet.
    """
    texts = [*given, *given.values()] if isinstance(given, Mapping) else [None]
    if not all(isinstance(text, str) for text in texts):
        raise InputError("`facets` gives each facet its query, as in {'place': 'MATCH ...'}")
    store, queries = replica.store, {attribute_name(name): x.strip() for name, x in given.items()}
    found = {name: _values(store, name, query) if query else {} for name, query in queries.items()}
    for name, query in replica.settings().facet_queries.items():
        if name not in found:
            try:
                found[name] = _values(store, name, query)
            except InputError as error:  # as in a copy, which lacks the user's nodes
                log.warning(f"{error}\nThe facet {name!r} keeps the values that it has.")
    if not found:
        return
    stale = [
        image.id
        for image in store.images()
        if any({*image.facets.get(n, ())} != {*its.get(image.id, ())} for n, its in found.items())
    ]
    for ids in batches(stale, IMAGES_PER_COMMIT):
        with writing(replica) as writer:
            images = list(store.images(ids))
            news = ({(FACETS, n): its.get(i.id, ()) for n, its in found.items()} for i in images)
            writer.put(list(map(with_attributes, images, news)))
    with writing(replica) as writer:
        every = {**writer.settings.facet_queries, **queries}
        kept = {name: query for name, query in every.items() if query}
        writer.settings = replace(writer.settings, facet_queries=kept)


def _values(store: Store, name: str, query: str) -> Values:
    with explained(f"the facet {name!r}: "):
        rows = store.cypher(query, {}, TIME_LIMIT)
        texts = defaultdict[str, list[str]](list)
        for row in rows:
            id_, its = _cells(list(row.values()))
            texts[id_] += its
        known = set(store.ids())
        values = {id_: facet_values(its) for id_, its in texts.items() if id_ in known}
        if not any(values.values()):
            cause = "no row has a stored image's id and a value" if rows else "it gives no rows"
            raise InputError(f"the query is of no use, since {cause}.")
    if unknown := sorted(texts.keys() - known):
        log.warning(
            f"The query for {name!r} names {counted(len(unknown))} that the collection does not "
            f"have, such as {unknown[0]!r}."
        )
    return values


def _cells(row: list[object]) -> tuple[str, list[str]]:
    values = row[-1] if isinstance(row[-1], list) else row[-1:]
    if len(row) != 2 or any(isinstance(x, dict | list | bytes) for x in [row[0], *values]):
        raise InputError(
            "the query must return two columns, an image's id and a text or number, as in "
            "RETURN i.id, p.name"
        )
    return str(row[0]), [str(value) for value in values if value is not None]
