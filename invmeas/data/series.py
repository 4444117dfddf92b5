"""Records as measured, and the small operations on them that the whole package shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from invmeas.io.recording import JITTER as JITTER
from invmeas.io.recording import Array as Array
from invmeas.io.recording import counted as counted


@dataclass(frozen=True, eq=False)
class Series:
    """One record: `values` (n, c) with NaN for gaps, at increasing `times` (n,) or in no order.

    A dated record also keeps its `last_dates` as they were given, from which forecasts count on.
    `driving` holds the inputs, if there are any.
    """

    values: Array
    times: Array | None
    last_dates: Array | None = None
    driving: Array | None = None

    @property
    def inputs(self) -> Array:
        """(n, k), without gaps."""
        return self.values[:, :0] if self.driving is None else self.driving

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> "Series":
        times, driving = (None if x is None else x[rows] for x in (self.times, self.driving))
        return Series(self.values[rows], times, driving=driving)


def sampling(clocks: Iterable[Array | None]) -> tuple[float | None, bool]:
    """The median time step of some records, and whether every step is a whole multiple of it."""
    steps = join([np.diff(times) for times in clocks if times is not None] or [np.empty(0)])
    if not len(steps):
        return None, False
    median = float(np.quantile(thin(steps), 0.5, method="lower"))
    # Rounded stamps bias the median, but not the mean of the steps around it.
    spacing = float(steps.mean(where=(steps > 0.9 * median) & (steps < 1.1 * median)))
    steps /= spacing
    steps -= np.maximum(np.rint(steps), 1)
    even = bool(max(steps.max(), -steps.min()) < JITTER)
    return (spacing if even else median), even


def interpolate(values: Array, times: Array, wanted: Array, reach: float) -> Array:
    """`values` (n, c) at the `wanted` times, by straight lines; NaN where no sample is near.

    The error of a line at distances a and b from its two samples grows as a b, so "near" means
    a b <= reach^2. A time that falls on a sample takes it as it is, even beside a gap.
    """
    after = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    since, until = wanted - times[before], times[after] - wanted
    nearest = np.where(since < until, before, after)
    result = values[nearest]
    between = np.flatnonzero(np.abs(times[nearest] - wanted) > JITTER * reach)
    since, until = since[between], until[between]
    near = (since > 0) & (until > 0) & (since * until <= reach**2)
    share = np.divide(since, since + until, out=np.full(len(between), np.nan), where=near)[:, None]
    result[between] = (1 - share) * values[before[between]] + share * values[after[between]]
    return result


def filled(values: Array) -> Array:
    """A copy of `values` (n, c), with straight lines across the gaps of each column."""
    values, rows = values.copy(), np.arange(len(values))
    for column in values.T:
        known = np.isfinite(column)
        column[~known] = np.interp(rows[~known], rows[known], column[known]) if known.any() else 0
    return values


def thin(rows: Array, count: int = 100_000) -> Array:
    """At most `count` of the rows, in order. They are drawn at random, since a stride can alias."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.random.default_rng(0).integers(len(rows), size=count))]


def join(parts: Sequence[Array]) -> Array:
    """Concatenate, without copying a single part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
