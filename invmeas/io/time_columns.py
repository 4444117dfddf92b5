"""Find the time of each row of a table, in one column or spread over several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.cells import NUMBER
from invmeas.io.columns import (
    EVEN,
    FEW_ROWS,
    IDENTIFIER,
    TRACK,
    bare_name,
    find_column,
    is_counter,
    is_index,
    is_numeric,
    mostly_equal,
    require_numbers,
)
from invmeas.io.dates import DATE, TIME_OF_DAY, compact_dates, parse_stamps, past_midnight
from invmeas.io.recording import JITTER, Array

_TIME = (
    r"(time ?stamps?|times?|date ?time|date|(mess )?datum|zeit|elapsed( time)?|epoch|position t)"
    r"( ?(s|sec|seconds|ms|us|ns|min|h|d|days|utc))?|t (s|ms|us)"
)
_PERHAPS_TIME = (
    r"ts?|unix.*|utc|m?jd|.*(time|date).*|s|ms|(milli|micro)?sec(ond)?s?"
    r"|min(ute)?s?|(hour|day|week|month|year)s?|yr"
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
        return signals == 1 or not self.counts_rows or bare_name(self.columns[0]) == "frame"


def evident_clock(
    frame: pd.DataFrame, dayfirst: bool | None = None, records: Sequence[pd.Series] = ()
) -> Clock | None:
    """The clock that the columns' names and contents point to, if any, within the `records`."""
    return _calendar_clock(frame, dayfirst) or _named_time(frame, records) or _counter(frame)


def perhaps_time(frame: pd.DataFrame) -> str | None:
    """A column that only rises or falls, by uneven steps. It may be a time, or a meter's total."""
    return next((str(column.name) for column in _counters(frame) if not is_index(column)), None)


def is_time(name: str) -> bool:
    """Whether the name leaves no doubt."""
    return name == "t" or bool(re.fullmatch(_TIME, bare_name(name)))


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


def _by_entries(frame: pd.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    """The text columns that begin with such entries, but for a bad cell or two."""
    text = (name for name in frame.columns if frame[name].dtype.kind == "O")
    return [name for name in text if _begins_with(frame[name], pattern)]


def _begins_with(column: pd.Series, pattern: re.Pattern[str]) -> bool:
    matches = [bool(pattern.fullmatch(str(entry))) for entry in column.dropna().head(5)]
    return any(matches[:1]) or sum(matches) > len(matches) / 2


def _calendar_clock(frame: pd.DataFrame, dayfirst: bool | None) -> Clock | None:
    """From a column of dates, or from columns of their parts; either may have a time of day."""
    parts = {part: names[0] for part, name in _PARTS.items() if (names := _by_name(frame, name))}
    hours = _by_entries(frame, TIME_OF_DAY)[:1]
    hours = hours or [parts[part] for part in takewhile(parts.get, _WITHIN_DAY)]
    dates = [name for name in frame if frame[name].dtype.kind == "M"] + _by_entries(frame, DATE)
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


def _named_time(frame: pd.DataFrame, records: Sequence[pd.Series]) -> Clock | None:
    """From one column of durations, or one that is named like a time."""
    durations = [name for name in frame if frame[name].dtype.kind == "m"]
    certain = durations + _by_entries(frame, TIME_OF_DAY)
    certain += [name for name in frame if is_time(name) and is_numeric(frame[name])]
    # "T" may be a temperature and "rise time" a signal, so such names are times only on a counter.
    perhaps = _by_name(frame, f"{_PERHAPS_TIME}|{_AGE}") + _by_name(frame, "frame")
    likely = [n for n in perhaps if is_counter(frame[n]) or _times_unsorted(frame[n], records)]
    # Times in an unknown spelling are refused, or else the rows would pass for untimed.
    unknown = [name for name in _by_entries(frame, re.compile(r".*\d.*")) if is_time(name)]
    unknown += _by_entries(frame, _LIKE_A_STAMP)
    names = certain + likely or [name for name in unknown if frame[name].nunique() > 1]
    if not names:
        return None
    return replace(_from_column(frame[names[0]], None), counts_rows=bare_name(names[0]) == "frame")


def _times_unsorted(column: pd.Series, records: Sequence[pd.Series]) -> bool:
    """Whether it times tracks, or spaces each record's rows evenly, in whatever order they come."""
    if not is_numeric(column) or len(column) < FEW_ROWS:
        return False
    tracked = any(re.fullmatch(TRACK, bare_name(label.name)) for label in records)
    if tracked and re.fullmatch("t|frame", bare_name(column.name)):  # a spot is often lost
        return True
    ordered = column.sort_values()
    return mostly_equal((ordered.groupby(list(records)) if records else ordered).diff().dropna())


def _counter(frame: pd.DataFrame) -> Clock | None:
    """From a column whose contents are those of a clock, or else from one that numbers the rows."""
    clocks = [column for column in _counters(frame) if is_index(column) or _ticks(column)]
    if not clocks:
        return None
    column = min(clocks, key=is_index)
    clock = _from_column(column, None)
    return replace(clock, counts_rows=clock.times.dtype.kind == "f" and is_index(column))


def _counters(frame: pd.DataFrame) -> list[pd.Series]:
    eligible = frame.columns if len(frame) >= FEW_ROWS else frame.columns[:1]
    identifiers = _by_name(frame, IDENTIFIER)
    return [frame[name] for name in eligible if name not in identifiers and is_counter(frame[name])]


def _ticks(column: pd.Series) -> bool:
    """Whether it takes even steps, up to gaps or rounding, or holds dates."""
    values = column.dropna().to_numpy(float)
    steps = np.diff(values)
    line = np.linspace(values[0], values[-1], len(values))
    rounded = np.ptp(values - line) < 2 * JITTER * abs(steps.mean())
    return rounded or mostly_equal(steps[steps != 0], EVEN) or compact_dates(column) is not None


def _from_column(column: pd.Series, dayfirst: bool | None) -> Clock:
    name = str(column.name)
    if not is_numeric(column):
        if _begins_with(column, NUMBER) and not _begins_with(column, DATE):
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
    forward = bool(re.fullmatch(f"{_TIME}|{_PERHAPS_TIME}|frame", bare_name(name)))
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
