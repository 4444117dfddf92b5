"""Closed forms, and the order at which each scheme and mesh approaches them."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import multivariate_normal, qmc

from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, Voronoi, evolve_density, generator, stationary_density

SPIRAL = np.array([[-1.0, 0.8], [-0.5, -1.0]])


def linear(matrix):
    return lambda x: x @ torch.tensor(matrix).T


def gaussian(mesh, covariance, mean=None):
    mass = multivariate_normal(mean, covariance).pdf(mesh.centres) * mesh.volumes.numpy()
    return mass / mass.sum()


def ornstein_uhlenbeck_error(mesh, drift, diffusion, scheme="central"):
    diffusion = np.array(diffusion)
    exact = gaussian(mesh, solve_continuous_lyapunov(drift, -2 * diffusion))
    mass = stationary_density(mesh, linear(drift), diffusion, scheme)
    return np.abs(mass.flatten().numpy() - exact).sum()


@pytest.mark.parametrize(
    ("scheme", "diffusion", "order"),
    [
        ("upwind", [[0.5, 0], [0, 0.3]], 1),
        ("central", [[0.5, 0], [0, 0.3]], 2),
        ("central", [[0.5, 0.1], [0.1, 0.4]], 2),
        ("central", [[0.5, -0.1], [-0.1, 0.4]], 2),
        ("upwind", [[0.6, 0.3], [0.3, 0.2]], 1),  # needs steps beyond the diagonals
    ],
)
def test_order_on_a_box(scheme, diffusion, order):
    coarse, fine = (
        ornstein_uhlenbeck_error(Grid([(-4, 4)] * 2, (n, n)), SPIRAL, diffusion, scheme)
        for n in (100, 200)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.12)


@pytest.mark.parametrize(
    "diffusion",
    [
        [[1, 0.2, -0.3], [0.2, 1, 0.1], [-0.3, 0.1, 1]],
        [[1, 0.9, -0.7], [0.9, 2, 0.1], [-0.7, 0.1, 1]],
    ],
)
def test_hops_in_three_dimensions_have_the_matrix_as_their_covariance(diffusion):
    grid = Grid([(-1, 1), (-1, 1), (-2, 2)], (25, 25, 25))
    hops = generator(grid, torch.zeros_like, diffusion).index_select(
        1, torch.tensor([grid.size // 2])
    )
    covariance = grid.centres.T @ (hops.to_dense() * grid.centres)
    np.testing.assert_allclose(covariance, 2 * np.array(diffusion), atol=1e-10)


@pytest.mark.parametrize(
    ("drift", "wall", "cells"), [(-np.eye(1), 3, 100), (SPIRAL, 3.5, 1000), (-np.eye(3), 1, 300)]
)
def test_voronoi_cells_converge(drift, wall, cells):
    dimension = len(drift)
    centres = wall * (2 * qmc.Halton(dimension, seed=0).random(4 * cells) - 1)
    meshes = (Voronoi(part, [(-wall, wall)] * dimension) for part in (centres[:cells], centres))
    coarse, fine = (ornstein_uhlenbeck_error(mesh, drift, np.eye(dimension) / 2) for mesh in meshes)
    assert fine < 0.01
    assert np.log(coarse / fine) / np.log(4 ** (1 / dimension)) > 1.5


@pytest.mark.parametrize("dimension", [1, 2])
def test_multiplicative_noise_gives_students_law(dimension):
    """With v = -8 x and D = 1 + |x|^2, no flux means a density proportional to D^-5."""

    def diffusion(x):
        return (1 + x.square().sum(1))[:, None, None] * torch.eye(dimension)

    errors = []
    for cells in (60, 120):
        grid = Grid([(-3, 3)] * dimension, (cells,) * dimension)
        exact = diffusion(grid.centres)[:, 0, 0] ** -5
        mass = stationary_density(grid, lambda x: -8 * x, diffusion, "central").flatten()
        errors.append((mass - exact / exact.sum()).abs().sum().item())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.15)


def test_an_evolving_gaussian_follows_its_closed_form():
    grid, diffusion = Grid([(-4, 4)] * 2, (80, 80)), np.array([[0.5, 0.1], [0.1, 0.4]])
    mean, covariance, times = np.array([1.0, -1.0]), 0.2 * np.eye(2), [0.0, 0.3, 1.0, 1e6]
    start = gaussian(grid, covariance, mean)
    masses = evolve_density(grid, linear(SPIRAL), diffusion, start, times, "central")
    settled = solve_continuous_lyapunov(SPIRAL, -2 * diffusion)
    for time, mass in zip(times, masses, strict=True):
        flow = expm(time * SPIRAL)
        exact = gaussian(grid, settled + flow @ (covariance - settled) @ flow.T, flow @ mean)
        assert np.abs(mass.ravel() - exact).sum() < 0.01


@pytest.mark.parametrize("trim", [False, True])
def test_evolution_is_the_matrix_exponential(trim):
    grid = Grid([(-2, 2)] * 2, (20, 20))
    mesh = grid.trimmed(grid.centres.norm(dim=1) < 1.8) if trim else grid
    field, times = linear(np.array([[0.0, 5], [-5, 0]])), [4.0, 0.0, 1e-9, 0.5, 0.5, 300.0]
    start = torch.zeros(mesh.size, dtype=torch.float64)
    start[mesh.locate([[1.0, 0.3]])] = 2
    matrix = generator(mesh, field, 1e-3).to_dense().numpy()
    matrix -= matrix.mean(0)  # what leaves a trimmed grid returns evenly
    masses = evolve_density(mesh, field, 1e-3, start, times).flatten(1)
    assert masses.min() >= 0
    np.testing.assert_allclose(masses.sum(1), 2, rtol=1e-13)
    np.testing.assert_allclose(masses, [expm(t * matrix) @ start.numpy() for t in times], atol=1e-9)


@pytest.mark.parametrize(
    ("mass", "times"), [([1, 1], [1]), ([1, -1, 1], [1]), ([1, 1, 1], [-1]), ([1, 1, 1], 1)]
)
def test_evolution_refuses_bad_masses_and_times(mass, times):
    with pytest.raises(InputError):
        evolve_density(Grid([(0, 1)], (3,)), torch.sin, 1.0, mass, times)


def test_voronoi_cells_from_samples_beat_as_many_boxes_on_a_thin_law():
    diffusion, drift = 0.5 * np.eye(2), np.array([[-20.0, 19], [19, -20]])
    covariance = solve_continuous_lyapunov(drift, -2 * diffusion)
    samples = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 20_000)
    voronoi = Voronoi.from_samples(samples, 900)
    errors = [
        ornstein_uhlenbeck_error(mesh, drift, diffusion)
        for mesh in (voronoi, Grid(voronoi.bounds, (30, 30)))
    ]
    assert errors[0] < 0.7 * errors[1]
