import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from invmeas.errors import SolveError
from invmeas.linalg import Factors, Plan, factors


def random_graph(size, dimension, neighbours, seed):
    """Nearest neighbours of random points: irregular, often in pieces, with repeated edges."""
    rng = np.random.default_rng(seed)
    points = rng.random((size, dimension))
    nearest = KDTree(points).query(points, range(2, min(neighbours + 2, size + 1)))[1]
    edges = np.stack([np.arange(size).repeat(nearest.shape[1]), nearest.ravel()])
    weights = rng.lognormal(size=edges.shape) * (rng.random(edges.shape) > 0.2)
    return [torch.tensor(array) for array in (points, edges, weights, rng.random(size) + 0.01)]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(2, 900), st.integers(1, 3), st.integers(1, 7), st.integers(0, 99))
def test_solves_agree_with_scipy(size, dimension, neighbours, seed):
    points, edges, weights, leak = random_graph(size, dimension, neighbours, seed)
    links = sp.csr_array(
        (weights.flatten(), (edges.flatten(), edges.flip(0).flatten())), (size, size)
    )
    matrix = (sp.diags_array(links.sum(1) + leak.numpy()) - links.T).tocsc()
    right = torch.tensor(np.random.default_rng(seed).normal(size=(size, 3)))
    lu = Factors(Plan(edges, points), weights, leak)
    for transposed, operator in [(False, matrix), (True, matrix.T)]:
        expected = spsolve(operator, right.numpy())
        np.testing.assert_allclose(lu.solve(right, transposed=transposed), expected, atol=1e-10)
        single = lu.solve(right[:, 0], transposed=transposed)
        np.testing.assert_allclose(single, expected[:, 0], atol=1e-10)
    np.testing.assert_allclose(lu.solve_ones(), spsolve(matrix, np.ones(size)), rtol=1e-10)


def test_a_leak_far_below_rounding_keeps_its_digits():
    # With symmetric weights and an even leak, the solution is 1 / leak at every node.
    points, edges, weights, leak = random_graph(800, 2, 5, seed=0)
    lu = Factors(Plan(edges, points), weights[0].expand(2, -1), torch.full_like(leak, 1e-30))
    np.testing.assert_allclose(lu.solve_ones(), 1e30, rtol=1e-9)


def test_wrong_factors_are_caught(monkeypatch):
    points, edges, weights, leak = random_graph(200, 2, 4, seed=0)
    honest = factors._leading_inverse
    monkeypatch.setattr(factors, "_leading_inverse", lambda *given: 1.001 * honest(*given))
    lu = Factors(Plan(edges, points), weights, leak)
    for solve in (lu.solve_ones, lambda: lu.solve(points), lambda: lu.solve(leak, transposed=True)):
        with pytest.raises(SolveError, match="residual"):
            solve()


def test_large_fronts_are_right_after_set_num_threads():
    """That call breaks batched LU from 150 rows on, for the rest of the process."""
    script = """
import torch
from invmeas.fokker_planck import Grid, stationary_density
torch.set_num_threads(2)
mass = stationary_density(Grid([(0, 1)] * 3, (24, 24, 24)), torch.zeros_like, 1.0, teleport=1.0)
print((mass * mass.numel() - 1).abs().max().item())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert float(result.stdout) < 1e-10
