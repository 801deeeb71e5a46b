"""Writing a Change or a batch of `publish` in place, so that the user's additions stay."""

import json
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import asdict
from itertools import chain
from typing import Any

from neo4j import ManagedTransaction

from gcapdb.errors import StoreError
from gcapdb.store.neo4j import queries
from gcapdb.store.neo4j.connection import unwind
from gcapdb.store.protocol import ANSWERS, GIVEN, REJECTED, Change, Publication, blob_id
from gcapdb.store.records import (
    MARKS,
    attribute_rows,
    facet_rows,
    image_fields,
    tag_marks,
    term_properties,
    term_record,
)
from gcapdb.vocabulary import TermRecord, by_key, term_key

MERGED = "gcapdb_merged"  # on an edge that has taken the user's properties from another

_Pair = tuple[str, str]  # an image's id and a term's key


def write_change(tx: ManagedTransaction, change: Change, store: str) -> None:
    """All but the header."""
    if change.touched or change.terms or change.regions or change.all_regions:
        _write_images_and_terms(tx, change, store)
    _write_derived(tx, change)
    unwind(tx, queries.DROP_UNDO, change.undo)
    unwind(tx, queries.PUT_UNDO, (row for row in change.undo.items() if row[1]))
    unwind(tx, queries.DROP_ARCHIVED, change.archive)
    unwind(tx, queries.PUT_ARCHIVED, (row for row in change.archive.items() if row[1]))


def _write_images_and_terms(tx: ManagedTransaction, change: Change, store: str) -> None:
    arriving = {region.image for region in change.regions}
    for (id_,) in unwind(tx, queries.FOREIGN_IMAGES, arriving | {i.id for i in change.images}):
        raise StoreError(
            f"{store}: an :Image that gcapdb did not make has the id {id_!r}. Change its id or "
            "its label, or add the image under another id."
        )
    gone = [id_ for id_ in change.removed if id_ not in change.successors]
    verdicts = unwind(tx, queries.VERDICTS, gone)
    unwind(tx, queries.DROP_EDGES, ([row[1]] for row in verdicts))
    facets = unwind(tx, queries.DROP_FACETS, ([id_, None] for id_ in gone))
    unwind(tx, queries.DROP_ATTRIBUTES, ([id_, []] for id_ in gone))
    staying = _remove_and_move(tx, change, gone)
    _restore(tx, change, arriving - {*change.successors.values()})

    stamp = change.header.revision
    nodes = (image_fields(image) | {"given": image.given or None} for image in change.images)
    unwind(tx, queries.PUT_IMAGES, nodes, stamp=stamp)
    unwind(tx, queries.RESTAMP, change.successors.values(), stamp=stamp)
    _write_regions(tx, change, staying)
    wanted = [(image.id, [row[1:] for row in facet_rows([image])]) for image in change.images]
    facets += unwind(tx, queries.DROP_FACETS, wanted)
    unwind(tx, queries.PUT_FACETS, ((id_, pair) for id_, pairs in wanted for pair in pairs))
    unwind(tx, queries.DROP_UNUSED_FACETS, (element for (element,) in facets))
    unwind(tx, queries.DROP_ATTRIBUTES, ([i.id, [*i.numbers, *i.words]] for i in change.images))
    unwind(tx, queries.PUT_ATTRIBUTES, chain.from_iterable(map(attribute_rows, change.images)))
    left = {row[-1] for row in verdicts} | _write_verdicts(tx, change)
    unwind(tx, queries.DROP_UNUSED_TERMS, left | {term.key for term in change.terms})
    if change.removed or change.all_regions:
        tx.run(queries.DROP_UNUSED_BLOBS).consume()


