"""From values at the centres of a grid's cells to values at any state."""

import torch
from torch import Tensor

from invmeas.analysis.chain import Chain


def stencil(chain: Chain, states: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The `width`^d cells around each state and their Lagrange weights, both (n, width^d)."""
    mesh, nodes = chain.mesh, torch.arange(width, device=states.device)
    places = (states - mesh.bounds[:, 0]) / mesh.widths - 0.5
    cells, weights = nodes.new_zeros(len(states), 1), states.new_ones(len(states), 1)
    apart = (nodes[:, None] - nodes).to(states)
    for axis, (place, count) in enumerate(zip(places.T, mesh.shape, strict=True)):
        first = place.floor().long() - width // 2 + 1
        if axis not in mesh.periodic:
            first = first.clamp(0, count - width)
            # Beside a wall, a straight line could leave the range of the values.
            place = place.clamp(0, count - 1) if width == 2 else place
        factors = ((place - first)[:, None, None] - nodes) / apart
        along = factors.where(apart != 0, 1).prod(2)
        cells = (cells[:, :, None] * count + ((first[:, None] + nodes) % count)[:, None]).flatten(1)
        weights = (weights[:, :, None] * along[:, None]).flatten(1)
    return cells, weights


def cubic(chain: Chain, values: Tensor, states: Tensor, usable: Tensor) -> Tensor:
    """Values (N,) at `states`, or NaN where that would take a cell which is not `usable`."""
    cells, weights = stencil(chain, states, 4)
    return (values[cells] * weights).sum(1).where(usable[cells].all(1), torch.nan)
