"""Additions at scattered places of one flat storage, shared among a CPU's cores.

`scatter_add_` takes a vector on one core, but shares out the rows of a matrix. So the additions
are dealt into *lanes* that have no place in common, and each lane adds to its own window on the
storage. PyTorch refuses windows that coincide, so window i starts at entry i, and the places in
lane i are i less than the true ones. The storage has spare entries at both ends for that.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invmeas.linalg.dissection import Indices


def has_lanes(device: torch.device) -> bool:
    """Other devices share out the entries of one lane by themselves."""
    return device.type == "cpu"


def windows(storage: Tensor, count: int) -> Tensor:
    """The windows (count, n) of `count` lanes."""
    return storage.unfold(0, len(storage) - count + 1, 1)


@dataclass(frozen=True)
class Lanes:
    """Of `count` items, the first `side` and the last `side` run abreast, and then the middle."""

    count: int
    side: int

    @classmethod
    def apart(cls, parents: Indices, device: torch.device) -> "Lanes":
        """The longest sides that share no parent, for items that add to sorted `parents`."""
        half = len(parents) // 2 if has_lanes(device) else 0
        return cls(len(parents), int((parents[:half] < parents[::-1][:half]).sum()))

    def numbers(self) -> Indices:
        """The lane of each item."""
        return (np.arange(self.count) >= self.count - self.side).astype(np.int64)

    def deal(self, items: Tensor) -> list[Tensor]:
        """Views (lanes, n, ...) of `items` (count, ...): the two sides, and the middle."""
        far = self.count - self.side
        runs = (
            items.unfold(0, self.side, max(far, 1))[:2].movedim(-1, 1),
            items[None, self.side : far],
        )
        return [run for run in runs if run.numel()]
