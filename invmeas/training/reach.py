"""How far beyond the data an accepted formula is left to hold."""

import itertools

import torch
from torch import Tensor

from invmeas.dynamics import SDE

FARTHEST = 64.0  # standard deviations beyond the limits
STIFFEST = 50.0  # the steepest slope of the field out there, times the integrator's usual step
PROBES = 64


@torch.no_grad()
def reach_of(sde: SDE, points: Tensor) -> tuple[tuple[float, float], ...]:
    """The box in which the field stays finite and can be integrated. Paths are held within it."""
    space, limits, points = sde.space, sde.space.limits, points[:PROBES]
    reach, steepest = limits.clone(), STIFFEST / sde.time_step(points)
    space.limits = limits.new_tensor([[-torch.inf], [torch.inf]]).expand_as(limits)
    for side, axis in itertools.product((0, 1), range(space.dimension)):
        margin, moved = 1.0, points.clone()
        while margin <= FARTHEST and limits[side, axis].isfinite():
            moved[:, axis] = limits[side, axis] + (2 * side - 1) * margin
            if not (
                sde.drift(moved).isfinite().all() and sde.jacobian(moved).abs().max() < steepest
            ):
                break
            reach[side, axis], margin = moved[0, axis], 2 * margin
    space.limits = limits
    return tuple(map(tuple, reach.T.tolist()))
