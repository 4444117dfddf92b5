"""Find the time of each row of a table, in one column or spread over several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pandas as pd

from invmeas.data.cells import NUMBER
from invmeas.data.columns import (
    FEW_ROWS,
    bare_name,
    find_column,
    is_counter,
    is_index,
    is_numeric,
    require_numbers,
)
from invmeas.data.dates import DATE, TIME_OF_DAY, compact_dates, parse_stamps, past_midnight
from invmeas.data.series import Array
from invmeas.errors import InputError

_TIME = (
    r"(time ?stamps?|times?|date ?time|date|(mess )?datum|zeit|elapsed( time)?|epoch)"
    r"( ?(s|sec|seconds|ms|us|ns|min|h|d|days|utc))?|t (s|ms|us)"
)
_PERHAPS_TIME = (
    r"t|.*(time|date).*|s|ms|(milli|micro)?sec(ond)?s?|min(ute)?s?|(hour|day|week|month|year)s?|yr"
)
_LIKE_A_STAMP = re.compile(r".*\d:\d\d:\d\d.*|\d{4}[- ]?[QW]\d\d?")
_AGE = r"(.* )?(age|[km]?(a|yrs?|years?) ?bp)( .*)?"
_PARTS = {
    "year": r"years?|yr|yy(yy)?|jahr",
    "month": r"months?|mon?|mm|monat",
    "day": r"days?|dy|dd|da|tag",
    "hour": r"hours?|hr|hh|stunde",
    "minute": r"minutes?|min|mn",
    "second": r"seconds?|sec|ss",
    "doy": r"doy|day of year|yday",
}
_WITHIN_DAY = ("hour", "minute", "second")
_SERIAL_DAYS = (2e4, 8e4)  # 1954 to 2119, as a spreadsheet counts days


@dataclass(frozen=True, eq=False)
class Clock:
    """The `times` of the rows, as numbers or datetime64, and the `columns` that they come from."""

    times: Array
    columns: tuple[str, ...]
    forward: bool = True  # known to count forwards, so that falling times mean newest first
    counts_rows: bool = False  # a mere index, which does not say that the rows are in order

    def orders(self, signals: int) -> bool:
        """Whether it times that many signals. Numbered rows of several may be unordered draws."""
        return signals == 1 or not self.counts_rows


def evident_clock(frame: pd.DataFrame, dayfirst: bool | None) -> Clock | None:
    """The clock that the columns' names and contents point to, if any."""
    return _calendar_clock(frame, dayfirst) or _running_clock(frame)


def named_clock(frame: pd.DataFrame, time: Sequence[str | int], dayfirst: bool | None) -> Clock:
    """The clock in one column, in a date and a time of day, or in year, month, day and so on."""
    if len(time) == 1 and isinstance(time[0], str) and time[0].startswith("-"):
        ages = require_numbers(frame[find_column(frame, time[0][1:])])
        return Clock(-ages.to_numpy(float, na_value=np.nan), (ages.name,))
    first, *others = names = [find_column(frame, name) for name in time]
    if not others:
        return _from_column(frame[first], dayfirst)
    if is_numeric(frame[first]) and compact_dates(frame[first]) is None:
        return _from_parts(frame, dict(zip(_PARTS, names, strict=False)))
    return _with_time_of_day(_from_column(frame[first], dayfirst), frame[others])


def _by_name(frame: pd.DataFrame, pattern: str) -> list[str]:
    """The columns whose name matches."""
    return [name for name in frame.columns if re.fullmatch(pattern, bare_name(name))]


