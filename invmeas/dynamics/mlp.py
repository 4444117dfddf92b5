"""A neural velocity: tanh layers beside a linear map."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.arrays import whole_number
from invmeas.dynamics.base import Velocity, flatten
from invmeas.dynamics.integrate import Field
from invmeas.dynamics.space import Layout
from invmeas.memory import require

WEAKEST, STRONGEST = 0.1, 100.0
BYTES_PER_UNIT = 10**6  # its values and their slopes on the faces of a fine mesh
BYTES_PER_WEIGHT = 600  # with its gradient, its copies and the history of L-BFGS


class MLP(Velocity):
    """`depth` tanh layers of `width` units. The defaults suit the dimension."""

    flexible = True
    origin: Tensor
    strength: Tensor  # the prior's precision

    def __init__(self, width: int | None = None, depth: int | None = None) -> None:
        super().__init__()
        self.width = None if width is None else whole_number(width, "an MLP's width")
        self.depth = None if depth is None else whole_number(depth, "an MLP's depth")

    def options(self) -> dict[str, Any]:
        return {"width": self.width, "depth": self.depth}

    def describe(self) -> str:
        return f"A network with {self.depth} x {self.width} tanh units"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        def normal(*shape: int, spread: float) -> nn.Parameter:
            draws = torch.randn(shape, generator=generator, dtype=torch.float64)
            return nn.Parameter(spread * draws)

        inputs, outputs = layout.features, len(layout.learned)
        self.depth = self.depth or (1 if outputs < 3 else 2)
        self.width = self.width or (min(16 * inputs, 48) if outputs < 3 else 24)
        self.work = self.width * self.depth**2
        sizes = list(pairwise([inputs, *[self.width] * self.depth, outputs]))
        each = self.depth * BYTES_PER_UNIT + (self.depth - 1) * self.width * BYTES_PER_WEIGHT
        require(each, self.width, "units in each layer of a network")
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

    def forward(self, points: Tensor) -> Tensor:
        return self.bind(points.dtype)(points).contiguous()

    def bind(self, dtype: torch.dtype) -> Field:
        return self._network(dtype).output

    def jacobian(self, points: Tensor) -> Tensor:
        network = self._network(points.dtype)
        first, second, *later = network.weights
        gates = [unit.addcmul(unit, unit, value=-1).T for unit in network.units(points)]
        routes = first.T[:, None] * second  # from each input, by each first unit, to the next layer
        slopes = (routes.flatten(0, 1) @ gates[0]).unflatten(0, routes.shape[:2])
        for weight, gate in zip(later, gates[1:], strict=True):
            slopes = torch.bmm(weight.expand(len(slopes), -1, -1), slopes * gate.contiguous())
        return (slopes + network.linear.T[..., None]).permute(2, 1, 0)

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        def outer(upstream: Tensor, inputs: Tensor) -> Tensor:
            return (upstream.flatten(2).mT @ inputs).view(*cotangents.shape[:2], -1)

        units = self._network(points.dtype).units(points.flatten(0, 1))
        inputs = [points, *((2 * unit - 1).unflatten(0, points.shape[:2]) for unit in units)]
        upstream = [cotangents.transpose(1, 2).contiguous()]
        for weight, tanh in zip(list(self.weights)[:0:-1], inputs[:0:-1], strict=True):
            upstream.insert(0, (upstream[0] @ weight.to(tanh)).mul_(1 - tanh[:, :, None].square()))
        by_weight, by_bias = map(outer, upstream, inputs), (layer.sum(1) for layer in upstream)
        return torch.cat([outer(upstream[-1], points), *by_weight, *by_bias], -1)

    def _network(self, dtype: torch.dtype) -> "_Network":
        """The same map in sigmoids, which are seven times quicker: tanh u = 2 sigmoid(2 u) - 1."""
        weights: list[Tensor] = []
        biases: list[Tensor] = []
        for weight, bias in zip(self.weights.parameters(), self.biases.parameters(), strict=True):
            doubled = 1 if len(weights) == self.depth else 2  # what a sigmoid is to take
            on_sigmoids = (2 * weight, bias - weight.sum(1)) if weights else (weight, bias)
            weights.append((doubled * on_sigmoids[0]).to(dtype))
            biases.append((doubled * on_sigmoids[1]).to(dtype))
        return _Network(weights, biases, self.linear.to(dtype))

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
            best.clamp(self.strength / 4, self.strength * 4).clamp(WEAKEST, STRONGEST)
        )


@dataclass(frozen=True, eq=False)
class _Network:
    """Sigmoid layers beside a linear map."""

    weights: list[Tensor]
    biases: list[Tensor]
    linear: Tensor

    def units(self, points: Tensor) -> list[Tensor]:
        """The values (n, width) of each hidden layer."""
        layers = [points]
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            layers.append(nn.functional.linear(layers[-1], weight, bias).sigmoid_())
        return layers[1:]

    def output(self, points: Tensor) -> Tensor:
        """(n, o), stored by columns, as a product is quicker with few rows than few columns."""
        last = torch.addmm(self.biases[-1][:, None], self.weights[-1], self.units(points)[-1].T)
        return last.addmm(self.linear, points.T).T
