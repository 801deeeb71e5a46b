"""Groups of untagged images that look alike, as a place to start tagging."""

import warnings
from dataclasses import replace

import numpy as np

from gcapdb.graph.corpus import Corpus

GROUPS = 8
GROUP_SIZE = 12
GROUPED = 10_000  # images that are put into groups, at most
SAMPLE = 2_000  # images that the groups' centres are fitted on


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
    home = np.argmin(np.square(centres).sum(axis=1) - 2 * vectors @ centres.T, axis=1)
    groups = []
    for cluster in sorted(set(home.tolist()), key=lambda cluster: -np.sum(home == cluster)):
        members = vectors[home == cluster]
        typical = members[_squares(members, centres[cluster]).argmin()]
        nearest = np.argsort(_squares(members, typical), kind="stable")[:GROUP_SIZE]
        groups.append(images[home == cluster][nearest])
    return groups


def _centres(sample: np.ndarray, random: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    count = min(GROUPS, len(np.unique(sample, axis=0)), -(-len(sample) // 3))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is one group fewer
        return kmeans2(sample.astype(np.float64), count, minit="++", rng=random)[0]


def _squares(vectors: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.square(vectors - point).sum(axis=1, dtype=np.float64)
