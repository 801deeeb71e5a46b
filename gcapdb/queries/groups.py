"""Images that can be tagged together: bursts and pairs, and groups of untagged look-alikes."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import nearest
from gcapdb.queries.relevance import similarity

GROUPS = 8
GROUP_SIZE = 12
GROUPED = 10_000  # images that are put into groups, at most
SAMPLE = 2_000  # images that the groups' centres are fitted on
BURST_GAP = np.timedelta64(2, "s")  # from one frame to the next
BURST_SIMILARITY = 0.2  # of a frame to the burst's first


def stacks(graph: Graph, ids: Sequence[str]) -> list[list[str]]:
    """These images by burst, in the order given, each followed by the other file of its pair."""
    corpus = graph.corpus
    rows = [corpus.position[id_] for id_ in ids if id_ in corpus.position]
    pairs = corpus.pairs[np.isin(corpus.pairs, rows).any(axis=1)].tolist()
    reviewed, follower = {second: first for first, second in pairs}, dict(pairs)
    frames = list(dict.fromkeys(reviewed.get(row, row) for row in rows))
    burst, found = _bursts(graph, sorted(frames)), dict[int, list[str]]()
    for frame in frames:
        files = [frame, follower[frame]] if frame in follower else [frame]
        found.setdefault(burst[frame], []).extend(corpus.ids[file] for file in files)
    return list(found.values())


def _bursts(graph: Graph, images: list[int]) -> dict[int, int]:
    """For each of these ascending images, the first frame of its burst."""
    corpus, first = graph.corpus, {image: image for image in images}
    times = corpus.details.taken[images].astype("S19").astype("datetime64[s]")
    for n in np.flatnonzero(abs(np.diff(times)) <= BURST_GAP):  # never where a time is missing
        start, frame = first[images[n]], images[n + 1]
        folders = {corpus.ids[image].rpartition("/")[0] for image in (start, frame)}
        if len(folders) == 1 and _similarity(graph, start, frame) >= BURST_SIMILARITY:
            first[frame] = start
    return first


def _similarity(graph: Graph, *images: int) -> float:
    """Of two images. Zero if either has no vectors."""
    if (modality := graph.corpus.modality()) is None:
        return 0
    layer = replace(graph.corpus.layers[modality], joint=None)
    if len((both := layer.take(layer.rows_of(np.array(images)))).images) < 2:
        return 0
    return similarity(graph, modality, *both.means()[:, None]).item()


def varied_groups(corpus: Corpus, seed: int) -> list[np.ndarray]:
    """Untagged images: the most typical of each k-means cluster, and then its look-alikes."""
    random, modality = np.random.default_rng(seed), corpus.modality()
    if modality is None:
        return list(random.permutation(np.flatnonzero(~corpus.core))[:GROUPS, None])
    layer = replace(corpus.layers[modality], joint=None)
    images = layer.images[~corpus.core[layer.images]]
    if not len(images):
        return []
    if len(images) > GROUPED:
        images = np.sort(random.choice(images, GROUPED, replace=False))
    vectors = layer.take(layer.rows_of(images)).means()
    centres = _centres(vectors[random.permutation(len(vectors))[:SAMPLE]], random)
    home = nearest(vectors, centres, 1).near[:, 0]
    groups = []
    for cluster in sorted(set(home.tolist()), key=lambda cluster: -np.sum(home == cluster)):
        members = vectors[home == cluster]
        typical = members[nearest(centres[[cluster]], members, 1).near[0]]
        alike = nearest(typical, members, min(GROUP_SIZE, len(members))).near[0]
        groups.append(images[home == cluster][alike])
    return groups


def _centres(sample: np.ndarray, random: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    count = min(GROUPS, len(np.unique(sample, axis=0)), -(-len(sample) // 3))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is one group fewer
        return kmeans2(sample, count, minit="++", rng=random)[0]
