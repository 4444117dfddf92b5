"""A fitted model's steady state on a grid."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.dynamics import SDE
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, stationary_density
from invmeas.fokker_planck.density import representable, widened

CELLS = {1: 1000, 2: 200, 3: 36}  # along each axis of the default grid, by dimension
RESTARTS = 1e-3  # a rate, in the model's own unit of time: far slower than a basin mixes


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
    corners = sde.space.restore(as_tensor(sde.layout.box, sde.space.centre.device).T)
    return Grid(corners.T.cpu(), [CELLS[dimension]] * dimension)


def steady_masses(sde: SDE, pool: Tensor, grid: Grid) -> Tensor:
    """The masses on `grid`, which is in the user's units.

    Rare restarts from the `pool` keep its weights among basins that do not exchange mass.
    """
    cells = Grid(sde.space.standardise(grid.bounds.to(pool).T).T, grid.shape)
    teleport, source = RESTARTS * float(sde.rate), grid.histogram(sde.space.restore(pool))
    exact = sde.diffusion_at(cells.centres)
    matrices = widened(cells, exact, representable(cells, exact)[1])
    diffusion = (lambda _: matrices) if sde.varying else matrices
    return stationary_density(cells, sde.drift, diffusion, "central", teleport, source)
