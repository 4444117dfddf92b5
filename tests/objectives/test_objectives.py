from dataclasses import replace

import pytest
import torch
from planted import SPIRAL, move, needs_cuda, normal, sde_of, shaken, spiral, spiral_dataset
from torch.testing import assert_close

from invmeas import Equations
from invmeas.dynamics import flatten
from invmeas.objectives import (
    Attraction,
    Density,
    Prior,
    Regression,
    Reversibility,
    Stationarity,
    Transitions,
)
from invmeas.objectives.attraction import PROBES

MESH = {"cells": [20, 20, 20], "trust": 1e3, "smoothing": 1, "scheme": "central", "teleport": 1e-6}
STATES = spiral_dataset().states
OBJECTIVES = {
    "prior": Prior(),
    "regression": Regression(STATES, STATES @ SPIRAL.T),
    "attraction": Attraction(trust=100, pull=2.0),
    "density": Density(**MESH),
    "density_js": Density(distance="js", **MESH),
    "density_l2": Density(distance="l2", **MESH),
    "density_own": Density(distance=lambda p, q: (p.sqrt() - q.sqrt()).square().sum(), **MESH),
    "stationarity": Stationarity(budget=4000, features=[20] * 3, slack=1e-3),
    "transitions": Transitions(lead=0.1, budget=3200),
}


def built(name, sde, dataset):
    objective = OBJECTIVES[name].attached(sde, dataset)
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
    sde = spiral(sensor_noise=None)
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


def test_score_matching_finds_the_gradient_flow_of_a_rotating_cloud():
    sde, dataset = spiral(), spiral_dataset(records=1000, length=10, gap=3.0)
    objective = Reversibility(budget=10_000).attached(sde, dataset)
    velocity, gradient = sde.blocks["velocity"], sde.gradient(objective.loss())
    with torch.no_grad():
        step = torch.linalg.solve(objective.curvature()[velocity, velocity], gradient[velocity])
    found = (sde.velocity.weights - step.view(3, 2))[1:]
    assert_close(found, -torch.eye(2).double() / 2, atol=0.02, rtol=0)


def test_a_strongly_correlated_diffusion_is_not_clipped():
    """With v = -x, the covariance is D itself. Clipping would add 0.2 to one variance."""
    matrix = torch.tensor([[1.0, 0.45], [0.45, 0.25]]).double()
    sde = sde_of(Equations(["-k*x", "-k*y"], {"k": 1}), diffusion=matrix)
    density = Density(**MESH | {"cells": [0, 80], "smoothing": 0}).attached(sde, spiral_dataset())
    density.refresh()
    found = density.base.centres.T.cov(aweights=density.mass().detach(), correction=0)
    assert_close(found, matrix, atol=0.06, rtol=0)


def test_records_at_different_rates_all_keep_their_transitions():
    quick, slow = spiral_dataset(20, gap=0.02), spiral_dataset(3, gap=1.5)
    parts = {k: torch.cat([getattr(quick, k), getattr(slow, k)]) for k in ("states", "times")}
    both = replace(
        quick,
        **parts,
        observed=parts["states"],
        record=torch.cat([quick.record, 20 + slow.record]),
        weights=torch.full_like(parts["times"], 1 / len(parts["times"])),
    )
    gaps = built("transitions", spiral(), both).parts[1].windows.gaps
    assert gaps[gaps > 0].tolist() == pytest.approx([1.5] * 3 * 32)


@needs_cuda
@pytest.mark.parametrize("name", [name for name in OBJECTIVES if name != "regression"])
def test_cuda_gives_the_same_loss(name):
    dataset = spiral_dataset()
    names = ("observed", "states", "weights", "times", "record")
    moved = replace(dataset, **{name: getattr(dataset, name).cuda() for name in names})
    expected = built(name, shaken(spiral()), dataset).loss()
    found = built(name, shaken(spiral()).cuda(), moved).loss()
    assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-6)


def test_strays_are_turned_back_from_an_attractor_that_the_data_never_visit():
    dataset = spiral_dataset()
    dataset = replace(dataset, states=0.1 * dataset.states + torch.tensor([1.0, 0.0]))

    def strays(formula):
        sde = sde_of(Equations([formula, "-k*y"], {"k": 1.0}))
        objective = Attraction(trust=100, pull=0.1, strays=True).attached(sde, dataset)
        objective.refresh()
        return objective.ends[PROBES:, 0]

    assert len(strays("1 - x")) == 0
    assert strays("x - x^3")[0].tolist() == pytest.approx([-1, 0], abs=0.01)
