"""Dates and times of day in their usual spellings."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.recording import Array

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d\d)\b"
TIME_OF_DAY = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?", re.IGNORECASE)
DATE = re.compile(
    r"\d{4}[-/]\d\d?|\d\d?/\d{4}"  # a month
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?([ t].*)?|\d{8}t\d+z?"  # the year first
    rf"|{_DAY_AND_MONTH}.*"
    rf"|([a-z]+,? )?(\d\d?(st|nd|rd|th|\.)?[- /]?)?{_MONTH}[- /]? ?\d.*",  # the month in words
    re.IGNORECASE,
)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ADVICE = "Write dates as 2024-03-31, 2024-03-31 14:00 or 2024-03-31 14:00+02:00."
_IF_A_GAP = "A word that marks a missing time goes in missing=."


def parse_stamps(stamps: Any, name: str, dayfirst: bool | None = None) -> Array:
    """Text or date objects as datetime64 (in UTC if they have a zone), or as timedelta64."""
    column = pd.Series(stamps).infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind not in "iufmM":
        try:
            column = _parse_text(column.astype("string").str.strip(), dayfirst)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{name}: {str(error).splitlines()[0]}") from None
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
    return column.to_numpy()


def _parse_text(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Dates or durations, as the first entry suggests."""
    first = next(iter(text.dropna()), "")
    if text.str.contains(",", regex=False).any():
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if TIME_OF_DAY.fullmatch(first):
        codes, distinct = text.factorize(use_na_sentinel=False)  # each recurs daily
        return _durations(pd.Series(distinct)).take(codes)
    if DATE.fullmatch(first):
        return _dates(text, first, dayfirst)
    raise ValueError(
        f"{first!r} is neither a number nor a date. {_ADVICE} For a file, time= names another "
        f"column, and time=[] none. {_IF_A_GAP}"
    )


def _dates(text: pd.Series, first: str, dayfirst: bool | None) -> pd.Series:
    if re.search("GMT|UTC", first):  # pandas would take GMT+2 for two hours behind, as POSIX does
        text = text.str.replace(r"(?:GMT|UTC)([-+])", r"\1", regex=True)
    if re.fullmatch(r"[A-Za-z]{3}-\d\d", first):  # a spreadsheet's Jan-05 is a month of 2005
        text = "1-" + text
    dayfirst = bool(re.match(_DAY_AND_MONTH, first)) and _day_comes_first(text, dayfirst)
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each format that it infers
        try:
            dates = pd.to_datetime(text, dayfirst=dayfirst, utc=True)
        except ValueError:  # the spelling varies, as when midnight is left out
            try:
                dates = pd.to_datetime(text, dayfirst=dayfirst, utc=True, format="mixed")
            except ValueError as error:
                cause = str(error).splitlines()[0].rstrip(".")
                raise ValueError(f"{cause}. {_ADVICE} {_IF_A_GAP}") from None
    if not re.search(r"\d{4}", first):  # a year of two digits is never in the future
        dates = dates.mask(dates > pd.Timestamp.now("UTC"), dates - pd.DateOffset(years=100))
    return dates


def _day_comes_first(text: pd.Series, stated: bool | None) -> bool:
    """The order of dates such as 01/02/2024, from the field that passes 12 or as `stated`."""
    days = text.dropna().str[: len("dd/mm/yyyy")].drop_duplicates()
    fields = days.str.extract(_DAY_AND_MONTH).dropna()
    first, second, last = (fields[index].astype(int) for index in (0, 2, 3))
    first_is_day, second_is_day = first.max() > 12, second.max() > 12
    if stated is not None:
        if second_is_day if stated else first_is_day:
            raise ValueError(f"dayfirst={stated} would give these dates a month beyond 12.")
        return stated
    if last.max() <= 31 and last.diff().ne(0).sum() > max(1, 2 * first.diff().ne(0).sum()):
        raise ValueError(f"{days.iloc[0]!r} seems to start with the year. {_ADVICE}")
    if first_is_day != second_is_day:
        return bool(first_is_day)
    if not first_is_day and fields[1].iloc[0] == ".":  # nobody writes the month first with points
        return True
    raise ValueError(
        f"{text.dropna().iloc[0]!r} may start with the day or with the month; set dayfirst=true "
        "or dayfirst=false."
    )


def _durations(text: pd.Series) -> pd.Series:
    """Times of day as durations since midnight. 12:30 counts hours, but 12:30.5 minutes."""
    if text.str.contains("m", case=False).any():
        text = pd.to_datetime(text, format="mixed").dt.strftime("%H:%M:%S.%f")
    if text.str.fullmatch(r"\d+:\d\d\.\d+").any():
        text = "0:" + text
    return pd.to_timedelta(text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True))


def past_midnight(times_of_day: Array) -> Array:
    """Count on wherever a clock without a date jumps against its direction by over twelve hours."""
    if (times_of_day >= np.timedelta64(1, "D")).any():  # durations, which count on by themselves
        return times_of_day
    hours = np.diff(times_of_day, prepend=times_of_day[:1]) / np.timedelta64(1, "h")
    direction = -1 if (hours < 0).sum() > (hours > 0).sum() else 1
    return times_of_day + direction * np.cumsum(direction * hours < -12) * np.timedelta64(1, "D")


def compact_dates(column: pd.Series) -> Array | None:
    """Whole numbers such as 19830101 or 2020010112 as dates; None if any is not one."""
    known = column.dropna()
    if known.empty or known.dtype.kind not in "iuf":
        return None
    if not 1e5 <= known.min() <= known.max() < 1e14 or (known % 1).any():
        return None
    low, high = str(int(known.min())), str(int(known.max()))
    if len(low) != len(high) or len(low) not in _COMPACT or low < "1600" or high >= "2200":
        return None
    text = column.astype("Int64").astype("string")
    dates = pd.to_datetime(text, format=_COMPACT[len(low)], errors="coerce")
    return dates.to_numpy() if dates.count() == len(known) else None
