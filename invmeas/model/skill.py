"""The skill of a model's forecasts on the end of a record, beside two classical forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invmeas.arrays import whole_number
from invmeas.data import Series
from invmeas.data.rhythm import correlation_time
from invmeas.data.series import Array, sampling, thin
from invmeas.errors import InputError
from invmeas.model.autoregression import autoregress
from invmeas.model.base import Process
from invmeas.model.history import as_histories

LEVELS = np.arange(1, 20) / 20  # the outermost two bound the 90% band
LEAD_SHARES = np.array([1 / 8, 1 / 4, 1 / 2, 1])  # the default leads, over the longest of them
LONGEST_HISTORY = 20_000  # rows, which is beyond the reach of any filter
FEWEST_EXAMPLES = 30  # to fit an autoregression to


@dataclass(frozen=True, eq=False)
class Score:
    """One forecaster's CRPS, in standard deviations of the data, and its 90% band's coverage."""

    crps: float
    coverage: float
    crps_by_lead: Array


@dataclass(frozen=True, eq=False)
class Skill:
    """The `scores` of "model", "histogram" and, for evenly spaced samples, "autoregression"."""

    leads: tuple[int, ...]  # in samples
    origins: int
    scores: dict[str, Score]

    def __str__(self) -> str:
        ours = self.scores["model"]
        others = [f"{name} {s.crps:.3f}" for name, s in self.scores.items() if s is not ours]
        return (
            f"Held-out forecasts {self.leads[0]} to {self.leads[-1]} samples ahead have a CRPS of "
            f"{ours.crps:.3f} sd ({', '.join(others)}; lower is better), and their 90% bands hold "
            f"{ours.coverage:.0%} of the outcomes."
        )


def forecast_skill(
    model: Process,
    samples: Any,
    times: Any = None,
    *,
    holdout: float = 0.25,
    leads: Sequence[int] | None = None,
    origins: int = 40,
) -> Skill:
    """Score forecasts of the last `holdout` of each record, which the model should not have seen.

    Forecasts start from up to `origins` points there, and each knows all that came before it.
    `leads` count samples, and by default reach over the data's memory. The histogram and the
    autoregression are fitted to the rest of the records.
    """
    if not 0 < holdout < 1:
        raise InputError(f"holdout must lie between 0 and 1, not {holdout}")
    origins = whole_number(origins, "origins")
    measured = _timed_records(model, samples, times)
    spacing, even = sampling(record.times for record in measured)
    # The cut counts measured rows, as `Observations.split` does, so that no fitted row is scored.
    ends = [r.times[max(1, round((1 - holdout) * len(r))) - 1] for r in measured]
    records = [_with_gaps(record, spacing) if even else record for record in measured]
    cuts = [int(np.searchsorted(r.times, t, "right")) for r, t in zip(records, ends, strict=True)]
    past = [record[:cut] for record, cut in zip(records, cuts, strict=True)]
    seen = thin(np.concatenate([record.values for record in past]))
    spread = np.nanstd(seen, axis=0)
    if not (spread > 0).all():
        raise InputError("scores are in units of each column's spread, and a column is constant")
    room = max(len(record) - cut for record, cut in zip(records, cuts, strict=True))
    memory = correlation_time(past) / (spacing or 1)
    steps = _leads(leads, memory, room)
    starts = [
        (record, row)
        for record, cut in zip(records, cuts, strict=True)
        for row in range(cut - 1, len(record) - steps[-1])
        if np.isfinite(record.values[row]).any()
    ]
    if not starts:
        raise InputError(f"{room} held-out samples are too few for a lead of {steps[-1]}")
    chosen = np.unique(np.linspace(0, len(starts) - 1, origins).round().astype(int))
    starts = [starts[index] for index in chosen]

    histories = [record[max(0, row - LONGEST_HISTORY) : row + 1] for record, row in starts]
    futures = [record[row + steps] for record, row in starts]
    forecasts = [_forecast(model, *pair) for pair in zip(histories, futures, strict=True)]
    quantiles = {"model": np.stack(forecasts), "histogram": np.nanquantile(seen, LEVELS, axis=0).T}
    if even and len(seen) - len(past) * steps[-1] > FEWEST_EXAMPLES:
        fitted, recent = ([record.values for record in part] for part in (past, histories))
        quantiles["autoregression"] = autoregress(fitted, recent, steps, LEVELS, memory)
    outcomes = np.stack([future.values for future in futures])
    scores = {name: _score(q, outcomes, spread) for name, q in quantiles.items()}
    return Skill(tuple(steps.tolist()), len(starts), scores)


def _timed_records(model: Process, samples: Any, times: Any) -> list[Any]:
    """The records that have times. If none has, all are at the fitted data's spacing."""
    about = model.members[0].provenance
    (series, _), step = as_histories(about, samples, times), about.spacing or 1
    timed = [record for record in series if record.times is not None]
    return timed or [Series(record.values, step * np.arange(len(record))) for record in series]


def _with_gaps(record: Any, spacing: Any) -> Any:
    """An even record with a row of NaN for each missing one. A very long outage is shortened."""
    strides = np.rint(np.diff(record.times) / spacing).clip(max=LONGEST_HISTORY)
    rows = np.r_[0, strides.cumsum()].astype(int)
    values = np.full((rows[-1] + 1, record.values.shape[1]), np.nan)
    values[rows] = record.values
    return Series(values, np.interp(np.arange(len(values)), rows, record.times))


def _leads(asked: Sequence[int] | None, memory: float, room: int) -> Array:
    """Those asked for, or else up to the `memory`, within a third of the held-out `room`."""
    if asked is None:
        longest = min(max(memory, len(LEAD_SHARES)), room / 3)
        return np.unique(np.rint(longest * LEAD_SHARES).clip(min=1).astype(int))
    steps = np.unique(asked)
    if not len(steps) or steps.dtype.kind != "i" or steps[0] < 1:
        raise InputError(f"leads count samples, from 1, and these are {asked!r}")
    return steps


def _forecast(model: Process, history: Any, future: Any) -> Array:
    leads = future.times - history.times[-1]
    return model.forecast(history.values, leads, history.times).quantile(LEVELS)


def _score(quantiles: Array, outcomes: Array, spread: Array) -> Score:
    """The CRPS is twice the pinball loss, averaged over the levels."""
    miss = (outcomes[..., None] - quantiles) / spread[:, None]
    crps = 2 * np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(axis=-1)
    inside = ((miss[..., 0] >= 0) & (miss[..., -1] <= 0))[np.isfinite(outcomes)]
    return Score(float(np.nanmean(crps)), float(inside.mean()), np.nanmean(crps, axis=(0, 2)))
