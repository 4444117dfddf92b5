"""A fitted model's steady state on a grid."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.dynamics import SDE
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, stationary_density

CELLS = {1: 1000, 2: 200, 3: 36}  # along each axis of the default grid, by dimension
RESTARTS = 1e-3  # a rate, in the model's own unit of time: far slower than a basin mixes
WIDENINGS = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)  # shares of D's trace, tried in turn


@dataclass(frozen=True, eq=False)
class Density:
    """Cell masses that sum to one, in the shape of their grid."""

    mass: np.ndarray
    grid: Grid


def default_grid(sde: SDE) -> Grid:
    """The box that the model was fitted on, in the user's units."""
    dimension = sde.layout.dimension
    if dimension not in CELLS:
        raise InputError(
            f"a grid ends at {max(CELLS)} coordinates, and this model has {dimension}: histogram "
            "model.sample(n) instead"
        )
    corners = sde.restore(as_tensor(sde.layout.bounds, sde.centre.device).T)
    return Grid(corners.T.cpu(), [CELLS[dimension]] * dimension)


def steady_masses(sde: SDE, pool: Tensor, grid: Grid) -> Tensor:
    """The masses on `grid`, which is in the user's units.

    Rare restarts from the `pool` keep its weights among basins that do not exchange mass.
    """
    cells = Grid(sde.standardise(grid.bounds.to(pool).T).T, grid.shape)
    teleport, source = RESTARTS * float(sde.rate), grid.histogram(sde.restore(pool))
    diffusion = _diffusion_for(cells, sde)
    return stationary_density(cells, sde.drift, diffusion, "central", teleport, source)


def _diffusion_for(cells: Grid, sde: SDE) -> Any:
    """D, plus the least isotropic part with which the solver can represent it on these cells.

    A learned D is often almost singular, as one forcing drives all the delay coordinates, and the
    solver refuses that. The last widening makes any D diagonally dominant, which it always accepts.
    """
    exact, squares = sde.diffusion_at(cells.centres), cells.widths.square()
    trace = (exact.diagonal(dim1=-2, dim2=-1) / squares).sum(-1)
    for share in WIDENINGS:
        widened = exact + share * trace[..., None, None] * squares.diag()
        with suppress(InputError):
            cells.suited_to(widened.view(-1, *exact.shape[-2:]), full=bool(exact.triu(1).any()))
            break
    return widened if widened.ndim == 2 else lambda _: widened
