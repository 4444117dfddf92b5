"""The peaks of a curve. SciPy's `find_peaks` costs as much to import as a brief fit takes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Peak:
    """A local maximum at `index`, and where the curve has fallen by half of its `prominence`.

    That is its height above the higher of the two lowest points that lie between it and higher
    ground, or the curve's end, on either side.
    """

    index: int
    prominence: float
    left: float
    right: float


def peaks_of(values: np.ndarray, least: float) -> list[Peak]:
    """Those with a prominence of at least `least`, which is positive, from left to right."""
    inner, peaks = values[1:-1], []
    tops = (inner > values[:-2]) & (inner >= values[2:]) & (inner - values.min() >= least)
    for top in (1 + np.flatnonzero(tops)).tolist():
        falls = values[top] - values[top::-1], values[top] - values[top:]
        prominence = float(min(fall[: (fall < 0).argmax() or None].max() for fall in falls))
        if prominence >= least:
            left, right = (_reach(fall, prominence / 2) for fall in falls)
            peaks.append(Peak(top, prominence, top - left, top + right))
    return peaks


def _reach(fall: np.ndarray, depth: float) -> float:
    """The place, between indices, at which `fall` first comes to `depth`."""
    beyond = int((fall >= depth).argmax())
    return float(beyond - (fall[beyond] - depth) / (fall[beyond] - fall[beyond - 1]))
