"""Fits of a state that is only partly observed, against the equations that made the data."""

import numpy as np
import pytest
from scipy.linalg import expm, solve_discrete_are
from scipy.signal import lfilter
from systems import duffing, field_of, record, scattered, van_der_pol

import invmeas
from invmeas import Equations, InputError, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore:INCONCLUSIVE")


def test_a_noisy_oscillator_gets_a_linear_model_that_forecasts_as_the_true_one_does():
    matrix, sensor = np.array([[-0.1, 1.0], [-1.0, -0.1]]), 0.3
    data = record(lambda x: x @ matrix.T, scattered(1, 2), 0.1, step=0.1, spacing=0.5, count=2000)
    signal = data.seen(sensor)[0, :, 0]
    model = invmeas.fit(signal, data.times)
    assert model.names == ("x", "h1")
    assert "no physical unit" in model.summary()
    assert model.period == pytest.approx(2 * np.pi, rel=0.05)
    assert model.sensor_noise[0] == pytest.approx(sensor, rel=0.1)
    step = expm(0.5 * matrix)
    ahead = solve_discrete_are(step.T, np.eye(2, 1), np.eye(2) - step @ step.T, [[sensor**2]])
    spread = model.forecast(signal, [0.5]).paths.std()
    assert spread == pytest.approx((ahead[0, 0] + sensor**2) ** 0.5, rel=0.1)


def test_a_scalar_diffusion_gets_no_hidden_coordinate():
    signal = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=2000))
    assert invmeas.fit(signal).names == ("x",)


def test_a_relaxation_oscillator_is_forecast_far_ahead_and_denoised(tmp_path):
    data = record(van_der_pol(2), scattered(1, 2), 1e-4, step=0.02, spacing=0.4, count=1000)
    signal, truth = data.seen(0.1)[0, :, 0], data.states[0, :, 0]
    invmeas.fit(signal[:900], data.times[:900], dimension=2).save(tmp_path / "model.ckpt")
    model = invmeas.load(tmp_path)
    assert model.verified
    assert (
        np.std(model.forecast(signal[:940], 0.4 * np.arange(1, 41)).mean[:, 0] - truth[940:980])
        < 0.2 * truth.std()
    )
    smoothed = model.smooth(signal, data.times)
    assert np.std(smoothed.mean[:, 0] - truth) < 0.04
    assert smoothed.std[:, 0].mean() == pytest.approx(np.std(smoothed.mean[:, 0] - truth), rel=0.6)
    again = invmeas.fit(signal, data.times, init=model)
    assert again.names == model.names
    assert again.period == pytest.approx(7.63, rel=0.02)


class TestALawWithAnUnseenVariable:
    FORMULAS = {"q": "p", "p": "mu*(1 - q^2)*p - k*q"}  # noqa: RUF012

    @pytest.fixture(scope="class")
    @classmethod
    def data(cls):
        data = record(van_der_pol(1), scattered(1, 2), 1e-4, step=0.02, spacing=0.1, count=1500)
        return data.thinned(0.3)

    def test_its_constants_and_the_variable_are_found_at_uneven_times(self, data):
        volts = 3 * data.seen(0.05)[0, :, 0] + 1
        guesses = {"mu": 0.6, "k": 1.3, "gain": 2.5, "offset": 0.5}
        law = Equations(self.FORMULAS, guesses, observe={"volts": "gain*q + offset"})
        model = invmeas.fit(volts, data.times, velocity=law, names=["volts"])
        truth = {"mu": 1, "k": 1, "gain": 3, "offset": 1}
        assert {name: model.parameters[name] for name in truth} == pytest.approx(truth, rel=0.03)
        assert np.std(model.smooth(volts, data.times).mean[:, 1] - data.states[0, :, 1]) < 0.05

    @pytest.mark.parametrize(
        ("observe", "cause"),
        [
            ({"amps": "q"}, "'amps'.*columns are volts"),
            (None, "'volts'.*coordinates are q, p"),
            ({"volts": "r"}, "'r'.*q, p"),
        ],
    )
    def test_a_name_that_matches_nothing_is_refused(self, data, observe, cause):
        law = Equations(self.FORMULAS, {"mu": 1, "k": 1}, observe=observe)
        with pytest.raises(InputError, match=cause):
            invmeas.fit(data.states[0, :, 0], data.times, velocity=law, names=["volts"])


def test_a_force_is_learned_from_positions():
    forcing = np.diag([0, 0.1])
    data = record(duffing, scattered(4, 2), forcing, step=0.05, spacing=0.4, count=700)
    model = invmeas.fit(data.seen(0.05)[..., :1], data.times, order=2, velocity=Polynomial())
    assert model.names == ("x", "x_dot")
    assert data.error(model.velocity) < 0.05
    assert model.diffusion == pytest.approx(forcing, abs=0.012)


def test_sensors_that_are_never_read_together():
    field = field_of(lambda x, y: y - 0.3 * x, lambda x, y: -x - 0.3 * y)
    data = record(field, scattered(4, 2), 0.3, step=0.05, spacing=0.2, count=1000)
    seen = data.seen(0.05)
    seen[:, ::2, 0] = seen[:, 1::2, 1] = np.nan
    model = invmeas.fit(seen, data.times, velocity=Polynomial(1))
    assert data.error(model.velocity) < 0.08


def test_delay_coordinates_oscillate_alike_with_and_without_a_coarse_digitiser():
    data = record(van_der_pol(1), scattered(1, 2), 0.001, step=0.02, spacing=0.2, count=600)
    signal = data.seen(0.02)[0, :, 0]
    exact, coarse = (
        invmeas.fit(s, data.times, lag="auto") for s in (signal, np.round(signal * 51) / 51)
    )
    assert "(t-" in exact.names[1]
    assert [exact.period, coarse.period] == pytest.approx([6.663, 6.663], rel=0.01)
    states = exact.sample(500, seed=0)
    gap = coarse.velocity(states) - exact.velocity(states)
    assert np.linalg.norm(gap) < 0.05 * np.linalg.norm(exact.velocity(states))
