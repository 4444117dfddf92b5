"""The steady state of a chain on a mesh, and how it responds to a change in the rates.

With generator K and teleport rate g, the masses solve `(g I - K) mass = c source`, where c is
whatever makes them sum to one. The source is uniform unless one is given, and what leaves by an
exit returns through it too.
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


class SteadyState:
    """The stationary `mass` (N,) for `rates` (2, E), with the factors kept for its derivatives."""

    def __init__(
        self, mesh: Mesh, rates: Tensor, teleport: float | None = None, source: Tensor | None = None
    ) -> None:
        rates = rates.detach()
        if not (rates.sum().isfinite() and (rates.numel() == 0 or rates.min() >= 0)):
            raise SolveError(
                f"The rates run from {rates.min():.3g} to {rates.max():.3g}, but must be finite "
                "and not negative. Check the velocity and the diffusion."
            )
        self.mesh = mesh
        self.teleport = _default_teleport(mesh, rates) if teleport is None else float(teleport)
        leak = rates.new_full((mesh.size,), self.teleport)
        leak.index_add_(0, mesh.edges[0, mesh.exits], rates[0, mesh.exits])
        self._factors = Factors(mesh.plan, rates.index_fill(1, mesh.exits, 0), leak)
        occupancy = self._factors.solve_ones() if source is None else self._factors.solve(source)
        self.mass = occupancy / occupancy.sum()
        if not self.mass.min() >= 0:
            raise SolveError(f"The steady state has a mass of {self.mass.min():.3g}.")

    def flux(self, rates: Tensor) -> Tensor:
        """The net flux (E, ...) across each edge that `rates` (2, E, ...) drive at this mass."""
        drained = self._at_ends(self.mass).view(2, -1, *[1] * (rates.ndim - 2))
        return torch.addcmul(rates[0] * drained[0], rates[1], drained[1], value=-1)

    def response(self, flux: Tensor) -> Tensor:
        """The first-order change (N, P) in mass when the net fluxes change by `flux` (E, P)."""
        left, right = self.mesh.edges
        # One more row takes what crosses the exits.
        gain = flux.new_zeros(self.mesh.size + 1, flux.shape[1])
        gain.index_add_(0, left, flux).neg_()
        gain.index_add_(0, right.index_fill(0, self.mesh.exits, self.mesh.size), flux)
        return self.displacement(gain[:-1])

    def displacement(self, gain: Tensor) -> Tensor:
        """The change in mass, of sum zero, that balances a steady `gain` (N,) or (N, P)."""
        change = self._factors.solve(gain)
        columns = change.view(len(change), -1)
        columns.addr_(self.mass, columns.sum(0), alpha=-1)
        return change

    def rate_gradient(self, gradient: Tensor) -> Tensor:
        """A loss's gradient (2, E) in the rates, from its `gradient` (N,) in the mass.

        It is the adjoint's jump along each hop, times the mass that the hop drains.
        """
        centred = gradient - gradient @ self.mass
        adjoint = self._at_ends(self._factors.solve(centred, transposed=True))
        jump = adjoint.flip(0).index_fill_(1, self.mesh.exits, 0).sub_(adjoint)
        return jump.mul_(self._at_ends(self.mass))

    def _at_ends(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.mesh.edges.flatten()).view(2, -1)


class _SteadyStateFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rates: Tensor, mesh: Mesh, teleport: float | None, source: Tensor | None
    ) -> Tensor:
        ctx.state = SteadyState(mesh, rates, teleport, source)
        return ctx.state.mass.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.state.rate_gradient(gradient), None, None, None


def steady_state(
    mesh: Mesh, rates: Tensor, teleport: float | None = None, source: Tensor | None = None
) -> Tensor:
    """The stationary masses (N,), differentiable in `rates` (2, E) by one adjoint solve."""
    if rates.shape != mesh.edges.shape:
        raise InputError(
            f"rates must have shape {tuple(mesh.edges.shape)}, not {tuple(rates.shape)}."
        )
    if teleport is not None and not 0 < teleport < math.inf:
        raise InputError(f"teleport must be a positive rate or None, not {teleport}.")
    return _SteadyStateFunction.apply(rates.double(), mesh, teleport, source)


def _default_teleport(mesh: Mesh, rates: Tensor) -> float:
    """A tiny share of |v|/L + D/L^2, which neither refinement nor the unit of time changes."""
    across = mesh.size ** (1 / mesh.dimension)
    crossing = rates[0].dist(rates[1], 1).item() / across + rates.sum().item() / across**2
    return TELEPORT_SHARE * crossing / rates.numel() if crossing else 1.0
