"""A fitted model's steady state on a grid."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, stationary_density
from invmeas.velocity import Dynamics

RESTARTS = 1e-3  # in the model's own unit of time: far slower than a basin mixes
WIDENINGS = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)


@dataclass(frozen=True, eq=False)
class Density:
    """Cell masses that sum to one, in the shape of their grid."""

    mass: np.ndarray
    grid: Grid


def steady_masses(dynamics: Dynamics, pool: Tensor, grid: Grid) -> Tensor:
    """The masses on `grid`, which is in the user's units.

    Rare restarts from the `pool` keep its weights among basins that do not exchange mass.
    """
    cells = Grid(dynamics.standardise(grid.bounds.to(pool).T).T, grid.shape)
    teleport, source = RESTARTS * float(dynamics.rate), grid.histogram(dynamics.restore(pool))
    diffusion = _diffusion_for(cells, dynamics)
    return stationary_density(cells, dynamics.drift, diffusion, "central", teleport, source)


def _diffusion_for(cells: Grid, dynamics: Dynamics) -> Any:
    """D, widened by the least share of its trace that lets hops between these cells make it up.

    A learned D is often almost singular, as one forcing drives all the delay coordinates. Adding
    the whole trace makes any D diagonally dominant, which always serves.
    """
    exact, squares = dynamics.diffusion_at(cells.centres), cells.widths.square()
    trace = (exact.diagonal(dim1=-2, dim2=-1) / squares).sum(-1)
    for share in WIDENINGS:
        widened = exact + share * trace[..., None, None] * squares.diag()
        with suppress(InputError):
            cells.suited_to(widened.view(-1, *exact.shape[-2:]), full=bool(exact.triu(1).any()))
            break
    return widened if widened.ndim == 2 else lambda _: widened
