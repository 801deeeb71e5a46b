"""Blob tokens: clusters of region vectors, which make a vocabulary for what images show."""

import faiss
import numpy as np
from scipy.special import log_ndtr
from threadpoolctl import threadpool_limits

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.index import nearest
from gcapdb.graph.vectors import Vectors

GMEANS = "gmeans"
KMEANS = "kmeans"
SEED = 2004
ROUNDS = 20  # of k-means
SAMPLE = 100_000  # centres are fitted on at most this many regions
MOST_BLOBS = 4_096  # where G-means stops, on data that never looks normal
SMALLEST_TESTED = 16  # fewer regions tell the normality test too little
CRITICAL = 1.8692  # the Anderson-Darling statistic at a significance of 0.0001
USUAL = 0.385  # that statistic's mean on normal samples
SIMULATIONS = 3


def find_centres(corpus: Corpus, clustering: str) -> np.ndarray:
    """The centre of each blob, from the regions of tagged images alone."""
    modality = corpus.modality(parts=True)
    if modality is None:
        raise InputError("Blobs are made from vectors, and this collection has none.")
    layer = corpus.layers[modality]
    rows = corpus.core_rows[modality]
    if not len(rows):
        raise InputError(f"No tagged image has {modality!r} vectors to make blobs from. Tag some.")
    if len(rows) > SAMPLE:
        rows = np.sort(np.random.default_rng(SEED).choice(rows, SAMPLE, replace=False))
    if clustering == GMEANS:
        return gmeans(layer.values[rows])
    return kmeans(layer.values[rows], int(clustering.removeprefix(KMEANS)))


def assign(vectors: Vectors, centres: np.ndarray) -> np.ndarray:
    """Each vector's nearest centre, whatever else is in the batch; ties go to the lower one."""
    return nearest(vectors, np.asarray(centres, np.float32), 1).near[:, 0]


def kmeans(vectors: np.ndarray, count: int) -> np.ndarray:
    """`count` centres, or fewer if the vectors do not have that many distinct values."""
    distinct = np.unique(vectors, axis=0)
    if len(distinct) <= count:
        return distinct.astype(np.float32)
    points, mean = _centred(vectors)
    start = distinct[np.random.default_rng(SEED).choice(len(distinct), count, replace=False)]
    return _refine(points, start - mean, ROUNDS)[0] + mean


def gmeans(vectors: np.ndarray) -> np.ndarray:
    """As many centres as it takes for every cluster to look normal (Hamerly and Elkan, 2003).

    Each round halves the clusters that fail the test, and then runs k-means on all of them.
    """
    points, mean = _centred(vectors)
    centres, blobs = np.zeros_like(points[:1]), np.zeros(len(points), int)
    for change, direction in (_split_all, 1), (_join_all, -1):
        while True:
            count = len(centres)
            with threadpool_limits(1):  # threads only slow down thousands of tiny problems
                changed = change(_members(points, blobs), centres)
            if len(changed) != count:
                centres, blobs = _refine(points, changed, ROUNDS // 4)
            if (len(centres) - count) * direction <= 0:
                break
    return centres + mean


def anderson_darling(sample: np.ndarray) -> float:
    """How far a sample is from normal, corrected for its estimated mean and variance."""
    n = len(sample)
    z = np.sort((sample - sample.mean()) / sample.std(ddof=1))
    statistic = -n - np.arange(1, 2 * n, 2) @ (log_ndtr(z) + log_ndtr(-z[::-1])) / n
    return float(statistic * (1 + 4 / n - 25 / n**2))


def _centred(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # FAISS expands |x - c|² in float32, which loses small gaps far from the origin.
    mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    return np.ascontiguousarray(vectors - mean, np.float32), mean


def _members(points: np.ndarray, blobs: np.ndarray) -> list[np.ndarray]:
    return np.split(points[np.argsort(blobs, kind="stable")], np.cumsum(np.bincount(blobs))[:-1])


def _split_all(clusters: list[np.ndarray], centres: np.ndarray) -> np.ndarray:
    room, split = MOST_BLOBS - len(centres), []
    for members, centre in zip(clusters, centres):
        halves = _halves(members) if room else None
        room -= halves is not None
        split.append(centre if halves is None else halves)
    return np.vstack(split)


def _join_all(clusters: list[np.ndarray], centres: np.ndarray) -> np.ndarray:
    """Rejoins nearest neighbours that are normal together: early rounds cut through clusters."""
    closest = nearest(centres, centres, 2).without(np.arange(len(centres))).near[:, 0]
    joined = dict(enumerate(centres))
    for one, other in enumerate(closest.tolist()):
        if one < other and closest[other] == one:
            members = np.vstack([clusters[one], clusters[other]])
            if len(members) >= SMALLEST_TESTED and _halves(members) is None:
                joined[one] = members.mean(axis=0)
                del joined[other]
    return np.vstack(list(joined.values()))


def _halves(members: np.ndarray) -> np.ndarray | None:
    """The two centres that 2-means finds, unless the cluster looks normal along their axis."""
    if len(members) < SMALLEST_TESTED or (members == members[0]).all():
        return None
    points, mean = _centred(members)
    halves, statistic = _bisect(points)
    if statistic > CRITICAL and statistic > CRITICAL * _inflation(points):
        return halves + mean
    return None


def _bisect(points: np.ndarray) -> tuple[np.ndarray, float]:
    """2-means on centred points, and the test's statistic along the line between its centres."""
    reach = _main_axis(points) * np.sqrt(2 / np.pi)
    halves, _ = _refine(points, np.stack([reach, -reach]), ROUNDS // 2)
    projected = points @ (halves[0] - halves[-1]).astype(np.float64)
    return halves, anderson_darling(projected) if np.ptp(projected) else 0.0


def _inflation(points: np.ndarray) -> float:
    """How many times its usual size the statistic gets on normal samples shaped like `points`.

    In many dimensions even a normal sample has two humps along an axis that was fitted to it:
    uncorrected, the test cuts one Gaussian in 128 dimensions into dozens of blobs.
    """
    count, dimensions = points.shape
    gram = points.T @ points if count > dimensions else points @ points.T
    spread = np.sqrt(np.linalg.eigvalsh(gram).clip(min=0) / count)
    random = np.random.default_rng(SEED)
    samples = (random.standard_normal((count, len(spread))) * spread for _ in range(SIMULATIONS))
    return float(np.mean([_bisect(_centred(sample)[0])[1] for sample in samples])) / USUAL


def _main_axis(points: np.ndarray) -> np.ndarray:
    """Roughly the first principal component, one deviation long."""
    axis = points[np.square(points).sum(axis=1).argmax()].astype(np.float64)
    for _ in range(8):
        axis = (points @ axis) @ points
        axis /= np.linalg.norm(axis) or 1
    return axis * (points @ axis).std()


def _refine(points: np.ndarray, start: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """k-means from `start`: the centres that have members, and each point's centre."""
    model = faiss.Kmeans(
        points.shape[1],
        len(start),
        niter=rounds,
        seed=SEED,
        min_points_per_centroid=1,
        max_points_per_centroid=len(points),
    )
    model.train(points, init_centroids=np.ascontiguousarray(start, np.float32))
    used, blobs = np.unique(model.assign(points)[1], return_inverse=True)
    return np.asarray(model.centroids)[used], blobs
