"""The skill of a model's forecasts on the end of a record, beside two classical forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from invmeas.arrays import whole_number
from invmeas.data import Series
from invmeas.data.rhythm import correlation_time
from invmeas.data.season import MOST_HARMONICS, Season
from invmeas.data.series import Array, join, sampling, thin
from invmeas.errors import InputError
from invmeas.model.autoregression import autoregress
from invmeas.model.base import Process
from invmeas.model.history import as_histories

LEVELS = np.arange(1, 20) / 20  # the outermost two bound the 90% band
LEAD_SHARES = np.array([0, 1 / 8, 1 / 4, 1 / 2, 1])  # of the longest lead; zero is the next row
LONGEST_HISTORY = 20_000  # rows of an outage, which is beyond the reach of any filter
FEWEST_EXAMPLES = 30  # to fit an autoregression to
PATHS, FEWEST_PATHS = 400, 50  # from each origin: shared among the members, and for each at least
BATCHES = 10  # of neighbouring origins, whose mean scores are about independent


@dataclass(frozen=True, eq=False)
class Score:
    """One forecaster's CRPS, in standard deviations of the data, and its 90% band's coverage."""

    crps: float
    coverage: float
    crps_by_lead: Array
    crps_by_origin: Array


@dataclass(frozen=True, eq=False)
class Skill:
    """The `scores` of "model", "histogram" and, for evenly spaced samples, "autoregression".

    Under a season there is a "climatology" too, and the autoregression is of the anomalies.
    """

    leads: tuple[int, ...]  # in samples
    origins: int
    scores: dict[str, Score]

    @property
    def rival(self) -> str:
        """The name of the best baseline."""
        return min(self.scores.keys() - {"model"}, key=lambda name: self.scores[name].crps)

    def shortfall(self) -> tuple[float, float]:
        """The share by which the model's CRPS exceeds the `rival`'s, and its standard error."""
        ours, theirs = self.scores["model"], self.scores[self.rival]
        excess = (ours.crps_by_origin - theirs.crps_by_origin) / theirs.crps
        means = [part.mean() for part in np.array_split(excess, min(BATCHES, len(excess)))]
        error = np.std(means) / (len(means) - 1) ** 0.5 if len(means) > 1 else np.inf
        return ours.crps / theirs.crps - 1, float(error)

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
    inputs: Any = None,
) -> Skill:
    """Score forecasts of the last `holdout` of each record, which the model should not have seen.

    Forecasts start from up to `origins` points there, and each knows all that came before it.
    `leads` count samples, and by default reach from the next one over the data's memory. The
    baselines are fitted to the rest of the records, and only the model knows the `inputs`.
    """
    records = as_histories(model.members[0], samples, times, inputs)
    return skill_on(model, records, holdout, leads, origins)


def skill_on(
    model: Process,
    series: Sequence[Series],
    holdout: float,
    leads: Sequence[int] | None = None,
    origins: int = 40,
) -> Skill:
    """`forecast_skill`, on records in the model's own columns."""
    if not 0 < holdout < 1:
        raise InputError(f"holdout must lie between 0 and 1, not {holdout}")
    origins = whole_number(origins, "origins")
    measured, turns = _timed_records(model, series), model.members[0].turns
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
    layout = model.members[0].sde.layout
    season = Season(layout.season, max(layout.harmonics, MOST_HARMONICS)) if layout.season else None
    memory = correlation_time(season.anomalies(past) if season else past) / (spacing or 1)
    steps = _leads(leads, memory, room)
    values, firsts = join([r.values for r in records]), np.cumsum([0, *map(len, records)])
    ranges = zip(firsts[:-1] + cuts - 1, firsts[1:] - steps[-1], strict=True)
    starts = join([np.arange(first, end) for first, end in ranges])
    starts = starts[np.isfinite(values[starts]).any(axis=1)]
    if not len(starts):
        raise InputError(f"{room} held-out samples are too few for a lead of {steps[-1]}")
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, origins).round().astype(int))]

    ahead = starts[:, None] + steps
    outcomes, paths = values[ahead], _forecasts(model, records, starts, steps)
    quantiles = {
        "model": _quantiles(paths, outcomes, turns),
        "histogram": _quantiles(thin(seen, 5000)[None, None], outcomes, turns)
        if turns
        else np.nanquantile(seen, LEVELS, axis=0).T,
    }
    level, unit = _climate(season, past, join([record.times for record in records]))
    anomalies = (values - level) / unit
    fitted = [anomalies[first : first + cut] for first, cut in zip(firsts, cuts, strict=False)]
    level, unit = level[ahead, :, None], unit[ahead, :, None]
    if season and not turns:
        quantiles["climatology"] = level + unit * np.nanquantile(join(fitted), LEVELS, axis=0).T
    if even and not turns and len(seen) - len(past) * steps[-1] > FEWEST_EXAMPLES:
        openings = firsts[np.searchsorted(firsts, starts, "right") - 1]
        recent = [anomalies[first : row + 1] for first, row in zip(openings, starts, strict=True)]
        quantiles["autoregression"] = level + unit * autoregress(
            fitted, recent, steps, LEVELS, memory
        )
    scores = {name: _score(q, outcomes, spread) for name, q in quantiles.items()}
    return Skill(tuple(steps.tolist()), len(starts), scores)


