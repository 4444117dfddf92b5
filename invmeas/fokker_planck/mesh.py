"""What every mesh has in common: cells joined by edges."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.memory import require_memory
from invmeas.linalg import Plan

Value = TypeVar("Value")


def cached(method: Callable[[Any], Value]) -> "cached_property[Value]":
    """A cached property whose tensors suit autograd, even if first asked for in inference mode."""
    return cached_property(torch.inference_mode(False)(method))


class Mesh(ABC):
    """N cells in d dimensions that exchange mass along E edges.

    shape: of the masses handed to users. Inside, masses are flat.
    bounds: (d, 2) the outer walls.
    centres, volumes: (N, d) and (N,).
    edges: (2, E) the two cells of each edge. An edge from a cell to itself is an exit: what
        crosses it leaves the mesh and returns spread evenly over all cells.
    faces, normals, areas: (E, d), (E, d) and (E,). Mass is carried across an edge at the speed
        `(velocity(faces) * normals).sum(-1)`. Edges that only diffuse come last, and have zero
        normals.
    """

    shape: tuple[int, ...]
    bounds: Tensor
    centres: Tensor
    volumes: Tensor
    edges: Tensor
    faces: Tensor
    normals: Tensor
    areas: Tensor

    @property
    def size(self) -> int:
        return len(self.centres)

    @property
    def dimension(self) -> int:
        return self.centres.shape[1]

    @abstractmethod
    def locate(self, points: Any) -> Tensor:
        """The cell of each of the `points` (n, d), or -1 outside the mesh."""

    @abstractmethod
    def blur(self, values: Tensor, width: Any) -> Tensor:
        """Masses (N,) or (N, P) smoothed by a Gaussian with sd `width` (d,), their sum kept."""

    @abstractmethod
    def conductances(self, diffusion: Tensor) -> Tensor:
        """D / h, the speed of diffusion across each edge, (E,) for one matrix (d, d).

        For a matrix at each end of each edge, (2, E, d, d), it is (2, E). It is negative where the
        edges cannot make up the matrix.
        """

    @abstractmethod
    def suited_to(self, diffusion: Tensor, *, full: bool) -> "Mesh":
        """These cells with edges that make up each of the matrices (n, d, d), or a refusal.

        `full` says that their off-diagonal entries matter.
        """

    def histogram(self, points: Any, weights: Any = None) -> Tensor:
        """Each cell's share (N,) of the points that lie inside the mesh."""
        cells = self.locate(points)
        weights = torch.ones_like(cells) if weights is None else weights
        counts = torch.bincount(cells + 1, as_tensor(weights, cells.device), self.size + 1)[1:]
        if not counts.sum() > 0:
            raise InputError(
                f"None of the {len(cells)} points lies in the mesh, whose bounds are "
                f"{self.bounds.tolist()}. Widen the bounds."
            )
        return counts / counts.sum()

    def gain(self, fluxes: Iterable[Tensor], columns: int) -> Tensor:
        """What each cell gains, (N, columns), from net `fluxes` across the edges.

        They come in runs (n, columns) from the first edge on. Edges after the last run carry none.
        """
        left, right = self.edges
        right = right.index_fill(0, self.exits, self.size)  # one more row takes the exits
        gain, start = self.volumes.new_zeros(self.size + 1, columns), 0
        for flux in fluxes:
            run = slice(start, start + len(flux))
            gain.index_add_(0, left[run], flux, alpha=-1).index_add_(0, right[run], flux)
            start = run.stop
        return gain[:-1]

    def to(self, device: torch.device | str) -> Self:
        """This mesh on `device`."""
        if self.centres.to(device) is self.centres:
            return self
        moved = self._copy()
        for name, value in vars(moved).items():
            if isinstance(value, Tensor | Mesh):
                setattr(moved, name, value.to(device))
        return moved

    @cached
    def exits(self) -> Tensor:
        """The indices of the edges that are exits."""
        return (self.edges[0] == self.edges[1]).nonzero()[:, 0]

    @cached
    def apertures(self) -> Tensor:
        """(2, E) a face's area over the volume it drains, which turns speeds into rates."""
        apertures = self.areas / self.volumes[self.edges]
        apertures[1, self.exits] = 0
        return apertures

    @cached
    def carriers(self) -> Tensor:
        """(2, E) the apertures, halved and signed to turn a face's speed into each hop's drift."""
        return self.apertures * self.apertures.new_tensor([[0.5], [-0.5]])

    @cached
    def unit_rates(self) -> Tensor:
        """(2, E) the rates of hopping under a diffusion of one in all directions."""
        return self.apertures * self.conductances(torch.eye(self.dimension).to(self.areas))

    def plan(self, members: int = 1) -> Plan:
        """The symbolic factorization, which all solves for so many members on this mesh share."""
        if (plan := self._plans.get(members)) is None:
            if members > 1:
                oblique = bool((self.normals.abs().amax(1) < 1).any())
                device = self.centres.device
                require_memory(
                    self.shape, self.dimension, oblique=oblique, members=members, device=device
                )
            plan = self._plans[members] = Plan(self.edges, self._positions(), members)
        return plan

    @cached
    def _plans(self) -> dict[int, Plan]:
        return {}

    def _copy(self) -> Self:
        """A shallow copy, less what was cached."""
        twin = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(twin, name)
        return twin

    def _positions(self) -> Tensor:
        """The centres in units that make cells about as wide along each axis."""
        return self.centres

    def _as_points(self, points: Any) -> Tensor:
        points = as_tensor(points, self.centres.device).detach()
        if points.ndim != 2 or points.shape[1] != self.dimension:
            raise InputError(
                f"Points must have shape (n, {self.dimension}), not {tuple(points.shape)}."
            )
        return points

    def _within_bounds(self, points: Tensor) -> Tensor:
        return ((points >= self.bounds[:, 0]) & (points <= self.bounds[:, 1])).all(1)


def checked_bounds(bounds: Any) -> Tensor:
    """`bounds` as a (d, 2) tensor."""
    walls = as_tensor(bounds).detach()
    if walls.ndim != 2 or walls.shape[1] != 2 or not 1 <= len(walls) <= 3:
        raise InputError(
            f"bounds must be one (low, high) pair for each of 1 to 3 axes, not {walls.tolist()}."
        )
    if not (walls.isfinite().all() and (walls[:, 0] < walls[:, 1]).all()):
        raise InputError(f"bounds must be finite, each low under its high, not {walls.tolist()}.")
    return walls
