"""The steady state of a chain on a mesh, and how it responds to a change in the rates.

With generator K and teleport rate g, the masses solve `(g I - K) mass = c 1`, where c is whatever
makes them sum to one. What leaves by an exit returns through the same uniform source.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from invmeas.errors import InputError, SolveError
from invmeas.fokker_planck.mesh import Mesh
from invmeas.linalg import Factors

TELEPORT_SHARE = 1e-12  # the default teleport, over the rate of crossing the mesh
TOLERANCE = 1e-8  # of a residual, over the size of the terms that cancel in it


class SteadyState:
    """The stationary `mass` (N,) for `rates` (2, E), with the factors kept for its derivatives."""

    def __init__(self, mesh: Mesh, rates: Tensor, teleport: float | None = None) -> None:
        self.mesh, self.rates = mesh, rates.detach()
        self.teleport = _default_teleport(mesh, self.rates) if teleport is None else float(teleport)
        self._left, self._right = mesh.edges
        self._inner = (~mesh.exits).double()
        leak = self.rates.new_full((mesh.size,), self.teleport)
        leak.index_add_(0, self._left, self.rates[0] * mesh.exits)
        self._leak = leak
        self._factors = Factors(mesh.plan, self.rates * self._inner, leak)
        weights = self._factors.solve(torch.ones_like(leak)[:, None])[:, 0]
        self.mass = weights / weights.sum()
        if not self.mass.min() >= 0:
            raise SolveError("The steady state has negative or non-finite masses.")

    def flux(self, rates: Tensor) -> Tensor:
        """The net flux (E, ...) across each edge that `rates` (2, E, ...) drive at this mass."""
        drained = self.mass[self.mesh.edges].view(2, -1, *[1] * (rates.ndim - 2))
        return rates[0] * drained[0] - rates[1] * drained[1]

    def response(self, flux: Tensor) -> Tensor:
        """The first-order change (N, P) in mass when the net fluxes change by `flux` (E, P)."""
        gain = flux.new_zeros(self.mesh.size, flux.shape[1])
        gain.index_add_(0, self._right, flux * self._inner[:, None]).index_add_(
            0, self._left, flux, alpha=-1
        )
        change = self._factors.solve(gain)
        return change.addr_(self.mass, change.sum(0), alpha=-1)

    def rate_gradient(self, gradient: Tensor) -> Tensor:
        """A loss's gradient (2, E) in the rates, from its `gradient` (N,) in the mass."""
        centred = gradient - gradient @ self.mass
        adjoint = self._factors.solve(centred[:, None], transposed=True)[:, 0]
        jump = adjoint[self._right] * self._inner - adjoint[self._left]
        return torch.stack([jump, -jump * self._inner]) * self.mass[self.mesh.edges]


class _SteadyStateFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rates: Tensor, mesh: Mesh, teleport: float | None) -> Tensor:
        ctx.state = SteadyState(mesh, rates, teleport)
        return ctx.state.mass.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.state.rate_gradient(gradient), None, None


def steady_state(mesh: Mesh, rates: Tensor, teleport: float | None = None) -> Tensor:
    """The stationary masses (N,), differentiable in `rates` (2, E) by one adjoint solve."""
    if rates.shape != mesh.edges.shape:
        raise InputError(
            f"rates must have shape {tuple(mesh.edges.shape)}, not {tuple(rates.shape)}."
        )
    if teleport is not None and not 0 < teleport < math.inf:
        raise InputError(f"teleport must be a positive rate or None, not {teleport}.")
    return _SteadyStateFunction.apply(rates.double(), mesh, teleport)


def _default_teleport(mesh: Mesh, rates: Tensor) -> float:
    """A tiny share of |v|/L + D/L^2, which neither refinement nor the unit of time changes."""
    across = mesh.size ** (1 / mesh.dimension)
    crossing = (rates[0] - rates[1]).abs().mean() / across + rates.mean() / across**2
    return TELEPORT_SHARE * crossing.item() or 1.0
