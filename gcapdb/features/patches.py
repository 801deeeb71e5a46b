"""From a transformer's grid of patch tokens to regions."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from gcapdb.images import Box


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def clusters(patches: np.ndarray, count: int) -> list[np.ndarray]:
    """Ward's clusters of a grid of unit vectors, as masks in the order of their first patches."""
    flat = patches.reshape(-1, patches.shape[-1])
    cosines = (flat @ flat.T)[np.triu_indices(len(flat), 1)]
    labels = fcluster(linkage(np.sqrt(np.maximum(2 - 2 * cosines, 0)), "ward"), count, "maxclust")
    return [labels.reshape(patches.shape[:2]) == label for label in dict.fromkeys(labels.tolist())]


def box(mask: np.ndarray) -> Box:
    """Around most of a cluster: a few stray patches would stretch it over the whole image."""
    (rows, columns), (height, width) = np.nonzero(mask), mask.shape
    corners = np.quantile([columns, rows], [0.1, 0.9], axis=1, method="nearest")
    (left, top), (right, bottom) = corners.tolist()
    return left / width, top / height, (right + 1) / width, (bottom + 1) / height
