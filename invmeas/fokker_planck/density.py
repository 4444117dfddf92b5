"""From a velocity and a diffusion to densities: the solver as it stands alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from invmeas.fokker_planck.mesh import Mesh
from invmeas.fokker_planck.rates import edge_rates
from invmeas.fokker_planck.steady import steady_state


def stationary_density(
    grid: Mesh,
    velocity: Callable[[Tensor], Tensor],
    diffusion: Any,
    scheme: str = "upwind",
    teleport: float | None = None,
) -> Tensor:
    """The long-run mass of each cell."""
    speed = (velocity(grid.faces) * grid.normals).sum(-1)
    return steady_state(grid, edge_rates(grid, speed, diffusion, scheme), teleport).view(grid.shape)
