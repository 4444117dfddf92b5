"""Find the time of each row of a table, in one column or spread over several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from invmeas.data.columns import find, is_index, is_monotone, is_numeric, plain
from invmeas.data.dates import DATE, TIME_OF_DAY, compact_dates, parse_stamps, past_midnight
from invmeas.data.series import Array
from invmeas.errors import InputError

_UNITS = r"( ?(s|sec|seconds|ms|us|ns|min|h|d|days|utc))?"
_TIME = rf"(time ?stamps?|times?|date ?time|date|(mess )?datum|zeit|temps|elapsed( time)?|epoch){_UNITS}|t (m?s|us)"
_PERHAPS_TIME = r"t|.*(time|date).*|s|ms|(milli|micro)?sec(ond)?s?|min(ute)?s?|hours?|days?|weeks?|months?|years?|yr|mjd|jd"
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


@dataclass(frozen=True, eq=False)
class Clock:
    """The `times` of the rows, as numbers or datetime64, and the `columns` that they come from."""

    times: Array
    columns: tuple[str, ...]
    forward: bool = True  # known to count forwards, so that falling times mean newest first
    counts_rows: bool = False  # a mere index, which does not say that the rows are in order


def find_clock(
    frame: pd.DataFrame, time: str | int | Sequence[str | int] | None, dayfirst: bool | None
) -> Clock | None:
    """The clock in the columns named by `time`, or else the most evident one."""
    if time is None:
        return _evident_clock(frame, dayfirst)
    if isinstance(time, str) and time.startswith("-"):
        name = find(frame, time[1:])
        return Clock(-frame[name].to_numpy(float), (name,))
    names = [find(frame, name) for name in ([time] if isinstance(time, str | int) else time)]
    if len(names) == 1:
        return _from_column(frame[names[0]], dayfirst)
    if is_numeric(frame[names[0]]) and compact_dates(frame[names[0]]) is None:
        return _from_parts(frame, dict(zip(_PARTS, names, strict=False)))
    return _with_time_of_day(_from_column(frame[names[0]], dayfirst), frame[names[1]])


def _evident_clock(frame: pd.DataFrame, dayfirst: bool | None) -> Clock | None:
    def called(pattern: str) -> list[str]:
        return [name for name in frame.columns if re.fullmatch(pattern, plain(name))]

    def spelled(pattern: re.Pattern[str]) -> list[str]:
        text = (name for name in frame.columns if frame[name].dtype.kind == "O")
        return [n for n in text if pattern.fullmatch(str(next(iter(frame[n].dropna()), "")))]

    parts = {part: names[0] for part, pattern in _PARTS.items() if (names := called(pattern))}
    dates = [name for name in frame.columns if frame[name].dtype.kind in "Mm"] + spelled(DATE)
    timed = [name for name in called(_TIME) if is_numeric(frame[name])]
    dates += [name for name in timed if compact_dates(frame[name]) is not None]
    hours = spelled(TIME_OF_DAY)
    # A constant date says when the run was made, and another column tells its time.
    dates = [name for name in dates if hours or frame[name].nunique() > 1]
    if dates:
        clock = _from_column(frame[dates[0]], dayfirst)
        within = hours or [parts[part] for part in ["hour"] if part in parts]
        whole_days = (
            clock.times.dtype.kind == "M" and not (clock.times > clock.times.astype("M8[D]")).any()
        )
        return _with_time_of_day(clock, frame[within[0]]) if within and whole_days else clock
    if "year" in parts and ("month" in parts or "doy" in parts):
        clock = _from_parts(frame, parts)
        return _with_time_of_day(clock, frame[hours[0]]) if hours and "hour" not in parts else clock

    # "T" may be a temperature and "rise time" a signal, so such names count only if they tick.
    perhaps = [n for n in called(f"{_PERHAPS_TIME}|{_AGE}") if n == "t" or _ticks(frame[n])]
    counting = [name for name in frame.columns if is_monotone(frame[name])]
    if len(frame) < 20:  # a few samples of a signal can rise by chance
        counting = [name for name in counting if name in frame.columns[:1]]
    counting.sort(key=lambda name: is_index(frame[name]))
    names = hours + timed + perhaps + counting
    if not names:
        return None
    clock = _from_column(frame[names[0]], dayfirst)
    mere_index = not (hours or timed or perhaps) and is_index(frame[names[0]])
    if mere_index and clock.times.dtype.kind != "M":
        return Clock(clock.times, clock.columns, forward=False, counts_rows=True)
    return clock


def _ticks(column: pd.Series) -> bool:
    """Whether nearly all its steps go one way, and they span more than a signal's slow swings."""
    if not is_numeric(column):
        return False
    signs = np.sign(np.diff(column.dropna().to_numpy(float)))
    signs = signs[signs != 0]
    return len(signs) > 0 and abs(signs.mean()) > 0.8


def _from_column(column: pd.Series, dayfirst: bool | None) -> Clock:
    name = str(column.name)
    if not is_numeric(column):
        times = parse_stamps(column, f"column {name!r}", dayfirst)
        return Clock(past_midnight(times) if times.dtype.kind == "m" else times, (name,))
    if re.fullmatch(_AGE, plain(name)) and (
        re.search("bp|ka|ma", name.lower()) or column.is_monotonic_decreasing
    ):
        return Clock(-column.to_numpy(float, na_value=np.nan), (name,))
    dates = compact_dates(column)
    forward = bool(re.fullmatch(f"{_TIME}|{_PERHAPS_TIME}", plain(name)))
    return Clock(
        column.to_numpy(float, na_value=np.nan) if dates is None else dates, (name,), forward
    )


def _with_time_of_day(clock: Clock, column: pd.Series) -> Clock:
    if is_numeric(column):
        within = pd.to_timedelta(column, unit="h").to_numpy()
    else:
        within = parse_stamps(column, f"column {column.name!r}")
    return Clock(clock.times + within, (*clock.columns, column.name))


def _from_parts(frame: pd.DataFrame, parts: dict[str, str]) -> Clock:
    fields = pd.DataFrame({part: frame[name] for part, name in parts.items()})
    if "month" in fields and not is_numeric(fields["month"]):
        fields["month"] = pd.to_datetime(fields["month"].str[:3], format="%b").dt.month
    fields = fields.apply(pd.to_numeric)
    day_of_year = fields.pop("doy") if "doy" in fields else None
    dated = fields.notna().all(axis=1)
    if fields["year"].max() < 100:
        raise InputError(f"column {parts['year']!r} gives no century; write the years in full.")
    whole = fields[dated].assign(**{part: 1 for part in ("month", "day") if part not in fields})
    dates = pd.to_datetime(whole, errors="coerce").reindex(frame.index)
    if day_of_year is not None and "day" not in fields:
        dates += pd.to_timedelta(day_of_year - dates.dt.dayofyear, unit="D")
    return Clock(dates.to_numpy(), tuple(parts.values()))
