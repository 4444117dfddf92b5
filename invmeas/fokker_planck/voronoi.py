"""Unstructured meshes: each cell is the part of a box that lies nearest to its centre."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.grid import Grid
from invmeas.fokker_planck.memory import require_memory
from invmeas.fokker_planck.mesh import Mesh, checked_bounds

Array = NDArray[Any]

MARGIN = 0.1  # between the samples and each wall, over the samples' range
LLOYD_STEPS = 20
SAMPLES_PER_CELL = 40  # more add time and do not move the centres
PIXELS_PER_CELL = 8  # of the box on which masses are blurred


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

        sites, pairs, areas, faces = (
            _line(points, walls) if len(walls) == 1 else _cells(points, walls)
        )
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
        low, high = given.aminmax(dim=0)
        bounds = checked_bounds(torch.stack([low.lerp(high, -MARGIN), high.lerp(low, -MARGIN)], 1))
        require_memory((cells,), len(bounds), oblique=True)
        generator = np.random.default_rng(seed)
        samples = generator.permutation(given.cpu().numpy())[: SAMPLES_PER_CELL * cells]
        distinct = np.unique(samples, axis=0)
        if not 2 <= cells <= len(distinct):
            raise InputError(
                f"cells must be from 2 to the {len(distinct)} distinct points, not {cells}."
            )
        centres = generator.permutation(distinct)[:cells]
        for _ in range(LLOYD_STEPS):
            nearest = KDTree(centres).query(samples)[1]
            counts = np.bincount(nearest, minlength=cells)[:, None]
            np.divide(_sums(nearest, samples, cells), counts, out=centres, where=counts > 0)
        return cls(as_tensor(centres, given.device), bounds)

    def locate(self, points: Any) -> Tensor:
        points = self._as_points(points)
        inside = self._within_bounds(points)
        nearest = torch.from_numpy(self._tree.query(points[inside].cpu().numpy())[1])
        return torch.full_like(inside, -1, dtype=torch.long).masked_scatter_(
            inside, nearest.to(points.device)
        )

    def blur(self, values: Tensor, width: Any) -> Tensor:
        """Share each cell's mass among the pixels of a fine box, blur those, and collect them."""
        box, (cells, pixels) = self._box, self._overlaps
        columns = values.reshape(self.size, -1)
        shares = (columns / cells.bincount()[:, None])[cells]
        image = columns.new_zeros(box.size, columns.shape[1]).index_add(0, pixels, shares)
        shares = (box.blur(image, width) / pixels.bincount()[:, None])[pixels]
        return torch.zeros_like(columns).index_add(0, cells, shares).view(values.shape)

    def conductances(self, diffusion: Tensor) -> Tensor:
        return (diffusion * self.normals[:, None] * self.normals[..., None]).sum(
            (-2, -1)
        ) / self._gaps

    def suited_to(self, diffusion: Tensor, *, full: bool) -> "Voronoi":
        isotropic = diffusion[:, :1, 0].expand(-1, self.dimension).diag_embed()
        if not torch.allclose(diffusion, isotropic, rtol=1e-6, atol=0):
            raise InputError(
                "A Voronoi mesh needs diffusion that is equal in all directions, not "
                f"{diffusion[0].tolist()}. Scale the coordinates so that it is, or use a Grid."
            )
        return self

    @cached_property
    def _box(self) -> Grid:
        side = round((PIXELS_PER_CELL * self.size) ** (1 / self.dimension))
        return Grid(self.bounds, (min(side, (2000, 500, 48)[self.dimension - 1]),) * self.dimension)

    @cached_property
    def _overlaps(self) -> Tensor:
        """Pairs (cell, pixel). A cell too small to own a pixel shares the one it is in."""
        owners = self.locate(self._box.centres)
        small = (owners.bincount(minlength=self.size) == 0).nonzero()[:, 0]
        pixels = torch.arange(len(owners), device=owners.device)
        borrowed = self._box.locate(self.centres[small])
        return torch.stack([torch.cat([owners, small]), torch.cat([pixels, borrowed])])


def _line(points: Array, walls: Array) -> tuple[Array, Array, Array, Array]:
    """As `_cells`, in the one dimension that Qhull does not take."""
    sites = np.vstack([points, 2 * walls.T - [points.min(0), points.max(0)]])
    order = np.argsort(sites[:, 0])
    pairs = np.stack([order[:-1], order[1:]])
    return sites, pairs, np.ones(len(order) - 1), sites[pairs].mean(0)


def _cells(points: Array, walls: Array) -> tuple[Array, Array, Array, Array]:
    """The sites, and for each face of the cells of `points` its pair of sites, area and centroid.

    The sites are the points followed by mirror images, whose faces with them are the walls.
    """
    from scipy.spatial import Voronoi as Diagram

    def faces_of(sites: Array) -> tuple[Array, Array, Array]:
        """The pairs (2, F), and for each corner of each face, that face and the corner's place."""
        diagram = Diagram(sites - middle)
        real = np.flatnonzero(diagram.ridge_points.min(1) < len(points))
        corners = [diagram.ridge_vertices[face] for face in real]
        owners = np.repeat(np.arange(len(real)), [len(face) for face in corners])
        places = diagram.vertices[np.concatenate(corners)] + middle
        return diagram.ridge_points[real].T.astype(np.int64), owners, places

    middle, diameter = walls.mean(1), np.linalg.norm(np.diff(walls))
    far = middle + 2 * diameter * np.array(list(product((-1, 1), repeat=len(walls))))
    sites = np.vstack([points, far])  # the far ones close every cell
    pairs, owners, corners = faces_of(sites)
    for axis, side in product(range(len(walls)), (0, 1)):
        beyond = (corners[:, axis] > walls[axis, side]) == side
        touching = np.unique(pairs[:, owners[beyond]])
        images = points[touching[touching < len(points)]]
        images[:, axis] = 2 * walls[axis, side] - images[:, axis]
        sites = np.vstack([sites, images])
    pairs, owners, corners = faces_of(sites)
    middles = _sums(owners, corners, pairs.shape[1]) / np.bincount(owners)[:, None]
    spokes = corners - middles[owners]
    if len(walls) == 2:
        return sites, pairs, np.bincount(owners, np.linalg.norm(spokes, axis=1)), middles
    areas, shifts = _polygons(owners, spokes, sites[pairs[1]] - sites[pairs[0]])
    return sites, pairs, areas, middles + shifts


def _polygons(owners: Array, spokes: Array, normals: Array) -> tuple[Array, Array]:
    """Areas and centroids of convex polygons in space, from their corners in any order."""
    starts = np.searchsorted(owners, np.arange(len(normals)))
    first = spokes[starts]
    second = np.cross(normals / np.linalg.norm(normals, axis=1, keepdims=True), first)
    angles = np.arctan2((spokes * second[owners]).sum(1), (spokes * first[owners]).sum(1))
    spokes = spokes[np.lexsort([angles, owners])]
    following = np.roll(spokes, -1, 0)
    following[np.roll(starts, -1) - 1] = spokes[starts]
    triangles = np.linalg.norm(np.cross(spokes, following), axis=1) / 2
    areas = np.bincount(owners, triangles)
    moments = _sums(owners, triangles[:, None] * (spokes + following) / 3, len(areas))
    return areas, moments / np.maximum(areas, 1e-300)[:, None]


def _sums(groups: Array, rows: Array, count: int) -> Array:
    return np.stack([np.bincount(groups, column, count) for column in rows.T], 1)
