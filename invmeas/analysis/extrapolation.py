"""Richardson's extrapolation to a mesh of no width."""

import math
from collections.abc import Sequence

from torch import Tensor

RATIO = 1.5  # of the cells' widths, from one mesh to the next
STALLED = 1.1  # a ratio of successive changes, below which they may add up to anything
SLIGHT = 1e-2  # of an answer's size: a change that may be noise, and so shows no order


def extrapolate(readings: Sequence[Tensor], size: Tensor | float) -> tuple[Tensor, Tensor]:
    """Richardson's limit of two or three readings on ever finer meshes, and its error.

    The scheme is of second order where diffusion dominates a cell and of first order where the
    flow does, so the order is measured within that range. The error is how far the limit moves
    from one pair of meshes to the next at the better of those orders, plus a share of the
    correction that grows as the order falls. It is infinite where changes that matter against
    `size` do not shrink at all.
    """
    *coarse, middle, fine = readings
    change = fine - middle
    if not coarse:
        return fine, change.abs() / (RATIO - 1)
    before = middle - coarse[0]
    measured = (before / change).where(before * change > 0, RATIO**2)
    gain = measured.clamp(RATIO, RATIO**2)
    correction = change / (gain - 1)
    first, second = (((g * change - before) / (g - 1)).abs() for g in (RATIO, RATIO**2))
    slower = change / (measured.clamp(STALLED, RATIO**2) - 1) - correction
    error = first.minimum(second) + (0.02 + 0.2 * (RATIO**2 - gain)) * correction.abs()
    stalled = (measured < STALLED) & (change.abs() > SLIGHT * size)
    return fine + correction, error.maximum(slower.abs()).masked_fill(stalled, math.inf)
