"""Fits of driven, periodic, bounded and unsettled systems, against their closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import invmeas
from invmeas import InputError, Polynomial
from invmeas.data import prepare
from invmeas.linalg.banded import Banded
from invmeas.objectives import Paths
from invmeas.training.problem import Problem
from invmeas.training.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:(INCONCLUSIVE|The model)")

LINE = {"velocity": Polynomial(1), "dimension": 1, "sensor_noise": 0}


def relaxing(*shape, gap=0.5, diffusion=0.1, seed=0):
    """Exact samples of dX = -X dt + sqrt(2 D) dW along the last axis."""
    keep, noise = math.exp(-gap), np.random.default_rng(seed).normal(size=shape)
    return lfilter([1], [1, -keep], noise * np.sqrt(diffusion * (1 - keep**2)))


def response(times):
    """Of x' = -x + 2 sin t."""
    return np.sin(times) - np.cos(times)


@pytest.fixture(scope="module")
def forced(tmp_path_factory):
    times, path = 0.5 * np.arange(1500), tmp_path_factory.mktemp("driven") / "model.ckpt"
    values = response(times) + relaxing(1500)
    invmeas.fit(values, times, inputs=np.sin(times), holdout=0.1, leads=[1, 4], **LINE).save(path)
    return invmeas.load(path)


def test_an_input_is_followed_between_its_rows(forced):
    times = 0.5 * np.arange(30)
    assert forced.verified
    assert "1 to 4 samples ahead" in forced.summary()
    assert forced.velocity([[1.0], [0.0]], inputs=[0, 1]).ravel() == pytest.approx([-1, 2], rel=0.1)
    path = forced.simulate(response(times[:1]), times, noise=False, inputs=np.sin(times))
    assert path[:, 0] == pytest.approx(response(times), abs=0.06)


def test_a_forecast_takes_the_inputs_of_its_history_and_its_leads(forced):
    times = 0.5 * np.arange(30)
    ahead = forced.forecast(response(times[:20]), times[1:11], inputs=np.sin(times))
    assert ahead.mean[:, 0] == pytest.approx(response(times[20:]), abs=0.08)
    assert ahead.paths[-1].std() == pytest.approx(0.1**0.5, rel=0.1)


def test_a_held_input_has_its_own_steady_state(forced):
    density = forced.density(inputs=0.2)
    assert density.mass @ density.grid.centres.numpy() == pytest.approx([0.4], abs=0.04)
    assert forced.sample(4000, seed=0, inputs={"u": 0.2}).mean() == pytest.approx(0.4, abs=0.05)


def test_missing_and_misshapen_inputs_are_refused_and_distant_ones_are_remarked_on(forced):
    with pytest.raises(InputError, match="driven by u"):
        forced.simulate([0.0], [0, 1])
    with pytest.raises(InputError, match="driven by u"):
        forced.forecast(np.zeros(5), [1])
    with pytest.raises(InputError, match=r"shape \(6, 1\)"):
        forced.forecast(np.zeros(5), [1], inputs=np.zeros(5))
    with pytest.warns(UserWarning, match="u is 3, outside the fitted range"):
        forced.velocity([0.0], inputs=3)


def test_conditions_without_times_give_the_law_at_an_unseen_one():
    settings = np.repeat([-1.0, 0.0, 2.0], 1500)
    draws = 0.3 * np.random.default_rng(0).normal(size=(4500, 2)) + np.outer(settings, [0.5, 0])
    model = invmeas.fit(draws, inputs=settings, velocity=Polynomial(1), diffusion=0.09)
    found = model.velocity([[0.0, 0.0], [0.5, 0.5]], inputs=1)
    assert found.ravel() == pytest.approx([0.5, 0, 0, -0.5], abs=0.05)


def test_a_season_enters_the_drift_and_the_noise():
    times = 0.5 * np.arange(3000)
    level = 0.1 * (1 + 0.6 * np.cos((times - 0.25) / 8))
    values = np.sin(times / 8) + relaxing(3000, diffusion=level)
    model = invmeas.fit(values, times, season=16 * math.pi, **LINE)
    at = {"season": [0, 4 * math.pi, 8 * math.pi]}
    assert model.velocity(np.zeros(3), inputs=at) == pytest.approx([1 / 8, 1, -1 / 8], abs=0.1)
    assert model.diffusion_at(np.zeros(3), inputs=at).ravel() == pytest.approx(
        [0.16, 0.1, 0.04], abs=0.02
    )
    skill = invmeas.forecast_skill(model, values, times, leads=[1])
    assert skill.scores["model"].crps < 0.9 * skill.scores["climatology"].crps
    with pytest.raises(InputError, match="needs its times"):
        model.forecast(values[:10], [1])


