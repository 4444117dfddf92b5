"""Tables of cumulative sums, searched in nearly constant time."""

import torch
from torch import Tensor, nn

_BUCKETS_PER_CELL = 8
_MOST_BUCKETS = 2**22  # a larger table has one bucket a cell, to save memory
_BLOCK = 2**20  # buckets filled at a time


class CumulativeTable(nn.Module):
    """The distribution function of each row of `(rows, cells)` masses, at the cells' edges.

    `levels` is flat, and holds `cells + 1` values from 0 to 1 for each row. A binary search of it
    mispredicts a branch at every level. So a guide table notes the cell at evenly spaced levels
    (Chen and Asau's indexed search), which settles most points with one look-up.
    """

    levels: Tensor
    guide: Tensor

    def __init__(self, masses: Tensor):
        super().__init__()
        rows, self.cells = masses.shape
        self.buckets = self.cells * max(1, min(_BUCKETS_PER_CELL, _MOST_BUCKETS // masses.numel()))
        levels = masses.new_zeros(rows, self.cells + 1)
        guide = masses.new_empty(rows, self.buckets + 1, dtype=torch.int32)
        marks = torch.arange(self.buckets + 1, device=masses.device).expand(rows, -1)
        height = 1 + _BLOCK // self.buckets
        for first in range(0, rows, height):
            block = slice(first, first + height)
            # A row without mass is never drawn, but points can be given in it: call it uniform.
            sums = (masses[block] + (masses[block].sum(1, keepdim=True) == 0)).cumsum(1)
            levels[block, 1:] = sums / sums[:, -1:]
            ends = self._bucket(levels[block, 1:].detach())
            guide[block] = torch.searchsorted(ends, marks[block].contiguous(), out_int32=True)
        guide += (self.cells + 1) * torch.arange(rows, device=masses.device).int()[:, None]
        self.register_buffer("levels", levels.view(-1))
        self.register_buffer("guide", guide.view(-1))

    def span(self, entry: Tensor) -> tuple[Tensor, Tensor]:
        """The levels at both edges of the cells `entry = row * (cells + 1) + cell`."""
        return self.levels.index_select(0, entry), self.levels[1:].index_select(0, entry)

    @torch.no_grad()
    def find(self, row: Tensor | int, level: Tensor) -> Tensor:
        """The entry of the cell with `lower <= level < upper`, for levels in `[0, 1)`."""
        bucket = self._bucket(level).add_(row, alpha=self.buckets + 1)
        entry = self.guide.index_select(0, bucket)
        beyond = (self.levels[1:].index_select(0, entry) <= level).nonzero().squeeze(1)
        if len(beyond):
            low = entry.index_select(0, beyond) + 1
            high = self.guide[1:].index_select(0, bucket.index_select(0, beyond))
            entry[beyond] = self._bisect(low, high, level.index_select(0, beyond))
        return entry

    def _bucket(self, level: Tensor) -> Tensor:
        return (level * self.buckets).int()

    def _bisect(self, low: Tensor, high: Tensor, level: Tensor) -> Tensor:
        for _ in range(int((high - low).max()).bit_length()):
            middle = (low + high + 1) >> 1
            reached = self.levels.index_select(0, middle) <= level
            low, high = torch.where(reached, middle, low), torch.where(reached, high, middle - 1)
        return low
