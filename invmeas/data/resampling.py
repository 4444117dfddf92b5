"""Averages over bins of time."""

import numpy as np
import pandas as pd

from invmeas.data.series import Series
from invmeas.errors import InputError


def resampled(record: Series, width: str | float) -> Series:
    """Means over bins, each stamped with its start. An empty bin is a gap."""
    times = np.arange(len(record), dtype=float) if record.times is None else record.times
    if not len(record):
        return record
    frame = pd.DataFrame(record.values, index=times)
    try:
        if times.dtype.kind in "Mm":
            rule = pd.tseries.frequencies.to_offset(
                width if isinstance(width, str) else pd.Timedelta(days=width)
            )
            start = frame.index.min()
            bins = (frame.index.max() - start) / ((start + 2 * rule) - (start + rule))
        else:
            bins = np.ptp(times) / float(width)
    except (ValueError, TypeError):
        bins = -1
    if not 0 <= bins <= 10 * len(record):
        raise InputError(
            f"resample={width!r} must be a bin no shorter than the time step: '7D', '1h' or 'MS' "
            "for dates, and a number otherwise."
        )
    if times.dtype.kind in "Mm":
        means = frame.resample(rule).mean()
        return Series(means.to_numpy(), means.index.to_numpy())
    # The allowance keeps a sample that lies on an edge from rounding into the bin before.
    which = np.floor((times - times.min()) / float(width) + 1e-6).astype(int)
    means = frame.groupby(which).mean().reindex(range(which.max() + 1))
    return Series(means.to_numpy(), times.min() + float(width) * means.index.to_numpy())
