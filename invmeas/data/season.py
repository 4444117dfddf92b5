"""Cycles of a known period, such as the year, that drive a system."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from invmeas.data.series import Array, Series, join, sampling, thin
from invmeas.errors import InputError

CALENDAR = {"yearly": 365.2425, "daily": 1.0}  # periods in days
MOST_HARMONICS = 3
FEWEST_CYCLES = 2  # in the data, for a season to be told from a slow wander
NEIGHBOURS = 12  # frequencies on either side of a harmonic, whose power is its background
CLEAR, FAINT = 12.0, 4.0  # ratios of power: to find a season, and to add a harmonic to one
NOTICEABLE = 0.02  # a season's share of a column's variance
OVERRIDE = "To prevent this, set season=false."


@dataclass(frozen=True)
class Season:
    """A cycle of this `period`, whose shape is a sum of so many `harmonics`."""

    period: float
    harmonics: int

    def waves(self, times: Array) -> Array:
        """A constant, and then the cosine and the sine of each harmonic: (n, 1 + 2 harmonics)."""
        phases = math.tau / self.period * np.outer(times, np.arange(1, self.harmonics + 1))
        waves = np.stack([np.cos(phases), np.sin(phases)], -1).reshape(len(times), -1)
        return np.c_[np.ones(len(times)), waves]

    def weights(self, series: Sequence[Series]) -> Array:
        """Of the `waves` in each column's seasonal mean, by least squares."""
        times, values = _joined(series)
        seen = np.isfinite(values).T
        waves = self.waves(times)
        return np.stack(
            [np.linalg.lstsq(waves[k], x[k])[0] for x, k in zip(values.T, seen, strict=True)], 1
        )

    def anomalies(self, series: Sequence[Series]) -> list[Series]:
        """The timed records less their seasonal mean."""
        weights = self.weights(series)
        return [
            replace(r, values=r.values - self.waves(r.times) @ weights)
            for r in series
            if r.times is not None
        ]


def find_season(
    series: Sequence[Series], asked: Any, dated: bool, notes: list[str]
) -> Season | None:
    """The one `asked` for, none for False, and for None the strongest of the calendar's."""
    if asked is False or (asked is None and not dated):
        return None
    timed = all(record.times is not None for record in series)
    if asked is None:
        return _from_calendar(series, notes) if timed else None
    if asked is True or not (isinstance(asked, Real) and 0 < float(asked) < math.inf):
        raise InputError(f"season is a period in the data's time, or false, not {asked!r}.")
    if not timed:
        raise InputError("season is a cycle in time, so every record needs its times.")
    if not len(ratios := _line_ratios(series, period := float(asked))):
        raise InputError(f"season={period:g} is too short for the samples to show: under 2 steps.")
    return Season(period, _harmonics(ratios))


def _from_calendar(series: Sequence[Series], notes: list[str]) -> Season | None:
    times, values = _joined(series)
    found = []
    for name, period in CALENDAR.items():
        ratios = _line_ratios(series, period) if np.ptp(times) > FEWEST_CYCLES * period else ()
        if len(ratios) and max(ratios) > CLEAR:
            season = Season(period, _harmonics(ratios))
            left = np.nanvar(_joined(season.anomalies(series))[1], axis=0)
            found.append((np.max(1 - left / np.nanvar(values, axis=0)), name, season))
    if not found or max(found)[0] < NOTICEABLE:
        return None
    share, name, season = max(found)
    notes.append(f"Added a {name} cycle, which holds {share:.0%} of the variance. {OVERRIDE}")
    return season


def _harmonics(ratios: Any) -> int:
    return 1 + int(np.flatnonzero(ratios > FAINT).max(initial=0))


def _line_ratios(series: Sequence[Series], period: float) -> Array:
    """For each harmonic, its power over the mean at the frequencies beside it, in the best column.

    A season keeps its phase, and so makes a line in the spectrum. A system that merely oscillates
    at about that period makes a hump, and a ratio near one.
    """
    spacing, even = sampling(record.times for record in series)
    orders = [k for k in range(1, MOST_HARMONICS + 1) if not even or 2 * k * spacing < period]  # type: ignore[operator]
    if not orders:
        return np.empty(0)
    season, (times, _) = Season(period, len(orders)), _joined(series)
    amplitudes = season.weights(series)[1:].reshape(len(orders), 2, -1)
    times, left = _joined(season.anomalies(series))
    seen, left = np.isfinite(left).sum(axis=0), np.nan_to_num(left)
    cycles = max(np.ptp(times) / period, FEWEST_CYCLES)
    steps = np.arange(1, min(NEIGHBOURS, cycles - 0.5) + 0.5) / cycles
    ratios = []
    for order, line in zip(orders, np.square(amplitudes).sum(axis=1), strict=True):
        phases = math.tau / period * np.outer(order + np.r_[-steps, steps], times)
        beside = np.abs(2 * np.exp(1j * phases) @ left / seen) ** 2
        ratios.append(np.max(line / (beside.mean(axis=0) + 1e-300)))
    return np.array(ratios)


def _joined(series: Sequence[Series]) -> tuple[Array, Array]:
    rows = thin(join([np.c_[r.times, r.values] for r in series if r.times is not None]), 50_000)
    return rows[:, 0], rows[:, 1:]
