"""Look-alikes by their vectors alone, for a collection with too few tags to walk on."""

import warnings

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2

from gcapdb.graph.corpus import Corpus, Only
from gcapdb.graph.graph import Graph
from gcapdb.images import REGION, SCENE
from gcapdb.queries.calibration import FEWEST_IMAGES

GROUPS = 8
GROUP_SIZE = 12
SAMPLE = 2_000


def modality_of(corpus: Corpus) -> str | None:
    layers = corpus.vector_layers
    return next((name for name in (SCENE, REGION, *layers) if name in layers), None)


def signatures(corpus: Corpus, modality: str) -> tuple[np.ndarray, np.ndarray]:
    """The images that have regions of this modality, and the mean of each one's."""
    layer = corpus.layers[modality]
    images, row, counts = np.unique(layer.owner, return_inverse=True, return_counts=True)
    means = sparse.csr_array(((1 / counts[row]).astype(np.float32), (row, np.arange(len(row)))))
    return images, means @ layer.values


def _nearest_first(corpus: Corpus, queries: list[Corpus]) -> np.ndarray:
    """The images, by their distance from the mean of the scaled queries."""
    modality = modality_of(corpus) or ""
    own = [signatures(query, modality)[1] for query in queries if modality in query.layers]
    if not own:
        return np.zeros(0, int)
    images, vectors = signatures(corpus, modality)
    return images[_by_distance(vectors, np.vstack(own).mean(axis=0))]


def look_alikes(corpus: Corpus, images: np.ndarray, new: Corpus | None, only: Only) -> list[str]:
    """Other images, nearest first to the stored ones at these ascending positions and the new."""
    order = _nearest_first(corpus, [corpus.select(images), *([new] if new else [])])
    return [corpus.ids[n] for n in order[corpus.having(only)[order] & ~np.isin(order, images)]]


def too_few_to_walk(graph: Graph) -> bool:
    """While few images are tagged, all links end at those few and tell little apart."""
    return bool(graph.spaces) and graph.corpus.core.sum() < FEWEST_IMAGES


def varied_groups(corpus: Corpus, seed: int) -> list[np.ndarray]:
    """Untagged images: the most typical of each k-means cluster, and then its look-alikes."""
    chance = np.random.default_rng(seed)
    modality = modality_of(corpus)
    if modality is None:
        return list(chance.permutation(np.flatnonzero(~corpus.core))[:GROUPS, None])
    images, vectors = signatures(corpus, modality)
    images, vectors = images[~corpus.core[images]], vectors[~corpus.core[images]]
    if not len(images):
        return []
    centres = _centres(vectors[chance.permutation(len(vectors))[:SAMPLE]], chance)
    home = np.argmin(np.square(centres).sum(axis=1) - 2 * vectors @ centres.T, axis=1)
    groups = []
    for cluster in sorted(set(home.tolist()), key=lambda cluster: -np.sum(home == cluster)):
        members = vectors[home == cluster]
        typical = members[_by_distance(members, centres[cluster])[0]]
        groups.append(images[home == cluster][_by_distance(members, typical)[:GROUP_SIZE]])
    return groups


def _centres(sample: np.ndarray, chance: np.random.Generator) -> np.ndarray:
    count = min(GROUPS, len(np.unique(sample, axis=0)), -(-len(sample) // 3))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is one group fewer
        return kmeans2(sample.astype(np.float64), count, minit="++", rng=chance)[0]


def _by_distance(vectors: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.argsort(np.square(vectors - point).sum(axis=1), kind="stable")
