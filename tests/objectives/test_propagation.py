from dataclasses import replace

import numpy as np
import pytest
import systems
import torch
from planted import normal, sde_of, shaken, spiral, spiral_dataset

import invmeas
from invmeas import Equations
from invmeas.objectives import Propagation, Transitions
from invmeas.training.information import score_terms

EXACT = Propagation(lead=0.1, budget=10_000)


def normal_law(sde, dataset):
    """The negative log-likelihood of a linear model, from each record's joint covariance."""
    matrix = sde.rate * sde.velocity.weights[1:].T
    identity, total = torch.eye(2).to(matrix), 0
    summed = torch.kron(matrix.contiguous(), identity) + torch.kron(identity, matrix.contiguous())
    spread = -torch.linalg.solve(summed, 2 * sde.diffusion_at(dataset.states).flatten()).view(2, 2)
    mean = -torch.linalg.solve(matrix, sde.rate * sde.velocity.weights[0])
    for rows in (dataset.record == record for record in dataset.record.unique()):
        lags = dataset.times[rows, None] - dataset.times[rows]
        values, which = lags.abs().round(decimals=6).unique(return_inverse=True)
        blocks = (torch.matrix_exp(values[:, None, None] * matrix) @ spread)[which]
        blocks = blocks.where(lags[..., None, None] >= 0, blocks.mT)
        joint = (
            blocks.transpose(1, 2).flatten(2).flatten(0, 1) + sde.sensor().repeat(len(lags)).diag()
        )
        root, seen = torch.linalg.cholesky(joint), (dataset.observed[rows] - mean).view(-1, 1)
        whitened = torch.linalg.solve_triangular(root, seen, upper=False)[:, 0]
        total = total + (whitened.square() / 2 + root.diagonal().log())[2:].sum()
    return total


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_a_linear_laws_score_and_information_are_those_of_its_normal_law(noise):
    sde, dataset = spiral(None if noise else 0.0), spiral_dataset(60, 33, 0.8, noise)
    sde.sensor.set_variance(noise**2)
    gradient, matrix = score_terms([EXACT.attached(sde, dataset)])
    want = sde.gradient(normal_law(sde, dataset))
    inverse = torch.linalg.pinv(matrix, rtol=1e-6)
    assert (gradient - want) @ inverse @ (gradient - want) < 0.3  # in squared standard errors
    # The Hessian's mean is the information, and these data are from the model.
    moved = shaken(sde, 0.01)
    step = 0.01 * normal(len(want), seed=1)
    assert step @ (moved.gradient(normal_law(moved, dataset)) - want) == pytest.approx(
        float(step @ matrix @ step), rel=0.25
    )


def test_the_filter_serves_where_no_small_lattice_does():
    fallback, dataset = Transitions(lead=0.1, budget=3200, fallback=True), spiral_dataset()
    bent = Equations(["-a*x + sin(3*y)", "-y + sin(3*x)"], {"a": 1.0})
    for diffusion, exact in [(0.5, True), (1e-3, False), (0.0, False)]:
        sde = sde_of(bent, diffusion=diffusion)
        assert EXACT.suits(sde, dataset) == exact
        assert fallback.suits(sde, dataset) != exact
    assert not EXACT.suits(sde_of(bent, diffusion=0.5), replace(dataset, lag=1.0))
    assert not EXACT.suits(spiral(), dataset)  # the filter is exact for a linear law


@pytest.mark.parametrize("noise", [0.0, 0.35])
def test_two_wells_are_found_from_slow_uneven_samples(noise):
    starts = systems.scattered(40, 1)
    record = systems.record(systems.double_well, starts, 0.2, step=0.05, spacing=0.3, count=1000)
    record = record.thinned(0.5)
    model = invmeas.fit(record.seen(noise), record.times, dimension=1)
    assert record.error(model.velocity) < 0.07
    assert np.ravel(model.diffusion)[0] == pytest.approx(0.2, rel=0.07)
    assert "Fokker-Planck equation" in model.summary()
    assert model.sensor_noise[0] == pytest.approx(noise, abs=0.02)
