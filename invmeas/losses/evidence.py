"""The data as objectives see them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Evidence:
    """Standardised states, sorted by record and then by time."""

    states: Tensor  # (n, d)
    weights: Tensor  # (n,), summing to one
    times: Tensor  # (n,), NaN for untimed rows
    record: Tensor  # (n,)
    delays: tuple[int, int]  # the rows in one lag and in the whole delay window; zeros without any
    seed: int

    @property
    def dimension(self) -> int:
        return self.states.shape[1]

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
        rows = self.choose(max(0, len(self.states) - stride), 2 * count)
        gaps = self.gaps(rows, rows + stride)
        usable = (gaps <= longest_gap(gaps)).nonzero()[:, 0]
        usable = usable[self.choose(len(usable), count)]
        return self.states[rows[usable]], self.states[rows[usable] + stride], gaps[usable]

    def gaps(self, earlier: Tensor, later: Tensor) -> Tensor:
        """The time from each `earlier` row to its `later` one; NaN unless they share a record."""
        gaps = self.times[later] - self.times[earlier]
        return gaps.where((self.record[earlier] == self.record[later]) & (gaps > 0), torch.nan)

    def correlation(self, stride: int) -> float:
        """Between states `stride` rows apart, on average over the coordinates; 0 without pairs."""
        earlier, later, _ = self.pairs(stride, 5000)
        return float(1 - (later - earlier).square().mean() / 2) if len(earlier) > 10 else 0.0

    @cached_property
    def timed(self) -> bool:
        return len(self.pairs(1, 100)[0]) > 10

    @cached_property
    def memory(self) -> int:
        """The rows after which the correlation has halved: a sixth of a sinusoid's period."""
        half, stride = self.correlation(1) / 2, 1
        while half > 0.1 and self.correlation(longer := max(stride + 1, stride * 5 // 4)) > half:
            stride = longer
        return stride


def longest_gap(gaps: Tensor) -> float:
    """Gaps beyond this are holes in a record rather than its rhythm."""
    known = gaps[gaps.isfinite()][:100_000]
    return 1.5 * float(known.quantile(0.85)) if len(known) else 0.0
