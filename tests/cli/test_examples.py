import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from invmeas.data import as_records, dominant_period, examples
from invmeas.errors import InputError


@pytest.mark.parametrize("example", [examples.van_der_pol, examples.lorenz63, examples.lorenz96])
def test_unforced_samples_follow_the_true_field_at_their_times(example):
    source = example(samples=30, forcing=0, sensor_noise=0, jitter=0.5)
    (states, rest), (times, _) = source.recording.samples, source.recording.times
    assert (len(states) + len(rest), source.synthetic) == (30, True)

    def field(_, state):
        return source.field(torch.tensor(state)[None])[0].numpy()

    exact = solve_ivp(field, times[:2], states[0], rtol=1e-9).y[:, -1]
    assert states[1] == pytest.approx(exact, abs=0.01)


def test_the_forcing_is_the_diffusion():
    source = examples.van_der_pol(samples=5000, spacing=1e-4, jitter=0, sensor_noise=0, forcing=0.1)
    steps = np.diff(source.recording.samples, axis=1)
    assert steps.var() / 2e-4 == pytest.approx(0.1, rel=0.05)


def test_the_datas_seed_decides_the_data():
    first, again, other = (
        examples.van_der_pol(samples=30, spacing=0.1, timed=False, seed=seed).recording
        for seed in (1, 1, 2)
    )
    assert first.times is None
    assert np.array_equal(first.samples, again.samples)
    assert not np.array_equal(first.samples, other.samples)


def test_the_thruster_breathes_at_twenty_kilohertz_in_eight_bits():
    recording = examples.thruster(periods=30).recording
    current = np.concatenate(recording.samples)
    assert 1 / dominant_period(as_records(recording).series) == pytest.approx(20e3, rel=0.02)
    assert np.array_equal(current * 64, np.round(current * 64))
    assert np.quantile(current, [0.02, 0.98]) == pytest.approx([0.18, 3.1], rel=0.25)


def test_the_temperatures_are_measured_and_credited():
    source = examples.temperature()
    assert (source.recording.samples.shape, source.synthetic) == ((61 * 12, 1), False)
    assert "NOAA" in source.recording.notes[0]


def test_a_system_that_blows_up_is_refused():
    with pytest.raises(InputError, match="forcing"):
        examples.lorenz63(samples=5, forcing=1e8)
