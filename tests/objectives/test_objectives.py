import math

import pytest
import torch
from planted import SPIRAL, move, needs_cuda, normal, shaken, spiral, spiral_dataset
from torch.testing import assert_close

from invmeas.dynamics import flatten
from invmeas.filtering.flow import Flow
from invmeas.filtering.kalman import FLOOR, Windows, kalman, smoothed
from invmeas.objectives import (
    Attraction,
    Dataset,
    Density,
    Prior,
    Regression,
    Stationarity,
    Transitions,
)

MESH = {"cells": [20, 20, 20], "trust": 1e3, "smoothing": 1, "scheme": "central", "teleport": 1e-6}
OBJECTIVES = {
    "prior": Prior,
    "regression": lambda d, e: Regression(d, e, e.states, e.states @ SPIRAL.T.to(e.states)),
    "attraction": lambda d, e: Attraction(d, e, trust=100, pull=2.0),
    "density": lambda d, e: Density(d, e, **MESH),
    "density_js": lambda d, e: Density(d, e, distance="js", **MESH),
    "density_l2": lambda d, e: Density(d, e, distance="l2", **MESH),
    "stationarity": lambda d, e: Stationarity(d, e, budget=4000, features=[20] * 3, slack=1e-3),
    "transitions": lambda d, e: Transitions(d, e, lead=0.1, budget=3200),
}


def built(name, sde, dataset):
    objective = OBJECTIVES[name](sde, dataset)
    objective.refresh()
    return objective


@torch.no_grad()
def along(objective, direction, step):
    """The loss's slope and bend along `direction`, by central differences."""
    start, losses = flatten(objective.sde), []
    for offset in (-step, step, 0):
        move(objective.sde, start + offset * direction)
        losses.append(float(objective.loss()))
    behind, ahead, here = losses
    return (ahead - behind) / (2 * step), (ahead + behind - 2 * here) / step**2


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_gradient_is_the_losss_slope(name):
    # A mesh's blur leaves the sensor's level to the other objectives.
    sde = spiral(sensor_noise=0.1 if name.startswith("density") else None)
    objective = built(name, shaken(sde, 0.1), spiral_dataset(sensor_noise=0.1))
    shaken(sde, 1e-3, seed=5)
    objective.refresh()
    gradient = sde.gradient(objective.loss())
    slopes = [along(objective, axis, 1e-5)[0] for axis in torch.eye(len(gradient))]
    # One is a quadrature along the paths, and the other works in single precision.
    tolerance = {"transitions": 1e-2, "stationarity": 1e-2}.get(name, 1e-5)
    assert (gradient - gradient.new_tensor(slopes)).norm() < tolerance * gradient.norm()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_curvature_is_the_hessian_at_the_planted_optimum(name):
    sde = spiral()
    objective = built(name, sde, spiral_dataset())
    with torch.no_grad():
        matrix = objective.curvature()
    assert_close(matrix, matrix.T)
    assert torch.linalg.eigvalsh(matrix).min() > -1e-9 * matrix.trace()
    directions = normal(4, len(matrix), seed=4)
    if name in ("attraction", "transitions"):
        # One has a misfit left, and the other's matrix leaves out how the drift shapes the spread.
        directions[:, 0] = 0
    # Gauss-Newton drops the terms that the residuals multiply, and samples leave some residual.
    tolerance = 1e-3 if name in ("prior", "regression", "attraction") else 0.25
    for direction in directions:
        bend = along(objective, direction, 1e-4 if tolerance < 0.1 else 3e-3)[1]
        assert float(direction @ matrix @ direction) == pytest.approx(bend, rel=tolerance)


def test_only_transitions_tell_the_direction():
    dataset, mirrored = spiral_dataset(), spiral()
    mirrored.velocity.weights.data[1:] = SPIRAL

    def loss_of_mirroring(name):
        return float(
            (built(name, mirrored, dataset).loss() - built(name, spiral(), dataset).loss()).detach()
        )

    assert abs(loss_of_mirroring("density")) < 10
    assert loss_of_mirroring("transitions") > 1000


class TestKalman:
    GAP, SENSOR, LENGTH = 0.4, 0.3, 5

    @pytest.fixture
    def run(self):
        sde = spiral(self.SENSOR).requires_grad_(False)
        observed = normal(1, self.LENGTH + 1, 2)

        def run(gaps):
            windows = Windows(observed, self.GAP * observed.new_tensor([gaps]))
            flow = Flow.run(sde, observed[:, :-1], windows.gaps, 16)
            return windows, flow, kalman(sde, windows, flow, flow.ends(sde))

        return run

    def posterior(self, observed):
        """All the states' means (n, 2) and covariances (n, 2, 2) by one dense least squares."""
        count, identity = len(observed), torch.eye(2).double()
        rows, variance = torch.eye(count).double(), self.SENSOR**2 + FLOOR
        carrier = torch.matrix_exp(self.GAP * SPIRAL).contiguous()
        kicks = torch.kron(rows[1:], identity) - torch.kron(rows[:-1], carrier)
        precision = kicks.T @ kicks / (1 - math.exp(-self.GAP)) + rows.kron(identity) / variance
        covariance = precision.inverse()
        blocks = covariance.reshape(count, 2, count, 2).diagonal(0, 0, 2).permute(2, 0, 1)
        return (covariance @ observed.flatten() / variance).view(-1, 2), blocks

    def test_the_filter_is_exact_for_a_linear_drift(self, run):
        windows, _, filtered = run([1] * self.LENGTH)
        for gap in range(self.LENGTH):
            means, covariances = self.posterior(windows.observed[0, : gap + 1])
            assert_close(filtered.starts[0, gap], means[-1], atol=1e-5, rtol=0)
            assert_close(filtered.doubts[0, gap], covariances[-1], atol=1e-5, rtol=0)

    def test_the_smoother_is_exact_and_stops_at_a_break(self, run):
        windows, flow, filtered = run([1, 1, 0, 1, 1])
        means = torch.cat([self.posterior(part)[0] for part in windows.observed[0].split(3)])
        assert_close(smoothed(filtered, windows, flow)[0], means[:-1], atol=1e-5, rtol=0)


def test_no_window_spans_two_records():
    dataset = spiral_dataset(records=7, length=6)
    windows = Windows.cut(dataset, stride=1, length=8, count=100)
    assert windows.gaps[windows.gaps > 0].tolist() == pytest.approx([0.4] * 7 * 5)


@needs_cuda
@pytest.mark.parametrize("name", OBJECTIVES)
def test_cuda_gives_the_same_loss(name):
    dataset = spiral_dataset()
    tensors = (dataset.states, dataset.weights, dataset.times, dataset.record)
    moved = Dataset(*(tensor.cuda() for tensor in tensors), lag=None, seed=0)
    expected = built(name, shaken(spiral()), dataset).loss()
    found = built(name, shaken(spiral()).cuda(), moved).loss()
    assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-6)
