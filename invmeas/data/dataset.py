"""The data as objectives see them."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Dataset:
    """Standardised states, sorted by record and then by time."""

    states: Tensor  # (n, d)
    weights: Tensor  # (n,), summing to one
    times: Tensor  # (n,), NaN for untimed rows
    record: Tensor  # (n,)
    lag: float | None  # of the delays, if the states are delay coordinates
    seed: int

    @property
    def dimension(self) -> int:
        return self.states.shape[1]

    @property
    def delayed(self) -> bool:
        return self.lag is not None

    def generator(self) -> torch.Generator:
        """A fresh stream, so that no draw depends on what ran before it."""
        return torch.Generator().manual_seed(self.seed)

    def choose(self, total: int, count: int) -> Tensor:
        """At most `count` different indices below `total`, in order."""
        if total > 20 * count:
            chosen = torch.randint(total, (count,), generator=self.generator()).unique()
        else:
            chosen = torch.randperm(total, generator=self.generator())[:count].sort().values
        return chosen.to(self.states.device)

    def draw(self, count: int) -> Tensor:
        """`count` states from the occupation measure, in random order."""
        levels = torch.rand(count, generator=self.generator(), dtype=torch.float64)
        rows = torch.searchsorted(self.weights.cumsum(0), levels.to(self.weights))
        return self.states[rows.clamp(max=len(self.states) - 1)]

    def pairs(self, stride: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Up to `count` pairs of states `stride` rows apart: earlier, later and the time between.

        Pairs across a hole in the record are left out.
        """
        rows = self.timed_rows[: max(0, len(self.timed_rows) - stride)]
        rows = rows[self.choose(len(rows), 2 * count)]
        gaps = self.gaps(rows, rows + stride)
        usable = (gaps <= longest_gap(gaps)).nonzero()[:, 0]
        usable = usable[self.choose(len(usable), count)]
        return self.states[rows[usable]], self.states[rows[usable] + stride], gaps[usable]

    def gaps(self, earlier: Tensor, later: Tensor) -> Tensor:
        """The time from each `earlier` row to its `later` one; NaN unless they share a record."""
        gaps = self.times[later] - self.times[earlier]
        return gaps.where((self.record[earlier] == self.record[later]) & (gaps > 0), torch.nan)

    def displacement(self, stride: int) -> float:
        """Half the mean square change over `stride` rows: one minus the autocorrelation."""
        return float(self._displacements(stride).mean())

    def _displacements(self, stride: int) -> Tensor:
        """Of each coordinate, and NaN without enough pairs."""
        earlier, later, _ = self.pairs(stride, 20_000)
        return (later - earlier).square().mean(0) / (2 if len(earlier) > 10 else math.nan)

    @cached_property
    def timed_rows(self) -> Tensor:
        return self.times.isfinite().nonzero()[:, 0]

    @cached_property
    def timed(self) -> bool:
        return not math.isnan(self.displacement(1))

    @cached_property
    def spacing(self) -> float:
        """The usual time between two rows."""
        return float(self.pairs(1, 1000)[2].median())

    @property
    def dense(self) -> bool:
        """Whether neighbouring samples are close enough for their secants to show the flow."""
        return self.timed and (self.memory > 1 or self.displacement(1) < 0.6 or self.delayed)

    @cached_property
    def memory(self) -> int:
        """The rows over which the fastest motion plays out: a fifth of a sinusoid's period.

        What is far quicker than the lag of delay coordinates cannot be followed in them.
        """
        fastest = self._fastest_motion()
        return max(fastest, round(self.lag / self.spacing / 4)) if self.lag else fastest

    def _fastest_motion(self) -> int:
        """The rows at which doubling the stride stops adding ever more displacement.

        Differences of displacements are blind to sensor noise, and to slow hops between basins.
        """
        displacement = cache(self.displacement)
        if not displacement(1) < 0.9:  # neighbours are already unlike
            return 1
        chance = 5 * displacement(1) / min(len(self.timed_rows), 20_000) ** 0.5
        for stride in self._strides():
            once, twice, fourfold = (displacement(k * stride) for k in (1, 2, 4))
            if twice - displacement(1) > chance and not fourfold - twice > 1.2 * (twice - once):
                return stride
        return 1

    @cached_property
    def persistence(self) -> int:
        """The rows after which the slowest coordinate's autocorrelation has halved."""
        half = (1 - self._displacements(1)) / 2
        for stride in self._strides():
            if not ((1 - self._displacements(stride) > half) & (half > 0.1)).any():
                break
        return stride

    def _strides(self) -> list[int]:
        rungs = int(math.log(max(1, len(self.timed_rows) / 4), 1.3)) + 1
        return sorted({round(1.3**rung) for rung in range(rungs)})


def longest_gap(gaps: Tensor) -> float:
    """Gaps beyond this are holes in a record rather than its rhythm."""
    known = gaps[gaps.isfinite()][:100_000]
    return 1.5 * float(known.quantile(0.85)) if len(known) else 0.0
