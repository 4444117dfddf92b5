"""Boxes of equal cells, whole or trimmed to the data."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.mesh import Mesh, checked_bounds


class Grid(Mesh):
    """A box with reflecting walls at `bounds`, cut into `shape` equal cells.

    `diagonals` adds the edges between cells that share only a corner in some plane, which a
    diffusion matrix with off-diagonal entries needs.
    """

    def __init__(self, bounds: Any, shape: Sequence[int], *, diagonals: bool = False) -> None:
        self.bounds = checked_bounds(bounds)
        self.shape = tuple(int(n) for n in shape)
        self.diagonals = diagonals
        device, dimension = self.bounds.device, len(self.bounds)
        low, high = self.bounds.T
        self.widths = (high - low) / low.new_tensor(self.shape)
        lattice = torch.ones(self.shape, device=device).nonzero()
        self.centres = low + (lattice.double() + 0.5) * self.widths
        self.volumes = self.widths.prod().expand(len(lattice))

        axes = torch.eye(dimension, dtype=torch.long, device=device)
        corners = [a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1)]
        self._steps = torch.stack([*axes, *corners]) if diagonals else axes
        ends = lattice + self._steps[:, None]
        self._kinds, left = ((ends >= 0) & (ends < ends.new_tensor(self.shape))).all(2).nonzero().T
        steps = self._steps[self._kinds]
        self.edges = torch.stack([left, self._flat(lattice[left] + steps)])
        self.faces = self.centres[left] + steps * self.widths / 2
        self.normals = (steps * (self._kinds < dimension)[:, None]).double()
        self.areas = self.widths.prod() / (steps * self.widths).norm(dim=1)

    def __repr__(self) -> str:
        return f"Grid({self.bounds.tolist()}, {self.shape})"

    @cached_property
    def with_diagonals(self) -> "Grid":
        """The same cells, joined as a full diffusion matrix needs."""
        return Grid(self.bounds, self.shape, diagonals=True)

    def trimmed(self, keep: Any) -> "TrimmedGrid":
        """The cells where `keep` (N,) is true."""
        return TrimmedGrid(self, keep)

    def locate(self, points: Any) -> Tensor:
        points = self._as_points(points)
        lattice = ((points - self.bounds[:, 0]) / self.widths).long()
        cells = self._flat(lattice.clamp_max_(lattice.new_tensor(self.shape) - 1))
        return cells.where(self._within_bounds(points), -1)

    def blur(self, values: Tensor, width: Any) -> Tensor:
        spreads = as_tensor(width, values.device) / self.widths
        blurred = values
        for axis, (cells, spread) in enumerate(zip(self.shape, spreads, strict=True)):
            lines = blurred.reshape(math.prod(self.shape[:axis]), cells, -1)
            blurred = _gaussian(cells, spread) @ lines
        return blurred.view(values.shape)

    def conductances(self, diffusion: Tensor) -> Tensor:
        return self._conductances(diffusion, self._kinds)

    def _conductances(self, diffusion: Tensor, kinds: Tensor) -> Tensor:
        """Write D as the sum of `rate * s s^T` over the steps s between neighbours."""
        scaled = diffusion / (self.widths[:, None] * self.widths)
        rates = scaled.diagonal(dim1=-2, dim2=-1)
        if self.diagonals:
            along = 2 * rates - scaled.abs().sum(-1)
            pairs = [scaled[..., a, b, None] for a, b in combinations(range(self.dimension), 2)]
            across = [(cross.abs() + sign * cross) / 2 for cross in pairs for sign in (1, -1)]
            rates = torch.cat([along, *across], -1)
        speeds = rates * (self._steps * self.widths).norm(dim=1)
        speeds = speeds.expand(*speeds.shape[:-2], len(kinds), -1)
        return speeds.gather(-1, kinds.expand(speeds.shape[:-1])[..., None])[..., 0]

    def _positions(self) -> Tensor:
        return (self.centres - self.bounds[:, 0]) / self.widths

    def _flat(self, lattice: Tensor) -> Tensor:
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return (lattice * lattice.new_tensor(strides)).sum(1)


class TrimmedGrid(Mesh):
    """Some `cells` of a `grid`, by their flat indices in it.

    Edges to the cells left out become exits. Walls there would make pockets that trap the mass.
    """

    def __init__(self, grid: Grid, keep: Any) -> None:
        keep = torch.as_tensor(keep, device=grid.centres.device).flatten()
        self.grid, self.bounds, self.cells = grid, grid.bounds, keep.nonzero()[:, 0]
        self.shape = (len(self.cells),)
        self.centres, self.volumes = grid.centres[self.cells], grid.volumes[self.cells]
        self._index = (keep.cumsum(0) - 1).where(keep, -1)
        kept = keep[grid.edges].any(0).nonzero()[:, 0]
        ends = self._index[grid.edges[:, kept]]
        self.edges = ends.where(ends >= 0, ends.flip(0))
        self.faces, self.areas = grid.faces[kept], grid.areas[kept]
        self.normals = grid.normals[kept] * torch.where(ends[0] < 0, -1, 1)[:, None]
        self._kinds = grid._kinds[kept]

    def spread(self, mass: Tensor) -> Tensor:
        """Values (N, ...) laid out in the grid's shape, with zero in the cells left out."""
        whole = mass.new_zeros(self.grid.size, *mass.shape[1:]).index_copy(0, self.cells, mass)
        return whole.view(*self.grid.shape, *mass.shape[1:])

    def locate(self, points: Any) -> Tensor:
        cells = self.grid.locate(points)
        return self._index[cells].where(cells >= 0, -1)

    def blur(self, values: Tensor, width: Any) -> Tensor:
        def within(masses: Tensor) -> Tensor:
            return self.grid.blur(self.spread(masses).flatten(0, self.dimension - 1), width)[
                self.cells
            ]

        # The kernel is symmetric, so this is the share of each cell's mass that stays inside.
        staying = within(torch.ones_like(self.volumes))
        return within(values / staying.view(-1, *[1] * (values.ndim - 1)))

    def conductances(self, diffusion: Tensor) -> Tensor:
        return self.grid._conductances(diffusion, self._kinds)

    def _positions(self) -> Tensor:
        return self.grid._positions()[self.cells]


def _gaussian(cells: int, spread: Tensor) -> Tensor:
    """The (cells, cells) heat kernel between reflecting walls, of variance `spread^2` in cells.

    Unlike a sampled Gaussian it has that variance however small, and so a useful derivative.
    """
    modes = torch.arange(cells, dtype=spread.dtype, device=spread.device)
    angles = math.pi * modes / cells
    basis = torch.cos((modes[:, None] + 0.5) * angles)
    basis = basis / basis.norm(dim=0)
    kernel = (basis * torch.exp(spread**2 * (torch.cos(angles) - 1))) @ basis.T
    return kernel - kernel.detach().clamp_max(0)  # rounding leaves -1e-17 in the tails
