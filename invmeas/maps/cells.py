"""The Rosenblatt transform of a density that is constant on the cells of a box."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.arrays import whole_number
from invmeas.errors import InputError
from invmeas.maps.cumulative import CumulativeTable
from invmeas.maps.points import RESOLUTION, nudge
from invmeas.memory import require

MOST_CELLS = 2**28  # the tables are indexed with 32-bit integers
_BYTES_A_CELL = 32  # its mass, a working copy, its level and its place in the guide table


def check_masses(masses: Tensor, name: str) -> None:
    """Refuse what cannot be normalised to a probability."""
    if not masses.numel() or not masses.ndim:
        raise InputError(f"{name} must be a non-empty array, not of shape {tuple(masses.shape)}")
    least, most = masses.detach().aminmax()
    if least.isnan():
        raise InputError(f"{name} contain NaN; use 0 where there is no mass")
    if least < 0:
        raise InputError(f"{name} must not be negative, but the least is {least:g}")
    if masses.detach().sum().isinf():
        raise InputError(f"{name} have an infinite sum; the largest is {most:g}")
    if most == 0:
        raise InputError(f"{name} are all zero, so there is no distribution")


def grid_shape(shape: Any, box: Tensor) -> tuple[int, ...]:
    """The number of cells along each axis of a finite box, given once for all or for each."""
    if not box.isfinite().all():
        raise InputError(f"cells need finite bounds, not {box.tolist()}; cut off the tails")
    counts = list(shape) if np.ndim(shape) else [shape] * len(box)
    if len(counts) != len(box):
        raise InputError(f"shape {counts} does not match the {len(box)} coordinates")
    size = tuple(whole_number(count, "a number of cells") for count in counts)
    whole_number(math.prod(size), "the number of cells", MOST_CELLS)
    require(_BYTES_A_CELL, math.prod(size), "cells")
    return size


def cell_points(
    box: Tensor, shape: Sequence[int], cells: Tensor, offsets: Tensor | float
) -> Tensor:
    """The points at `offsets`, from 0 to 1 along each axis, inside the cells with flat indices."""
    corners = torch.stack(torch.unravel_index(cells, tuple(shape)), -1).double()
    return box[:, 0] + (corners + offsets) * (box[:, 1] - box[:, 0]) / torch.tensor(shape)


def cell_indices(box: Tensor, shape: Sequence[int], points: Tensor) -> Tensor:
    """The flat index of the cell of each `(n, d)` point; outside the box, of the nearest cell."""
    index = points.new_zeros(len(points), dtype=torch.long)
    for x, (low, high), count in zip(points.detach().T, box.tolist(), shape, strict=True):
        index = index * count + ((x - low) * (count / (high - low))).clamp(0, count - 1).long()
    return index


class _Axis(nn.Module):
    """One coordinate's conditional distributions: a `row` for each cell of the earlier coordinates.

    Both directions also return the row in which to look up the next coordinate.
    """

    def __init__(self, masses: Tensor, low: float, high: float):
        super().__init__()
        self.table = CumulativeTable(masses)
        self.low, self.width = low, (high - low) / self.table.cells
        # A point on a face could round into the next cell, whose conditional law is another.
        self.margin = min(8 * RESOLUTION * max(abs(low), abs(high)) / self.width, 0.25)

    def forward(self, x: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        position = ((x - self.low) / self.width).clamp(0, self.table.cells)
        cell = position.int().clamp(max=self.table.cells - 1)
        entry = row * (self.table.cells + 1) + cell
        return torch.lerp(*self.table.span(entry), position - cell), entry - row

    def inverse(self, z: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        level = nudge(z, 0, 1 - RESOLUTION)
        entry = self.table.find(row, level)
        lower, upper = self.table.span(entry)
        inside = nudge((level - lower).div_(upper - lower), self.margin, 1 - self.margin)
        cell = torch.sub(entry, row, alpha=self.table.cells + 1)
        return inside.add_(cell).mul_(self.width).add_(self.low), entry - row


class Cells(nn.Module):
    """Linear interpolation of the conditional cumulative sums, taking the array's axes in turn."""

    def __init__(self, masses: Tensor, box: Tensor):
        super().__init__()
        self.axes = nn.ModuleList()
        for low, high in reversed(box.tolist()):
            self.axes.insert(0, _Axis(masses.reshape(-1, masses.shape[-1]), low, high))
            masses = masses.sum(-1)

    def forward(self, x: Tensor) -> Tensor:
        return self._in_turn(_Axis.forward, x)

    def inverse(self, z: Tensor) -> Tensor:
        return self._in_turn(_Axis.inverse, z)

    def _in_turn(self, direction: Any, points: Tensor) -> Tensor:
        row, images = points.new_zeros(len(points), dtype=torch.int32), []
        for axis, coordinate in zip(self.axes, points.unbind(1), strict=True):
            image, row = direction(axis, coordinate, row)
            images.append(image)
        return torch.stack(images, 1)
