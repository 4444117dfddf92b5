"""What the objectives of a stage say about the parameters' errors."""

from collections.abc import Mapping

import torch
from torch import Tensor

from invmeas.dynamics import SDE
from invmeas.objectives import Objective, Prior
from invmeas.training.optimizers import MOST_PARAMETERS

VAGUE = 1e-2  # a precision, which gives what nothing determines an error of ten


def informative(objectives: Mapping[str, Objective]) -> dict[str, Objective]:
    """Those that count the data once. A record's transitions hold what its distribution does."""
    timed = any(objective.needs_clock for objective in objectives.values())
    return {
        name: objective
        for name, objective in objectives.items()
        if objective.gauss_newton and (objective.needs_clock or name == "prior" or not timed)
    }


@torch.no_grad()
def covariance(
    sde: SDE, objectives: Mapping[str, Objective], curvatures: Mapping[str, Tensor]
) -> Tensor | None:
    """The inverse curvature, for parameters that have a meaning of their own.

    `curvatures` are those that the optimizer has at hand.
    """
    counted = informative(objectives)
    if sde.velocity.flexible or sde.drift_size > MOST_PARAMETERS or not counted:
        return None
    parts = {
        name: curvatures[name] if name in curvatures else objective.curvature()
        for name, objective in counted.items()
    }
    # The coefficients' errors are to include the rate's, so they must be free to change the speed.
    free = sde.free()
    if free[0] and "prior" in parts:
        parts["prior"] = Prior(sde, counted["prior"].dataset, gauge=0).curvature()
    free[0] = 0
    matrix = torch.stack(list(parts.values())).sum(0) * free.outer(free)
    matrix.diagonal().mul_(1 + 1e-12).add_(VAGUE)
    return (torch.linalg.inv(matrix) * free.outer(free)).cpu()