def _climate(season: Season | None, past: list[Series], times: Array) -> tuple[Array, Array]:
    """The seasonal mean and spread (n, columns) at the `times`, or zeros and ones without any."""
    if season is None:
        level = np.zeros((len(times), past[0].values.shape[1]))
        return level, level + 1
    sizes = [replace(record, values=np.abs(record.values)) for record in season.anomalies(past)]
    level, unit = (season.waves(times) @ season.weights(records) for records in (past, sizes))
    return level, np.maximum(unit, 0.1 * unit.mean(axis=0))


def _quantiles(paths: Array, outcomes: Array, turns: Mapping[int, tuple[float, float]]) -> Array:
    """Of `paths` (origins, leads, paths, columns), with each angle taken round to its outcome."""
    if turns:
        paths = paths + np.zeros_like(outcomes)[:, :, None]
    for column, (low, high) in turns.items():
        laps = (paths[..., column] - outcomes[..., column, None]) / (high - low)
        paths[..., column] -= (high - low) * np.nan_to_num(laps).round()
    return np.moveaxis((np.nanquantile if turns else np.quantile)(paths, LEVELS, axis=2), 0, -1)


def _timed_records(model: Process, series: Sequence[Series]) -> list[Any]:
    """The records that have times. If none has, all are at the fitted data's spacing."""
    step = model.members[0].provenance.spacing or 1
    timed = [record for record in series if record.times is not None]
    return timed or [replace(record, times=step * np.arange(len(record))) for record in series]


def _with_gaps(record: Any, spacing: Any) -> Any:
    """An even record with a row of NaN for each missing one. A very long outage is shortened."""
    strides = np.rint(np.diff(record.times) / spacing).clip(max=LONGEST_HISTORY)
    rows = np.r_[0, strides.cumsum()].astype(int)
    values = np.full((rows[-1] + 1, record.values.shape[1]), np.nan)
    values[rows] = record.values
    latest = np.searchsorted(rows, everywhere := np.arange(len(values)), "right") - 1
    times = np.interp(everywhere, rows, record.times)
    return Series(values, times, driving=record.inputs[latest])


def _leads(asked: Sequence[int] | None, memory: float, room: int) -> Array:
    """Those asked for, or else up to the `memory`, within a third of the held-out `room`."""
    if asked is None:
        longest = min(max(memory, len(LEAD_SHARES) - 1), room / 3)
        return np.unique(np.rint(longest * LEAD_SHARES).clip(min=1).astype(int))
    steps = np.unique(asked)
    if not len(steps) or steps.dtype.kind != "i" or steps[0] < 1:
        raise InputError(f"leads count samples, from 1, and these are {asked!r}")
    return steps


def _forecasts(model: Process, records: list[Any], starts: Array, steps: Array) -> Array:
    """The paths (origins, leads, paths, columns) of forecasts from rows of the joined records."""
    if "time_scale" in model.undetermined:
        raise InputError("a forecast needs the model's time scale: fit it with timestamps")
    generator, paths = torch.Generator().manual_seed(0), []
    count = max(FEWEST_PATHS, PATHS // len(model.members))
    for member in model.members:
        track = member.track(records)
        rows, strides = (torch.from_numpy(part).to(track.record) for part in (starts, steps))
        leads = track.times[rows[:, None] + strides] - track.times[rows, None]
        seen = member.follower.forecast(track, rows, leads, count, generator)
        paths.append(member.own_columns(seen).cpu())
    return torch.cat(paths, 2).transpose(0, 1).numpy()


def _score(quantiles: Array, outcomes: Array, spread: Array) -> Score:
    """The CRPS is twice the pinball loss, averaged over the levels."""
    miss = (outcomes[..., None] - quantiles) / spread[:, None]
    crps = 2 * np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(axis=-1)
    inside = ((miss[..., 0] >= 0) & (miss[..., -1] <= 0))[np.isfinite(outcomes)]
    by_origin = np.nanmean(crps[np.isfinite(outcomes).any(axis=(1, 2))], axis=(1, 2))
    by_lead = np.nanmean(crps, axis=(0, 2))
    return Score(float(np.nanmean(crps)), float(inside.mean()), by_lead, by_origin)
