"""Dates in their usual spellings."""

from typing import Any

import pandas as pd

from invmeas.data.series import Array


def parse_stamps(stamps: Any, name: str) -> Array:
    return pd.to_datetime(pd.Series(stamps), utc=True).dt.tz_localize(None).to_numpy()
