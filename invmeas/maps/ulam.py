"""The forward problem: a map's Frobenius-Perron operator on cells, and its invariant density."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from invmeas.arrays import as_tensor, whole_number
from invmeas.errors import InputError, SolveError
from invmeas.maps.cells import cell_indices, cell_points, grid_shape
from invmeas.maps.points import as_bounds, as_points
from invmeas.memory import require

_BLOCK = 2**18  # test points mapped at a time
_BYTES_A_COORDINATE = 48  # of a test point, with its image and working copies
_TOLERANCE = 1e-11  # mass that one more step would still move


@torch.no_grad()
def ulam_matrix(
    function: Callable, bounds: Any, shape: int | Sequence[int], *, points_per_cell: int = 256
) -> Tensor:
    """Ulam's sparse matrix: entry `(j, i)` is the share of cell `i` that the map takes to cell `j`.

    `function` maps `(n, d)` tensors. Columns sum to one, so `matrix @ masses.flatten()` is one step
    of the operator; an image outside the box counts for the nearest cell.
    """
    box = as_bounds(bounds)
    counts, dimension = grid_shape(shape, box), len(box)
    size, per_cell = math.prod(counts), whole_number(points_per_cell, "points_per_cell")
    require(_BYTES_A_COORDINATE * dimension, per_cell, "points in each cell")
    pattern = SobolEngine(dimension).draw(per_cell, dtype=torch.float64)
    generator = torch.Generator().manual_seed(0)
    pairs, hits = [], []
    for cells in torch.arange(size)[:, None].split(1 + _BLOCK // per_cell):
        # One pattern in every cell would resonate with maps of integer slope.
        shifts = torch.rand(len(cells), 1, dimension, dtype=torch.float64, generator=generator)
        points = cell_points(box, counts, cells, (pattern + shifts) % 1).flatten(0, 1)
        images = as_points(as_tensor(function(points), "cpu"), dimension)
        arrivals = cell_indices(box, counts, images).reshape(len(cells), per_cell)
        pair, count = (arrivals * size + cells).unique(return_counts=True)
        pairs.append(pair)
        hits.append(count)
    indices = torch.stack(torch.unravel_index(torch.cat(pairs), (size, size)))
    shares = torch.cat(hits).double() / per_cell
    return torch.sparse_coo_tensor(indices, shares, (size, size), check_invariants=True).coalesce()


def invariant_masses(matrix: Tensor, *, most_steps: int = 20_000) -> Tensor:
    """The flat cell masses that Ulam's matrix leaves unchanged, reached from equal masses.

    They are the only such masses if the map is ergodic. Each step moves half of the mass, so that
    a map that cycles between regions converges too.
    """
    matrix = as_tensor(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"expected the square result of ulam_matrix, not {tuple(matrix.shape)}")
    masses = torch.full((len(matrix),), 1 / len(matrix), dtype=matrix.dtype, device=matrix.device)
    for _ in range(whole_number(most_steps, "most_steps")):
        change = matrix @ masses - masses
        if change.abs().sum() < _TOLERANCE:
            return masses / masses.sum()
        masses += change / 2
    raise SolveError(
        f"a step still moves {change.abs().sum():.1e} of the mass after {most_steps} steps, as the "
        "map mixes slowly; raise most_steps or use fewer cells"
    )
