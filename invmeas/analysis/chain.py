"""A system as a Markov chain on a grid, and the linear problems that its generator poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from invmeas.analysis.signed import SignedFactors
from invmeas.analysis.system import Region, System
from invmeas.errors import InputError, SolveError
from invmeas.fokker_planck import Grid, edge_rates
from invmeas.fokker_planck.density import representable, widened
from invmeas.linalg import Factors

COARSEST = {1: 512, 2: 48, 3: 16}  # cells along an axis, by dimension
TRICKLE = 1e-250  # a leak, over the system's rate, that only keeps a solve from being singular
RIPPLES = 0.1  # twice the share of the mass that may be negative
PATIENCE = 1e3  # over the system's rate: the wait after which a path has left the data for good


@dataclass(frozen=True, eq=False)
class Chain:
    """Hops between the cells of `mesh` that are `kept`.

    `widening` is the share of its trace that was added to a nearly singular D. An `upwinding` of
    one gives Scharfetter and Gummel's scheme, whose rates are positive and hold a barrier of any
    steepness, but which adds diffusion along a fast current. One of zero gives central differences.
    """

    system: System
    mesh: Grid
    widening: float
    kept: Tensor
    upwinding: float = 1.0

    @staticmethod
    def on(
        system: System,
        box: Tensor,
        shape: Sequence[int],
        sets: Sequence[Region] = (),
        upwinding: float = 1.0,
    ) -> "Chain":
        """A fitted law can have wells far from the data, which are artefacts of its form and would
        trap the mass. Cells that lead neither back to the data nor to the `sets` are left out."""
        bounds, angles = tuple(map(tuple, box.T.tolist())), tuple(system.sde.space.angles)
        grid = _grid(bounds, tuple(shape), angles, box.device)
        mesh: Any
        mesh, widening = representable(grid, system.diffusion(grid.centres))
        chain = Chain(system, mesh, widening, torch.ones_like(grid.volumes, dtype=torch.bool))
        kept = chain._returning(sets) if system.fitted else chain.kept
        return Chain(system, mesh, widening, kept, upwinding)

    @staticmethod
    def coarse(system: System) -> "Chain":
        return Chain.on(system, system.box, [COARSEST[system.dimension]] * system.dimension)

    def _returning(self, sets: Sequence[Region]) -> Tensor:
        """A coarse mesh decides, so that all the finer ones keep the same states."""
        mesh, shape = self.mesh, [COARSEST[self.system.dimension]] * self.system.dimension
        home = torch.stack([self.visits > 0, *map(self.cells_in, sets)]).any(0)
        if mesh.shape[0] >= 1.5 * shape[0]:
            coarse = Chain.on(self.system, mesh.bounds.T, shape, sets)
            return home | coarse.kept[coarse.mesh.locate(mesh.centres)]
        entering = self.rates * home[self.mesh.edges.flip(0)]
        inflow = self.by_origin(entering)
        solver = Solver(self, self.rates - entering, inflow + self.system.rate / PATIENCE)
        return home | (solver.expectation(inflow) > 0.5)

    @cached_property
    def rates(self) -> Tensor:
        """(2, E), forth and back along each edge: a + b coth(b / d), for b = `upwinding` |a|.

        Here a = u / 2h for the speed u across the face, and d = D / h^2.
        """
        mesh, system = self.mesh, self.system
        flowing = mesh.faces[: int(mesh.normals.any(1).sum())]
        speed = (system.drift(flowing) * mesh.normals[: len(flowing)]).sum(1)
        speed = torch.nn.functional.pad(speed, (0, len(mesh.faces) - len(flowing)))
        matrices = widened(mesh, system.diffusion(mesh.centres), self.widening)
        diffusion = (lambda _: matrices) if matrices.ndim == 3 else matrices
        diffusive = edge_rates(mesh, 0 * speed.detach(), diffusion, "upwind").clamp(min=0)
        drift = speed * mesh.carriers
        upwind = self.upwinding * drift.abs()
        peclet = (2 * upwind / (diffusive + 1e-100)).clamp(1e-7, 300)
        against = diffusive * peclet / peclet.expm1()
        rates = (drift + upwind) + against.where(peclet < 300, 0)
        if not rates.isfinite().all():
            state = system.sde.space.restore(mesh.faces[~rates.isfinite().all(0)][0])
            raise InputError(f"the law is not finite at {state.tolist()}: give it bounds")
        return rates * self.kept[mesh.edges].all(0)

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
        if not occupancy.abs().sum() < (1 + RIPPLES) * occupancy.sum().abs():
            raise SolveError("The mesh is too coarse for rates that may be negative.")
        return occupancy / occupancy.sum()

    def resolvent(self, shift: float) -> "Solver":
        """Of shift - L, whose largest eigenvalues belong to the slowest modes."""
        return Solver(self, self.rates, torch.full_like(self.mesh.volumes, shift))

    @cached_property
    def flows(self) -> Tensor:
        """(2, E) the stationary flow of mass forth and back along each edge."""
        return self.rates * self.mass[self.mesh.edges]

    @property
    def flux(self) -> Tensor:
        """(E,) the net flow."""
        return self.flows[0] - self.flows[1]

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
        numbers = rates.detach(), self.leak.detach()
        self.factors = (
            Factors(chain.mesh.plan(), *numbers)
            if chain.upwinding == 1
            else SignedFactors(self.edges, *numbers)
        )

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
def _grid(bounds: Any, shape: tuple[int, ...], periodic: tuple[int, ...], device: Any) -> Grid:
    """Kept, because a grid's order of elimination costs several solves."""
    return Grid(torch.tensor(bounds, dtype=torch.float64, device=device), shape, periodic=periodic)
