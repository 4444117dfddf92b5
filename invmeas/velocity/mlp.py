"""A neural velocity: tanh layers beside a linear map."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.errors import InputError
from invmeas.velocity.base import Layout, Velocity, flatten

WEAKEST, STRONGEST = 0.1, 100.0


class MLP(Velocity):
    """`depth` tanh layers of `width` units. The defaults suit the dimension."""

    flexible = True
    origin: Tensor
    strength: Tensor  # the prior's precision

    def __init__(self, width: int | None = None, depth: int | None = None) -> None:
        super().__init__()
        for name, value in {"width": width, "depth": depth}.items():
            if value is not None and (not isinstance(value, int) or value < 1):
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
        self.depth = self.depth or (1 if outputs < 3 else 2)
        self.width = self.width or (min(16 * inputs, 48) if outputs < 3 else 24)
        self.work = self.width * self.depth**2
        sizes = list(pairwise([inputs, *[self.width] * self.depth, outputs]))
        spreads = [1.5 * size**-0.5 for size, _ in sizes[:-1]] + [0.01]
        self.linear = normal(outputs, inputs, spread=0.0)
        self.weights = nn.ParameterList(
            normal(rows, columns, spread=spread)
            for (columns, rows), spread in zip(sizes, spreads, strict=True)
        )
        self.biases = nn.ParameterList(normal(rows, spread=1.0) for _, rows in sizes[:-1])
        self.biases.append(normal(outputs, spread=0.0))
        self.register_buffer("origin", flatten(self).detach())
        self.register_buffer("strength", self.origin.new_tensor(0.3))

    def _layers(self, points: Tensor) -> tuple[list[nn.Parameter], list[Tensor], Tensor]:
        """Each layer's weights and inputs, and the output.

        A unit's tanh(u) is held as sigmoid(2 u) = (1 + tanh u) / 2, which is seven times quicker.
        """
        weights, biases = list(self.weights.parameters()), list(self.biases.parameters())
        inputs, total = [points], torch.addmm(biases[0], points, weights[0].T, beta=2, alpha=2)
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            inputs.append(total.sigmoid_())
            total = torch.addmm(bias - weight.sum(1), inputs[-1], weight.T, beta=2, alpha=4)
        return weights, inputs, total.addmm_(points, self.linear.T, beta=0.5)

    def forward(self, points: Tensor) -> Tensor:
        return self._layers(points)[2]

    def jacobian(self, points: Tensor) -> Tensor:
        weights, (_, *sigmoids), _ = self._layers(points)
        slopes = weights[0].T[:, None]  # (d, n, units)
        for weight, hidden in zip(weights[1:], sigmoids, strict=True):
            slopes = (slopes * hidden.addcmul(hidden, hidden, value=-1)) @ (4 * weight.T)
        return self.linear + slopes.permute(1, 2, 0)

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        def outer(upstream: Tensor, inputs: Tensor) -> Tensor:
            return torch.einsum("nkso,nsi->nkoi", upstream, inputs).flatten(2)

        weights, (_, *sigmoids), _ = self._layers(points.flatten(0, 1))
        inputs = [points, *((2 * s - 1).unflatten(0, points.shape[:2]) for s in sigmoids)]
        upstream = [cotangents]
        for weight, hidden in zip(weights[:0:-1], inputs[:0:-1], strict=True):
            upstream.insert(0, (upstream[0] @ weight).mul_(1 - hidden[:, None].square()))
        by_weight = map(outer, upstream, inputs)
        return torch.cat([outer(cotangents, points), *by_weight, *(u.sum(2) for u in upstream)], -1)

    def precision(self) -> Tensor:
        precision = self.strength.repeat(len(self.origin))
        precision[: self.linear.numel()] = WEAKEST
        return precision

    def penalty(self) -> Tensor:
        """About the first weights rather than zero, where units would die and never return."""
        return self.precision() @ (flatten(self) - self.origin).square() / 2

    @torch.no_grad()
    def adapt_prior(self, variances: Tensor) -> None:
        """MacKay's rule: the number of weights that the data determine, over their squared size."""
        hidden = slice(self.linear.numel(), None)
        determined = (1 - self.strength * variances[hidden]).clamp(0, 1).sum()
        best = determined / (flatten(self) - self.origin)[hidden].square().sum().clamp(min=1e-9)
        self.strength.copy_(
            best.clamp(self.strength / 2, self.strength * 2).clamp(WEAKEST, STRONGEST)
        )
