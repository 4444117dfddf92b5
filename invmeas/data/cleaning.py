"""Faults of the sensor: dead and copied channels, outliers, the digitiser's steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from invmeas.data.series import Array, Series, counted, join, thin
from invmeas.errors import InputError

STEPS = ("outliers", "transient", "dither", "weights")
Clean = bool | Mapping[str, bool]

_OUTLIER_RATIO = 10  # an outlier lies this many times further out than all other values
_IMPOSSIBLE_RATIO = 1e6  # and from here on, any number of rows are outliers
_MOST_LEVELS = 5000  # finer steps than this leave no trace in any histogram


def chosen_steps(clean: Clean) -> set[str]:
    """The `STEPS` to take: all, none, or all but those that a mapping turns off."""
    choice = clean if isinstance(clean, Mapping) else dict.fromkeys(STEPS, clean)
    if any(step not in STEPS or not isinstance(on, bool) for step, on in choice.items()):
        raise InputError(
            f"clean={clean!r} must be true, false, or map some of {', '.join(STEPS)} to those."
        )
    return {step for step in STEPS if choice.get(step, True)}


def override(step: str) -> str:
    """The sentence with which a step's note ends."""
    return f"To prevent this, set clean={{{step}: false}}."


def check_channels(series: Sequence[Series], channels: Sequence[str]) -> None:
    """Refuse columns that would flatten the measure onto fewer dimensions than it is given."""
    values = join([record.values for record in series])
    for name, column in zip(channels, values.T, strict=True):
        if np.nanmin(column) == np.nanmax(column):
            raise InputError(
                f"Column {name!r} is constant at {np.nanmin(column):g}, so it has no dynamics. "
                "Leave it out."
            )
    rows = thin(values)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(channels) == 1 or len(rows) < 3:
        return
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(rows.T)
    for first, second in combinations(range(len(channels)), 2):
        if abs(correlation[first, second]) > 1 - 1e-10:
            raise InputError(
                f"Columns {channels[first]!r} and {channels[second]!r} are identical, up to their "
                "units. Leave one out."
            )


def without_outliers(
    series: Sequence[Series], channels: Sequence[str], notes: list[str]
) -> tuple[Series, ...]:
    """The records with outliers turned into gaps."""
    values = given = join([record.values for record in series])
    for axis, name in enumerate(channels):
        outliers = _outlying_rows(values[:, axis])
        if len(outliers):
            notes.append(
                f"Left out {counted(len(outliers), 'outlier')} of {name}, such as "
                f"{values[outliers[0], axis]:.6g}, far from all other values. "
                + override("outliers")
            )
            values = values.copy()
            values[outliers, axis] = np.nan
    if values is given:
        return tuple(series)
    parts = np.split(values, np.cumsum([len(record) for record in series])[:-1])
    return tuple(replace(record, values=part) for part, record in zip(parts, series, strict=True))


def _outlying_rows(column: Array) -> Array:
    """The rows that lie far further from the median than all the rest, with no path to them.

    A real excursion passes through the values between. A second well may not, under slow
    sampling, but it is visited for many rows, with values that vary; a glitch is a lone row or
    two, and a fill value repeats exactly.
    """
    sample = thin(column)
    centre = np.nanmedian(sample)
    distance = np.abs(column - centre)
    bulk = np.nanquantile(np.abs(sample - centre), 0.8, method="lower")
    tail = np.sort(np.append(distance[distance > bulk], bulk))
    for jump in np.flatnonzero((tail[1:] / _OUTLIER_RATIO > tail[:-1]) & (tail[:-1] > 0)):
        rows = np.flatnonzero(distance > tail[jump])
        three_in_a_row = (rows[2:] - rows[:-2] == 2).any()
        glitches = len(rows) <= max(3, len(column) / 2000) and not three_in_a_row
        fill_value = np.ptp(column[rows]) == 0
        if glitches or fill_value or tail[jump + 1] / _IMPOSSIBLE_RATIO > tail[jump]:
            return rows
    return np.empty(0, int)


def digitiser_steps(series: Sequence[Series]) -> Array:
    """For each channel the step of which its values are whole multiples, or 0."""
    rows = thin(join([record.values for record in series]))
    return np.array([_digitiser_step(column[np.isfinite(column)]) for column in rows.T])


def _digitiser_step(column: Array) -> float:
    gaps = np.diff(np.unique(column))
    if not 0 < len(gaps) < _MOST_LEVELS:
        return 0.0
    # Levels printed with few digits, or converted from other units, are only roughly even.
    rough = np.quantile(gaps, 0.25, method="lower")
    step = gaps[(gaps > rough / 2) & (gaps < 1.5 * rough)].mean()
    multiples = gaps / step
    regular = np.abs(multiples - np.maximum(multiples.round(), 1)) < 0.2
    return float(step) if regular.mean() > 0.9 else 0.0


def dithered(series: Sequence[Series], steps: Array) -> Sequence[Series]:
    """Spread each value evenly over its digitiser step, so that histograms have no stripes."""
    if not steps.any():
        return series
    rng = np.random.default_rng(0)
    return [
        replace(r, values=r.values + steps * rng.uniform(-0.5, 0.5, r.values.shape)) for r in series
    ]
