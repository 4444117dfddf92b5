import numpy as np
import pandas as pd
import pytest

from invmeas.data import as_records
from invmeas.data.clock import dates_after
from invmeas.data.series import sampling

CALENDARS = {
    rule: pd.date_range("1998-01-01 06:00", periods=40, freq=rule)
    for rule in ("MS", "ME", "QS", "QE", "YS", "YE", "7D", "D", "10min", "20ms")
} | {
    f"day {day}": pd.DatetimeIndex(
        [pd.Timestamp(1998, 1, day) + pd.DateOffset(months=k) for k in range(40)]
    )
    for day in (15, 28, 30)
}


@pytest.mark.parametrize("known", [26, 28, 31])  # ending in February, April and July
@pytest.mark.parametrize("calendar", CALENDARS)
def test_later_dates_continue_the_calendar_of_the_record(calendar, known):
    dates = CALENDARS[calendar]
    [record] = as_records(np.arange(known), dates[:known]).series
    leads = sampling([record.times])[0] * np.arange(1, 41 - known)
    error = dates_after(record.last_dates, leads) - dates[known:].to_numpy()
    assert np.abs(error).max() <= np.timedelta64(1 if calendar == "20ms" else 0, "us")
