"""A velocity with one free value on each face of a box grid."""

from typing import Any

import torch
from torch import Tensor, nn

from invmeas.errors import InputError
from invmeas.velocity.base import Layout, Velocity, central_differences


class PiecewiseConstant(Velocity):
    """Each component is constant around each face of the finest grid that is normal to it.

    `smoothness` weighs a penalty on the field's squared slope, which fills in the faces that the
    data say little about. Zero leaves every face free.
    """

    flexible = True
    dense = False
    low: Tensor
    widths: Tensor

    def __init__(self, smoothness: float = 3.0) -> None:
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
        low, high = torch.tensor(layout.bounds, dtype=torch.float64).T
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("widths", (high - low) / torch.tensor(layout.shape), persistent=False)
        self.learned = layout.learned
        self.faces = nn.ParameterList(
            low.new_zeros([cells + (a == axis) for a, cells in enumerate(layout.shape)])
            for axis in layout.learned
        )

    def forward(self, points: Tensor) -> Tensor:
        position = ((points - self.low) / self.widths).unbind(1)
        components = []
        for axis, values in zip(self.learned, self.faces, strict=True):
            index = [
                (along + 0.5 * (a == axis)).floor().long().clamp(0, size - 1)
                for a, (along, size) in enumerate(zip(position, values.shape, strict=True))
            ]
            components.append(values[tuple(index)])
        return torch.stack(components, 1)

    def jacobian(self, points: Tensor) -> Tensor:
        """The slope across neighbouring faces, since the slope within a piece is zero."""
        return central_differences(self, points, self.widths)

    def penalty(self) -> Tensor:
        slopes = [
            (values.diff(dim=axis) / width).square().sum()
            for values in self.faces
            for axis, width in enumerate(self.widths)
        ]
        return self.smoothness * self.widths.prod() * torch.stack(slopes).sum() / 2
