"""Periodic walls, against the tilted washboard and von Mises's law."""

import math

import numpy as np
import pytest
import torch

from invmeas import Grid, InputError, stationary_density

RING = (0, math.tau)


def washboard(angles: np.ndarray, tilt: float, diffusion: float) -> np.ndarray:
    """Stratonovich's solution for v = tilt - sin x: rho(x) ~ int exp((U(x + s) - U(x)) / D) ds."""
    nodes, weights = np.polynomial.legendre.leggauss(100)
    ahead = math.pi * (nodes + 1)
    rise = -tilt * ahead - np.cos(angles[:, None] + ahead) + np.cos(angles)[:, None]
    density = np.exp(rise / diffusion) @ weights
    return density / density.sum()


@pytest.mark.parametrize(("scheme", "order"), [("upwind", 1), ("central", 2)])
def test_the_tilted_washboard_converges_at_the_scheme_s_order(scheme: str, order: int) -> None:
    errors = []
    for cells in (100, 200):
        grid = Grid([RING], [cells], periodic=[0])
        mass = stationary_density(grid, lambda x: 1.3 - x.sin(), 0.4, scheme).numpy()
        errors.append(np.abs(mass - washboard(grid.centres[:, 0].numpy(), 1.3, 0.4)).sum())
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.1)


def test_a_cylinder_with_correlated_noise_has_its_gibbs_density() -> None:
    grid = Grid([RING, (-4, 4)], [64, 80], periodic=[0])
    diffusion = torch.tensor([[1.0, 0.4], [0.4, 1.0]], dtype=torch.float64)

    def velocity(x: torch.Tensor) -> torch.Tensor:
        return -torch.stack([x[:, 0].sin(), 2 * x[:, 1]], 1) @ diffusion

    exact = (grid.centres[:, 0].cos() - grid.centres[:, 1] ** 2).softmax(0)
    mass = stationary_density(grid, velocity, diffusion, "central")
    assert (mass.flatten() - exact).abs().sum() < 0.01


def test_points_and_blurs_go_round() -> None:
    grid = Grid([RING], [10], periodic=[0])
    assert grid.locate([[-0.1], [0.1], [math.tau + 0.1], [math.nan]]).tolist() == [9, 0, 0, -1]
    first, fifth = (grid.blur(torch.eye(10).double()[cell], [0.8]) for cell in (0, 5))
    assert torch.allclose(first.roll(5), fifth)
    assert float(first.sum()) == pytest.approx(1)


@pytest.mark.parametrize("periodic", [[2], [1], [True, False]])
def test_axes_that_cannot_be_periodic_are_refused(periodic: list[int]) -> None:
    with pytest.raises(InputError, match="periodic lists axes"):
        Grid([RING, RING], [8, 2], periodic=periodic)