def _remove_and_move(tx: ManagedTransaction, change: Change, gone: list[str]) -> set[str]:
    """Returns the ids of the change's regions that take over a stored region's node."""
    wanted, ids = {region.id for region in change.regions}, change.removed
    if change.all_regions:
        ids = tx.run(queries.IDS).value()[0]
    leaving, moves, staying, old_regions, old_images = set(gone), {}, {}, [], []
    for id_, element, regions in unwind(tx, queries.IMAGE_NODES, ids):
        new = change.successors.get(id_, id_)
        if id_ in leaving:
            old_images.append(element)
        elif new != id_:
            moves[element] = new
        for region, node in regions:
            if id_ in leaving or (successor := new + region.removeprefix(id_)) not in wanted:
                old_regions.append(node)
            else:
                staying[node] = successor
                moves |= {node: successor} if successor != region else {}
    unwind(tx, queries.DROP_REGIONS, old_regions)
    unwind(tx, queries.DROP_IMAGES, old_images)
    unwind(tx, queries.UNLINK_REGIONS, staying)
    unwind(tx, queries.SET_IDS, ((node, None) for node in moves))  # two images may swap their ids
    unwind(tx, queries.SET_IDS, moves.items())
    return set(staying.values())


def _restore(tx: ManagedTransaction, change: Change, new: set[str]) -> None:
    """A picture that returns gets the node that was left for the sake of the user's additions."""
    images = [image for image in change.images if image.id in new and not change.all_regions]
    pictures = {x.id: {x.facts.fingerprint, x.facts.digest} - {None} for x in images}
    left = unwind(tx, queries.REMOVED_IMAGES, set().union(*pictures.values()))
    restored: dict[str, str] = {}
    for old, element, *keys in left:
        free = [id_ for id_, its in pictures.items() if its.intersection(keys)]
        if free:
            restored[element] = old if old in free else free[0]
            del pictures[restored[element]]
    unwind(tx, queries.RESTORE_IMAGES, restored.items(), stamp=change.header.revision)


def _write_regions(tx: ManagedTransaction, change: Change, staying: set[str]) -> None:
    rows = [(r.image, r.id, r.modality, r.vector, r.box, r.token) for r in change.regions]
    unwind(tx, queries.SET_REGIONS, (row for row in rows if row[1] in staying))
    unwind(tx, queries.PUT_REGIONS, (row for row in rows if row[1] not in staying))
    tokens = ((r.id, blob_id(GIVEN, r.token)) for r in change.regions if r.token is not None)
    unwind(tx, queries.PUT_TOKENS, tokens)


def _write_verdicts(tx: ManagedTransaction, change: Change) -> set[str]:
    """Changes only the edges that differ. Returns the keys of the terms that lost one.

    An edge that takes another's place, as a rejection does a tag's, gets the user's properties.
    """
    names = by_key(name for image in change.images for name in image.verdicts)
    wanted = {(i.id, term_key(name)): v for i in change.images for name, v in i.verdicts.items()}
    marks = {(i.id, key): tag_marks(i, key) for i in change.images for key in i.confidences}
    heirs = _write_terms(tx, change, names) if change.terms else {}
    old, staying = {}, {}
    had, left = (defaultdict[_Pair, dict[str, Any]](dict) for _ in range(2))
    for id_, element, kind, properties, name, key in unwind(
        tx, queries.VERDICTS, (image.id for image in change.images)
    ):
        pair = id_, term_key(str(name))
        published = ("weight", "weight_revision") if "weight_revision" in properties else ()
        had[pair] |= (users := _without(properties, "origin", *MARKS, *published))
        if pair in wanted and kind == _type(wanted[pair]):
            staying[element] = pair, properties
        else:
            old[element] = key
            left[pair] |= users
    carried, news = _handed_on(had, heirs, wanted), {}
    for element, (pair, properties) in staying.items():
        before, after = had[pair], carried[pair]
        changed = {x: after.get(x) for x in before | after if before.get(x) != after.get(x)}
        news[element] = _without(left[pair], *properties) | changed
        due = marks.get(pair, {})
        news[element] |= {x: due.get(x) for x in MARKS if due.get(x) != properties.get(x)}
        origin = said if (said := properties.get("origin")) in ("file", "accepted") else "user"
        if wanted[pair] not in (REJECTED, origin):
            news[element]["origin"] = wanted[pair]
    unwind(tx, queries.DROP_EDGES, zip(old))
    unwind(tx, queries.EXTEND_EDGES, (row for row in news.items() if row[1]))
    for pair, _ in staying.values():
        wanted.pop(pair, None)
    unwind(tx, queries.PUT_TERMS, {key: names[key] for _, key in wanted}.items())
    rows = defaultdict(list)
    for pair, verdict in wanted.items():
        origin = {} if verdict == REJECTED else {"origin": verdict} | marks.get(pair, {})
        rows[_type(verdict)].append((*pair, carried[pair] | origin))
    for kind, its in rows.items():
        unwind(tx, queries.PUT_VERDICTS[kind], its)
    return set(old.values())


