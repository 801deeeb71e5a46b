"""Where a term's score came from.

Every walk reaches a term from an image that has it, and reached that image from one of its regions
or from another of its terms. Sorting the walks by those last steps, and by the query's region that
they last left, splits the score into parts that are never negative. The rest came by the query's
own edge to the term. The walks that left by an attribute are short, and each says its own parts.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from gcapdb.errors import InputError
from gcapdb.files import save_output
from gcapdb.graph.attributes import VECTORS, Asked
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import steady_state
from gcapdb.images import Box, Pixels
from gcapdb.queries.inputs import Inputs, Picture
from gcapdb.ranking import Place
from gcapdb.replica.lookup import file_of, places
from gcapdb.replica.reader import Replica
from gcapdb.store.protocol import region_id

PAIRS = 5  # listed for each image
PICTURED_PAIRS = 6

Kind = Literal["image", "name", "shoot", "attribute"]
_KINDS: dict[str, Kind] = {"event": "shoot", "partly": "image"}  # by the kind of layer


@dataclass(frozen=True)
class Pair:
    """A region of the query, and the tagged image's region that it led to."""

    region: str
    match: str
    share: float
    box: Box | None = None
    match_box: Box | None = None
    second: float | None = None  # of the frame that has the box, in a clip
    match_second: float | None = None


@dataclass(frozen=True)
class Evidence:
    """A tagged image's part of the score, with the strongest pairs within that part.

    The part that came straight from the term's name, or from the shoot of an event's term, has
    that `kind`, and no image. Any other that did not come by the vectors has the kind "attribute",
    and an image only if it came by a link to one. `reason` says each part in words.
    """

    image: str
    share: float
    pairs: tuple[Pair, ...]
    kind: Kind = "image"
    attribute: str = VECTORS
    reason: str = ""


