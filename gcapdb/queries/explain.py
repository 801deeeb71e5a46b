"""Where a term's score came from.

Every walk reaches a term from an image that has it, and reached that image from one of its regions
or from another of its terms. Sorting the walks by those last steps, and by the query's region that
they last left, splits the score into parts that are never negative.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gcapdb.files import save_output
from gcapdb.graph.graph import Graph
from gcapdb.graph.matrix import Attachment
from gcapdb.graph.power import steady_state
from gcapdb.images import Box
from gcapdb.store.protocol import region_id

PAIRS = 5  # listed for each image


@dataclass(frozen=True)
class Pair:
    """A region of the query, and the tagged image's region that it led to."""

    region: str
    match: str
    share: float
    box: Box | None = None
    match_box: Box | None = None


@dataclass(frozen=True)
class Evidence:
    """A tagged image's part of the score, with the strongest pairs within that part."""

    image: str
    share: float
    pairs: tuple[Pair, ...]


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


def explain(graph: Graph, query: Attachment, name: str, term: int) -> Explanation:
    matrix, corpus, onward = graph.matrix, graph.corpus, 1 - graph.settings.restart
    whole = graph.walk.operator(query, exact=True)
    degree, start = whole.degree, np.zeros(len(whole.degree))
    start[matrix.size] = 1
    x = steady_state(whole, start, 1 - onward) / np.maximum(degree, 1e-300)
    scale = onward * graph.walk.correction[term]

    carriers = corpus.tags[:, [term]].nonzero()[0]
    shares = scale * x[matrix.image_node[carriers]]
    pairs: dict[int, list[Pair]] = {image: [] for image in carriers.tolist()}
    parts = _by_query_region(graph, query, x, degree[: matrix.size])
    for modality, layer in corpus.layers.items():
        rows = np.flatnonzero(np.isin(layer.owner, carriers))
        step = scale * onward * graph.settings.modality(modality).weight
        through = step * parts[matrix.region_node[modality][rows]]
        through /= degree[matrix.image_node[layer.owner[rows]], None]
        for at, region in zip(*np.nonzero(through > 1e-4 * shares.sum())):
            image, number = layer.owner[rows[at]], layer.number[rows[at]]
            ends = region_id(name, query.number[region]), region_id(corpus.ids[image], number)
            pairs[image].append(Pair(*ends, float(through[at, region])))
    evidence = [
        Evidence(
            corpus.ids[image], share, tuple(sorted(pairs[image], key=lambda p: -p.share)[:PAIRS])
        )
        for image, share in zip(carriers.tolist(), shares.tolist())
        if share > 0
    ]
    evidence.sort(key=lambda each: -each.share)
    return Explanation(name, corpus.terms[term], float(shares.sum()), tuple(evidence))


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