def _by_first_entry(frame: pd.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    """The text columns whose first entry matches."""
    text = (name for name in frame.columns if frame[name].dtype.kind == "O")
    return [name for name in text if pattern.fullmatch(_first_entry(frame[name]))]


def _first_entry(column: pd.Series) -> str:
    return str(next(iter(column.dropna()), ""))


def _calendar_clock(frame: pd.DataFrame, dayfirst: bool | None) -> Clock | None:
    """From a column of dates, or from columns of their parts; either may have a time of day."""
    parts = {part: names[0] for part, name in _PARTS.items() if (names := _by_name(frame, name))}
    hours = _by_first_entry(frame, TIME_OF_DAY)[:1]
    hours = hours or [parts[part] for part in takewhile(parts.get, _WITHIN_DAY)]
    dates = [name for name in frame if frame[name].dtype.kind == "M"] + _by_first_entry(frame, DATE)
    dates += [name for name in _by_name(frame, _TIME) if compact_dates(frame[name]) is not None]
    # A constant date says when the run was made, and another column tells its time.
    dates = [name for name in dates if hours or (frame[name] != frame[name].iloc[0]).any()]
    if dates:
        clock = _from_column(frame[dates[0]], dayfirst)
    elif "year" in parts and ("month" in parts or "doy" in parts):
        clock = _from_parts(frame, parts)
    else:
        return None
    hours = [name for name in hours if name not in clock.columns]
    whole_days = not (clock.times > clock.times.astype("M8[D]")).any()
    return _with_time_of_day(clock, frame[hours]) if hours and whole_days else clock


def _running_clock(frame: pd.DataFrame) -> Clock | None:
    """From one column that is named like a time, or else behaves like one."""
    durations = [name for name in frame if frame[name].dtype.kind == "m"]
    certain = durations + _by_first_entry(frame, TIME_OF_DAY)
    certain += [name for name in frame if _is_time(name) and is_numeric(frame[name])]
    # "T" may be a temperature and "rise time" a signal, so such names are times only on a counter.
    likely = [n for n in _by_name(frame, f"{_PERHAPS_TIME}|{_AGE}") if is_counter(frame[n])]
    # Times in an unknown spelling are refused, or else the rows would pass for untimed.
    unknown = [name for name in _by_first_entry(frame, re.compile(r".*\d.*")) if _is_time(name)]
    unknown += _by_first_entry(frame, _LIKE_A_STAMP)
    if names := certain + likely or [name for name in unknown if frame[name].nunique() > 1]:
        return _from_column(frame[names[0]], None)
    eligible = frame.columns if len(frame) >= FEW_ROWS else frame.columns[:1]
    counters = [frame[name] for name in eligible if is_counter(frame[name])]
    if not counters:
        return None
    column = min(counters, key=is_index)
    clock = _from_column(column, None)
    return replace(clock, counts_rows=clock.times.dtype.kind == "f" and is_index(column))


def _is_time(name: str) -> bool:
    return name == "t" or bool(re.fullmatch(_TIME, bare_name(name)))


def _from_column(column: pd.Series, dayfirst: bool | None) -> Clock:
    name = str(column.name)
    if not is_numeric(column):
        first = _first_entry(column)
        if NUMBER.fullmatch(first) and not DATE.fullmatch(first):
            require_numbers(column)  # which names the cell that is no number
        times = parse_stamps(column, f"column {name!r}", dayfirst)
        return Clock(past_midnight(times) if times.dtype.kind == "m" else times, (name,))
    numbers = column.to_numpy(float, na_value=np.nan)
    # The age of a growing thing rises with time, and an age before the present falls.
    before_present = re.search("bp|ka|ma", name.lower()) or column.is_monotonic_decreasing
    if re.fullmatch(_AGE, bare_name(name)) and before_present:
        return Clock(-numbers, (name,))
    if (dates := compact_dates(column)) is not None:
        return Clock(dates, (name,))
    if bare_name(name) in ("date", "datum") and column.dropna().between(*_SERIAL_DAYS).all():
        serial = pd.to_datetime(numbers, unit="D", origin="1899-12-30")
        return Clock(serial.round("s").to_numpy(), (name,))
    forward = bool(re.fullmatch(f"{_TIME}|{_PERHAPS_TIME}", bare_name(name)))
    return Clock(numbers, (name,), forward)


def _with_time_of_day(clock: Clock, columns: pd.DataFrame) -> Clock:
    """Add to the dates a time of day: as text, as in 1430, or as hours, minutes and seconds."""
    first = columns.iloc[:, 0]
    if is_numeric(first):
        fields = [require_numbers(columns[name]) for name in columns]
        fields = list(divmod(first, 100)) if first.max() > 24 else fields
        seconds = sum(field * unit for field, unit in zip(fields, (3600, 60, 1), strict=False))
        within = pd.to_timedelta(seconds, unit="s").to_numpy()
    else:
        within = parse_stamps(first, f"column {first.name!r}")
    if clock.times.dtype.kind != "M" or within.dtype.kind != "m":
        raise InputError(f"{clock.columns[0]!r} and {first.name!r} are not a date and its hour.")
    return Clock(clock.times + within, (*clock.columns, *columns))


def _from_parts(frame: pd.DataFrame, parts: dict[str, str]) -> Clock:
    """`parts` gives the column for "year", for "month" and so on."""
    fields = pd.DataFrame({part: frame[name] for part, name in parts.items()})
    if "month" in fields and not is_numeric(fields["month"]):
        words = fields["month"].astype("string").str[:3]
        fields["month"] = pd.to_datetime(words, format="%b", errors="coerce").dt.month
    fields = fields.apply(pd.to_numeric, errors="coerce").astype(float)
    day_of_year = fields.pop("doy") if "doy" in fields else None
    dated = fields.notna().all(axis=1)
    if not fields["year"].max() >= 100:
        raise InputError(f"column {parts['year']!r} does not hold years with their century.")
    whole = fields[dated].assign(**{part: 1 for part in ("month", "day") if part not in fields})
    dates = pd.to_datetime(whole, errors="coerce").reindex(frame.index)
    if day_of_year is not None and "day" not in fields:
        dates += pd.to_timedelta(day_of_year - dates.dt.day_of_year, unit="D")
    return Clock(dates.to_numpy(), tuple(parts.values()))
