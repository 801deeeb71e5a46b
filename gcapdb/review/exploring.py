"""Searches, and the evidence for a term."""

from dataclasses import asdict, replace

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Only
from gcapdb.graph.graph import Graph
from gcapdb.images import Item
from gcapdb.queries import lookup
from gcapdb.queries.inputs import corpus_of
from gcapdb.queries.similar import Search, Start
from gcapdb.ranking import Place
from gcapdb.review.likeness import look_alikes, too_few_to_walk
from gcapdb.review.tiles import Json, tiles
from gcapdb.workspace import Workspace

RELATED_TERMS = 15
EVIDENCE = 8
WHOLE = (0, 0, 1, 1)


def start_at(
    space: Workspace,
    graph: Graph,
    terms: list[str],
    images: list[str],
    regions: list[str],
    dropped: Item | None,
) -> Start:
    _require_stored(graph, images)
    start = Start()
    if terms or images or regions or dropped is None:
        start = lookup.start_at(space, graph, terms, images, regions)
    return replace(start, new=graph.scale(corpus_of([dropped]))) if dropped else start


def search(space: Workspace, graph: Graph, start: Start, only: Only, top: int) -> Json:
    corpus = graph.corpus
    walk = Search(graph, start) if corpus.terms else None
    if walk and start.regions:
        places = _like_region(space, walk, only, top)
        ids, extras = [place.image for place in places], [{"box": place.box} for place in places]
    elif walk and (start.terms or not too_few_to_walk(graph)):
        ids, extras = walk.images(top, only).ids, None
    else:
        own = np.unique([*start.images, *(image for image, _ in start.regions)]).astype(int)
        ids, extras = look_alikes(corpus, own, start.new, only)[:top], None
    return {
        "tiles": tiles(space.store, ids, extras),
        "more": len(ids) == top,
        "related": walk.terms(RELATED_TERMS).entries if walk else [],
    }


def with_regions(space: Workspace, graph: Graph, image: str) -> Json:
    """An image's tile, with the parts of it that a search can start from."""
    _require_stored(graph, [image])
    regions = sorted(space.store.regions([image]), key=lambda region: region.number)
    parts = [{"id": r.id, "box": r.box} for r in regions if r.box not in (None, WHOLE)]
    return {
        "tiles": tiles(space.store, [image], [{"regions": parts if graph.corpus.terms else []}])
    }


def why(space: Workspace, graph: Graph, image: str, term: str) -> Json:
    _require_stored(graph, [image])
    found = lookup.explained(space, image, term)
    shown = found.evidence[:EVIDENCE]
    extras = [
        {
            "share": each.share / found.score,
            "pairs": [asdict(pair) | {"share": pair.share / found.score} for pair in each.pairs],
        }
        for each in shown
    ]
    return {
        "term": found.term,
        "tiles": tiles(space.store, [image]),
        "evidence": tiles(space.store, [each.image for each in shown], extras),
        "others": len(found.evidence) - len(shown),
    }


def _like_region(space: Workspace, walk: Search, only: Only, top: int) -> list[Place]:
    """Regions of its kind in other images. Those of its own are near, whatever they show."""
    row, number = walk.start.regions[0]
    image = walk.corpus.ids[row]
    own = {region.number: region.modality for region in space.store.regions([image])}
    found = lookup.ranked(space, walk, "regions", top + len(own), only, own.get(number))
    return [place for place in found.places.values() if place.image != image][:top]


def _require_stored(graph: Graph, images: list[str]) -> None:
    """The look-ups would take any other name for a path, and read that file."""
    for image in images:
        if image not in graph.corpus.position:
            raise InputError(f"{image!r} is not an image in this collection")