def _handed_on(
    had: Mapping[_Pair, Mapping[str, Any]], heirs: Mapping[str, list[str]], wanted: Container[_Pair]
) -> dict[_Pair, dict[str, Any]]:
    """The user's properties of each edge, once terms have been renamed, merged or parted.

    Where two edges merge, a property that both have becomes 'name (term)'. The merged edge notes
    what came from which term, so that an undo can part them again.
    """
    result = defaultdict(dict, {pair: dict(properties) for pair, properties in had.items()})
    for id_, key in had:
        for heir in (heir for heir in heirs.get(key, ()) if (id_, heir) in wanted):
            source, target = result[id_, key], result[id_, heir]
            notes = {text: json.loads(text) for text in source.get(MERGED, ())}
            if returning := [note for note in notes.values() if note[0] == heir]:
                source[MERGED] = [text for text in notes if notes[text][0] != heir] or None
                target |= {name: source.pop(now, None) for _, name, now in returning}
            elif (id_, key) not in wanted and (id_, heir) in had and source:
                names = {x: f"{x} ({key})" if x in (*target, MERGED) else x for x in source}
                noted = [json.dumps([key, name, now]) for name, now in names.items()]
                target |= {now: source[name] for name, now in names.items()}
                target[MERGED] = [*target.get(MERGED, ()), *noted]
            elif (id_, key) not in wanted:
                target |= source
    return result


def _write_terms(
    tx: ManagedTransaction, change: Change, names: Mapping[str, str]
) -> dict[str, list[str]]:
    """Gives a new term the node of the one that it replaces. Returns each key's possible heirs.

    A rename makes the old name an alias of the new, and its undoing makes that alias a name again.
    """
    nodes = {row[0]: row[1] for row in tx.run(queries.KEYED_TERMS)}
    heirs = defaultdict(list)
    for term in change.terms:
        before = by_key(term_record(nodes[term.key]).aliases if term.key in nodes else ()).keys()
        for key in by_key(term.aliases).keys() - before:
            heirs[key].append(term.key)
        heirs[term.key] += sorted(before - by_key(term.aliases).keys())
    living = {**names, **{term.key: term.name for term in change.terms if term.kept}}
    for old in sorted((heirs.keys() & nodes.keys()) - living.keys()):
        for new in [key for key in heirs[old] if key in living and key not in nodes][:1]:
            properties = term_properties(TermRecord(living[new]))
            if tx.run(queries.RENAME_TERM, old=old, new=properties, touched=change.touched).value():
                nodes[new] = nodes.pop(old) | properties
    unwind(tx, queries.PUT_RECORDS, (_to_set(term, nodes.get(term.key)) for term in change.terms))
    return heirs


