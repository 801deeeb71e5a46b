"""The regression's solver, against scipy's."""

import numpy as np
import pytest
from scipy.optimize import nnls

from gcapdb.graph.index import Index
from gcapdb.graph.regression import RIDGE, non_negative_solve, regression_shares
from gcapdb.graph.vectors import Gathered


def by_scipy(matrix, target):
    lower = np.linalg.cholesky(matrix)
    return nnls(lower.T, np.linalg.solve(lower, target))[0]


@pytest.mark.parametrize("members", [0, 1, 30, 400])
@pytest.mark.parametrize("width", [8, 512])
def test_shares_are_scipys_among_bursts_and_copies(members, width):
    random = np.random.default_rng(members)
    vectors = random.standard_normal((150, width))[random.integers(0, 150, 420)]
    vectors[::2] += 0.05 * random.standard_normal((210, width))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    links = Index.build(vectors, np.arange(members), None).nearest(vectors[400:], 100)
    shares = regression_shares(Gathered((vectors,), np.arange(420)), links)
    assert not shares[:, members:].any()
    for query, near, found in zip(vectors[400:], links.near[:, :members], shares):
        if members:
            linked = vectors[near].astype(np.float64)
            matrix = np.exp(linked @ linked.T - 1) + RIDGE * np.eye(len(near))
            true = by_scipy(matrix, np.exp(linked @ query - 1))
            assert found[:members] == pytest.approx(true / true.sum(), abs=1e-5)


def test_pivoting_ends_at_scipys_solution_on_badly_conditioned_problems():
    random = np.random.default_rng(0)
    for size in random.integers(1, 60, 200):
        root = random.standard_normal((size, size // 2 + 1))
        matrix, target = root @ root.T + 1e-3 * np.eye(size), random.standard_normal(size)
        true = by_scipy(matrix, target)
        assert non_negative_solve(matrix, target) == pytest.approx(true, rel=1e-5, abs=1e-6)


def test_the_solver_ends_on_a_matrix_that_rounding_has_left_lopsided():
    matrix = np.array([[1, 0.5 - 1e-7], [0.5 + 1e-7, 1]])
    assert non_negative_solve(matrix, np.array([1, 0.5])) == pytest.approx([1, 0], abs=1e-6)
