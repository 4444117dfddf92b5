"""The faces of Voronoi cells that are cut off by the walls of a box."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def tessellate(points: Array, walls: Array) -> tuple[Array, Array, Array, Array]:
    """The sites, and for each face of the cells of `points` its pair of sites, area and centroid.

    The sites are the points followed by mirror images, whose faces with them are the walls.
    """
    if len(walls) == 1:
        return _line(points, walls)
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
    middles = group_sums(owners, corners, pairs.shape[1]) / np.bincount(owners)[:, None]
    spokes = corners - middles[owners]
    if len(walls) == 2:
        return sites, pairs, np.bincount(owners, np.linalg.norm(spokes, axis=1)), middles
    areas, shifts = _polygons(owners, spokes, sites[pairs[1]] - sites[pairs[0]])
    return sites, pairs, areas, middles + shifts


def _line(points: Array, walls: Array) -> tuple[Array, Array, Array, Array]:
    """As `tessellate`, in the one dimension that Qhull does not take."""
    sites = np.vstack([points, 2 * walls.T - [points.min(0), points.max(0)]])
    order = np.argsort(sites[:, 0])
    pairs = np.stack([order[:-1], order[1:]])
    return sites, pairs, np.ones(len(order) - 1), sites[pairs].mean(0)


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
    moments = group_sums(owners, triangles[:, None] * (spokes + following) / 3, len(areas))
    return areas, moments / np.maximum(areas, 1e-300)[:, None]


def group_sums(groups: Array, rows: Array, count: int) -> Array:
    """The sum of the `rows` in each of `count` groups."""
    return np.stack([np.bincount(groups, column, count) for column in rows.T], 1)
