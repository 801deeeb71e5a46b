"""From the names that people give to rows of the graph, and from results back to pictures."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gcapdb.errors import InputError
from gcapdb.files import absolute
from gcapdb.graph.corpus import Only
from gcapdb.graph.graph import Graph
from gcapdb.images import Item
from gcapdb.queries.explain import Explanation, explain
from gcapdb.queries.inputs import corpus_of
from gcapdb.queries.similar import Find, Search, Start
from gcapdb.ranking import Place, Ranking
from gcapdb.sources import Row
from gcapdb.store.protocol import region_id, split_region_id
from gcapdb.vocabulary import find_term
from gcapdb.workspace import Workspace

Picture = str | os.PathLike[str] | Row  # a stored image's id or path, a new file, or a row

PICTURED_PAIRS = 6


def start_at(
    space: Workspace,
    graph: Graph,
    terms: Sequence[str],
    images: Sequence[Picture],
    regions: Sequence[str],
) -> Start:
    if not (terms or images or regions):
        raise InputError("give a term, an image or a region to start from")
    found = [_stored_or_new(space, graph, image) for image in images]
    new = [item for items in found if isinstance(items, list) for item in items]
    return Start(
        [find_term(term, graph.corpus.keys) for term in terms],
        [image for image in found if isinstance(image, int)],
        [_region(graph, region) for region in regions],
        graph.scale(corpus_of(new)) if new else None,
    )


def ranked(
    space: Workspace,
    search: Search,
    find: Find,
    top: int,
    only: Only = None,
    modality: str | None = None,
) -> Ranking:
    if find == "terms":
        return search.terms(top)
    if find == "images":
        ranking = search.images(top, only)
        places = {id_: Place(id_) for id_ in ranking.ids}
    else:
        ranking = search.regions(top, only, modality)
        boxes = space.boxes(ranking.ids)
        places = {id_: Place(split_region_id(id_)[0], boxes.get(id_)) for id_ in ranking.ids}
    return replace(ranking, places=places, _thumbnail=partial(thumbnail, space))


def thumbnail(space: Workspace, place: Place) -> bytes | None:
    from gcapdb.media.draw import jpeg

    return jpeg(space.file_of(place.image), place.box)


def explained(space: Workspace, image: Picture, term: str) -> Explanation:
    graph = space.tagged_graph()
    number, found = find_term(term, graph.corpus.keys), _stored_or_new(space, graph, image)
    if isinstance(found, int):
        name = graph.corpus.ids[found]
        query, file = graph.attach_stored(np.array([found])), space.file_of(name)
        own = space.boxes([region_id(name, 0)])
    elif len(found) == 1:
        name, file = found[0].id or "", found[0].path
        query = graph.attach(graph.scale(corpus_of(found)))
        own = {region_id(name, n): region.box for n, region in enumerate(found[0].regions or ())}
    else:
        raise InputError(f"{image} holds {len(found)} images; explain takes one")
    bare = explain(graph, query, name, number)
    boxes = space.boxes(pair.match for each in bare.evidence for pair in each.pairs)
    evidence = tuple(
        replace(
            each,
            pairs=tuple(
                replace(p, box=own.get(p.region), match_box=boxes.get(p.match)) for p in each.pairs
            ),
        )
        for each in bare.evidence
    )
    return replace(bare, evidence=evidence, _draw=partial(_draw, space, file))


def _draw(space: Workspace, file: Path | None, explanation: Explanation) -> bytes:
    from gcapdb.media.draw import pair_sheet

    pairs = [(pair, each.image) for each in explanation.evidence for pair in each.pairs]
    pairs.sort(key=lambda entry: -entry[0].share)
    # Whole scenes carry most of a score, so each region's best pair comes before any second best.
    firsts = list({pair.region: (pair, image) for pair, image in reversed(pairs)}.values())
    chosen = (sorted(firsts, key=pairs.index) + [p for p in pairs if p not in firsts])[
        :PICTURED_PAIRS
    ]
    rows = [
        (
            (file, pair.box),
            (space.file_of(image), pair.match_box),
            f"{pair.match}\n{pair.share / explanation.score:.1%} of the score",
        )
        for pair, image in sorted(chosen, key=pairs.index)
    ]
    return pair_sheet(f"Why {explanation.term!r} for {explanation.image}", rows)


def _stored_or_new(space: Workspace, graph: Graph, image: Picture) -> int | list[Item]:
    if isinstance(image, str | os.PathLike):
        (id_,) = space.stored_ids([image])
        if id_ in graph.corpus.position:
            return graph.corpus.position[str(id_)]
        if not os.path.exists(absolute(image)):  # noqa: PTH110  (never raises)
            raise InputError(
                f"{os.fspath(image)!r} is neither an image in this collection nor a file"
            )
    return space.asker(graph).all([image])


def _region(graph: Graph, region: str) -> tuple[int, int]:
    image, _, number = region.rpartition("#")
    if image not in graph.corpus.position or not number.isdecimal() or len(number) > 9:
        raise InputError(
            f"{region!r} is not a region in this collection; its id is '<image id>#<number>'"
        )
    return graph.corpus.position[image], int(number)
