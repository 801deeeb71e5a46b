"""Images that are shown together: the frames of a burst, and groups of look-alikes."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import nearest
from gcapdb.queries.relevance import SHARPNESS

GROUPS = 8
GROUP_SIZE = 12
GROUPED = 5_000  # images that are put into groups, at most
BURST_GAP = np.timedelta64(2, "s")  # from one frame to the next
BURST_SIMILARITY = 0.2  # of a frame to the one before it, and to the burst's first


def stacks(graph: Graph, ids: Sequence[str]) -> list[list[str]]:
    """The whole burst of each image, once. Each frame is followed by the other file of its pair."""
    corpus, other = graph.corpus, np.full(len(graph.corpus), -1)
    other[corpus.pairs] = corpus.pairs[:, ::-1]
    frames = np.delete(np.arange(len(corpus)), corpus.pairs[:, 1])
    bursts, found = dict[int, list[int]](), dict[int, list[int]]()
    for row in (corpus.position[id_] for id_ in ids if id_ in corpus.position):
        frame = row if other[row] < 0 or row not in corpus.pairs[:, 1] else int(other[row])
        if frame not in bursts:
            bursts |= _bursts(graph, frames, int(np.searchsorted(frames, frame)))
        found[bursts[frame][0]] = bursts[frame]
    return [[corpus.ids[n] for x in its for n in (x, other[x]) if n >= 0] for its in found.values()]


def _bursts(graph: Graph, frames: np.ndarray, at: int) -> dict[int, list[int]]:
    """By frame, the bursts in the run of frames that each follow the last, around this one.

    The run is the same from wherever it is entered, so a burst never depends on what was asked.
    """
    start, end = at, at + 1
    while start and _follows(graph, frames[start - 1], frames[start]):
        start -= 1
    while end < len(frames) and _follows(graph, frames[end - 1], frames[end]):
        end += 1
    burst, found = list[int](), {}
    for frame in frames[start:end].tolist():
        if burst and not _are_alike(graph, burst[0], frame):
            burst = []
        burst.append(frame)
        found[frame] = burst
    return found


def _follows(graph: Graph, *images: int) -> bool:
    times = graph.corpus.details.taken[list(images)].astype("S19").astype("datetime64[s]")
    folders = {graph.corpus.ids[image].rpartition("/")[0] for image in images}
    close = len(folders) == 1 and abs(times[1] - times[0]) <= BURST_GAP  # not if a time is missing
    return bool(close) and _are_alike(graph, *images)


def _are_alike(graph: Graph, *images: int) -> bool:
    """Not if either of the two has no vectors."""
    corpus = graph.corpus
    one, other = graph.weights.tagged.vectors(corpus, np.array(images), corpus.modality())
    return bool(np.exp(-SHARPNESS * np.square(one - other).sum()) >= BURST_SIMILARITY)


def varied_groups(corpus: Corpus, seed: int) -> list[np.ndarray]:
    """Untagged images: the most typical of each k-means cluster, and then its look-alikes."""
    from scipy.cluster.vq import kmeans2

    random, modality = np.random.default_rng(seed), corpus.modality()
    images = random.permutation(np.flatnonzero(~corpus.core))
    if modality is None:
        return list(images[:GROUPS, None])
    layer = corpus.layers[modality]
    if not len(layer := layer.take(layer.rows_of(np.sort(images[:GROUPED])))):
        return []
    vectors, groups = layer.means(), []
    count = min(GROUPS, len(np.unique(vectors, axis=0)), -(-len(vectors) // 3))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is one group fewer
        centres, home = kmeans2(vectors, count, minit="++", rng=random)
    for cluster, size in Counter(home.tolist()).most_common():
        members = vectors[home == cluster]
        typical = members[nearest(centres[[cluster]], members, 1).near[0]]
        alike = nearest(typical, members, min(GROUP_SIZE, size)).near[0]
        groups.append(layer.images[home == cluster][alike])
    return groups
