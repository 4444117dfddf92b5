"""Columns that are not free to take any real value: angles, and quantities within bounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from invmeas.data.series import Array, Series, join
from invmeas.errors import InputError

Interval = tuple[float | None, float | None]

NEAR_ZERO = 0.5  # standard deviations, within which a model's paths or its noise could cross zero
AT_ZERO, LINGERING = 0.1, 0.05  # standard deviations, and a share of the rows that lie within them


@dataclass(frozen=True)
class Axes:
    """The `angles`' periods and the `bounds`, by column. `positive` columns were found to be so."""

    angles: Mapping[int, float] = field(default_factory=dict)
    bounds: Mapping[int, Interval] = field(default_factory=dict)
    positive: tuple[int, ...] = ()

    @staticmethod
    def of(series: Sequence[Series], channels: Sequence[str], angles: Any, bounds: Any) -> "Axes":
        """From the options of `fit`, once the records are seen to obey them."""
        periods = _by_column("angles", angles, channels, '{"theta": 6.2832}')
        limits = _by_column("bounds", bounds, channels, '{"x": (0, None)}')
        for column, period in periods.items():
            if not (isinstance(period, Real) and 0 < float(period) < math.inf) or column in limits:
                raise InputError(
                    f"The angle {channels[column]} needs a positive period and no bounds; its "
                    f"period is {period!r}."
                )
        intervals = {column: _interval(channels[column], pair) for column, pair in limits.items()}
        for column, interval in intervals.items():
            _refuse_outside(series, column, channels[column], interval)
        return Axes(
            {column: _period(period) for column, period in periods.items()},
            {column: pair for column, pair in intervals.items() if pair != (None, None)},
        )

    def with_positive(
        self, series: Sequence[Series], channels: Sequence[str], recurrent: bool, notes: list[str]
    ) -> "Axes":
        """With the columns that come close to zero and are never below it.

        Unless the motion is `recurrent`, that may be where it started or stopped. It must then have
        spent some time there.
        """
        values = join([record.values for record in series])
        lowest, spread = np.nanmin(values, axis=0), np.nanstd(values, axis=0)
        lingers = recurrent | (np.mean(values < AT_ZERO * spread, axis=0) > LINGERING)
        near = np.flatnonzero((lowest >= 0) & (lowest < NEAR_ZERO * spread) & lingers).tolist()
        if positive := tuple(column for column in near if column not in self.angles):
            names = ", ".join(channels[column] for column in positive)
            notes.append(
                f"Kept {names} from going below zero, as the data never do. To prevent this, set "
                "bounds={}."
            )
        return replace(self, positive=positive)

    @property
    def walls(self) -> dict[int, Interval]:
        """The bounds that were given and those that were found."""
        return {**dict.fromkeys(self.positive, (0.0, None)), **self.bounds}

    def confined(self, dithered: Series, measured: Series) -> Series:
        """With each value that dithering took across a bound mirrored in the measured one."""
        values = dithered.values
        for column, interval in self.walls.items():
            if (crossed := _outside(values[:, column], interval)).any():
                values = values.copy()
                values[crossed, column] = (2 * measured.values - values)[crossed, column]
        return replace(dithered, values=values)

    def wrapped(self, series: Sequence[Series]) -> tuple[Series, ...]:
        """Each angle within one turn: about zero if the data lie so, and else from zero on."""
        for column, period in self.angles.items():
            values = join([record.values[:, column] for record in series])
            centred = np.nanmin(values) < 0 and np.nanmax(np.abs(values)) < 0.51 * period
            series = [replace(record, values=record.values.copy()) for record in series]
            for record in series:
                low = -period / 2 * centred
                record.values[:, column] = low + (record.values[:, column] - low) % period
        return tuple(series)

    def unrolled(self, series: Sequence[Series]) -> list[Series]:
        """With each angle replaced by its cosine and sine, which have no seam."""
        if not (turns := [*self.angles]):
            return [*series]
        rates = math.tau / np.array([*self.angles.values()])
        return [
            replace(r, values=np.c_[np.delete(r.values, turns, 1), np.cos(phases), np.sin(phases)])
            for r in series
            for phases in [rates * r.values[:, turns]]
        ]


def _by_column(option: str, given: Any, channels: Sequence[str], example: str) -> dict[int, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} is a mapping such as {example}, not {given!r}.")
    places = {str(k): k for k in range(len(channels))} | {n: k for k, n in enumerate(channels)}
    if unknown := [name for name in given or () if str(name) not in places]:
        raise InputError(f"{option} names {unknown[0]!r}; the columns are {', '.join(channels)}.")
    return {places[str(name)]: value for name, value in (given or {}).items()}


def _period(given: float) -> float:
    """A command line can only spell 2 pi in digits."""
    return math.tau if math.isclose(given, math.tau, rel_tol=1e-3) else float(given)


def _interval(name: str, pair: Any) -> Interval:
    try:
        low, high = (None if end is None or math.isinf(end) else float(end) for end in pair)
        if (-math.inf if low is None else low) < (math.inf if high is None else high):
            return low, high
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"The bounds of {name} are a low and a higher number, or None for either; found {pair!r}."
    )


def _outside(values: Array, interval: Interval) -> Array:
    low, high = (math.nan if end is None else end for end in interval)
    return (values < low) | (values > high)


def _refuse_outside(series: Sequence[Series], column: int, name: str, interval: Interval) -> None:
    for number, record in enumerate(series, 1):
        if len(rows := np.flatnonzero(_outside(record.values[:, column], interval))):
            where = f"row {rows[0] + 1:,}" + f" of record {number}" * (len(series) > 1)
            raise InputError(
                f"{name} is {record.values[rows[0], column]:.6g} in {where}, outside its bounds "
                f"{interval}. Widen the bounds, or set such values to NaN."
            )
