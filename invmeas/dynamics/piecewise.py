"""A velocity with one free value on each face of a box grid."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.dynamics.base import Velocity, central_differences, flatten
from invmeas.dynamics.integrate import Field
from invmeas.dynamics.space import Layout
from invmeas.errors import InputError


class PiecewiseConstant(Velocity):
    """Each component is constant around each face of the finest grid that is normal to it.

    `smoothness` is the length, in standard deviations of the data, over which the prior ties faces
    together. It fills in those that the data say little about. Zero leaves every face on its own.
    """

    flexible = True
    dense = False
    low: Tensor
    widths: Tensor

    def __init__(self, smoothness: float = 1.0) -> None:
        super().__init__()
        if not smoothness >= 0:
            raise InputError(f"smoothness must be zero or more, not {smoothness!r}")
        self.smoothness = float(smoothness)

    def options(self) -> dict[str, Any]:
        return {"smoothness": self.smoothness}

    def describe(self) -> str:
        return "A piecewise constant velocity"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        if not layout.shape:
            raise InputError(
                "a piecewise constant velocity lives on a grid, which ends at 3 coordinates, and "
                f"these states have {layout.dimension}: set dimension=3 or less, or choose a "
                "polynomial or an MLP"
            )
        low, high = torch.tensor(layout.box, dtype=torch.float64).T
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("widths", (high - low) / torch.tensor(layout.shape), persistent=False)
        self.learned, self.grain = layout.learned, 2 * float(self.widths.norm())
        self.faces = nn.ModuleList(
            _Faces(
                [n + (a == axis) for a, n in enumerate(layout.shape)], high - low, self.smoothness
            )
            for axis in layout.learned
        )

    def forward(self, points: Tensor) -> Tensor:
        return self.bind(points.dtype)(points)

    def bind(self, dtype: torch.dtype) -> Field:
        tables = [faces().to(dtype) for faces in self.faces]

        def look_up(points: Tensor) -> Tensor:
            position = ((points - self.low) / self.widths).unbind(1)
            components = []
            for axis, values in zip(self.learned, tables, strict=True):
                index = [
                    (along + 0.5 * (a == axis)).floor().long().clamp(0, size - 1)
                    for a, (along, size) in enumerate(zip(position, values.shape, strict=True))
                ]
                components.append(values[tuple(index)])
            return torch.stack(components, 1)

        return look_up

    def jacobian(self, points: Tensor) -> Tensor:
        """The slope across neighbouring faces, since the slope within a piece is zero."""
        return central_differences(self.bind(torch.float64), points, len(self.widths), self.widths)

    def precision(self) -> Tensor:
        return torch.ones_like(flatten(self))


class _Faces(nn.Module):
    """One value a face, held as the amplitudes of all their cosine modes.

    Each amplitude is in units of its spread under a Matern prior. Descent then moves the smooth
    modes first, where on the values themselves it would take thousands of steps to.
    """

    spreads: Tensor

    def __init__(self, shape: list[int], lengths: Tensor, smoothness: float) -> None:
        super().__init__()
        modes = [torch.arange(size, dtype=torch.float64) for size in shape]
        waves = torch.stack(torch.meshgrid(*modes, indexing="ij"), -1) * math.pi / lengths
        spreads = (1 + smoothness**2 * waves.square().sum(-1)) ** -(1 + len(shape) / 4)
        self.register_buffer(
            "spreads", 4 * spreads / spreads.square().mean().sqrt(), persistent=False
        )
        for axis, mode in enumerate(modes):
            basis = torch.cos(math.pi * mode.outer(mode + 0.5) / len(mode))
            self.register_buffer(
                f"basis{axis}", basis / basis.norm(dim=1, keepdim=True), persistent=False
            )
        self.amplitudes = nn.Parameter(torch.zeros_like(spreads))

    def forward(self) -> Tensor:
        values = self.amplitudes * self.spreads
        for axis in range(values.ndim):  # each product moves the first axis to the end
            values = values.movedim(0, -1) @ self.get_buffer(f"basis{axis}")
        return values