@dataclass(frozen=True)
class Explanation:
    """`evidence` is strongest first, and its shares sum to `score`."""

    image: str
    term: str
    score: float
    evidence: tuple[Evidence, ...] = field(repr=False)
    _draw: Callable[["Explanation"], bytes] | None = field(default=None, repr=False, compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a PNG of the query's regions beside the regions that they matched."""
        from gcapdb.media.draw import SIGNATURE

        save_output(Path(path), self._repr_png_(), SIGNATURE)

    def _repr_png_(self) -> bytes:
        assert self._draw
        return self._draw(self)


def explain(inputs: Inputs, image: Picture, term: str) -> Explanation:
    replica, graph = inputs.replica, inputs.replica.tagged_graph()
    number, (stored, new) = graph.corpus.find_term(term), inputs.resolve(graph, [image])
    if stored:
        name = graph.corpus.ids[stored[0]]
        queries, links = graph.as_queries(np.array(stored))
        own = places(replica, [region_id(name, 0)])
        # As for a suggestion. A term that it has is judged as `caption` and `audit` judge it.
        lacking = number not in graph.corpus.tag_numbers(stored[0])
        asked = graph.asked(queries, np.array(stored), own_tags=lacking)
        pixels: Pixels | None = file_of(replica, name)
    elif len(new) == 1:
        name, pixels = new[0].id or "", new[0].pixels or new[0].path
        asked, links = graph.asked(graph.scale(Corpus.of_items(new))), None
        regions = enumerate(new[0].regions or ())
        own = {region_id(name, n): Place(name, x.box, x.second) for n, x in regions}
    else:
        raise InputError(f"{image!s} holds {len(new)} images; explain takes one")
    found = _split_score(graph, asked, graph.attach(asked.queries, links), name, number)
    theirs = places(replica, (pair.match for each in found.evidence for pair in each.pairs))

    def placed(pair: Pair) -> Pair:
        one, other = own.get(pair.region, Place("")), theirs.get(pair.match, Place(""))
        pair = replace(pair, box=one.box, second=one.second)
        return replace(pair, match_box=other.box, match_second=other.second)

    evidence = tuple(replace(x, pairs=tuple(map(placed, x.pairs))) for x in found.evidence)
    return replace(found, evidence=evidence, _draw=partial(_draw, replica, pixels))


def _split_score(
    graph: Graph, asked: Asked, query: Attachment, name: str, term: int
) -> Explanation:
    walked = graph.walked(asked, query, exact=True)
    mixture, unit = walked.mixture, float(walked.unit[0])
    evidence = _by_vectors(graph, query, name, term, mixture.kept[0, term])
    shares = defaultdict[tuple[str, Kind, str, str], float](float)  # a link may be in two layers
    for attribute, factors in mixture.factors:
        kind = _KINDS.get(attribute.kind, "attribute")
        for yes, reason, image in attribute.reasons(asked, term):
            shares[image, kind, attribute.name, reason] += float(unit * factors[0, term] * yes)
    evidence += [Evidence(key[0], x, (), *key[1:]) for key, x in shares.items() if x]
    evidence.sort(key=lambda each: -each.share)
    score = sum(each.share for each in evidence)
    return Explanation(name, graph.corpus.terms[term], float(score), tuple(evidence))


def _by_vectors(
    graph: Graph, query: Attachment, name: str, term: int, kept: float
) -> list[Evidence]:
    """The parts of the walk through the core, of which the attributes have left `kept`."""
    if not (kept and query.links.nnz):
        return []
    matrix, corpus, onward = graph.matrix, graph.corpus, 1 - graph.settings.restart
    whole = graph.walk.operator(query, exact=True)
    degree, start = whole.degree, np.zeros(len(whole.degree))
    start[matrix.size] = 1
    x = steady_state(whole, start, 1 - onward) / np.maximum(degree, 1e-300)
    scale = kept * onward * graph.walk.correction[term]

    tagged = corpus.images_with(term)
    tagged = tagged[corpus.core[tagged] & corpus.learned[term]]
    shares = scale * x[matrix.image_node[tagged]]
    pairs: dict[int, list[Pair]] = {image: [] for image in tagged.tolist()}
    parts = _by_query_region(graph, query, x, degree[: matrix.size])
    for modality, layer in corpus.layers.items():
        rows = layer.rows_of(tagged)
        step = scale * onward * graph.settings.modality(modality).weight
        through = step * parts[matrix.region_node[modality][rows]]
        through /= degree[matrix.image_node[layer.owner[rows]], None]
        for at, region in zip(*np.nonzero(through > 1e-4 * shares.sum())):
            image, number = layer.owner[rows[at]], layer.number[rows[at]]
            ends = region_id(name, query.number[region]), region_id(corpus.ids[image], number)
            pairs[image].append(Pair(*ends, float(through[at, region])))
    evidence = [
        Evidence(
            corpus.ids[image],
            share,
            tuple(sorted(pairs[image], key=lambda p: -p.share)[:PAIRS]),
            reason=f"looks like {corpus.ids[image]}, which has it",
        )
        for image, share in zip(tagged.tolist(), shares.tolist())
        if share > 0
    ]
    straight = query.links[:, [term]].toarray().ravel() @ x[matrix.size + 1 :]
    if straight > 0:
        straight += matrix.weights[term, term] * x[term]
        reason = "the term's name matches the picture"
        evidence.append(Evidence("", float(scale * straight), (), "name", reason=reason))
    return evidence


def _by_query_region(
    graph: Graph, query: Attachment, x: np.ndarray, degree: np.ndarray
) -> np.ndarray:
    """Core nodes × query regions: the part of x from walks that last left the query there."""
    onward = 1 - graph.settings.restart
    leaving = query.links.T.multiply(x[graph.matrix.size + 1 :]).toarray()
    step = (onward * leaving / degree[:, None]).astype(np.float32)
    parts, factor = step.copy(), (onward / degree[:, None]).astype(np.float32)
    for _ in range(int(np.log(1e-5) / np.log(onward))):
        step = factor * (graph.matrix.weights @ step)
        parts += step
    return parts


def _draw(replica: Replica, pixels: "Pixels | None", explanation: Explanation) -> bytes:
    from gcapdb.media.draw import pair_sheet

    pairs = [(pair, each.image) for each in explanation.evidence for pair in each.pairs]
    pairs.sort(key=lambda entry: -entry[0].share)
    # Whole scenes carry most of a score, so each region's best pair comes before any second best.
    firsts = {pair.region: pair for pair, _ in reversed(pairs)}.values()
    chosen = sorted(pairs, key=lambda entry: entry[0] not in firsts)[:PICTURED_PAIRS]
    rows = [
        (
            (pixels, pair.box, pair.second),
            (file_of(replica, image), pair.match_box, pair.match_second),
            f"{pair.match}\n{pair.share / explanation.score:.1%} of the score",
        )
        for pair, image in sorted(chosen, key=pairs.index)
    ]
    title = f"Why {explanation.term!r} for {explanation.image}"
    others = defaultdict[str, float](float)
    for each in explanation.evidence:
        if each.kind != "image":
            others["name" if each.kind == "name" else each.attribute] += each.share
    for name in sorted(others, key=lambda name: -others[name])[:2]:
        title += f": {others[name] / explanation.score:.0%} from its {name}"
    return pair_sheet(title, rows)
