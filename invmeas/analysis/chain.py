"""A system as a Markov chain on a grid, and the linear problems that its generator poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from invmeas.analysis.system import Region, System
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, edge_rates
from invmeas.fokker_planck.density import representable, widened
from invmeas.linalg import Factors

TRICKLE = 1e-250  # a leak, over the system's rate, that only keeps a solve from being singular
PATIENCE = 1e3  # over the system's rate: the wait after which a path has left the data for good


@dataclass(frozen=True, eq=False)
class Chain:
    """Hops between the cells of `mesh` that are `kept`, by the central scheme.

    `widening` is the share of its trace that was added to a nearly singular D.
    """

    system: System
    mesh: Grid
    widening: float
    kept: Tensor

    @staticmethod
    def on(
        system: System, box: Tensor, shape: Sequence[int], sets: Sequence[Region] = ()
    ) -> "Chain":
        """A fitted law can have wells far from the data, which are artefacts of its form and would
        trap the mass. Cells that lead neither back to the data nor to the `sets` are left out."""
        grid = _grid(tuple(map(tuple, box.T.tolist())), tuple(shape), box.device)
        mesh: Any
        mesh, widening = representable(grid, system.diffusion(grid.centres))
        chain = Chain(system, mesh, widening, torch.ones_like(grid.volumes, dtype=torch.bool))
        if not system.fitted:
            return chain
        home = torch.stack([chain.visits > 0, *map(chain.cells_in, sets)]).any(0)
        entering = chain.rates * home[mesh.edges.flip(0)]
        inflow = chain.by_origin(entering)
        solver = Solver(chain, chain.rates - entering, inflow + system.rate / PATIENCE)
        return replace(chain, kept=home | (solver.expectation(inflow) > 0.5))

    @cached_property
    def rates(self) -> Tensor:
        """(2, E), forth and back along each edge."""
        mesh, system = self.mesh, self.system
        flowing = mesh.faces[: int(mesh.normals.any(1).sum())]
        speed = (system.drift(flowing) * mesh.normals[: len(flowing)]).sum(1)
        speed = torch.nn.functional.pad(speed, (0, len(mesh.faces) - len(flowing)))
        matrices = widened(mesh, system.diffusion(mesh.centres), self.widening)
        diffusion = (lambda _: matrices) if matrices.ndim == 3 else matrices
        rates = edge_rates(mesh, speed, diffusion, "central")
        if not rates.isfinite().all():
            state = system.sde.space.restore(mesh.faces[~rates.isfinite().all(0)][0])
            raise InputError(f"the law is not finite at {state.tolist()}: give it bounds")
        return rates.clamp(min=0) * self.kept[mesh.edges].all(0)

    @cached_property
    def steps(self) -> Tensor:
        """(E, d), from the first cell of each edge to the second."""
        return 2 * (self.mesh.faces - self.mesh.centres[self.mesh.edges[0]])

    @cached_property
    def visits(self) -> Tensor:
        """How many of the pool's states lie in each cell."""
        cells = self.mesh.locate(self.system.pool)
        return torch.bincount(cells + 1, minlength=self.mesh.size + 1)[1:]

    @cached_property
    def mass(self) -> Tensor:
        """The stationary masses: the time spent in each cell between returns to a busy one.

        Nothing teleports, so the weights of wells are right however rarely paths cross.
        """
        busiest = torch.zeros_like(self.mesh.volumes).index_fill_(0, self.visits.argmax(), 1)
        occupancy = Solver(self, self.rates, self.system.rate * busiest).occupancy(busiest)
        return occupancy / occupancy.sum()

    def cells_in(self, region: Region) -> Tensor:
        """Whether each cell is in the set. One beside a bound stands for the bound itself."""
        centres, (low, high) = self.mesh.centres, self.system.sde.space.walls()
        snapped = centres.where(centres - low > self.mesh.widths, low)
        return region(centres) | region(snapped.where(high - centres > self.mesh.widths, high))

    def by_origin(self, hops: Tensor) -> Tensor:
        """Values (2, E, ...) of hops, summed for the cell that they leave."""
        total = hops.new_zeros(self.mesh.size, *hops.shape[2:])
        return total.index_add(0, self.mesh.edges.flatten(), hops.flatten(0, 1))


class Solver:
    """The factors of a chain with these `rates`, which each cell also leaves at the rate `leak`.

    Solutions for one column are differentiable in both, by one solve of the adjoint problem.
    """

    def __init__(self, chain: Chain, rates: Tensor, leak: Tensor) -> None:
        self.edges, self.rates = chain.mesh.edges, rates
        self.leak = leak + chain.system.rate * (TRICKLE + (~chain.kept).double())
        self.factors = Factors(chain.mesh.plan(), rates.detach(), self.leak.detach())

    def expectation(self, reward: Tensor) -> Tensor:
        """From each cell, the mean integral of `reward` until the path leaks: (leak - L)^-1 r."""
        return _Solve.apply(self.rates, self.leak, reward, self, True)

    def occupancy(self, source: Tensor) -> Tensor:
        """The mean time in each cell of paths from `source`: (leak - K)^-1 s."""
        return _Solve.apply(self.rates, self.leak, source, self, False)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rates: Tensor, leak: Tensor, right: Tensor, solver: Solver, backward: bool
    ) -> Tensor:
        ctx.solver, ctx.backward_equation = solver, backward
        ctx.solution = solver.factors.solve(right, transposed=backward)
        return ctx.solution.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        """A rate's gradient is the function's jump along its hop, times the mass that it drains."""
        edges, backward = ctx.solver.edges, ctx.backward_equation
        adjoint = ctx.solver.factors.solve(gradient, transposed=not backward).clone()
        function, mass = (ctx.solution, adjoint) if backward else (adjoint, ctx.solution)
        jumps = function[edges.flip(0)] - function[edges]
        return jumps * mass[edges], -function * mass, adjoint, None, None


@lru_cache(maxsize=16)
def _grid(bounds: tuple[tuple[float, ...], ...], shape: tuple[int, ...], device: Any) -> Grid:
    """Kept, because a grid's order of elimination costs several solves."""
    return Grid(torch.tensor(bounds, dtype=torch.float64, device=device), shape)
