"""Delay coordinates."""

from dataclasses import dataclass

import numpy as np

from invmeas.data.series import Array, interpolate, sampling

_CHUNK = 2**16  # rows at a time, which keeps the temporaries of a long record in cache


@dataclass(frozen=True)
class Embedding:
    """The state (s(t), s(t - lag), s(t - 2 lag), ...) of signals s, cut to `dimension` entries.

    `lag` is in the user's time, and s has `channels` columns.
    """

    dimension: int
    lag: float
    channels: int

    @property
    def window(self) -> float:
        """How far back the oldest coordinate looks."""
        return (self.dimension - 1) // self.channels * self.lag

    def names(self, channels: tuple[str, ...]) -> tuple[str, ...]:
        """The coordinates' names, such as ("x", "x(t-9)", "x(t-18)")."""
        delays = (divmod(axis, self.channels) for axis in range(self.dimension))
        return tuple(channels[c] + (f"(t-{k * self.lag:.4g})" if k else "") for k, c in delays)

    def apply(self, values: Array, times: Array) -> Array:
        """States (n, dimension) of one record `values` (n, channels) at increasing `times` (n,).

        An entry is NaN where its delayed value is missing. Uneven records are interpolated
        between samples that are close against the lag; a missing row of an even one stays a gap.
        """
        times = np.asarray(times, np.float64)
        values = np.asarray(values, np.float64).reshape(len(times), self.channels)
        spacing, even = sampling([times])
        reach = min(self.lag / 4, 0.75 * spacing) if spacing and even else self.lag / 4
        states = np.empty((len(times), self.dimension))
        states[:, : self.channels] = values
        for start in range(0, len(times), _CHUNK):
            rows = slice(start, start + _CHUNK)
            for delay, axis in enumerate(range(self.channels, self.dimension, self.channels), 1):
                delayed = interpolate(values, times, times[rows] - delay * self.lag, reach)
                states[rows, axis : axis + self.channels] = delayed[:, : self.dimension - axis]
        return states
