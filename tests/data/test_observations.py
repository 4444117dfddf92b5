import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from invmeas.data import prepare
from invmeas.errors import InputError


def circle(times):
    return np.c_[np.cos(times), np.sin(times)]


@pytest.mark.parametrize("dense", [lambda t: np.cos(t) > 0.8, lambda t: (t > 100) & (t < 102)])
def test_bursts_are_weighted_by_time(dense):
    times = 0.002 * np.arange(100_000)
    times = times[dense(times) | (np.arange(100_000) % 100 == 0)]
    data = prepare(circle(times), times)
    assert np.abs(data.states.mean(axis=0)).max() > 0.3
    assert_allclose(data.weights @ data.states, 0, atol=0.02)
    assert data.weights.sum() == pytest.approx(1)


def test_random_gaps_and_outages_keep_equal_weights(signals):
    for steps in signals.rng.exponential(size=(10, 2000)):
        steps[1000] = 1e4
        assert np.ptp(prepare(circle(steps.cumsum()), steps.cumsum()).weights) == 0


def test_a_bootstrap_is_made_of_true_stretches(signals):
    data = prepare([signals.cycle(900), signals.cycle(700)])
    drawn = data.bootstrap(seed=1)
    row_of = {tuple(state): row for row, state in enumerate(data.states)}
    rows = np.array([row_of[tuple(state)] for state in drawn.states])
    paired = np.diff(drawn.record) == 0
    assert len(rows) == len(data.states)
    assert (np.diff(rows)[paired] == 1).all()
    assert (np.diff(drawn.times)[paired] == 1).all()
    assert drawn.weights.sum() == pytest.approx(1)
    assert_array_equal(drawn.states, data.bootstrap(seed=1).states)
    assert not np.array_equal(drawn.states, data.bootstrap(seed=2).states)


def test_a_bootstrap_gives_the_standard_error_of_correlated_data(signals):
    data = prepare(signals.relaxing(8000, memory=0.9), dimension=1)
    spread = np.std([data.bootstrap(seed).states.mean() for seed in range(100)])
    assert spread == pytest.approx(np.sqrt((1 + 0.9) / (1 - 0.9) / 8000), rel=0.25)


def test_untimed_rows_are_drawn_one_by_one(signals):
    drawn = prepare(signals.noise(5000, 2)).bootstrap(seed=0)
    assert len(np.unique(drawn.states, axis=0)) / 5000 == pytest.approx(1 - 1 / np.e, abs=0.02)
    assert np.isnan(drawn.times).all()


def test_a_split_holds_out_the_end_of_each_record(signals):
    first, second = signals.cycle(400), signals.cycle(200)
    kept, held = prepare([first, second], dimension=2, lag=10).split(0.25)
    assert_array_equal(kept.states[:, 0], np.r_[first[10:300], second[10:150]])
    assert_array_equal(held[0].values[:, 0], first[300:])
    assert_array_equal(held[1].times, np.arange(150, 200))
    assert [len(record) for record in kept.series] == [300, 150]
    assert kept.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("fraction", [0, 1, 0.9])
def test_a_split_must_leave_something_on_both_sides(signals, fraction):
    with pytest.raises(InputError, match="held"):
        prepare(signals.noise(100, 2)).split(fraction)
