"""Default fits in delay coordinates."""

import numpy as np
import pytest
from scipy.signal import lfilter
from systems import record, scattered, van_der_pol

import invmeas


def test_a_slow_cycle_is_found_under_quick_weather():
    """Red noise that fades within a few rows is as good as sensor noise beside a long period."""
    rng, rows = np.random.default_rng(0), np.arange(3000.0)
    weather = lfilter([0.6 * 0.4], [1, -0.8], rng.normal(size=len(rows)))
    signal = np.sin(2 * np.pi * rows / 200) + weather
    model = invmeas.fit(signal, rows)
    assert model.verified
    assert model.period == pytest.approx(200, rel=0.03)
    assert model.sensor_noise[0] == pytest.approx(0.4, rel=0.15)


def test_it_oscillates_alike_with_and_without_a_coarse_digitiser():
    data = record(van_der_pol(1), scattered(1, 2), 0.001, step=0.02, spacing=0.2, count=600)
    signal = data.seen(0.02)[0, :, 0]
    exact, coarse = (invmeas.fit(s, data.times) for s in (signal, np.round(signal * 51) / 51))
    assert [exact.period, coarse.period] == pytest.approx([6.663, 6.663], rel=0.01)
    states = exact.sample(500, seed=0)
    gap = coarse.velocity(states) - exact.velocity(states)
    assert np.linalg.norm(gap) < 0.05 * np.linalg.norm(exact.velocity(states))
