"""Whether records show a long-run distribution, or only the way from where they started."""

from collections.abc import Sequence

import numpy as np

from invmeas.data.rhythm import Rhythm
from invmeas.data.series import Array, Series, join

#: Correlation times that a settled record spans. A random walk spans fewer, 99 times in 100: this
#: is the critical value of Dickey and Fuller's test.
ENOUGH = 20
BRIEF, LONG = 3 * ENOUGH, 10 * ENOUGH  # about 10 periods of an oscillation, and about 40
EXAMINED = 8  # records, the longest, whose own correlation time is measured
SURE, LARGE = 4.0, 0.3  # a contrast of starts and ends: in standard errors, and in size


def is_settled(series: Sequence[Series]) -> bool:
    """Whether each column forgets its past many times over, or is alike at the starts and ends.

    Untimed rows are draws from the long-run distribution, which shows that there is one.
    """
    if any(record.times is None for record in series):
        return True
    longest = sorted(series, key=len, reverse=True)[:EXAMINED]
    for column in range(series[0].values.shape[1]):
        own = [_spans([record], column)[0] for record in longest]
        if np.mean([_rings(record.values[:, column]) for record in longest]) > 0.5:
            return False
        if np.median(own) >= ENOUGH or _hops(longest[0].values[:, column]):
            continue
        spans = _spans(series, column)
        if spans.sum() < ENOUGH or _contrasts(series, column, np.maximum(spans / 4, 1).sum()):
            return False
    return True


def is_brief(series: Sequence[Series]) -> bool:
    """Whether timed records are at best barely settled, so that their motion is worth more."""
    timed = all(record.times is not None for record in series)
    columns = range(series[0].values.shape[1])
    return timed and min(_spans(series, column).sum() for column in columns) < BRIEF


def is_long(series: Sequence[Series]) -> bool:
    """Whether the longest record spans so many correlation times that a slow change is a drift."""
    longest = max(series, key=len)
    return all(_spans([longest], k)[0] > LONG for k in range(longest.values.shape[1]))


def has_memory(series: Sequence[Series]) -> bool:
    """Whether, in some column, a sample says more of the next than chance would have it."""
    values = join([record.values for record in series])
    values = np.nan_to_num(values - np.nanmean(values, axis=0))
    shared = np.abs((values[1:] * values[:-1]).sum(axis=0))
    return bool((shared * np.sqrt(len(values)) > 3 * np.square(values).sum(axis=0)).any())


def _spans(series: Sequence[Series], column: int) -> Array:
    """Each record's duration in correlation times, counted as one at least."""
    rhythm = Rhythm.of(series, column)
    if rhythm is None:
        return np.full(len(series), ENOUGH if len(series[0]) > ENOUGH else 1.0)
    durations = np.array([np.ptp(r.times) if len(r) else 0 for r in series])  # type: ignore[arg-type]
    return np.maximum(durations / (rhythm.step * rhythm.lag_of_fall(1 / np.e)), 1)


def _hops(values: Array) -> bool:
    """Whether a long record only rests and jumps, so that its usual change stops growing with time.

    Rare hops between wells give it a long memory, although it has settled in each.
    """
    if (lag := len(values) // 200) < 5:
        return False
    short, long = (np.nanmedian(np.abs(values[k:] - values[:-k])) for k in (lag, 4 * lag))
    return bool(long < 1.4 * short)  # a random walk's doubles


def _rings(values: Array) -> bool:
    """Whether the swings shrink, or grow, from each quarter to the next, and to half or double."""
    quarters = np.array_split(values[np.isfinite(values)], 4)
    if len(quarters[-1]) < ENOUGH:
        return False
    changes = np.diff(np.log([quarter.std() + 1e-300 for quarter in quarters]))
    return bool(abs(changes.sum()) > np.log(2) and (changes * np.sign(changes.sum()) > 0.1).all())


def _contrasts(series: Sequence[Series], column: int, count: float) -> bool:
    """Whether the first and the last quarters differ in level or spread, given `count` draws."""
    quarters = [(r.values[:, column], max(1, len(r) // 4)) for r in series]
    first, last = join([x[:n] for x, n in quarters]), join([x[-n:] for x, n in quarters])
    spreads = np.array([np.nanstd(first), np.nanstd(last)]) + 1e-300
    shift = abs(np.nanmean(first) - np.nanmean(last)) / np.hypot(*spreads)
    contrast = max(shift, abs(np.log(spreads[0]) - np.log(spreads[1])))
    return bool(contrast > max(LARGE, SURE / np.sqrt(count)))
