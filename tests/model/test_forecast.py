from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch
from planted import SPIRAL, model_of, normal, relaxation, sde_of, spiral

from invmeas import Ensemble, Equations, InputError, Polynomial
from invmeas.data import Embedding

LEADS = np.array([0.5, 2, 30])


def exact(history, leads, sensor_noise=0.0, k=0.5, spacing=0.5):
    """The mean and spread of the level's coming observations, by the scalar Kalman filter."""

    def carried(mean, variance, time):
        memory = np.exp(-k * time)
        return 10 + (mean - 10) * memory, 4 + (variance - 4) * memory**2

    mean, variance = 10.0, 4.0
    for value in history:
        mean, variance = carried(mean, variance, spacing)
        if np.isfinite(value):
            gain = variance / (variance + sensor_noise**2)
            mean, variance = mean + gain * (value - mean), (1 - gain) * variance
    mean, variance = carried(mean, variance, np.asarray(leads))
    return mean, np.sqrt(variance + sensor_noise**2)


@pytest.mark.parametrize(
    ("history", "sensor_noise"),
    [
        ([14.0], 0.0),
        ([9, 8, 11, 14], 0.0),
        ([9, np.nan, 14, np.nan, np.nan], 0.0),
        ([13, 14, np.nan, 13, 14, 16], 1.0),
    ],
    ids=["one sample", "record", "gaps", "noisy sensor"],
)
def test_forecasts_match_the_closed_form(history, sensor_noise):
    forecast = relaxation(sensor_noise=sensor_noise).forecast(history, LEADS)
    mean, spread = exact(history, LEADS, sensor_noise)
    assert forecast.mean[:, 0] == pytest.approx(mean, abs=0.35)
    low, high = forecast.quantile([0.05, 0.95])[:, 0].T
    assert (high - low) / (2 * 1.645) == pytest.approx(spread, rel=0.2)


def test_an_unseen_column_is_inferred_from_the_other():
    history = np.stack([2 * np.cos(np.arange(-8, 1) / 2 + 1), np.full(9, np.nan)], 1)
    assert model_of(spiral()).forecast(history, [0]).mean[0, 1] > 0.4


def test_columns_are_matched_by_name():
    history = pd.DataFrame({"x1": [2.0], "x0": [-1.0]})
    expected = torch.matrix_exp(SPIRAL).numpy() @ [-1, 2]
    assert model_of(spiral()).forecast(history, [1]).mean[0] == pytest.approx(expected, abs=0.1)


def test_an_array_is_taken_in_order_whatever_the_models_names():
    model = model_of(sde_of(Polynomial(1), names=("y", "x")))
    assert model.forecast([[1.0, -2.0]], [0]).mean[0] == pytest.approx([1, -2], abs=0.01)
    with pytest.raises(InputError, match="needs the columns y, x"):
        model.forecast(pd.DataFrame({"x": [1.0], "z": [-2.0]}), [0])


@pytest.mark.parametrize(("k", "sensor_noise"), [(0.5, 0.3), (0.02, 2.0), (0.001, 2.0)])
def test_the_filter_reaches_back_as_far_as_the_history_matters(k, sensor_noise):
    history = 10 + sensor_noise * normal(300).numpy()
    history[-12:] += 3
    forecast = relaxation(k, sensor_noise).forecast(history, [0])
    mean, _ = exact(history, [0], sensor_noise, k)
    assert forecast.mean[0] == pytest.approx(mean, abs=0.1 * sensor_noise)


def test_delay_coordinates_carry_a_sinusoid_on():
    quarter = np.pi / 2  # of the period, so that the delayed cosine is the sine
    velocity = Equations(["-w*y", "w*x"], {"w": 1})
    sde = sde_of(velocity, diffusion=1e-4, channels=1, sensor_noise=0.01)
    model = model_of(sde, embedding=Embedding(2, quarter, 1), spacing=quarter / 4)
    leads = np.array([0.3, 2, 5])
    forecast = model.forecast(np.cos(quarter / 4 * np.arange(-30, 1) + 1), leads)
    assert forecast.mean[:, 0] == pytest.approx(np.cos(leads + 1), abs=0.03)


def test_uneven_times_and_unsorted_leads():
    forecast = relaxation().forecast([7, 14, np.nan], [2, 0.5, 2], times=[0, 3.3, 4.3])
    assert forecast.times == pytest.approx([6.3, 4.8, 6.3])
    assert forecast.mean[:, 0] == pytest.approx(exact([14], [3, 1.5, 3])[0], abs=0.2)


@pytest.mark.parametrize(
    "leads",
    [
        [1.5],
        timedelta(hours=36),
        np.array([36], "m8[h]"),
        pd.to_timedelta(["36h"]),
        [pd.Timedelta("36h")],
    ],
    ids=["days", "timedelta", "numpy", "index", "pandas"],
)
def test_a_dated_history_gives_dated_forecasts(leads):
    history = pd.Series([9.0, 14.0], pd.date_range("2024-02-27", periods=2), name="level")
    forecast = relaxation(dated=True).forecast(history, leads)
    assert forecast.times[0] == np.datetime64("2024-02-29T12")
    assert forecast.mean[0] == pytest.approx(exact([14], [1.5])[0], abs=0.2)


def test_tensors_are_answered_in_kind():
    forecast = relaxation().forecast(torch.tensor([9.0, 14.0]), torch.tensor([1.0, 2.0]))
    assert isinstance(forecast.mean, torch.Tensor)
    assert forecast.quantile([0.1, 0.5, 0.9]).shape == (2, 1, 3)
    assert forecast.quantile(0.5).shape == (2, 1)


def test_a_very_long_lead_gives_the_stationary_law():
    paths = relaxation().forecast([14], [1e12]).paths
    assert (paths.mean(), paths.std()) == pytest.approx((10, 2), abs=0.2)


def test_an_ensemble_adds_its_members_disagreement_to_the_noise():
    rates = (0.05, 2.0)
    means, spreads = np.array([exact([18], 1, k=k) for k in rates]).T
    paths = Ensemble([relaxation(k) for k in rates]).forecast([18], [1]).paths
    assert paths.mean() == pytest.approx(means.mean(), abs=0.2)
    assert paths.var() == pytest.approx(np.mean(spreads**2) + means.var(), rel=0.1)


@pytest.mark.parametrize(
    ("history", "leads", "about", "cause"),
    [
        ([9], [-1], {}, "from zero"),
        ([9], [], {}, "one or more"),
        ([9], None, {}, "leads must be"),
        ([9], ["soon"], {}, "soon"),
        ([9], [np.datetime64("2024-03-01")], {"dated": True}, "end of the history"),
        ([9], [timedelta(1)], {}, "plain numbers"),
        ([np.nan], [1], {}, "no observation"),
        (np.ones((5, 2)), [1], {}, "columns level"),
        ([9, 10], [1], {"spacing": None}, "needs times"),
        ([9], [1], {"undetermined": ("time_scale",)}, "time scale"),
    ],
)
def test_mistakes_are_named(history, leads, about, cause):
    with pytest.raises(InputError, match=cause):
        relaxation(**about).forecast(history, leads)
