"""How well a set of points follows a target, in any number of coordinates."""

from typing import Any

import torch

from invmeas.errors import InputError
from invmeas.maps.cells import cell_indices
from invmeas.maps.points import as_bounds, as_points
from invmeas.maps.rosenblatt import Rosenblatt

_CELLS = 1024


def histogram_error(rosenblatt: Rosenblatt, points: Any) -> float:
    """The L1 distance, from 0 to 2, of the points from the target on 1024 cells of equal mass.

    The cells are equal in the cube. Above two coordinates it is the worst neighbouring pair's.
    """
    z = rosenblatt(as_points(points, rosenblatt.dimension).cpu()).reshape(-1, rosenblatt.dimension)
    if not len(z):
        raise InputError("there are no points to compare with the target")
    width = min(rosenblatt.dimension, 2)
    cube, shape = as_bounds(None, width), [round(_CELLS ** (1 / width))] * width
    pairs = z.unfold(1, width, 1).unbind(1)
    counts = torch.stack([cell_indices(cube, shape, p).bincount(minlength=_CELLS) for p in pairs])
    return (counts.double() / len(z) - 1 / _CELLS).abs().sum(1).max().item()
