"""Nearest regions, against measuring every pair."""

import subprocess
import sys

import numpy as np
import pytest

from gcapdb.graph.index import NOBODY, Cells, Index, Links, Shard, is_large
from gcapdb.graph.vectors import Gathered


def brute_force(vectors, members, queries, k, itself=None):
    links = Links.none(len(queries), k)
    for n, query in enumerate(queries):
        rows = members if itself is None else members[members != itself[n]]
        distance = np.sqrt(np.square(vectors[rows] - query).sum(axis=1))
        best = np.argsort(distance, kind="stable")[:k]
        links.near[n, : len(best)], links.distance[n, : len(best)] = rows[best], distance[best]
    return links


def assert_same(found, true):
    np.testing.assert_array_equal(found.near, true.near)
    np.testing.assert_array_equal(found.distance, true.distance)
    assert (found.near.dtype, found.distance.dtype) == (np.int32, np.float32)


def recall(found, true):
    return np.mean([np.isin(*pair) for pair in zip(true.near, found.near)])


def draw(kind, random, count, width=12):
    vectors = random.standard_normal((count, width))
    if kind == "grid":  # ties between different vectors, and many copies
        vectors = random.integers(-1, 2, (count, width)) * (np.arange(width) < 5)
    elif kind == "far":  # products lose the gaps
        vectors = 300 + 0.01 * vectors
    elif kind == "bursts":
        vectors = vectors[random.integers(0, count // 20 + 1, count)]
        vectors += 1e-4 * random.standard_normal(vectors.shape) * (random.random((count, 1)) < 0.5)
    elif kind == "clusters":
        vectors += 2 * random.standard_normal((40, width))[random.integers(0, 40, count)]
    return vectors.astype(np.float32)


KINDS = ["plain", "grid", "far", "bursts"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "k"), [(0, 3), (1, 3), (4, 10), (600, 1), (600, 10), (600, 100)])
def test_an_exact_index_gives_the_links_of_brute_force(kind, count, k):
    random = np.random.default_rng(count + k)
    vectors = draw(kind, random, 900)
    members, rows = np.sort(random.permutation(900)[:count]), np.arange(60)
    index = Index.build(vectors, members, None)
    for itself in None, rows:
        true = brute_force(vectors, members, vectors[rows], k, itself)
        assert_same(index.nearest(vectors[rows], k, itself), true)
    assert_same(index.nearest(vectors[7:8], k, rows[7:8]), true.take(rows[7:8]))
    assert index.nearest(vectors[:0], k).near.shape == (0, k)


@pytest.mark.parametrize("width", [1, 7, 130])
def test_links_are_exact_at_any_width_and_in_several_batches(width):
    vectors, members = draw("plain", np.random.default_rng(7), 1_500, width), np.arange(1_400)
    found = Index.build(vectors, members, None).nearest(vectors[-300:], 4)
    assert_same(found, brute_force(vectors, members, vectors[-300:], 4))


def test_threads_find_the_same_links(monkeypatch):
    vectors, rows = draw("bursts", np.random.default_rng(0), 1_200), np.arange(1_200)
    monkeypatch.setattr("faiss.omp_get_max_threads", lambda: 2)
    found = Index.build(vectors, rows, None).nearest(vectors, 5, rows)
    assert_same(found, brute_force(vectors, rows, vectors, 5, rows))


@pytest.mark.parametrize("kind", KINDS)
def test_any_series_of_updates_leaves_the_links_of_brute_force(kind, tmp_path):
    random = np.random.default_rng(1)
    pool = draw(kind, random, 1_500)
    vectors, core = pool[:1_000], random.random(1_000) < 0.6
    index = Index.build(vectors, np.flatnonzero(core), None)
    for step in range(24):
        base = index.base
        if step % 3 == 2:
            kept = np.flatnonzero(random.random(len(vectors)) > 0.02)
            places = np.sort(random.permutation(len(kept) + 20)[: len(kept)])
            moved = np.full(len(vectors), NOBODY)
            moved[kept] = places
            before = vectors[kept], core[kept]
            vectors, core = random.choice(pool, len(kept) + 20), np.ones(len(kept) + 20, bool)
            vectors[places], core[places] = before
            base = base.renumbered(moved)
        core ^= random.random(len(core)) < 0.01
        members = np.flatnonzero(core)
        parts = Gathered((vectors[:100], vectors[100:]), np.arange(len(vectors)))
        if step % 8 == 0:
            base = Shard.from_arrays(mapped(base, tmp_path / str(step)))
        index = Index.build(parts, members, None, base)
        rows = random.permutation(len(vectors))[:40]
        true = brute_force(vectors, members, vectors[rows], 6, rows)
        assert_same(index.nearest(vectors[rows], 6, rows), true)


def mapped(shard, folder):
    folder.mkdir()
    for name, array in shard.to_arrays().items():
        np.save(folder / name, array)
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.iterdir()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_member_on_the_radius_is_reached(kind):
    vectors, members = draw(kind, np.random.default_rng(3), 500), np.arange(10, 60)
    index = Index.build(vectors, members, None)
    radius = brute_force(vectors, members, vectors, 1).distance[:, 0]
    assert index.reaches(np.arange(500), radius).all()
    assert index.reaches(np.arange(500), np.full(500, np.inf)).all()
    if kind == "plain":
        assert not index.reaches(np.arange(500), 0.9 * radius)[radius > 0].any()


@pytest.mark.parametrize("k", [5, 100])
def test_cells_find_nearly_all_links_before_and_after_a_change(k, approximate):
    random = np.random.default_rng(4)
    vectors, members = draw("clusters", random, 12_000), np.arange(0, 12_000, 2)
    cells = Cells.fit(vectors, members, 5)
    assert cells.probes_for(k) < len(cells.centres) / 4
    index, rows = Index.build(vectors, members, cells), np.arange(150)
    for now in members, np.union1d(members[100:], rows[1::2]):
        found = Index.build(vectors, now, cells, index.base).nearest(vectors[rows], k, rows)
        assert recall(found, brute_force(vectors, now, vectors[rows], k, rows)) >= 0.98
        assert np.isin(found.near, now).all()
        gaps = np.linalg.norm(vectors[found.near] - vectors[rows, None], axis=2)
        assert found.distance == pytest.approx(gaps, rel=1e-5)


def test_a_query_looks_further_when_its_cells_hold_too_few(approximate):
    vectors, members = draw("clusters", np.random.default_rng(5), 2_000), np.arange(2_000)
    cells = Cells(Cells.fit(vectors, members, 5).centres, 1)
    assert (Index.build(vectors, members, cells).nearest(vectors[:50], 150).near != NOBODY).all()


@pytest.mark.parametrize("with_cells", [False, True])
def test_among_thousands_of_copies_the_lowest_rows_win(with_cells, approximate):
    vectors, rows = draw("clusters", np.random.default_rng(6), 5_000), np.arange(5_000)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[2_000:] = vectors[2_000]
    queries = np.vstack([vectors[2_000:], np.zeros((2_000, 12), np.float32)])  # all tie for zero
    itself, members = np.roll(rows, -2_000), np.delete(rows, np.arange(2_000, 2_100))
    cells = Cells.fit(vectors, rows, 10) if with_cells else None
    index = Index.build(vectors, members, cells, Index.build(vectors, rows, cells).base)
    found = index.nearest(queries, 10, itself)
    some = np.arange(95, 115) if with_cells else np.r_[95:115, 4_990:5_000]
    assert_same(found.take(some), brute_force(vectors, members, queries[some], 10, itself[some]))


def test_corel5k_and_a_small_library_are_searched_exactly():
    small = (45_000, 45_000, 36), (27_000, 27_000, 128), (6_000, 120_000, 128), (1_000, 20_000, 512)
    large = (60_000, 1_200_000, 128), (10_000, 200_000, 512), (50_000, 1_000_000, 32)
    assert not any(is_large(*sizes) for sizes in small)
    assert all(is_large(*sizes) for sizes in large)


def test_one_image_is_searched_for_and_weighed_without_slow_imports():
    code = """
import sys, numpy as np
from gcapdb.graph.index import Cells, Index
from gcapdb.graph.regression import regression_shares
vectors, rows = np.random.default_rng(0).random((20_000, 8), np.float32), np.arange(20_000)
for cells in None, Cells(vectors[:100], 4):
    regression_shares(vectors, Index.build(vectors, rows, cells).nearest(vectors[:12], 100))
assert not {"numba", "scipy.optimize"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
