import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from invmeas.data import Embedding, Series, dominant_period, prepare
from invmeas.errors import InputError


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 1000),
    channels=st.integers(1, 3),
    extra=st.integers(1, 6),
    steps=st.integers(1, 12),
    tick=st.sampled_from([1, 0.1, 1e-6, 7e3]),
)
def test_each_entry_is_the_sample_that_many_lags_earlier(seed, channels, extra, steps, tick):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(80, channels))
    values[rng.random(values.shape) < 0.1] = np.nan
    present = rng.random(80) > 0.15
    embedding = Embedding(channels + extra, steps * tick, channels)

    states = embedding.apply(values[present], tick * (1000 + np.flatnonzero(present)))

    padded = np.r_[np.where(present[:, None], values, np.nan), np.full((80, channels), np.nan)]
    for axis in range(channels + extra):
        delay, channel = divmod(axis, channels)
        assert_array_equal(
            states[:, axis], padded[np.flatnonzero(present) - delay * steps, channel]
        )


def test_no_window_spans_a_join_and_short_records_are_counted(signals):
    records = [signals.cycle(300), signals.cycle(7), signals.cycle(120), signals.cycle(20)]
    data = prepare(records, dimension=3, lag=10)
    expected = [np.c_[x[20:], x[10:-10], x[:-20]] for x in records[::2]]
    assert_array_equal(data.states, np.concatenate(expected))
    assert_array_equal(np.bincount(data.record), [280, 100])
    assert data.names == ("x", "x(t-10)", "x(t-20)")
    assert any("Skipped 2 records" in note for note in data.notes)


def test_a_gap_is_the_same_as_nan_or_as_missing_rows(signals):
    signal, times = signals.cycle(), np.arange(2000.0)
    signal[[77, *range(500, 640)]] = np.nan
    known = np.isfinite(signal)
    as_nan, as_rows = prepare(signal), prepare(signal[known], times[known])
    assert as_nan.embedding == as_rows.embedding == Embedding(2, 10, 1)
    assert_array_equal(as_nan.states, as_rows.states)
    assert_array_equal(as_nan.times, times[10:][known[10:] & known[:-10]])


def test_one_signal_at_uneven_times_is_embedded_by_time(signals):
    times = np.cumsum(signals.rng.exponential(0.1, 4000))
    data = prepare(np.sin(times), times)
    assert not data.even
    assert data.embedding.lag == pytest.approx(np.pi / 2, rel=0.1)
    assert len(data.states) > 3900
    assert_allclose(data.states, np.sin(data.times[:, None] - [0, data.embedding.lag]), atol=0.1)


def test_one_signal_at_sparse_uneven_times_is_refused(signals):
    times = np.cumsum(signals.rng.uniform(2, 6, 1000))
    with pytest.raises(InputError, match="too far apart"):
        prepare(np.sin(times), times)


def test_several_channels_are_embedded_only_when_asked(signals):
    both = np.c_[signals.cycle(), signals.relaxing()]
    assert prepare(both, np.arange(2000)).embedding is None
    data = prepare(both, dimension=3, names=["u", "v"])
    assert data.names == ("u", "v", "u(t-10)")
    assert_array_equal(data.states, np.c_[both[10:], both[:-10, 0]])


@pytest.mark.parametrize(
    ("make", "dimensions"),
    [
        (lambda s: s.relaxing(), [1]),
        (lambda s: s.relaxing() + 0.4 * s.noise(2000), [1]),
        (lambda s: s.double_well() + 0.2 * s.noise(10_000), [1]),
        (lambda s: s.cycle(noise=0.4), [2]),
        (lambda s: s.cycle(242), [2]),
        (lambda s: s.system("van_der_pol", noise=0.1), [2]),
        (lambda s: s.cycle(noise=0.02) + 1.3 * s.cycle(period=20.15, noise=0), [3]),
        (lambda s: s.system("rossler", noise=0.02), [3, 4]),
        (lambda s: s.system("lorenz", 12_000), [3, 4, 5]),
    ],
    ids=["ou", "noisy-ou", "wells", "noisy", "short", "relaxation", "loop", "rossler", "lorenz"],
)
def test_the_dimension_is_chosen_from_the_data(signals, make, dimensions):
    assert prepare(make(signals)).states.shape[1] in dimensions


@pytest.mark.parametrize(("count", "period"), [(300, 5.7), (242, 40.3), (200_000, 9000)])
def test_the_period_is_found_at_any_sampling_rate(signals, count, period):
    series = Series(signals.cycle(count, period, noise=0.2)[:, None], 1e-3 * np.arange(count))
    assert dominant_period(series) == pytest.approx(1e-3 * period, rel=0.015)


def test_the_period_of_a_spike_train_is_not_a_harmonic(signals):
    spikes = np.exp(8 * signals.cycle(noise=0) - 8) + 0.02 * signals.noise(2000)
    assert dominant_period(Series(spikes[:, None], np.arange(2000.0))) == pytest.approx(40.3, 0.01)


def test_noise_has_no_period(signals):
    noises = [signals.relaxing(1000, memory) for memory in np.linspace(0, 0.98, 30)]
    assert not any(dominant_period(Series(x[:, None], np.arange(1000.0))) for x in noises)


@pytest.mark.parametrize(("unit", "offset", "tick"), [(1e-4, 7, 1e-6), (-3e5, 2e6, 60)])
def test_nothing_depends_on_units(signals, unit, offset, tick):
    signal = signals.system("rossler", noise=0.02)
    plain, scaled = prepare(signal), prepare(offset + unit * signal, tick * np.arange(6000))
    assert scaled.embedding.lag == pytest.approx(tick * plain.embedding.lag)
    assert_allclose((scaled.states - offset) / unit, plain.states, atol=1e-8)


def test_a_given_lag_is_rounded_to_whole_samples(signals):
    data = prepare(signals.cycle(), 0.5 * np.arange(2000), lag=5.1)
    assert data.embedding == Embedding(2, 5.0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimension": 21}, "dimension=21"),
        ({"dimension": 2.5}, "whole number"),
        ({"lag": -1}, "positive"),
        ({"lag": 0.1}, "shorter than the time step"),
        ({"lag": 95, "dimension": 3}, "200 samples give only 10 .* needs 30"),
    ],
)
def test_an_impossible_embedding_is_refused(signals, options, message):
    with pytest.raises(InputError, match=message):
        prepare(signals.cycle(200), **options)


def test_peaks_in_groups_have_the_period_of_the_spectrums_main_peak():
    rows = np.arange(3000.0)
    grouped = (1 + 0.8 * np.cos(2 * np.pi * rows / 54)) * np.sin(2 * np.pi * rows / 18)
    grouped += 0.7 * np.sin(2 * np.pi * rows / 54)
    assert dominant_period(Series(grouped[:, None], rows)) == pytest.approx(18, rel=0.03)


def test_chaos_that_recurs_slowly_gets_a_short_lag_and_enough_coordinates():
    def chua(_, s):
        x, y, z = s
        return [15.6 * (y - x + 5 / 7 * x + 3 / 14 * (abs(x + 1) - abs(x - 1))), x - y + z, -28 * y]

    times = 0.12 * np.arange(3000)
    x = solve_ivp(chua, (0, times[-1]), [0.7, 0, 0], t_eval=times, rtol=1e-5).y[0]
    embedding = prepare(x + 0.05 * np.random.default_rng(0).normal(size=len(x)), times).embedding
    assert embedding.dimension >= 3
    assert embedding.lag < 0.8  # a turn about either scroll takes 1.6
