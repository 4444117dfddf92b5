"""Dates and times of day in their usual spellings."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from invmeas.data.series import Array
from invmeas.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d\d)\b"
TIME_OF_DAY = re.compile(r"\d+:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
DATE = re.compile(
    r"\d{4}[-/]\d\d?|\d\d?/\d{4}"  # a month
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?([ t].*)?|\d{8}t\d+z?"  # the year first
    rf"|{_DAY_AND_MONTH}.*"
    rf"|([a-z]+,? )?(\d\d?(st|nd|rd|th|\.)?[- /]?)?{_MONTH}[- /]? ?\d.*",  # the month in words
    re.IGNORECASE,
)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def parse_stamps(stamps: Any, name: str, dayfirst: bool | None = None) -> Array:
    """Text or date objects as datetime64 (in UTC if they have a zone), or as timedelta64."""
    column = pd.Series(stamps).infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iufm":
        return column.to_numpy()
    if column.dtype.kind != "M":
        text = column.astype("string").str.strip()
        first = next(iter(text.dropna()), "")
        if not (DATE.fullmatch(first) or TIME_OF_DAY.fullmatch(first)):
            raise InputError(f"{name} holds {first!r}, which is neither a number nor a date.")
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
        try:
            if TIME_OF_DAY.fullmatch(first):
                return _elapsed(text)
            column = _dates(text, first, dayfirst)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{name}: {str(error).splitlines()[0]}") from None
    return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()


def _dates(text: pd.Series, first: str, dayfirst: bool | None) -> pd.Series:
    numeric = re.match(_DAY_AND_MONTH, first)
    dayfirst = bool(numeric) and (_day_comes_first(text) if dayfirst is None else dayfirst)
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each format that it infers
        try:
            dates = pd.to_datetime(text, dayfirst=dayfirst, utc=True)
        except ValueError:  # the spelling varies, as when midnight is left out
            dates = pd.to_datetime(text, dayfirst=dayfirst, utc=True, format="mixed")
    if not re.search(r"\d{4}", first):  # a year of two digits is never in the future
        dates = dates.mask(dates > pd.Timestamp.now("UTC"), dates - pd.DateOffset(years=100))
    return dates


def _day_comes_first(text: pd.Series) -> bool:
    fields = text.str.extract(_DAY_AND_MONTH).dropna()
    first, second = (fields[index].astype(int).max() > 12 for index in (0, 2))
    if first != second or (not first and fields[1].iloc[0] == "."):
        return not second
    raise ValueError(
        f"{text.dropna().iloc[0]!r} may start with the day or with the month; set dayfirst=true "
        "or dayfirst=false."
    )


def _elapsed(text: pd.Series) -> Array:
    """Times of day as durations since midnight."""
    if text.str.contains("m", case=False).any():
        text = pd.to_datetime(text, format="mixed").dt.strftime("%H:%M:%S.%f")
    return pd.to_timedelta(text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)).to_numpy()


def past_midnight(times_of_day: Array) -> Array:
    """Add a day wherever a clock without a date falls back by more than twelve hours."""
    steps = np.diff(times_of_day, prepend=times_of_day[:1])
    return times_of_day + np.cumsum(steps < -np.timedelta64(12, "h")) * np.timedelta64(1, "D")


def compact_dates(column: pd.Series) -> Array | None:
    """Whole numbers such as 19830101 or 2020010112 as dates; None if any is not one."""
    known = column.dropna()
    if known.empty or known.dtype.kind not in "iuf":
        return None
    if not 1e5 <= known.min() <= known.max() < 1e14 or (known % 1).any():
        return None
    low, high = str(int(known.min())), str(int(known.max()))
    if len(low) != len(high) or len(low) not in _COMPACT or low < "16" or high >= "22":
        return None
    text = column.astype("Int64").astype("string")
    dates = pd.to_datetime(text, format=_COMPACT[len(low)], errors="coerce")
    return dates.to_numpy() if dates.count() == len(known) else None
