"""The linearised paths, their information and their strides, against closed forms."""

import math
from dataclasses import replace

import pytest
import torch
from planted import SPIRAL, VELOCITIES, move, normal, sde_of, shaken, spiral, spiral_dataset
from torch.testing import assert_close

from invmeas.dynamics import DRIFT, flatten
from invmeas.filtering.fisher import information
from invmeas.filtering.flow import Flow
from invmeas.filtering.windows import Windows
from invmeas.objectives.strides import APART, NUDGES, delay_stride

GAPS = torch.tensor([[0.3, 0.9], [0.0, 0.6]], dtype=torch.float64)
WINDOWS = Windows(normal(2, 3, 2), GAPS, torch.zeros(2, 3, dtype=torch.long))


def test_a_linear_drift_has_its_exponential_and_its_spread():
    flow = Flow.run(spiral(), WINDOWS, normal(2, 3, 2), 16)
    exact = torch.matrix_exp(GAPS[..., None, None] * SPIRAL)
    spread = (1 - (-GAPS).exp())[..., None, None] * torch.eye(2)
    assert_close(flow.transitions, exact, atol=1e-5, rtol=0)
    assert_close(flow.spreading(spiral()), spread, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["polynomial", "mlp", "equations", "own"])
@torch.no_grad()
def test_sensitivities_and_the_adjoint_are_the_ends_slopes(kind):
    sde = shaken(sde_of(VELOCITIES[kind]()))
    flow, start = Flow.run(sde, WINDOWS, normal(2, 3, 2) / 2, 16), flatten(sde)
    direction, pulls = normal(len(start), seed=3) / 3, normal(2, 2, 2, seed=4)
    slopes = flow.sensitivities(sde).double() @ direction[: sde.blocks.size(*DRIFT)]
    adjoint = flow.gradient(sde, pulls) @ direction
    ahead, behind = (flow.ends(move(sde, start + s * direction)) for s in (0.01, -0.01))
    assert_close(slopes, (ahead - behind) / 0.02, atol=1e-3, rtol=0)
    assert float(adjoint) == pytest.approx(float((slopes * pulls).sum()), abs=1e-4)


@pytest.mark.parametrize("kind", VELOCITIES)
def test_single_precision_keeps_a_small_signal_on_a_large_offset(kind):
    sde = shaken(sde_of(VELOCITIES[kind](), centre=(1e3, 0), scale=(1e-3, 1)))
    points = normal(50, 2).float()
    for function in (sde.drift, sde.jacobian):
        exact = function(points.double())
        assert (function(points) - exact).norm() < 1e-5 * exact.norm()


@torch.no_grad()
def test_mixtures_of_rows_estimate_the_information():
    sde, dataset = spiral(0.2), spiral_dataset(sensor_noise=0.2)
    windows = Windows.cut(dataset, dataset.sampling, stride=1, length=8, count=400)
    flow = Flow.run(sde, windows, windows.observed, 4)
    whole, mixed = (
        information(sde, windows, flow, 8.0, rows, dataset.generator()) for rows in (10**6, 1600)
    )
    assert 0 < (mixed - whole).norm() < 0.1 * whole.norm()


@pytest.mark.parametrize("lag", [2, 3, 4, 5])
def test_no_stride_makes_one_delay_a_copy_of_another(lag):
    dataset = replace(spiral_dataset(gap=0.1), lag=0.1 * lag)
    leads = [rows / dataset.sampling.memory for rows in range(1, 9)]
    strides = {delay_stride(spiral(), dataset, dataset.sampling, lead, math.inf) for lead in leads}
    assert strides == set(range(1, 9)) - {lag}


def test_a_stride_ends_where_paths_part():
    """Under dx/dt = x along one of two axes, the mean square distance grows as exp(2 t) / 2."""
    sde, dataset = spiral(), replace(spiral_dataset(gap=0.1), lag=100.0)
    sde.velocity.weights.data[1:] = torch.tensor([[1.0, 0.0], [0.0, -1.0]])
    dataset = replace(dataset, states=dataset.states / 1000)  # far from the field's limits
    parting = math.log(2 * APART / NUDGES[0]) / 2
    assert 0.1 * delay_stride(sde, dataset, dataset.sampling, 0.2, math.inf) == pytest.approx(
        parting, abs=0.7
    )
