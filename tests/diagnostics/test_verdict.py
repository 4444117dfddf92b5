"""The verdicts of planted models, on records of their own law and of others."""

import math
import re

import numpy as np
import pytest
import torch
from planted import (
    FAILED,
    INCONCLUSIVE,
    PASSED,
    SPIRAL,
    model_of,
    normal,
    relaxation,
    sde_of,
    spiral,
)
from scipy.linalg import expm
from scipy.signal import lfilter
from systems import double_well, record, van_der_pol

from invmeas import Ensemble, Equations, InputError
from invmeas.diagnostics.period import period_of
from invmeas.model import Provenance

TIMES = 0.5 * np.arange(3000)


def turning(times=TIMES, records=1, seed=0):
    """Records (records, n, 2) of the planted spiral, from its exact transition law."""
    states = np.random.default_rng(seed).normal(size=(records, len(times), 2))
    gaps, which = np.unique(np.diff(times).round(9), return_inverse=True)
    carriers = expm(gaps[:, None, None] * SPIRAL.numpy())
    for row, k in enumerate(which, 1):
        kick = math.sqrt(1 - math.exp(-gaps[k]))
        states[:, row] = states[:, row - 1] @ carriers[k].T + kick * states[:, row]
    return states


def level(k=0.5, count=3000, seed=0):
    """A record of the planted `relaxation`, half a unit of time apart."""
    decay, noise = math.exp(-k / 2), np.random.default_rng(seed).normal(size=count + 1)
    return 10 + 2 * lfilter([math.sqrt(1 - decay**2)], [1, -decay], noise[1:], zi=noise[:1])[0]


def law(formulas, diffusion, pool=None, about=None, **settings):
    """A model in unit coordinates x, y."""
    count = len(formulas)
    velocity = Equations([f"one*({formula})" for formula in formulas], {"one": 1.0})
    units = (0,) * count, (1,) * count
    sde = sde_of(velocity, *units, names=("x", "y")[:count], diffusion=diffusion, **settings)
    return model_of(sde, None if pool is None else torch.tensor(pool), **about or {})


def failures(verdict):
    return {check.name for check in verdict.checks if check.failed}


@pytest.fixture(scope="module")
def model():
    return model_of(spiral())


