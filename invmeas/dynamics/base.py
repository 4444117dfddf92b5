"""What every parameterization of the velocity provides."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap

from invmeas.dynamics.integrate import Field


@dataclass(frozen=True)
class Layout:
    """The state space that a velocity is built for, in plain values."""

    names: tuple[str, ...]
    learned: tuple[int, ...]  # the components that the velocity supplies
    bounds: tuple[tuple[float, float], ...]  # the meshes' box, in standardised coordinates
    shape: tuple[int, ...]  # cells along each axis of the finest mesh; empty without a mesh

    @property
    def dimension(self) -> int:
        return len(self.names)


class Velocity(nn.Module):
    """A map from points (n, d) to the learned components of the velocity (n, o).

    A subclass needs `build`, `forward` and `options`. `bind` and the derivatives work for any of
    them, and are overridden only for speed. They answer in the precision of their points.
    """

    #: Works on standardised coordinates at unit speed, rather than in the user's units.
    standardised: ClassVar[bool] = True
    #: Can take any shape, so that a density alone leaves its currents open.
    flexible: ClassVar[bool] = False
    #: Has few enough parameters for dense matrices of them, as Gauss-Newton needs.
    dense: ClassVar[bool] = True
    #: A rough cost of one evaluation, in nanoseconds. Budgets divide by it.
    work: int = 20
    #: The distance below which its slopes mean nothing.
    grain: float = 0.0

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        """Create the parameters."""

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, for checkpoints."""
        return {}

    def describe(self) -> str:
        """A few words for summaries."""
        return f"A velocity of the kind {type(self).__name__}"

    def bind(self, dtype: torch.dtype) -> Field:
        """`forward` at the present parameters, for many calls on points of `dtype`."""
        return lambda points: self(points.double()).to(dtype)

    def jacobian(self, points: Tensor) -> Tensor:
        """dv/dx, (n, o, d)."""
        return central_differences(self, points)

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        """sum_s cotangents[n, k, s] . dv/dtheta(points[n, s]), as (n, k, parameters).

        `points` is (n, s, d) and `cotangents` is (n, k, s, o).
        """

        def at_point(parameters: dict[str, Tensor], point: Tensor) -> Tensor:
            return functional_call(self, parameters, point[None])[0]

        parameters = {name: value.detach() for name, value in self.named_parameters()}
        pulled = []
        size = max(1, 2**22 // (points[0].numel() * sum(map(torch.numel, parameters.values()))))
        for part, weights in zip(points.split(size), cotangents.split(size), strict=True):
            blocks = vmap(jacrev(at_point), in_dims=(None, 0))(
                parameters, part.flatten(0, 1).double()
            )
            rows = len(part), weights[0, 0].numel(), -1
            slopes = torch.cat([block.reshape(rows) for block in blocks.values()], -1)
            pulled.append(weights.flatten(2) @ slopes.to(weights))
        return torch.cat(pulled)

    def precision(self) -> Tensor:
        """The inverse variance of each parameter under its prior, (parameters,)."""
        return torch.zeros_like(flatten(self))

    def penalty(self) -> Tensor:
        """The prior's negative logarithm."""
        return self.precision() @ flatten(self).square() / 2


class Custom(Velocity):
    """A user's own module, which works in the user's units."""

    standardised = False

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).double().eval()

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        self.learned = list(layout.learned)

    def describe(self) -> str:
        return f"The module {type(self.module).__name__}"

    def forward(self, points: Tensor) -> Tensor:
        velocity = self.module(points)
        return velocity[:, self.learned] if velocity.shape == points.shape else velocity


def flatten(module: nn.Module) -> Tensor:
    """All of a module's parameters as one vector."""
    parts = [parameter.flatten() for parameter in module.parameters()]
    return torch.cat(parts) if parts else torch.zeros(0, dtype=torch.float64)


def central_differences(function: Field, points: Tensor, step: float | Tensor = 1e-4) -> Tensor:
    """The Jacobian (n, o, d) of a function of points (n, d), taken in double precision."""
    shifts = step * torch.eye(points.shape[1], dtype=torch.float64, device=points.device)
    columns = [(function(points + s) - function(points - s)) / (2 * s.sum()) for s in shifts]
    return torch.stack(columns, -1).to(points)
