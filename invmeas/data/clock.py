"""Time stamps as increasing numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from invmeas.data.series import JITTER, Array, Series, counted
from invmeas.errors import InputError
from invmeas.io.recording import REVERSED

MONTH = 365.2425 / 12  # days
_SHORTEST_MONTH = 27.9  # February, less an hour of daylight saving
_SECONDS_A_DAY = 86_400


def as_stamps(stamps: Any) -> Array:
    """One stamp a row, as numbers, datetime64 or timedelta64."""
    array = np.asarray(stamps.detach().cpu() if hasattr(stamps, "detach") else stamps)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"times has shape {array.shape}; give one time for each sample.")
    if array.dtype.kind in "OUS":
        from invmeas.io.dates import parse_stamps  # pandas is slow to import

        array = parse_stamps(stamps if np.ndim(stamps) == 1 else array, "times")
    return array


def as_times(stamps: Any) -> tuple[Array, bool]:
    """Stamps as float64, and whether they were dates, which become days since 1970-01-01.

    Durations become seconds. Monthly and yearly dates move by a day or two onto months of equal
    length, so that they are evenly spaced.
    """
    array = as_stamps(stamps)
    if array.dtype.kind == "M":
        return _days(array), True
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s"), False
    return array.astype(np.float64, copy=False), False


def _days(dates: Array) -> Array:
    """Days since 1970-01-01, on months of equal length if all are the same day of a month."""

    def since_epoch(stamps: Array) -> Array:
        return (stamps.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")

    days = since_epoch(dates)
    known = np.isfinite(days)
    if known.sum() < 2 or np.abs(np.diff(days[known])).min() < _SHORTEST_MONTH:
        return days
    # Counted from mid-month, since a change of time zone can carry the first into the month before.
    first = dates[known][0]
    months = (dates - (first - first.astype("M8[M]")) + np.timedelta64(14, "D")).astype("M8[M]")
    if np.ptp((days - since_epoch(months))[known]) > 3.1:  # the last of the month varies by three
        return days
    regular = np.where(known, months.astype(np.int64) * MONTH, np.nan)
    return regular + np.nanmean(days - regular)


def dates_after(last_dates: Array, leads: Array) -> Array:
    """The dates that lie `leads` days after a record's `last_dates`.

    A lead of whole months follows the calendar, and so undoes what `as_times` does to months: it
    keeps the record's day of the month, or its month ends.
    """
    dates, day = last_dates.astype("M8[us]"), np.timedelta64(1, "D")
    # A step that was measured in days since 1970 is only good to a microsecond or so.
    tick = 1 if 0 < leads.max() < len(leads) / _SECONDS_A_DAY else 1000
    ticks = np.round(leads * _SECONDS_A_DAY * 1e6 / tick).astype(np.int64)
    elapsed = dates[-1] + ticks * np.timedelta64(tick, "us")

    monthly = len(dates) == 1 or (np.diff(dates) / day).min() >= _SHORTEST_MONTH
    days = (dates if monthly else dates[-1:]).astype("M8[D]")
    months, whole = days.astype("M8[M]"), np.round(leads / MONTH).astype(np.int64)
    month_ends = monthly and ((days + day).astype("M8[M]") > months).all()
    day_of_month = 30 * day if month_ends else (days - months).max()  # February may cut it short
    target = months[-1] + whole
    by_calendar = np.minimum(target + day_of_month, target + 1 - day) + (dates[-1] - days[-1])
    return np.where((whole > 0) & (np.abs(leads / MONTH - whole) < 1e-6), by_calendar, elapsed)


def timed_record(values: Array, stamps: Any, notes: list[str]) -> Series:
    """The record with strictly increasing times, where it is plain what the stamps mean."""
    stamps = as_stamps(stamps)
    times, dated = as_times(stamps)
    record = _in_order(values, times, dated, notes)
    if not dated:
        return record
    last = record.times[-2:]  # type: ignore[index]
    return replace(record, last_dates=np.unique(stamps[np.isin(times, last)]))


def _in_order(values: Array, times: Array, dated: bool, notes: list[str]) -> Series:
    if len(times) != len(values):
        raise InputError(f"A record has {len(values):,} samples but {len(times):,} times.")
    stamped = np.isfinite(times)
    if not stamped.all():
        notes.append(f"Dropped {counted(int((~stamped).sum()), 'row')} without a time.")
        values, times = values[stamped], times[stamped]
    _check_precision(times)
    if (times[1:] > times[:-1]).all():
        return Series(values, times)
    return _sorted(values, times, dated, notes)


def _check_precision(times: Array) -> None:
    """Times far from zero are rounded so coarsely that very short steps would seem uneven."""
    span = np.ptp(times) if len(times) else 0
    if span and np.spacing(np.abs(times).max()) > JITTER * span / len(times):
        raise InputError(
            "The time steps are too short to be kept beside such large times or dates. Give the "
            "times as numbers, counted from the start of the record."
        )


def _sorted(values: Array, times: Array, dated: bool, notes: list[str]) -> Series:
    """Sort the rows and drop exact repeats, but refuse what looks like ages or several runs."""

    def spelled(time: float) -> str:
        return str(np.datetime64(round(time * _SECONDS_A_DAY), "s")) if dated else f"{time:.12g}"

    steps = np.diff(times)
    if not dated and (steps <= 0).all() and steps.any():
        raise InputError(
            f"The times run backwards, from {spelled(times[0])} to {spelled(times[-1])}. If they "
            "are ages, negate them (time=-NAME for a file); if the newest row comes first, "
            "reverse the rows."
        )
    order = np.argsort(times, kind="stable")
    values, ordered = values[order], times[order]
    repeats = np.flatnonzero(np.diff(ordered) == 0)
    first, second = values[repeats], values[repeats + 1]
    clashes = repeats[((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)]
    if len(clashes):
        raise InputError(
            f"The time {spelled(ordered[clashes[0]])} is repeated with different values "
            f"({counted(len(clashes), 'such row')}). Give separate runs as a list of records "
            "(group= for a file), name a finer clock (time=), or average them (resample=)."
            + (" Local times that cross daylight saving need their offset: +02:00." * dated)
        )
    # Runs laid end to end go back rarely, yet sorting would shuffle most of their rows together.
    restarts = np.flatnonzero(steps < 0)
    shuffled = np.count_nonzero(np.abs(np.diff(order)) > 2) - 2 * len(repeats)
    if len(restarts) < len(times) / 10 and shuffled > len(times) / 4:
        raise InputError(
            f"The times start again at row {restarts[0] + 2:,}, from {spelled(times[restarts[0]])} "
            f"back to {spelled(times[restarts[0] + 1])}. Give separate runs as a list of records "
            "(group= for a file)."
        )
    if len(restarts):
        backwards = (steps <= 0).all()
        notes.append(REVERSED if backwards else "Sorted the rows by time.")
    if len(repeats):
        notes.append(f"Dropped {counted(len(repeats), 'repeated row')}.")
    return Series(np.delete(values, repeats, axis=0), np.delete(ordered, repeats))