class TestRightModels:
    def test_records_of_its_own_law_pass(self, model):
        assert all(model.verify(states, TIMES).passed for states in turning(records=5))

    @pytest.mark.parametrize(("k", "count"), [(0.5, 40), (0.02, 1000), (0.001, 3000)])
    def test_too_few_data_are_inconclusive_and_never_fail(self, k, count):
        verdicts = [relaxation(k).verify(level(k, count, seed)) for seed in range(6)]
        assert {verdict.outcome for verdict in verdicts} == {"inconclusive"}
        assert str(verdicts[0]).startswith("INCONCLUSIVE")

    def test_the_stated_noise_is_that_of_whole_records(self):
        """The mean of an Ornstein-Uhlenbeck record has the variance 2 / (k T)."""
        curve = relaxation(0.01).verify(level(0.01, 20_000))["distribution"].curve
        area = np.sum(curve.error) / 3  # of the distribution function, over bins of a third
        assert area == pytest.approx(math.sqrt(2 / (0.01 * 10_000)), rel=0.4)

    def test_uneven_times_and_holes(self, model):
        rng = np.random.default_rng(0)
        times = (0.1 * rng.integers(1, 15, 3000) + 500 * (np.arange(3000) == 900)).cumsum()
        states = turning(times)[0]
        states[rng.random(states.shape) < 0.15] = np.nan
        assert model.verify(states, times).passed

    def test_columns_that_are_read_in_turn(self, model):
        states = turning()[0]
        states[::2, 0] = states[1::2, 1] = np.nan
        assert model.verify(states, TIMES).passed

    @pytest.mark.parametrize(("records", "rows"), [(500, 2), (100, 20)])
    def test_short_records(self, model, records, rows):
        assert model.verify(turning(TIMES[:rows], records), TIMES[:rows]).passed

    def test_pairs_that_start_anywhere_are_judged_from_their_starts(self, model):
        pairs = turning(TIMES[:2], 500)
        pairs += np.stack([np.eye(2), expm(0.5 * SPIRAL.numpy())]) @ [2, 0]
        verdict = model.verify(pairs, TIMES[:2])
        assert verdict.passed
        assert "own starts" in str(verdict)
        assert model.verify(pairs[:, ::-1], TIMES[:2]).failed

    def test_untimed_draws(self, model):
        draws = np.random.default_rng(0).normal(size=(2000, 2))
        assert model.verify(draws).passed
        assert model.verify(draws @ [[1, 0.9], [0, 0.44]]).failed

    def test_a_long_dense_record(self):
        slow = relaxation(0.001, sensor_noise=0.1)
        noise = 0.1 * np.random.default_rng(1).normal(size=2_000_000)
        assert slow.verify(level(0.001, 2_000_000) + noise).passed

    def test_a_cycle_without_noise(self):
        data = record(van_der_pol(1), [[2, 0]], 0, step=0.02, spacing=0.3, count=500)
        cycle = law(["y", "(1 - x^2)*y - x"], 0.0, data.flat)
        assert cycle.verify(data.states, data.times).passed

    def test_a_faint_noise_that_spoils_the_long_run_is_set_aside(self):
        """Without friction, noise spreads the paths over all energies. The field keeps one."""
        times = 0.3 * np.arange(3000)
        circle = 2**0.5 * np.c_[np.cos(times), np.sin(times)]
        wheel = law(["-y", "x"], "diagonal", 2 * normal(4096, 2).numpy(), sensor_noise=0.1)
        wheel.sde.diffusion.set_level(0.005)
        verdict = wheel.verify(
            circle + 0.1 * np.random.default_rng(0).normal(size=(3000, 2)), times
        )
        assert verdict["modes"].passed
        assert "noise=False" in str(verdict)

    def test_a_hidden_coordinate(self):
        hidden = law(["-x/2 - y", "x - y/2"], 0.5, observed=1, sensor_noise=0.2)
        seen = turning()[0, :, 0] + 0.2 * np.random.default_rng(1).normal(size=3000)
        assert hidden.verify(seen, TIMES).passed
        assert hidden.verify(seen, 2 * TIMES).failed

    def test_a_driven_model_is_simulated_under_the_recorded_inputs(self):
        """dx = (2 cos t - x) dt / 2 + dW is a relaxation plus the response to its drive."""
        pool = normal(4096, 2).numpy()
        driven = law(["u - x/2"], 0.5, pool, layout={"inputs": ("u",)})
        seen = level() / 2 - 5 + (0.5 * np.cos(TIMES) + np.sin(TIMES)) / 1.25
        assert driven.verify(seen, TIMES, inputs=np.cos(TIMES)).passed
        assert driven.verify(seen, TIMES, inputs=-np.cos(TIMES)).failed

    def test_an_angle_may_be_wrapped_or_not(self):
        ring = law(["1"], 0.3, np.linspace([0], [math.tau], 4096), layout={"angles": {0: math.tau}})
        ring.sde.space.limits *= math.inf
        angle = (0.5 + 0.3**0.5 * np.random.default_rng(0).normal(size=3000)).cumsum()
        assert ring.verify(angle, TIMES).passed
        assert ring.verify(angle % math.tau, TIMES).passed
        assert "correlation" in failures(ring.verify(-angle, TIMES))

    def test_records_that_never_settle(self):
        times, rng = np.linspace(0, 4, 20), np.random.default_rng(0)
        runs = rng.uniform(1, 4, (50, 1, 1)) * np.exp(-times[:, None])
        runs += 0.02 * rng.normal(size=runs.shape)
        right, slow = (
            law([formula], 0.0, about={"stationary": False}, sensor_noise=0.02)
            for formula in ("-x", "-0.7*x")
        )
        assert right.verify(runs, times).passed
        assert "trajectories" in failures(slow.verify(runs, times))


