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
    """The stationary `mass` (N,) for `rates` (2, E), with the factors kept for its derivatives.

    Rates (members, 2, E) are solved as one batch, for masses (members, N) and their gradient.
    """

    def __init__(
        self, mesh: Mesh, rates: Tensor, teleport: float | None = None, source: Tensor | None = None
    ) -> None:
        rates = rates.detach()
        _check(mesh, rates, teleport)
        members = math.prod(rates.shape[:-2])
        self.mesh, self._plan = mesh, mesh.plan(members)
        self._rates, self._teleport = rates, teleport
        leak = rates.new_empty(*rates.shape[:-2], mesh.size)
        leak[:] = _default_teleport(mesh, rates) if teleport is None else float(teleport)
        if len(mesh.exits):
            leak.index_add_(-1, mesh.edges[0, mesh.exits], rates[..., 0, mesh.exits])
        self._factors = factors = Factors(self._plan, rates, leak)
        found = factors.solve_ones() if source is None else factors.solve(source.repeat(members))
        occupancy = found.view_as(leak)
        self.mass = occupancy / occupancy.sum(-1, keepdim=True)
        if not (least := self.mass.min().item()) >= 0:
            raise SolveError(f"The steady state has a mass of {least:.3g}.")

    def solves(self, rates: Tensor, teleport: float | None) -> bool:
        """Whether these are what it was solved for."""
        return teleport == self._teleport and torch.equal(rates, self._rates)

    def differentiable(self, rates: Tensor) -> Tensor:
        """`mass`, with autograd led back to the `rates` that it solves."""
        return _Adjoint.apply(rates, self)

    def flux(self, rates: Tensor) -> Tensor:
        """The net flux (E, ...) across each edge that `rates` (2, E, ...) drive at this mass."""
        drained = self._at_ends(self.mass).view(2, -1, *[1] * (rates.ndim - 2))
        return torch.addcmul(rates[0] * drained[0], rates[1], drained[1], value=-1)

    def displacement(self, gain: Tensor) -> Tensor:
        """The change in mass, of sum zero, that balances a steady `gain` (N,) or (N, P)."""
        change = self._factors.solve(gain)
        columns = change.view(len(change), -1)
        columns.addr_(self.mass, columns.sum(0), alpha=-1)
        return change

    def rate_gradient(self, gradient: Tensor) -> Tensor:
        """A loss's gradient in the rates, from its `gradient` in the mass.

        It is the adjoint's jump along each hop, times the mass that the hop drains.
        """
        centred = gradient - (gradient * self.mass).sum(-1, keepdim=True)
        adjoint = self._factors.solve(centred.flatten(), transposed=True).view_as(self.mass)
        before = self._at_ends(adjoint)
        after = before.flip(-2).index_fill_(-1, self.mesh.exits, 0)
        return after.sub_(before).mul_(self._at_ends(self.mass))

    def _at_ends(self, values: Tensor) -> Tensor:
        """The values of cells at the two ends of each edge, in the shape of the rates."""
        return values.view(-1).index_select(0, self._plan.origins).view_as(self._rates)


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rates: Tensor, state: SteadyState) -> Tensor:
        ctx.state = state
        return state.mass.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.state.rate_gradient(gradient), None


def steady_state(
    mesh: Mesh, rates: Tensor, teleport: float | None = None, source: Tensor | None = None
) -> Tensor:
    """The stationary masses (..., N), differentiable in `rates` (..., 2, E) by one more solve."""
    rates = rates.double()
    return SteadyState(mesh, rates, teleport, source).differentiable(rates)


def _check(mesh: Mesh, rates: Tensor, teleport: float | None) -> None:
    if rates.shape[-2:] != mesh.edges.shape or 0 in rates.shape[:-2]:
        raise InputError(
            f"rates must have shape {tuple(mesh.edges.shape)}, not {tuple(rates.shape)}."
        )
    if teleport is not None and not 0 < teleport < math.inf:
        raise InputError(f"teleport must be a positive rate or None, not {teleport}.")
    least, most = map(float, rates.aminmax()) if rates.numel() else (0, 0)
    if not 0 <= least <= most < math.inf:
        raise SolveError(
            f"The rates run from {least:.3g} to {most:.3g}, but must be finite and not negative. "
            "Check the velocity and the diffusion."
        )


def _default_teleport(mesh: Mesh, rates: Tensor) -> Tensor:
    """A tiny share of |v|/L + D/L^2, which neither refinement nor the unit of time changes."""
    across = mesh.size ** (1 / mesh.dimension)
    forth, back = rates.unbind(-2)
    speeds = (forth - back).abs_().add_(forth + back, alpha=1 / across).sum(-1, keepdim=True)
    teleport = speeds.mul_(TELEPORT_SHARE / across / max(mesh.edges.numel(), 1))
    return teleport.masked_fill_(teleport == 0, 1)
