import numpy as np
import pytest
from numpy.testing import assert_array_equal

from invmeas import InputError, read
from invmeas.data import prepare
from invmeas.data.cleaning import STEPS


def mentions(data, word):
    return any(word in note for note in data.notes)


@pytest.mark.parametrize(("rows", "value"), [([700], 1e15), ([0], -300), (range(90, 140), -999)])
def test_wild_values_are_left_out_and_reported(signals, rows, value):
    signal = signals.cycle()
    signal[rows] = np.nan
    expected = prepare(signal).states
    signal[rows] = value
    data = prepare(signal)
    assert_array_equal(data.states, expected)
    assert mentions(data, "outlier")
    assert (signal[rows] == value).all()


@pytest.mark.parametrize("start", [30, 400, 1500])
def test_a_rare_excursion_is_kept(signals, start):
    signal = signals.relaxing() + 200 * np.exp(-(((np.arange(2000) - start) / 4) ** 2))
    assert_array_equal(prepare(signal, dimension=1).states[:, 0], signal)


@pytest.mark.parametrize("rows", [slice(0, 12), slice(0, 400), slice(900, 905), slice(0, 900)])
@pytest.mark.parametrize("distance", [10, 100])
def test_a_stay_in_a_second_well_is_kept(signals, rows, distance):
    signal = signals.relaxing(memory=0.5)
    signal[rows] += distance
    assert_array_equal(prepare(signal, dimension=1).states[:, 0], signal)


def test_a_digitiser_leaves_no_stripes(signals):
    exact = signals.relaxing(100_000, memory=0.3)
    step = 10 / 255
    data = prepare(np.round(step * np.round(exact / step), 3), dimension=1)
    assert data.quantum == pytest.approx([step], rel=0.01)
    edges = np.linspace(-1, 1, 41)  # 1.3 steps a bin, so that bins hold one level or two
    ratio = np.histogram(data.states, edges)[0] / np.histogram(exact, edges)[0]
    assert np.abs(ratio - 1).max() < 0.08
    assert np.abs(data.states[:, 0] - exact).max() < 1.05 * step


def test_a_digitiser_does_not_change_the_embedding(signals):
    signal = signals.system("van_der_pol", noise=0.02)
    exact, digitised = prepare(signal), prepare(np.round(50 * signal) / 50)
    assert digitised.embedding == exact.embedding
    assert not exact.quantum.any()


@pytest.mark.parametrize("decay", [5, 100])
def test_a_decaying_start_is_left_out(signals, decay):
    data = prepare(signals.relaxing() + 30 * np.exp(-np.arange(2000) / decay), dimension=1)
    assert mentions(data, "transient")
    assert 2 * decay < data.times[0] < 6 * decay


def test_an_oscillation_that_builds_up_is_left_out(signals):
    growth = 1 / (1 + np.exp(-(np.arange(3000) - 300) / 60))
    data = prepare(growth * signals.cycle(3000, noise=0) + 0.02 * signals.noise(3000))
    assert mentions(data, "transient")
    assert 350 < data.times[0] < 800


@pytest.mark.parametrize("what", ["mean", "spread"])
def test_a_drift_is_reported_and_nothing_is_cut(signals, what):
    ramp = np.linspace(1, 5, 2000)
    signal = signals.cycle() + 3 * ramp if what == "mean" else signals.cycle() * ramp
    data = prepare(signal, dimension=1)
    assert mentions(data, f"The {what} of x drifts")
    assert len(data.states) == 2000


def test_stationary_signals_are_left_alone(signals):
    cases = [signals.relaxing(1000, memory) for memory in np.linspace(0, 0.95, 20)]
    cases += [signals.double_well(), signals.system("lorenz", 12_000), signals.cycle(242)]
    assert [prepare(signal, dimension=1).notes for signal in cases] == [()] * len(cases)


def faulty(signals):
    """Samples and times on which every cleaning step acts."""
    signal = np.round(signals.relaxing(memory=0.5) + 30 * np.exp(-np.arange(2000) / 50), 1)
    signal[1500] = 1e4
    return signal, np.cumsum(np.where(np.arange(2000) // 100 % 2, 1.0, 3.0))


@pytest.mark.parametrize("step", STEPS)
def test_each_cleaning_step_names_the_option_that_stops_it(signals, step):
    samples, times = faulty(signals)
    option = f"clean={{{step}: false}}"
    assert option in " ".join(prepare(samples, times, dimension=1).notes)
    assert option not in " ".join(prepare(samples, times, dimension=1, clean={step: False}).notes)


def test_without_cleaning_the_states_are_the_samples(signals):
    samples, times = faulty(signals)
    data = prepare(samples, times, dimension=1, clean=False)
    assert (data.states[:, 0] == samples).all()
    assert np.ptp(data.weights) == 0
    with pytest.raises(InputError, match="outliers, transient"):
        prepare(samples, clean={"outlier": False})


def test_a_stated_skip_replaces_the_search_for_a_transient(signals, tmp_path):
    np.save(tmp_path / "run.npy", faulty(signals)[0])
    lengths = [len(prepare(read(tmp_path / "run.npy", skip=n)).series[0]) for n in (None, 0, 5)]
    assert lengths[0] < 1900
    assert lengths[1:] == [2000, 1995]
