"""Unstructured meshes: each cell is the part of a box that lies nearest to its centre."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.grid import Grid
from invmeas.fokker_planck.memory import require_memory
from invmeas.fokker_planck.mesh import Mesh, cached, checked_bounds
from invmeas.fokker_planck.tessellation import Array, group_sums, tessellate

MARGIN = 0.1  # between the samples and each wall, over the samples' range
JITTER = 0.03  # the mean sd of a sample's shift, over the distance between the walls
UNIFORM_SHARE = 0.1
LLOYD_STEPS = 10
SAMPLES_PER_CELL = 30
PIXELS_PER_CELL = 8  # of the box on which masses are blurred
MAX_PIXELS, MAX_SIDE = 100_000, 1000


class Voronoi(Mesh):
    """The Voronoi cells of `centres` (N, d), cut off by reflecting walls at `bounds`.

    Each face is square to the line between its two centres, which makes the fluxes consistent for
    diffusion that is equal in all directions. Scale the coordinates so that it is.
    """

    def __init__(self, centres: Any, bounds: Any) -> None:
        from scipy.spatial import KDTree

        self.centres = as_tensor(centres).detach()
        self.bounds = checked_bounds(bounds).to(self.centres.device)
        points, walls = self.centres.cpu().numpy(), self.bounds.cpu().numpy()
        if points.shape[1:] != (len(walls),) or len(points) < 2:
            raise InputError(
                f"centres must have shape (2 or more, {len(walls)}), not {points.shape}."
            )
        if not ((points > walls[:, 0]) & (points < walls[:, 1])).all():
            raise InputError(f"Every centre must lie strictly inside the bounds {walls.tolist()}.")
        if len(np.unique(points, axis=0)) < len(points):
            raise InputError("Some centres are repeated. Keep one of each.")
        self.shape = (self.size,)
        require_memory(self.shape, self.dimension, oblique=True)
        self._tree = KDTree(points)

        sites, pairs, areas, faces = tessellate(points, walls)
        spans = sites[pairs[1]] - sites[pairs[0]]
        gaps = np.linalg.norm(spans, axis=1)
        pyramids = areas * gaps / (2 * self.dimension)
        volumes = np.bincount(pairs.ravel(), np.tile(pyramids, 2))[: self.size]
        inner = (pairs < self.size).all(0)
        arrays = [pairs[:, inner], faces[inner], areas[inner], gaps[inner], spans[inner], volumes]
        self.edges, self.faces, self.areas, self._gaps, across, self.volumes = (
            torch.tensor(np.ascontiguousarray(array), device=self.centres.device)
            for array in arrays
        )
        self.normals = across / self._gaps[:, None]

    @classmethod
    def from_samples(cls, points: Any, cells: int, seed: int = 0) -> "Voronoi":
        """`cells` cells about the k-means centres of `points` (n, d), finest where they crowd."""
        from scipy.spatial import KDTree

        given = as_tensor(points).detach()
        if given.ndim != 2 or not given.isfinite().all():
            raise InputError(f"points must be finite, of shape (n, d). Got {tuple(given.shape)}.")
        if min(cells, len(given)) < 2:
            raise InputError(
                f"A mesh needs 2 or more cells and points, not {cells} and {len(given)}."
            )
        low, high = given.aminmax(dim=0)
        bounds = checked_bounds(torch.stack([low.lerp(high, -MARGIN), high.lerp(low, -MARGIN)], 1))
        require_memory((cells,), len(bounds), oblique=True)
        samples = _padded(given.cpu().numpy(), bounds.cpu().numpy(), SAMPLES_PER_CELL * cells, seed)
        centres = samples[:cells].copy()
        for _ in range(LLOYD_STEPS):
            nearest = KDTree(centres).query(samples)[1]
            counts = np.bincount(nearest, minlength=cells)[:, None]
            np.divide(group_sums(nearest, samples, cells), counts, out=centres, where=counts > 0)
        return cls(as_tensor(centres, given.device), bounds)

    def locate(self, points: Any) -> Tensor:
        points = self._as_points(points)
        inside = self._within_bounds(points)
        nearest = torch.from_numpy(self._tree.query(points[inside].cpu().numpy())[1])
        cells = inside.long() - 1
        return cells.masked_scatter_(inside, nearest.to(cells))

    def blur(self, values: Tensor, width: Any) -> Tensor:
        """Share each cell's mass among the pixels of a fine box, blur those, and collect them."""
        box, (cells, pixels) = self._box, self._overlaps
        columns = values.reshape(self.size, -1)
        shares = (columns / cells.bincount()[:, None])[cells]
        image = columns.new_zeros(box.size, columns.shape[1]).index_add(0, pixels, shares)
        shares = (box.blur(image, width) / pixels.bincount()[:, None])[pixels]
        return torch.zeros_like(columns).index_add(0, cells, shares).view(values.shape)

    def conductances(self, diffusion: Tensor) -> Tensor:
        across = self.normals[:, None] @ diffusion @ self.normals[:, :, None]
        return across[..., 0, 0] / self._gaps

    def suited_to(self, diffusion: Tensor, *, full: bool) -> "Voronoi":
        isotropic = diffusion[:, :1, 0].expand(-1, self.dimension).diag_embed()
        if not torch.allclose(diffusion, isotropic, rtol=1e-6, atol=0):
            raise InputError(
                "A Voronoi mesh needs diffusion that is equal in all directions, not "
                f"{diffusion[0].tolist()}. Scale the coordinates so that it is, or use a Grid."
            )
        return self

    @cached
    def _box(self) -> Grid:
        side = round(min(PIXELS_PER_CELL * self.size, MAX_PIXELS) ** (1 / self.dimension))
        return Grid(self.bounds, (min(side, MAX_SIDE),) * self.dimension)

    @cached
    def _overlaps(self) -> Tensor:
        """Pairs (cell, pixel). A cell too small to own a pixel shares the one it is in."""
        owners = self.locate(self._box.centres)
        small = (owners.bincount(minlength=self.size) == 0).nonzero()[:, 0]
        pixels = torch.arange(len(owners), device=owners.device)
        borrowed = self._box.locate(self.centres[small])
        return torch.stack([torch.cat([owners, small]), torch.cat([pixels, borrowed])])


def _padded(points: Array, walls: Array, count: int, seed: int) -> Array:
    """Draws from the points, some moved a little and some put anywhere within the walls.

    Cells then grow gently away from the data. Huge outer cells, with their centres at their inner
    edges, would multiply the error by five.
    """
    generator, (low, high) = np.random.default_rng(seed), walls.T
    shifts = generator.exponential(JITTER, (count, 1)) * generator.normal(size=(count, len(walls)))
    drawn = generator.choice(points, count) + shifts * (high - low)
    kept = ((drawn > low) & (drawn < high)).all(1) & (generator.random(count) > UNIFORM_SHARE)
    return np.where(kept[:, None], drawn, generator.uniform(low, high, drawn.shape))
