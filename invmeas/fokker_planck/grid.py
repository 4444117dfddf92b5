"""Boxes of equal cells, whole or trimmed to the data."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.memory import require_memory
from invmeas.fokker_planck.mesh import Mesh, cached, checked_bounds
from invmeas.fokker_planck.stencils import Axes, Diagonals, Selling

CACHE_ENTRIES = 1_000_000  # blurring more at once is several times slower


class Grid(Mesh):
    """A box with reflecting walls at `bounds`, cut into `shape` equal cells.

    `diagonals` adds the edges between cells that share only a corner in some plane, which a
    diffusion matrix with off-diagonal entries needs. Along the axes listed in `periodic`, what
    leaves by one wall comes back by the other.
    """

    def __init__(
        self,
        bounds: Any,
        shape: Sequence[int],
        *,
        diagonals: bool = False,
        periodic: Iterable[int] = (),
    ) -> None:
        self.bounds = checked_bounds(bounds)
        counts = np.atleast_1d(shape)
        if counts.shape != (len(self.bounds),) or not ((counts >= 1) & (counts % 1 == 0)).all():
            raise InputError(
                f"shape must be {len(self.bounds)} positive whole numbers, one for each pair of "
                f"bounds, not {shape}."
            )
        self.shape = tuple(int(count) for count in counts)
        self.periodic = _checked_axes(periodic, self.shape)
        self._wraps = torch.tensor([axis in self.periodic for axis in range(len(self.shape))])
        self._wraps = self._wraps.to(self.bounds.device)
        require_memory(self.shape, len(self.shape), oblique=diagonals, device=self.bounds.device)
        low, high = self.bounds.T
        self.widths = (high - low) / low.new_tensor(self.shape)
        self.centres = low + (self._lattice().double() + 0.5) * self.widths
        self.volumes = self.widths.prod().repeat(self.size)
        self._connect((Diagonals if diagonals else Axes)(self.dimension))

    def __repr__(self) -> str:
        periodic = f", periodic={self.periodic}" if self.periodic else ""
        return f"Grid({self.bounds.tolist()}, {self.shape}{periodic})"

    def _connect(self, stencil: Axes) -> None:
        """Join each cell to its neighbour by each step. Only steps along the axes carry flow."""
        lattice = self._lattice()
        steps = lattice.new_tensor(stencil.steps)
        ends, sizes = lattice + steps[:, None], lattice.new_tensor(self.shape)
        ends[..., self._wraps] %= sizes[self._wraps]
        kinds, left = ((ends >= 0) & (ends < sizes)).all(2).nonzero().T
        self._stencil, self._kinds = stencil, kinds.contiguous()
        self._lengths = (steps * self.widths).norm(dim=1)
        self.edges = torch.stack([left, self._flat(ends[kinds, left])])
        self.faces = self.centres[left] + (steps * self.widths / 2)[kinds]
        self.normals = torch.eye(*steps.shape).to(self.faces)[kinds]
        self.areas = (self.widths.prod() / self._lengths)[kinds]

    def suited_to(self, diffusion: Tensor, *, full: bool) -> "Grid":
        if not full:
            return self
        grid = self if isinstance(self._stencil, Diagonals) else self._with_diagonals
        if not grid._serves(diffusion):
            require_memory(self.shape, self.dimension, oblique=True)
            grid = self._copy()
            grid._connect(Selling(self._in_cells(diffusion).mean(0), reach=min(self.shape) // 8))
        if not grid._serves(diffusion):
            raise InputError(
                f"The diffusion, on average {diffusion.mean(0).tolist()}, is too strongly "
                f"correlated for {self}. Make the cells' widths proportional to the square roots "
                "of its diagonal, or turn the axes towards its eigenvectors."
            )
        return grid

    def trimmed(self, keep: Any) -> "TrimmedGrid":
        """The cells where `keep` (N,) is true."""
        return TrimmedGrid(self, keep)

    def locate(self, points: Any) -> Tensor:
        points = self._as_points(points)
        if self.periodic:
            low, high = self.bounds.T
            points = (low + (points - low) % (high - low)).minimum(high).where(self._wraps, points)
        lattice = ((points - self.bounds[:, 0]) / self.widths).long()
        cells = self._flat(lattice.clamp_max_(lattice.new_tensor(self.shape) - 1))
        return cells.where(self._within_bounds(points), -1)

    def blur(self, values: Tensor, width: Any) -> Tensor:
        spreads = as_tensor(width, values.device) / self.widths
        blurred = values
        for axis, (cells, spread) in enumerate(zip(self.shape, spreads, strict=True)):
            lines = blurred.reshape(math.prod(self.shape[:axis]), cells, -1)
            blurred = _gaussian(cells, spread, periodic=axis in self.periodic) @ lines
        return blurred.view(values.shape)

    def conductances(self, diffusion: Tensor) -> Tensor:
        return self._conductances(diffusion, self._kinds)

    def _conductances(self, diffusion: Tensor, kinds: Tensor) -> Tensor:
        speeds = self._stencil.rates(self._in_cells(diffusion)) * self._lengths
        if diffusion.ndim == 2:
            return speeds.index_select(0, kinds)
        return speeds.gather(2, kinds.expand(2, -1)[..., None])[..., 0]

    @cached
    def _with_diagonals(self) -> "Grid":
        return Grid(self.bounds, self.shape, diagonals=True, periodic=self.periodic)

    def _in_cells(self, diffusion: Tensor) -> Tensor:
        return diffusion / torch.outer(self.widths, self.widths)

    def _serves(self, diffusion: Tensor) -> bool:
        """Whether hops at non-negative rates add up to each of the matrices."""
        wanted = self._in_cells(diffusion)
        steps = wanted.new_tensor(self._stencil.steps)
        made = (steps.T * self._stencil.rates(wanted).clamp_min(0)[:, None]) @ steps
        return bool((made - wanted).abs().max() <= 1e-6 * wanted.max())

    def _lattice(self) -> Tensor:
        return self.bounds.new_ones(self.shape).nonzero()

    def _positions(self) -> Tensor:
        return self._lattice().double()

    def _flat(self, lattice: Tensor) -> Tensor:
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return (lattice * lattice.new_tensor(strides)).sum(1)


class TrimmedGrid(Mesh):
    """Some `cells` of a `grid`, by their flat indices in it.

    Edges to the cells left out become exits. Walls there would make pockets that trap the mass.
    """

    def __init__(self, grid: Grid, keep: Any) -> None:
        keep = torch.as_tensor(keep, device=grid.centres.device).flatten()
        if keep.dtype != torch.bool or len(keep) != grid.size or not keep.any():
            raise InputError(
                f"keep must be {grid.size} booleans, some of them true. Got {len(keep)} of "
                f"{keep.dtype}, of which {keep.count_nonzero()} are true."
            )
        self.grid, self.bounds, self.cells = grid, grid.bounds, keep.nonzero()[:, 0]
        self.shape, self.widths = (len(self.cells),), grid.widths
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
        whole = mass.new_zeros(self.grid.size, *mass.shape[1:]).index_copy_(0, self.cells, mass)
        return whole.view(*self.grid.shape, *mass.shape[1:])

    def locate(self, points: Any) -> Tensor:
        cells = self.grid.locate(points)
        return self._index[cells].where(cells >= 0, -1)

    def blur(self, values: Tensor, width: Any) -> Tensor:
        def within(masses: Tensor) -> Tensor:
            whole = self.spread(masses).view(self.grid.size, -1)
            return self.grid.blur(whole, width).index_select(0, self.cells)

        # The kernel is symmetric, so this is the share of each cell's mass that stays inside.
        staying = within(torch.ones_like(self.volumes))
        columns = values.reshape(self.size, -1) / staying
        parts = columns.split(1 + CACHE_ENTRIES // self.grid.size, 1)
        return torch.cat([within(part) for part in parts], 1).view(values.shape)

    def conductances(self, diffusion: Tensor) -> Tensor:
        return self.grid._conductances(diffusion, self._kinds)

    def suited_to(self, diffusion: Tensor, *, full: bool) -> "TrimmedGrid":
        grid = self.grid.suited_to(diffusion, full=full)
        return self if grid is self.grid else grid.trimmed(self._index >= 0)

    def _positions(self) -> Tensor:
        return self.grid._positions()[self.cells]


def _checked_axes(periodic: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    axes = tuple(periodic) if isinstance(periodic, Iterable) else (periodic,)
    if any(isinstance(a, bool) or a not in range(len(shape)) or shape[a] < 3 for a in axes):
        raise InputError(
            f"periodic lists axes out of {[*range(len(shape))]} that have three cells or more, "
            f"not {periodic!r} for the shape {shape}."
        )
    return tuple(sorted({int(axis) for axis in axes}))


def _gaussian(cells: int, spread: Tensor, *, periodic: bool) -> Tensor:
    """The (cells, cells) heat kernel between the walls, of variance `spread^2` in cells.

    Unlike a sampled Gaussian it has that variance however small, and so a useful derivative.
    """
    index = torch.arange(cells + 1, device=spread.device)
    decay = torch.exp(spread**2 * (torch.cos(index.double() * math.pi / cells) - 1))
    ring = torch.fft.irfft(decay)  # of twice as many cells
    ring = ring - ring.detach().clamp_max(0)  # rounding leaves -1e-17 in the tails
    rows, columns = index[:-1, None], index[:-1]
    by_a_wall = rows - columns + cells if periodic else rows + columns + 1
    return ring[rows - columns] + ring[by_a_wall]