def _to_set(term: TermRecord, node: Mapping[str, Any] | None) -> dict[str, Any]:
    """On a Term of the user's, only what was changed, and nothing that would erase their words."""
    new = term_properties(term)
    if node is None or node["application"] == "gcapdb":
        return new
    old = term_properties(term_record(node))
    ours = {"about": term.about is not None, "uri": node["uri"] is None}
    ours |= {"name": False, "scope": node["scope"] == old["scope"]}
    return {"key": term.key} | {x: new[x] for x in new if new[x] != old[x] and ours.get(x, True)}


def _write_derived(tx: ManagedTransaction, change: Change) -> None:
    if change.scaling is not None:
        tx.run(queries.SET_SCALING, scaling=change.scaling).consume()
    if change.blobs is not None:
        tx.run(queries.DROP_OTHER_BLOBS, ids=[blob.id for blob in change.blobs]).consume()
        unwind(tx, queries.PUT_BLOBS, map(asdict, change.blobs))
    ends = (dict(zip(row.near, enumerate(row.distances, 1))) for row in change.links)
    unwind(tx, queries.PUT_LINKS, ((x.region, its, x.blobs) for x, its in zip(change.links, ends)))
    unwind(tx, queries.PUT_MEMBERS, ((row.region, row.blobs) for row in change.links if row.blobs))


def _without(properties: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in properties.items() if name not in names}


def _type(verdict: str) -> str:
    return "REJECTED" if verdict == REJECTED else "HAS_TERM"


def write_publication(tx: ManagedTransaction, batch: Publication) -> int:
    """Writes only what differs. Returns how many edges kept a weight of the user's."""
    every = [*batch.images.values(), {"RELATED_TO": batch.related or ()}]
    wanted = {(kind, *x[:2]): x[2:] for its in every for kind, edges in its.items() for x in edges}
    weighed = {id_: "HAS_REGION" in its for id_, its in batch.images.items()}
    found = unwind(tx, queries.IMAGES_EDGES, batch.images, weighed=weighed)
    found += [] if batch.related is None else tx.run(queries.TERMS_EDGES).values()
    missing, stale, changed, theirs = dict(wanted), [], [], 0
    for element, kind, source, target, has in (edge for (edges,) in found for edge in edges):
        key = kind, _hashable(source), _hashable(target)
        values, is_ours = wanted.get(key, (None,)), has.get("application") == "gcapdb"
        missing.pop(key, None)
        if is_ours and key not in wanted:
            stale.append([element])
        elif kind not in ANSWERS and "weight" in has and "weight_revision" not in has:
            theirs += values[0] is not None
        elif new := _published(kind, values, batch.revision, has, stamped=is_ours):
            changed.append((element, new))
    unwind(tx, queries.EXTEND_EDGES, changed)
    ends = unwind(tx, queries.DROP_EDGES, stale)
    for kind, query in queries.PUBLISH.items():
        its = ((key[1:], values) for key, values in missing.items() if key[0] == kind)
        unwind(tx, query, ((*to, _published(kind, x, batch.revision, {})) for to, x in its))
    unwind(tx, queries.DROP_UNUSED_FACETS, chain(*ends))
    if batch.vectors is not None:
        unwind(tx, queries.UNPUBLISH_VECTORS, batch.images.keys() - batch.vectors.keys())
        unwind(tx, queries.PUBLISH_VECTORS, batch.vectors.items(), revision=batch.revision)
    tx.run(queries.SET_PUBLISHED, token=batch.token).consume()
    return theirs


def _published(
    kind: str, values: tuple, revision: str, has: Mapping[str, Any], stamped: bool = True
) -> dict[str, Any]:
    """The properties that an edge should get, and does not have."""
    due = dict(zip(ANSWERS.get(kind, ["weight"]), values))
    if kind not in ANSWERS and due["weight"] != has.get("weight"):
        due["weight_revision"] = due["weight"] and revision
    due |= {"revision": revision} if stamped else {}
    return {name: value for name, value in due.items() if value != has.get(name)}


def _hashable(name: Any) -> Any:
    return tuple(name) if isinstance(name, list) else name