class TestWrongModels:
    @pytest.mark.parametrize(
        ("change", "check"),
        [
            (lambda states: (states[::-1], TIMES), "correlation"),
            (lambda states: (states, 1.6 * TIMES), "spectrum"),
            (lambda states: (1.4 * states, TIMES), "spread"),
            (lambda states: (states + 0.6, TIMES), "distribution"),
            (lambda states: (states + turning(20 * TIMES, seed=1)[0], TIMES), "coverage"),
        ],
    )
    def test_another_law_fails(self, model, change, check):
        verdict = model.verify(*change(turning()[0]))
        assert check in failures(verdict)
        assert str(verdict).startswith("FAILED")
        assert verdict.remarks

    def test_filtered_noise_is_told_from_a_cycle_with_its_correlations(self):
        times = 0.5 * np.arange(20_000)
        phase = times + 0.05**0.5 * np.random.default_rng(0).normal(size=20_000).cumsum()
        linear = law(["-x/20 - y", "x - y/20"], 0.05, observed=1, sensor_noise=0.05)
        verdict = linear.verify(2**0.5 * np.cos(phase), times)
        assert verdict["correlation"].passed
        assert verdict["shape"].failed

    def test_wells_need_their_peaks_and_their_waits(self):
        data = record(double_well, [[1], [-1]] * 10, 0.12, step=0.1, spacing=0.5, count=1000)
        right, one, hasty = (
            law([formula], diffusion, data.flat[::4]).verify(data.states, data.times)
            for formula, diffusion in (("x - x^3", 0.12), ("-x/8", 0.11), ("3*(x - x^3)", 0.36))
        )
        assert right.passed
        assert "modes" in failures(one)
        assert "waiting" in failures(hasty)

    def test_a_cycle_that_leaks_into_a_fixed_point_loses_its_paths(self):
        times = 0.5 * np.arange(20_000)
        circle = np.c_[np.cos(times), np.sin(times)]
        growth = "(x^2 + y^2 - 0.3)*(1 - x^2 - y^2)"
        leaking = law([f"{growth}*x - y", f"{growth}*y + x"], 0.005, circle[:4096])
        verdict = leaking.verify(circle, times)
        assert "paths" in failures(verdict)
        assert verdict.loses_paths
        assert not verdict["distribution"].failed  # too slowly for any short simulation to show


def logistic(count=2000):
    values = [0.3]
    while len(values) < count:
        values.append(3.99 * values[-1] * (1 - values[-1]))
    return 6 + 7 * np.array(values)


@pytest.mark.parametrize(
    ("samples", "cause", "blames_data"),
    [
        (level().clip(8, 12), "saturate: .* at 8 or 12", True),
        ((level(count=3000) / 30).cumsum() % 7 + 6.5, "wrapped angle", True),
        (level() + 6 * (TIMES > 750), "parts differ most in the level", True),
        (np.r_[level(0.05, 1500), level(2, 1500)], "parts differ most in the log change", True),
        (logistic(), "discrete map", False),
    ],
    ids=["rails", "angle", "step", "rate", "map"],
)
def test_the_cause_is_named(samples, cause, blames_data):
    verdict = relaxation().verify(samples)
    assert verdict.failed
    assert re.search(cause, str(verdict))
    assert verdict.blames_data == blames_data


def test_dependent_columns_are_named(model):
    states = turning()[0, :, :1] * [1, 2]
    assert "x0, x1 are linearly dependent" in str(model.verify(states, TIMES))


def test_an_ensemble_has_the_verdict_of_its_worst_member():
    good, unsure, bad = (relaxation(verdict=v) for v in (PASSED, INCONCLUSIVE, FAILED))
    assert Ensemble([good, unsure]).summary().startswith("INCONCLUSIVE")
    assert Ensemble([good, bad, unsure]).verdict == FAILED
    assert Ensemble([good, relaxation(verdict=None)]).verdict is None
    assert Ensemble([good, relaxation(k=3)]).verify(level()).failed


def test_a_verdict_is_stored_whole(model):
    about = relaxation(verdict=model.verify(turning()[0], TIMES)).provenance
    assert Provenance.from_state(about.state()) == about


def test_a_handful_of_rows_is_refused():
    with pytest.raises(InputError, match="8 samples"):
        relaxation().verify(level(count=5))


@pytest.mark.parametrize(
    ("wave", "period"),
    [
        (lambda t: (t / 7.3 * math.tau).sin(), 7.3),
        (lambda t: (8 * (t / 41 * math.tau).cos()).exp(), 41),  # its harmonics are nearly as strong
        (lambda t: (t / 18 * math.tau).sin() + 0.4 * (t / 54 * math.tau).sin(), 18),
        (
            lambda t: torch.randn(t.shape, generator=torch.Generator().manual_seed(0)).cumsum(0),
            None,
        ),
    ],
)
def test_the_period_is_that_of_the_main_peak(wave, period):
    times = torch.arange(300.0)[:, None, None] + 13.7 * torch.arange(256.0)[:, None]
    assert period_of(wave(times)) == (period and pytest.approx(period, rel=0.005))
