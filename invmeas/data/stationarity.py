"""Start-up transients and drifts, which break the assumption of a stationary measure."""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from invmeas.data.cleaning import override
from invmeas.data.rhythm import dominant_period
from invmeas.data.series import Array, Series, counted, join, sampling, thin
from invmeas.data.settling import has_memory, is_brief, is_settled

_SHORTEST = 60  # samples; a shorter record cannot show that it has settled
_LONGEST = 0.4  # of a record; a longer transient cannot be told from a drift
_BLOCKS = 10  # over which a trend is timed
_STEADY_CORRELATION = 0.9  # of the blocks with time, for a trend
_OUTSIDE, _FAR = 1.25, 2  # distances from the middle of the settled range, whose edge is at 1


def settled_from(series: Sequence[Series], notes: list[str]) -> Array | None:
    """The row of each record at which to start a stationary fit, or None if there can be none.

    A transient is cut only if what is left has settled, is not brief, and has dynamics of its own.
    """
    starts = _transients(series)
    unsettled = starts > _LONGEST * np.array([len(record) for record in series])
    if unsettled.mean() >= 0.5:
        return None
    if unsettled.any():
        notes.append("A start-up transient or a drift fills much of a record, and was kept.")
        starts[unsettled] = 0
    rest = [record[start:] for record, start in zip(series, starts, strict=True)]
    draws = any(record.times is None for record in series)
    if not is_settled(rest) or (
        starts.any() and (is_brief(rest) or not (draws or has_memory(rest)))
    ):
        return None
    if starts.any():
        cut = counted(starts.sum(), "sample")
        if len(series) > 1:
            cut += f" of {counted(int(np.count_nonzero(starts)), 'record')}"
        notes.append(
            f"Left out a start-up transient: the first {cut}. {override('transient')} "
            "For a file, skip= sets the cut instead."
        )
    return starts


def _transients(series: Sequence[Series]) -> Array:
    """The rows that each record takes to settle, in level and in amplitude."""
    timed = [i for i, r in enumerate(series) if r.times is not None and len(r) >= _SHORTEST]
    if not timed:
        return np.zeros(len(series), int)
    records = [series[i] for i in timed]
    period = dominant_period([record[len(record) // 2 :] for record in records])
    spacing, _ = sampling(record[:1000].times for record in records)
    cycle = int(np.ceil(period / spacing)) if period and spacing else 0
    starts = np.zeros(len(series), int)
    for axis in range(series[0].values.shape[1]):
        signals = [record.values[:, axis] for record in records]
        starts[timed] = np.maximum(starts[timed], _settling_lengths(signals, 0.0))
        if cycle >= 5:
            amplitudes = [_log_amplitudes(signal, cycle) for signal in signals]
            starts[timed] = np.maximum(starts[timed], cycle * _settling_lengths(amplitudes, 0.1))
    return starts


def _log_amplitudes(signal: Array, cycle: int) -> Array:
    swing = np.ptp(signal[: len(signal) // cycle * cycle].reshape(-1, cycle), axis=1)
    return np.log(np.where(swing > 0, swing, np.nan))


def _settling_lengths(curves: Sequence[Array], least_range: float) -> Array:
    """For each curve, how many entries it takes to come into the range of all second halves."""
    curves = [_detrended(curve) for curve in curves]
    settled = join([curve[len(curve) // 2 :] for curve in curves])
    if np.isfinite(settled).sum() < 3:
        return np.zeros(len(curves), int)
    low, high = np.nanmin(settled), np.nanmax(settled)
    radius = max((high - low) / 2, least_range) or np.inf
    halves = (curve[: len(curve) // 2] for curve in curves)
    return np.array([_approach_length(np.abs(half - (low + high) / 2) / radius) for half in halves])


def _approach_length(distance: Array) -> int:
    """The length of a start that is far away and comes steadily closer, or 0.

    A rare excursion starts inside the settled range, and a stay in another well keeps its
    distance, so neither is an approach.
    """
    far, outside = np.flatnonzero(distance > _FAR), np.flatnonzero(distance > _OUTSIDE)
    if not len(far):
        return 0
    last = outside[outside <= 2 * far[-1] + 2][-1]  # later ones stray outside by chance
    lead = np.nan_to_num(distance[: max(3, last + 1)])
    early, middle, late = (third.max(initial=0) for third in np.array_split(lead, 3))
    far_at_once = lead[: len(lead) // 5 + 1].max() > max(_FAR, 0.8 * early)
    if not (far_at_once and early > 1.2 * middle and middle > max(_OUTSIDE, 1.05 * late)):
        return 0
    return round(1.5 * len(lead))  # on from the edge of the range, to well inside it


def report_drift(series: Sequence[Series], channels: Sequence[str], notes: list[str]) -> None:
    """Note each channel whose mean or spread moves steadily through the longest timed record."""
    record = max(series, key=lambda record: 0 if record.times is None else len(record))
    if record.times is None:
        return
    for name, column in zip(channels, thin(record.values).T, strict=True):
        column = column[np.isfinite(column)]
        if len(column) < _SHORTEST:
            continue
        blocks = _blocks(column)
        for what, curve, least in [("mean", blocks.mean(1), 0.5), ("spread", blocks.std(1), 0.25)]:
            if abs(curve[-1] - curve[0]) > least * column.std() and _is_steady(curve):
                notes.append(
                    f"The {what} of {name} drifts from {curve[0]:.6g} to {curve[-1]:.6g}. Unless "
                    "the system itself does that, remove the trend, or fit a steady part."
                )


def _blocks(values: Array) -> Array:
    """The values as up to ten rows of equal length."""
    count = min(_BLOCKS, len(values))
    return values[len(values) % count :].reshape(count, -1)


def _is_steady(curve: Array) -> bool:
    """Whether a straight line explains the curve; a single jump, as between wells, falls short."""
    ramp, centred = np.arange(len(curve)) - (len(curve) - 1) / 2, curve - curve.mean()
    return bool(abs(ramp @ centred) > _STEADY_CORRELATION * norm(ramp) * norm(centred))


def _detrended(curve: Array) -> Array:
    """The curve less any steady trend of its second half. A drift never settles, so it stays in."""
    known = thin(len(curve) // 2 + np.flatnonzero(np.isfinite(curve[len(curve) // 2 :])))
    if len(known) < 6 or not _is_steady(levels := _blocks(curve[known]).mean(axis=1)):
        return curve
    slope = np.polyfit(_blocks(known).mean(axis=1), levels, 1)[0]
    return curve - slope * (np.arange(len(curve)) - known.mean())
