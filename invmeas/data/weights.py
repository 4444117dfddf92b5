"""How much of the long-run measure each row stands for."""

import numpy as np

from invmeas.data.series import Array

_UNEVEN = 1.2  # the longest step over the shortest, below which weights would change little


def time_weights(states: Array, times: Array, record: Array) -> Array | None:
    """Weights by the time that each row covers, or None where equal weights serve better.

    Gaps that are independent of each other and of the state leave the plain histogram unbiased,
    and weighting by them would only add noise.
    """
    gaps = np.diff(times)
    paired = (record[1:] == record[:-1]) & np.isfinite(gaps)
    steps = gaps[paired]
    if len(steps) < 20 or steps.max() < _UNEVEN * steps.min():
        return None
    from scipy.ndimage import median_filter  # slow to import

    local_step = median_filter(steps, 9, mode="mirror")
    if local_step.max() < _UNEVEN * local_step.min():
        return None
    # Nothing is known of an outage, so the rows at its edges do not stand for it.
    steps = np.where(steps > 3 * local_step.max(), local_step, steps)
    if not (_in_bursts(steps) or _follows_state(steps, states, np.flatnonzero(paired))):
        return None
    gaps[:] = 0
    gaps[paired] = steps
    covered, sides = np.r_[gaps, 0] + np.r_[0, gaps], np.r_[paired, 0] + np.r_[0, paired]
    weights = np.divide(covered, sides, out=np.full(len(times), steps.mean()), where=sides > 0)
    return weights / weights.sum()


def _in_bursts(steps: Array) -> bool:
    """Whether short steps follow short steps, by far more than chance."""
    level = np.log(steps)
    level -= level.mean()
    return bool(level[1:] @ level[:-1] / (level @ level) > max(0.2, 5 / np.sqrt(len(steps))))


def _follows_state(steps: Array, states: Array, rows: Array) -> bool:
    """Whether the mean step differs by five standard errors in some octile of some coordinate."""
    steps, rows = steps[:200_000], rows[:200_000]
    excess = steps - steps.mean()
    for column in states[rows].T:
        for octile in np.array_split(excess[np.argsort(column)], 8):
            if abs(octile.mean()) > 5 * excess.std() / np.sqrt(len(octile)):
                return True
    return False
