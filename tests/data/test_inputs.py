import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from invmeas.data import prepare
from invmeas.errors import InputError

STATES = np.random.default_rng(0).normal(size=(120, 2))
TIMES = 0.5 * np.arange(120)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        list,
        read_only,
        np.asfortranarray,
        np.ma.array,
        pd.DataFrame,
        lambda x: x.astype(np.float32),
        lambda x: torch.tensor(x, requires_grad=True),
    ],
)
def test_every_form_of_a_table_gives_the_same_states(form):
    data = prepare(form(STATES), TIMES)
    assert data.states.dtype == np.float64
    assert_allclose(data.states, STATES, rtol=1e-6)
    assert_array_equal(data.times, TIMES)
    assert (data.spacing, data.even, data.dated, data.embedding) == (0.5, True, False, None)


def test_the_states_do_not_share_memory_with_the_samples():
    assert not np.shares_memory(prepare(STATES).states, STATES)


def test_integers_keep_their_values_within_half_a_count():
    counts = np.round(30 * STATES).astype(np.int8)
    assert np.abs(prepare(counts).states - counts).max() <= 0.5


@pytest.mark.parametrize("times", [TIMES[:40], np.tile(TIMES[:40], (3, 1)), [TIMES[:40]] * 3])
def test_records_share_times_or_have_their_own(times):
    data = prepare(STATES.reshape(3, 40, 2), times)
    assert_array_equal(data.record, np.repeat([0, 1, 2], 40))
    assert_array_equal(data.times, np.tile(TIMES[:40], 3))


def test_timed_and_untimed_records_mix():
    data = prepare([STATES[:50], STATES[50:]], [None, TIMES[:70]])
    assert_array_equal(np.isnan(data.times), np.arange(120) < 50)
    assert data.spacing == 0.5


def test_without_times_columns_are_draws_and_one_signal_has_a_step_of_one():
    assert np.isnan(prepare(STATES).times).all()
    assert prepare(STATES).spacing is None
    assert_array_equal(prepare(STATES[:, 0], dimension=1).times, np.arange(120))


def test_a_frame_is_timed_by_its_time_column_which_is_no_state():
    frame = pd.DataFrame({"a": STATES[:, 0], "Time (s)": TIMES, "T": STATES[:, 1], "note": "ok"})
    data = prepare(frame)
    assert data.names == ("a", "T")
    assert_array_equal(data.times, TIMES)


def test_frames_are_matched_by_their_column_names():
    frame = pd.DataFrame(STATES, columns=["a", "b"])
    assert_array_equal(prepare([frame, frame[["b", "a"]]]).states, np.tile(STATES, (2, 1)))


def test_a_frame_of_several_stations_is_not_one_record():
    frame = pd.DataFrame({"station": np.repeat(["A", "B"], 60), "level": STATES[:, 0]})
    with pytest.raises(InputError, match="'station' tells several records apart"):
        prepare(frame)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_dates_become_days_since_1970(zone):
    index = pd.date_range("1970-01-11", periods=120, freq="12h", tz="UTC").tz_convert(zone)
    data = prepare(pd.Series(STATES[:, 0], index), dimension=1)
    assert data.dated
    assert_allclose(data.times, 10 + TIMES)


@pytest.mark.parametrize(("rule", "days"), [("MS", 30.436875), ("ME", 30.436875), ("YS", 365.2425)])
@pytest.mark.parametrize("zone", [None, "Europe/London", "America/New_York"])
def test_months_and_years_are_even_steps(rule, days, zone):
    dates = pd.date_range("1975-01-01", periods=121, freq=rule, tz=zone).delete(7)
    data = prepare(STATES, dates)
    assert data.even
    assert data.spacing == pytest.approx(days)


def test_times_rounded_in_print_are_still_even():
    data = prepare(STATES, np.round(np.arange(120) / 3, 2))
    assert data.even
    assert data.spacing == pytest.approx(1 / 3, rel=1e-3)


def test_unsorted_rows_are_sorted_and_exact_repeats_dropped():
    rows = np.random.default_rng(1).permutation(np.r_[:120, 5, 9])
    data = prepare(STATES[rows], TIMES[rows])
    assert_array_equal(data.states, STATES)
    assert {"Sorted the rows by time.", "Dropped 2 repeated rows."} <= set(data.notes)


def test_dates_with_the_newest_first_are_turned_round():
    dates = pd.date_range("2020-01-01", periods=120)
    assert_array_equal(prepare(STATES[::-1], dates[::-1]).states, STATES)


@pytest.mark.parametrize(
    ("samples", "times", "message"),
    [
        (STATES, TIMES[::-1], "run backwards"),
        (STATES, np.r_[TIMES[:-1], 7.5], "time 7.5 is repeated"),
        (STATES, np.r_[TIMES[:60], TIMES[:60] + 0.1], "start again at row 61"),
        (STATES, 1.7e18 + 1000 * np.arange(120), "too short to be kept"),
        (STATES, TIMES[1:], "120 samples but 119 times"),
        (STATES.T, None, "looks transposed"),
        (np.zeros((100, 21)), None, "21 coordinates, and the limit is 20"),
        (STATES[:12], None, "12 complete samples, and a fit needs 30"),
        ([], None, "0 complete samples"),
        (STATES * 1j, None, "complex"),
        (["a", "b"], None, "real numbers"),
        ([STATES, STATES[:, 0]], None, "number of columns"),
        ([STATES, STATES], [TIMES], "2 records of samples but 1 of times"),
        (np.c_[STATES, np.full(120, 4.0)], None, "'z' is constant at 4"),
        (np.c_[STATES, STATES[:, 0]], None, "'x' and 'z' are identical"),
        (np.c_[STATES, 32 + 1.8 * STATES[:, 1]], None, "'y' and 'z' are identical"),
    ],
)
def test_unusable_input_is_refused_by_name(samples, times, message):
    with pytest.raises(InputError, match=message):
        prepare(samples, times)


def test_importing_the_package_needs_neither_pandas_nor_scipy():
    script = "import sys, invmeas.data; sys.exit(bool({'pandas', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