def test_an_angle_in_degrees_goes_round():
    rng, path = np.random.default_rng(0), [np.zeros(20)]
    for _ in range(4000):
        kicks = math.sqrt(2 * 0.1 * 0.025) * rng.normal(size=20)
        path.append(path[-1] + 0.025 * (1.2 - np.sin(path[-1])) + kicks)
    unwrapped = np.degrees(path[::10]).T[..., None]
    model = invmeas.fit(unwrapped, 0.25 * np.arange(401), angles={"x": 360}, velocity=Polynomial(1))
    assert model.verified
    speeds = np.radians(model.velocity([0.0, 90, 270, 360]))
    assert speeds == pytest.approx([1.2, 0.2, 2.2, 1.2], abs=0.08)
    for values in (model.sample(500, seed=0), model.simulate([350.0], np.arange(30), seed=0)):
        assert 0 <= values.min() < values.max() <= 360
    assert model.density().grid.periodic == (0,)
    low, high = model.forecast([340.0], [0.25]).quantile([0.05, 0.95]).ravel()
    assert high - low == pytest.approx(np.degrees(3.29 * math.sqrt(0.04)), rel=0.2)


def test_nothing_crosses_a_reflecting_wall():
    values = np.abs(relaxing(3000, gap=0.1))
    model = invmeas.fit(values, 0.1 * np.arange(3000), bounds={"x": (0, None)}, **LINE)
    samples = model.sample(5000, seed=0)
    assert samples.mean() == pytest.approx(math.sqrt(0.2 / math.pi), rel=0.15)
    paths = model.simulate(np.zeros((50, 1)), [0, 0.1, 1], seed=0)
    assert min(samples.min(), paths.min(), model.forecast([0.01], [0, 0.1]).paths.min()) >= 0
    with pytest.raises(InputError, match="outside the model's bounds"):
        model.simulate([-1.0], [0, 1])


def logistic(start, times):
    return 10 / (1 + (10 / start - 1) * np.exp(-times))


def test_one_noisy_growth_curve_gives_a_law_that_holds_from_far_away():
    times = np.linspace(0, 10, 200)
    values = logistic(0.1, times) * (1 + 0.03 * np.random.default_rng(0).normal(size=200))
    model = invmeas.fit(values, times)
    assert (model.verdict.failed, model.stationary) == (False, False)
    found = {name: value for name, value in model.parameters.items() if "/dt" in name}
    assert found == pytest.approx({"dx/dt: x": 1, "dx/dt: x^2": -0.1}, rel=0.02)
    path = model.simulate([60.0], times, noise=False)[:, 0]
    assert path == pytest.approx(logistic(60, times), rel=0.02)
    assert model.forecast(values[:3], [0.1]).paths.min() >= 0
    with pytest.raises(InputError, match="no long-run sample"):
        model.sample(10)


def test_a_law_that_blows_up_is_stopped_far_from_the_data():
    times = np.linspace(0, 0.8, 50)
    model = invmeas.fit(1 / (1 - times), times, velocity=invmeas.Equations(["k*x^2"], {"k": 2}))
    _, far, late = model.simulate([1.0], [0, 0.95, 1.1], noise=False)[:, 0]
    assert far == pytest.approx(20, rel=0.01)
    assert 20 < late < 300


def test_the_least_length_follows_from_the_unknowns():
    times = np.arange(10.0)
    values = logistic(0.3, times) + 0.05 * np.random.default_rng(0).normal(size=10)
    law = invmeas.Equations(["r*x*(1 - x/K)"], {"r": 0.5, "K": 5})
    found = invmeas.fit(values, times, velocity=law).parameters
    assert (found["r"], found["K"]) == pytest.approx((1, 10), rel=0.05)
    with pytest.raises(InputError, match=r"10 samples, and its \d+ unknowns need"):
        invmeas.fit(values, times, velocity=Polynomial(5))


def test_the_loss_of_whole_paths_has_its_own_gradient():
    times = np.linspace(0, 6, 60)
    path = solve_ivp(lambda _, s: [s[1], -s[0] - 0.5 * s[1]], (0, 6), [1, 0], t_eval=times).y.T
    data = prepare(path + 0.02 * np.random.default_rng(0).normal(size=path.shape), times)
    law = invmeas.Equations(["y", "-k*x - 0.5*y"], {"k": 1.1})
    blank = Problem(data, Settings(), 0).blank(law)
    paths, constant = (
        Paths(slack=1e-3).attached(blank.sde, blank.dataset),
        blank.sde.velocity.relative,
    )
    paths.refresh()
    [slope] = torch.autograd.grad(paths.loss(), constant)
    with torch.no_grad():
        constant += 0.01
        above = paths.loss()
        constant -= 0.02
        assert float(above - paths.loss()) / 0.02 == pytest.approx(float(slope), rel=0.02)


def test_a_banded_solve_is_the_dense_one():
    generator = torch.Generator().manual_seed(0)
    below, right = torch.randn(2, 5, 3, 3, generator=generator, dtype=torch.float64)
    diagonal = right @ right.mT + 9 * torch.eye(3)
    lower = torch.block_diag(*below).roll(3, 0).tril(-1)
    dense, banded = torch.block_diag(*diagonal) + lower + lower.T, Banded.of(diagonal, below[:-1])
    assert torch.allclose(dense @ banded.solve(right).flatten(0, 1), right.flatten(0, 1))
    assert banded.log_determinant == pytest.approx(float(dense.logdet()))
    inverse, rows = dense.inverse().view(5, 3, 5, 3).numpy(), np.arange(5)
    own, under = banded.inverse_blocks()
    assert own == pytest.approx(inverse[rows, :, rows])
    assert under == pytest.approx(inverse[rows[1:], :, rows[:-1]])
