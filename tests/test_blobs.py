import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from gcapdb.errors import InputError
from gcapdb.graph import blobs
from gcapdb.graph.corpus import Corpus
from gcapdb.images import BLOB, Region
from gcapdb.methods import MethodOptions


def gaussians(count, size, dimensions, seed=0):
    """Unit Gaussians whose centres are at least twelve deviations apart."""
    random, centres = np.random.default_rng(seed), []
    while len(centres) < count:
        centre = random.uniform(-15, 15, dimensions) * count ** (1 / dimensions)
        if all(np.linalg.norm(centre - other) > 12 for other in centres):
            centres.append(centre)
    points = np.repeat(centres, size, axis=0) + random.normal(size=(count * size, dimensions))
    return np.array(centres), points.astype(np.float32)


def corpus_of(vectors, tags):
    ids = [f"{n:04}" for n in range(len(vectors))]
    return Corpus.of(ids, tags, [[Region(vector)] for vector in vectors])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("count", "size", "dimensions"),
    [(2, 15, 2), (3, 200, 1), (12, 200, 2), (20, 200, 30), (6, 40, 128)],
)
def test_gmeans_finds_separated_gaussians(count, size, dimensions, seed):
    centres, points = gaussians(count, size, dimensions, seed)
    found = blobs.gmeans(points)
    assert len(found) == count
    assert cdist(centres, found).min(axis=1).max() < 4 * np.sqrt(dimensions / size)


@pytest.mark.parametrize(
    ("size", "dimensions"), [(2000, 1), (2000, 2), (500, 30), (7000, 64), (300, 384)]
)
def test_gmeans_leaves_one_gaussian_whole(size, dimensions):
    _, points = gaussians(1, size, dimensions)
    stretched = points * np.linspace(5, 1, dimensions, dtype=np.float32)
    assert len(blobs.gmeans(points)) == len(blobs.gmeans(stretched)) == 1


def test_gmeans_sees_small_gaps_far_from_the_origin():
    _, points = gaussians(4, 100, 3)
    assert len(blobs.gmeans(points + 1e5)) == 4


def test_gmeans_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(blobs, "MOST_BLOBS", 5)
    assert len(blobs.gmeans(gaussians(12, 100, 2)[1])) == 5


@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential"])
def test_normality_statistic_equals_scipys(draw):
    sample = getattr(np.random.default_rng(0), draw)(size=200)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        expected = stats.anderson(sample).statistic * (1 + 4 / 200 - 25 / 200**2)
    assert blobs.anderson_darling(sample) == pytest.approx(expected)


def test_kmeans_centres_are_the_means_of_their_members():
    _, points = gaussians(8, 30, 4)
    centres = blobs.kmeans(points, 5)
    nearest = cdist(points, centres).argmin(axis=1)
    means = [points[nearest == blob].mean(axis=0) for blob in range(5)]
    np.testing.assert_allclose(centres, means, atol=1e-3)


@pytest.mark.parametrize("clustering", ["gmeans", "kmeans7"])
def test_centres_are_repeatable_and_ignore_untagged_images(clustering):
    points = np.random.default_rng(0).exponential(size=(900, 3)).astype(np.float32)
    alone = corpus_of(points[:600], [["a"]] * 600)
    mixed = corpus_of(points, [["a"]] * 600 + [[]] * 300)
    centres = blobs.find_centres(alone, clustering)
    assert len(centres) > 1
    np.testing.assert_array_equal(centres, blobs.find_centres(mixed, clustering))


@pytest.mark.parametrize("clustering", ["gmeans", "kmeans500"])
@pytest.mark.parametrize(("distinct", "copies"), [(1, 1), (1, 100), (3, 100)])
def test_duplicates_give_one_blob_for_each_distinct_vector(clustering, distinct, copies, capfd):
    values = np.float32([[0, 1], [5, 2], [9, 9]])[:distinct]
    points = np.repeat(values, copies, axis=0)
    centres = blobs.find_centres(corpus_of(points, [["a"]] * len(points)), clustering)
    np.testing.assert_allclose(sorted(centres.tolist()), values, atol=1e-4)
    assert capfd.readouterr().err == ""


def test_assignment_is_the_nearest_centre_in_any_batch():
    random = np.random.default_rng(0)
    centres = random.integers(0, 4, (40, 6)).astype(np.float32) + 1000.125  # many exact ties
    vectors = random.integers(0, 4, (300, 6)).astype(np.float32) + 1000.125
    expected = cdist(vectors, centres, "sqeuclidean").argmin(axis=1).tolist()
    assert blobs.assign(vectors, centres).tolist() == expected
    assert [blobs.assign(vector[None], centres)[0] for vector in vectors] == expected
    assert blobs.assign(vectors[:0], centres).tolist() == []


@pytest.mark.parametrize(
    ("modalities", "chosen"),
    [
        (["audio", "region", "scene"], "region"),
        (["scene", "sound", "video"], "sound"),
        (["scene"], "scene"),
        ([], None),
    ],
)
def test_parts_of_images_are_clustered_before_scenes(modalities, chosen):
    regions = [Region(np.ones(2), name) for name in modalities] + [Region(None, BLOB, blob="7")]
    assert Corpus.of(["a"], [["sky"]], [regions]).modality(parts=True) == chosen


def test_clustering_needs_tagged_vectors_and_a_positive_count():
    with pytest.raises(InputError, match="No tagged image"):
        blobs.find_centres(corpus_of(np.eye(3), [[]] * 3), "gmeans")
    with pytest.raises(InputError, match="1 or more"):
        MethodOptions(blobs=0)


def test_tables_say_when_all_regions_fall_into_one_blob(file_photos, caplog):
    regions = np.random.default_rng(0).normal(size=(60, 2, 3))
    rows = [{"image": str(n), "tags": ["ab"[n % 2]], "regions": x} for n, x in enumerate(regions)]
    file_photos.add(rows, preset="paper")
    file_photos.evaluate(method="corr", blobs=4)
    assert "one blob" not in caplog.text
    file_photos.evaluate(method="corr")
    assert "one blob" in caplog.text
