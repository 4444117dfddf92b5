import numpy as np
import pandas as pd
import pytest
from planted import PASSED, model_of, sde_of, spiral
from scipy.signal import lfilter
from scipy.stats import norm

from invmeas import Equations, InputError, forecast_skill
from invmeas.diagnostics.holdout import with_holdout
from invmeas.filtering.follower import Follower

DECAY = 0.9  # per sample, of a Gaussian autoregression with unit variance


def exact(width=1.0):
    """The signal's own law, with its noise scaled by `width`."""
    rate = -np.log(DECAY)
    velocity = Equations(["-k*x"], {"k": rate})
    sde = sde_of(velocity, (0,), (1,), names=("x",), diffusion=rate * width**2)
    return model_of(sde, spacing=1.0)


@pytest.fixture
def origins(monkeypatch):
    """The times from which forecasts start."""
    found, forecast = [], Follower.forecast

    def watched(follower, track, rows, *rest):
        found.extend(track.times[rows].tolist())
        return forecast(follower, track, rows, *rest)

    monkeypatch.setattr(Follower, "forecast", watched)
    return found


@pytest.fixture(scope="module")
def signal():
    return lfilter(
        [np.sqrt(1 - DECAY**2)], [1, -DECAY], np.random.default_rng(0).normal(size=16_000)
    )


def test_scores_match_the_gaussian_closed_form(signal, origins):
    skill = forecast_skill(exact(), signal, leads=[1, 5], origins=800)
    closed = np.sqrt((1 - DECAY ** np.array([2, 10])) / np.pi)  # sigma / sqrt(pi)
    assert min(origins) == 11_999
    for name in ("model", "autoregression"):
        assert skill.scores[name].crps_by_lead == pytest.approx(closed, rel=0.1)
        assert skill.scores[name].coverage == pytest.approx(0.9, abs=0.03)
    assert skill.scores["histogram"].crps == pytest.approx(np.pi**-0.5, rel=0.1)


def test_bands_that_are_too_narrow_show(signal):
    scores = forecast_skill(exact(0.3), signal, origins=200).scores
    assert scores["model"].coverage == pytest.approx(2 * norm.cdf(0.3 * 1.645) - 1, abs=0.07)
    assert scores["model"].crps > scores["autoregression"].crps


def test_a_clear_loss_to_a_baseline_fails_the_verdict(signal):
    right, vague = (with_holdout(PASSED, forecast_skill(exact(w), signal)) for w in (1, 5))
    assert right == PASSED
    assert vague["holdout"].failed
    assert "lose to the autoregression" in str(vague)


def test_missing_rows_are_gaps(signal):
    values, times = signal[:2000].copy(), np.arange(2000.0)
    values[5::7] = np.nan
    kept = np.isfinite(values)
    gappy, short = (forecast_skill(exact(), values[k], times[k]) for k in (slice(None), kept))
    assert gappy.scores["model"].crps == pytest.approx(short.scores["model"].crps)


def test_no_forecast_starts_among_the_fitted_rows_after_an_outage(signal, origins):
    times = np.r_[0:200, 700:900].astype(float)
    forecast_skill(exact(), signal[:400], times)
    assert min(origins) == times[299]


def test_uneven_samples_have_no_autoregression(signal):
    times = np.random.default_rng(0).uniform(0.5, 1.5, 500).cumsum()
    assert list(forecast_skill(exact(), signal[:500], times).scores) == ["model", "histogram"]


def test_columns_are_matched_by_name(signal):
    model, frame = model_of(spiral()), pd.DataFrame({"x0": signal[:80], "x1": 2 + signal[80:160]})
    straight, swapped = (forecast_skill(model, f, origins=2) for f in (frame, frame[["x1", "x0"]]))
    assert straight.scores["model"].crps == swapped.scores["model"].crps


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"holdout": 1}, "between 0 and 1"),
        ({"leads": [0]}, "from 1"),
        ({"leads": [90]}, "50 held-out samples are too few"),
        ({"origins": 0}, "whole number"),
    ],
)
def test_mistakes_are_named(signal, options, cause):
    with pytest.raises(InputError, match=cause):
        forecast_skill(exact(), signal[:200], **options)


def test_a_constant_signal_has_no_score():
    with pytest.raises(InputError, match="constant"):
        forecast_skill(exact(), np.ones(100))
