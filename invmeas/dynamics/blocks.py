"""Where each named block of an SDE's parameters lies in the vector of all of them."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor

#: The blocks, in the order of `SDE.parameters()`, and those that the drift depends on.
BLOCKS = ("log_rate", "velocity", "diffusion", "sensor")
DRIFT = ("log_rate", "velocity")


class Blocks:
    """`blocks["velocity"]` is a slice of the parameter vector, and `len(blocks)` its length."""

    def __init__(self, sizes: Mapping[str, int], device: torch.device) -> None:
        ends = accumulate(sizes.values())
        self._slices = {
            name: slice(end - size, end)
            for (name, size), end in zip(sizes.items(), ends, strict=True)
        }
        self._length, self._device = sum(sizes.values()), device

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> slice:
        return self._slices[name]

    def size(self, *names: str) -> int:
        return sum(self[name].stop - self[name].start for name in names)

    def indices(self, *names: str) -> Tensor:
        """The places of these blocks' parameters, one block after another."""
        places = torch.arange(len(self), device=self._device)
        return torch.cat([places[self[name]] for name in names])

    def spread(self, slopes: Tensor, *names: str) -> Tensor:
        """`slopes` (..., m) by these blocks' parameters, as slopes by all of them."""
        return self.add(slopes.new_zeros(*slopes.shape[:-1], len(self)), slopes, *names)

    def add(self, total: Tensor, slopes: Tensor, *names: str) -> Tensor:
        """Add `slopes` by these blocks' parameters to the `total` by all, in place."""
        parts = slopes.split([self.size(name) for name in names], -1)
        for name, part in zip(names, parts, strict=True):
            total[..., self[name]] += part
        return total

    def embed(self, matrix: Tensor, *names: str) -> Tensor:
        """A square `matrix` over these blocks' parameters, as one over all of them."""
        return self.spread(self.spread(matrix, *names).T, *names).T
