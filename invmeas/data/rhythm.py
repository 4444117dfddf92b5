"""The time scales of a signal, from the autocorrelation of an excerpt of bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invmeas.data.series import Array, Series, interpolate, sampling, thin

_EXCERPT = 2**15  # samples
_RECORDS = 256  # the excerpt is taken from this many of the longest
_STEPS_PER_HALF_LIFE = 8  # a denser record is thinned to this
_OUTAGE = 200  # steps without a sample


@dataclass(frozen=True, eq=False)
class Rhythm:
    """Evenly spaced `pieces` of one standardised signal, `step` apart in the user's time.

    Lags are counted in steps throughout.
    """

    pieces: tuple[Array, ...]
    step: float

    @classmethod
    def of(
        cls, series: Sequence[Series], channel: int = 0, longest_step: float = np.inf
    ) -> "Rhythm | None":
        """None where there is too little in order of time, or nothing that varies."""
        signals = []
        for record in sorted(series, key=len, reverse=True)[:_RECORDS]:
            finite = np.isfinite(record.values[:, channel])
            known = record if finite.all() else record[finite]
            if known.times is not None and len(known) >= 4:
                signals.append((known.values[:, channel, None], known.times))
        spacing, even = sampling(times[:_EXCERPT] for _, times in signals)
        if spacing is None:
            return None
        rows = min(_half_life(signals) // _STEPS_PER_HALF_LIFE, longest_step / spacing)
        step = spacing * max(1, int(rows))
        reach = 0.75 * spacing if even else step
        pieces, room = [], _EXCERPT
        for values, times in signals:
            for start, end in _stretches(times, step):
                if room > 0:
                    grid = start + step * np.arange(min(room, round((end - start) / step) + 1))
                    pieces.append(interpolate(values, times, grid, reach)[:, 0])
                    room -= len(grid)
        pooled = np.concatenate(pieces)
        mean, spread = np.nanmean(pooled), np.nanstd(pooled)
        return cls(tuple((piece - mean) / spread for piece in pieces), step) if spread else None

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        """For each lag, the sum of the products of samples that far apart, and their number."""
        sums = np.zeros((2, max(map(len, self.pieces))))
        for piece in self.pieces:
            # Clipped, or else the lag between two freak values would pass for a period.
            both = np.stack([np.nan_to_num(piece).clip(-3, 3), np.isfinite(piece)])
            power = np.abs(np.fft.rfft(both, 2 ** (2 * len(piece)).bit_length())) ** 2
            sums[:, : len(piece)] += np.fft.irfft(power)[:, : len(piece)]
        return sums[0], np.maximum(sums[1].round(), 1)

    @cached_property
    def correlation(self) -> Array:
        """The autocorrelation, over the first half of the lags there are."""
        products, pairs = self._products
        return (products / pairs)[: len(pairs) // 2 + 2] / (products[0] / pairs[0])

    def lag_of_fall(self, share: float) -> int:
        """The first lag where the correlation is down to `share` of its noise-free value at 1."""
        fallen = self.correlation[1:] <= max(share * self.correlation[1:2].sum(), 0.05)
        return 1 + int(np.argmax(np.append(fallen, True)))

    @cached_property
    def period(self) -> float | None:
        """The lag at which the correlation first recovers by more than chance would have it."""
        correlation, decay = self.correlation, self.lag_of_fall(0)
        lags = np.arange(len(correlation))
        rise = correlation - np.minimum.accumulate(correlation)
        # Bartlett's standard error, times a factor for having looked at many lags.
        error = np.sqrt((2 * np.sum(correlation[:decay] ** 2) - 1) / self._products[1][lags])
        chance = 2 * error * (1 + np.sqrt(2 * np.log(np.maximum(lags / decay, 1))))
        clear = (rise > np.maximum(chance, 0.15)) & (correlation > 0)
        if not clear.any():
            return None
        # A harmonic recovers sooner than the fundamental, but by less.
        peaks = np.where(clear, rise, 0)[: 4 * np.argmax(clear)]
        first = int(np.argmax(peaks >= 0.7 * peaks.max()))
        rough = first + int(np.argmax(rise[first : round(1.5 * first) + 1]))
        # Sharpen it to the peak of the spectrum, smoothed over ten periods.
        lags = lags[: 10 * rough]
        tapered = correlation[lags] * np.cos(np.pi / 2 * lags / len(lags)) ** 2
        width = max(0.15, 0.6 / rough)
        candidates = np.maximum(rough * np.linspace(1 - width, 1 + width, 201), 2)
        power = np.cos(2 * np.pi * lags / candidates[:, None]) @ tapered
        return float(candidates[np.argmax(power)])

    @cached_property
    def main_period(self) -> float | None:
        """That of the spectrum's main peak, which for peaks in groups is a part of the `period`."""
        if not self.period:
            return None
        lags = np.arange(min(len(self.correlation), round(3 * self.period)))
        tapered = self.correlation[lags] * np.cos(np.pi / 2 * lags / len(lags)) ** 2
        candidates = 1 / np.linspace(0.9 / self.period, min(0.5, 6 / self.period), 400)
        power = np.cos(2 * np.pi * lags / candidates[:, None]) @ tapered - tapered[0] / 2
        own = power[candidates > self.period / 1.5].max(initial=0)
        return float(candidates[power.argmax()]) if power.max() > 1.1 * own else self.period


def _stretches(times: Array, step: float) -> list[tuple[float, float]]:
    """The spans between long outages, which would fill an excerpt with nothing."""
    outages = np.flatnonzero(np.diff(times) > _OUTAGE * step)
    return list(zip(times[np.r_[0, outages + 1]], times[np.r_[outages, -1]], strict=True))


def _half_life(signals: list[tuple[Array, Array]]) -> int:
    """Rows until the correlation of neighbours has halved, to within a factor of two."""
    values = signals[0][0][:, 0]
    variance, rows = thin(values).var(), 1

    def covariance(rows: int) -> float:
        starts = np.random.default_rng(0).integers(len(values) - rows, size=4000)
        return variance - np.mean((values[starts + rows] - values[starts]) ** 2) / 2

    half = max(covariance(1) / 2, 0.05 * variance)
    while 16 * rows < len(values) and covariance(rows) > half:
        rows *= 2
    return rows


def dominant_period(series: Series | Sequence[Series]) -> float | None:
    """The period of the first channel that clearly oscillates, in the user's time.

    It needs even or dense sampling. For even sampling slower than the motion it is an alias.
    """
    series = [series] if isinstance(series, Series) else series
    for channel in range(series[0].values.shape[1]):
        rhythm = Rhythm.of(series, channel)
        if rhythm and rhythm.main_period:
            return rhythm.main_period * rhythm.step
    return None


def correlation_time(series: Sequence[Series]) -> float:
    """How long the slowest channel remembers: a period, or two e-foldings if that is longer."""
    rhythms = (Rhythm.of(series, channel) for channel in range(series[0].values.shape[1]))
    times = (r.step * max(r.period or 0, 2 * r.lag_of_fall(1 / np.e)) for r in rhythms if r)
    return max(times, default=0)
