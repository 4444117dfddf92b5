"""Averages over bins of time."""

import numpy as np
import pandas as pd

from invmeas.errors import InputError


def resampled(frame: pd.DataFrame, width: str | float) -> pd.DataFrame:
    """Means over bins, each stamped with its start. An empty bin is a gap."""
    if not len(frame):
        return frame
    dated = frame.index.dtype.kind in "Mm"
    try:
        means = _by_calendar(frame, width) if dated else _by_number(frame, float(width))
    except (ValueError, ZeroDivisionError):
        example = "such as '7D', '1h' or 'MS'" if dated else "in the times' unit"
        raise InputError(
            f"resample={width!r} must be a width above the time step, {example}."
        ) from None
    return means.rename_axis("time")


def _by_calendar(frame: pd.DataFrame, width: str | float) -> pd.DataFrame:
    rule = pd.tseries.frequencies.to_offset(width if isinstance(width, str) else f"{width:g}D")
    edge = frame.index.min() + rule
    bin_length = (edge + rule) - edge  # a rule such as "MS" has no length of its own
    _check_bins((frame.index.max() - frame.index.min()) / bin_length, len(frame))
    return frame.resample(rule).mean()


def _by_number(frame: pd.DataFrame, width: float) -> pd.DataFrame:
    start = frame.index.min()
    _check_bins(float(frame.index.max() - start) / width, len(frame))
    # The allowance keeps a sample that lies on an edge from rounding into the bin before.
    bins = np.floor((frame.index - start) / width + 1e-6).astype(int)
    means = frame.groupby(bins).mean().reindex(range(bins.max() + 1))
    return means.set_axis(start + width * means.index)


def _check_bins(bins: float, rows: int) -> None:
    if not 0 <= bins <= 10 * rows:
        raise ValueError("nearly all bins would be empty")
