"""A neural velocity: tanh layers beside a linear map."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.errors import InputError
from invmeas.velocity.base import Layout, Velocity, flatten


class MLP(Velocity):
    """`depth` tanh layers of `width` units. The default width grows with the dimension."""

    flexible = True

    def __init__(self, width: int | None = None, depth: int = 1) -> None:
        super().__init__()
        for name, value in {"width": 1 if width is None else width, "depth": depth}.items():
            if not isinstance(value, int) or value < 1:
                raise InputError(f"an MLP's {name} is a whole number from 1, not {value!r}")
        self.width, self.depth = width, depth

    def options(self) -> dict[str, Any]:
        return {"width": self.width, "depth": self.depth}

    def describe(self) -> str:
        return f"A network with {self.depth} x {self.width} tanh units"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        def normal(*shape: int, spread: float) -> nn.Parameter:
            draws = torch.randn(shape, generator=generator, dtype=torch.float64)
            return nn.Parameter(spread * draws)

        inputs, outputs = layout.dimension, len(layout.learned)
        self.width = self.width or min(16 * inputs, 64, 1400 // (inputs + outputs + 1))
        self.work = self.width * self.depth**2
        sizes = list(pairwise([inputs, *[self.width] * self.depth, outputs]))
        spreads = [size**-0.5 for size, _ in sizes[:-1]] + [0.01]
        self.linear = normal(outputs, inputs, spread=0.0)
        self.weights = nn.ParameterList(
            normal(rows, columns, spread=spread)
            for (columns, rows), spread in zip(sizes, spreads, strict=True)
        )
        self.biases = nn.ParameterList(normal(rows, spread=1.0) for _, rows in sizes[:-1])
        self.biases.append(normal(outputs, spread=0.0))

    def _layers(self, points: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Each layer's weights and inputs, and the last layer's bias."""
        weights, biases = list(self.weights.parameters()), list(self.biases.parameters())
        inputs = [points]
        for weight, bias in zip(weights[:-1], biases, strict=False):
            # tanh(u) = 2 sigmoid(2 u) - 1, and on the CPU sigmoid is seven times quicker.
            half = torch.addmm(bias, inputs[-1], weight.T, beta=2, alpha=2).sigmoid_()
            inputs.append(half.sub(0.5).mul_(2))
        return weights, inputs, biases[-1]

    def forward(self, points: Tensor) -> Tensor:
        weights, inputs, bias = self._layers(points)
        return torch.addmm(bias, points, self.linear.T).addmm(inputs[-1], weights[-1].T)

    def jacobian(self, points: Tensor) -> Tensor:
        if self.depth > 1:
            return super().jacobian(points)
        (inner, outer), (_, hidden), _ = self._layers(points)
        units = outer.T[:, :, None] * inner[:, None, :]
        bends = (hidden.square() @ units.flatten(1)).unflatten(1, self.linear.shape)
        return self.linear + units.sum(0) - bends

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        def outer(upstream: Tensor, inputs: Tensor) -> Tensor:
            return torch.einsum("nkso,nsi->nkoi", upstream, inputs).flatten(2)

        weights, flat_inputs, _ = self._layers(points.flatten(0, 1))
        inputs = [layer.unflatten(0, points.shape[:2]) for layer in flat_inputs]
        upstream = [cotangents]
        for weight, hidden in zip(weights[:0:-1], inputs[:0:-1], strict=True):
            upstream.insert(0, (upstream[0] @ weight).mul_(1 - hidden[:, None].square()))
        by_weight = map(outer, upstream, inputs)
        return torch.cat([outer(cotangents, points), *by_weight, *(u.sum(2) for u in upstream)], -1)

    def precision(self) -> Tensor:
        return torch.full_like(flatten(self), 0.5)
