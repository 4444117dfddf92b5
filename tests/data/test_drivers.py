"""Inputs, seasons, angles and bounds on their way into a fit, and whether records have settled."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from invmeas import InputError
from invmeas.data import as_records, prepare


def wandering(*shape, keep=0.7, seed=0):
    """An autoregression of unit variance along the last axis."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[..., 1:] *= math.sqrt(1 - keep**2) or 1
    return lfilter([1], [1, -keep], noise)


def prepared(samples, times=None, **options):
    return prepare(samples, times, delays=False, **options)


@pytest.mark.parametrize(
    "inputs",
    [
        [1, 2, 3],
        np.array([[1], [2], [3]]),
        np.repeat([1, 2, 3], 50).reshape(3, 50),
        np.repeat([1, 2, 3], 50).reshape(3, 50, 1),
        [np.full(50, level) for level in (1, 2, 3)],
        {"u": [1, 2, 3]},
    ],
)
def test_a_setting_for_each_record_takes_any_plain_form(inputs):
    records = as_records(wandering(3, 50, 2), np.arange(50), inputs=inputs)
    assert records.inputs == ("u",)
    assert [r.inputs.tolist() for r in records.series] == [[[k]] * 50 for k in (1, 2, 3)]


def test_named_inputs_are_sorted_with_their_rows_and_a_missing_one_is_a_gap():
    table = pd.DataFrame({"volts": [30, 10, np.nan, 40], "x": [3.0, 1, 2, 4]})
    records = as_records(table, [3, 1, 2, 4], inputs="volts")
    [record] = records.series
    assert (records.channels, records.inputs) == (("x",), ("volts",))
    np.testing.assert_array_equal(record.values[:, 0], [1, np.nan, 3, 4])
    assert record.inputs[:, 0].tolist() == [10, 20, 30, 40]


def test_steps_are_held_and_smooth_inputs_are_not():
    times = np.arange(400.0)
    inputs = {"wave": np.sin(times), "steps": times // 40, "drawn": wandering(400, keep=0)}
    assert prepared(wandering(400, seed=1), times, inputs=inputs).drivers.held == (1, 2)


def test_inputs_stay_with_their_rows_in_a_split_and_a_bootstrap():
    times = np.arange(400.0)
    data = prepared(wandering(400), times, inputs=np.sin(times)).split(0.25)[0].bootstrap(0)
    np.testing.assert_allclose(data.inputs[:, 0], np.sin(data.times))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": np.ones(99)}, r"shape \(99,\) for a record of 100 rows"),
        ({"inputs": np.ones(100)}, "'u' is constant"),
        ({"inputs": ["w"]}, "must name some of x"),
        ({"season": 1.5}, "too short for the samples"),
        ({"season": -1}, "season is a period"),
        ({"angles": {"phi": 1}}, "names 'phi'"),
        ({"angles": {"x": 0}}, "positive period"),
        ({"bounds": {"x": (1, 0)}}, "a low and a higher number"),
        ({"bounds": {"x": (None, 8)}}, "x is 9 in row 43, outside its bounds"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message):
    values = wandering(100)
    values[42] = 9
    with pytest.raises(InputError, match=message):
        prepared(values, **options)


def test_the_calendar_s_cycle_is_found_with_its_harmonics():
    dates, phase = pd.date_range("2001", periods=4000), math.tau * np.arange(4000) / 365.2425
    values = wandering(4000) + np.sin(phase) + 0.6 * np.cos(2 * phase)
    season = prepared(values, dates).drivers.season
    assert (season.period, season.harmonics) == (365.2425, 2)
    assert prepared(values, dates, season=False).drivers.season is None
    hours = pd.date_range("2001", periods=1000, freq="h")
    daily = wandering(1000) + np.sin(math.tau * np.arange(1000) / 24)
    assert prepared(daily, hours).drivers.season.period == 1


@pytest.mark.parametrize("seed", range(3))
def test_an_oscillation_that_loses_its_phase_is_no_season(seed):
    turn = 0.9 * np.exp(1j * math.tau / 12)
    values = lfilter([1], [1, -turn], wandering(720, keep=0, seed=seed)).real
    assert prepared(values, pd.date_range("1950", periods=720, freq="MS")).drivers.season is None


def test_a_count_stays_positive_through_dithering_and_a_distant_level_gets_no_bound():
    counts = np.random.default_rng(0).poisson(np.exp(wandering(500)))
    data = prepared(np.c_[counts, 9 + wandering(500, seed=1)], np.arange(500))
    assert data.axes.positive == (0,)
    assert data.quantum[0] == 1
    assert data.states.min() >= 0
    assert prepared(counts, bounds={}).axes.walls == {}


TIMES = np.linspace(0, 10, 300)
NOISE = 0.02 * wandering(300, keep=0)


@pytest.mark.parametrize(
    ("samples", "settled"),
    [
        (np.exp(0.3 * TIMES) + NOISE, False),
        (np.exp(-3 * TIMES) + NOISE, False),
        (np.exp(-0.12 * TIMES) * np.sin(6 * TIMES) + NOISE, False),
        (wandering(3000, keep=1), False),
        (wandering(100, 1, 1) * np.exp(-TIMES[::15, None] / 3), False),
        (wandering(3000) + 20 * np.exp(-np.arange(3000) / 30), True),
        (wandering(3000) + 6 * (np.arange(3000) // 700 % 2), True),
        (wandering(200, 12, keep=0.9)[..., None], True),
        (np.sin(6 * TIMES) + NOISE, True),
    ],
    ids=[
        "growth",
        "relaxation",
        "ring-down",
        "walk",
        "runs",
        "transient",
        "hops",
        "snippets",
        "cycle",
    ],
)
def test_records_that_never_settle_are_told_from_those_that_do(samples, settled):
    data = prepared(samples)
    assert data.settled == settled
    assert settled or len(data.states) == samples.size
