"""The fields that a fit starts from."""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.dynamics import SDE, normal_like
from invmeas.dynamics.noise import FIRST_DIFFUSION
from invmeas.model import Fitted
from invmeas.objectives import Dataset


@dataclass(frozen=True, eq=False)
class Start:
    """Velocities `target` (n, d) at `points` for the model to imitate; None keeps its own."""

    points: Tensor | None = None
    target: Tensor | None = None
    rate: float | None = None  # the pace of `target`, if that is in the data's own time
    diffusion: Tensor | float | None = None  # along the axes, at unit pace
    warm: bool = False  # it is a fitted model already


def secants(dataset: Dataset, reach: float = 0.5) -> Start:
    """Finite differences. However poor as derivatives, they have the flow's direction and pace.

    They span `reach` times the record's memory.
    """
    stride = max(1, int(reach * dataset.memory))
    earlier, later, gaps = dataset.pairs(stride, 2000)
    # Nearer the earlier end, the field keeps some of the pull that holds the attractor together.
    points = earlier.lerp(later, 0.35)
    rate = 1 / (dataset.memory * dataset.spacing)
    # At short times, what the displacement gains is at most diffusion. The sensor's share cancels.
    short = max(1, dataset.memory // 8)
    growth = (dataset.displacement(2 * short) - dataset.displacement(short)) / short
    diffusion = max(FIRST_DIFFUSION, growth * dataset.memory)
    return Start(points, (later - earlier) / gaps[:, None], rate, diffusion)


def rotations(dataset: Dataset) -> list[Start]:
    """Inward spirals at unit pace, in either sense and in each plane of the main axes."""
    points = dataset.draw(500)
    dimension = dataset.dimension
    variances, axes = torch.linalg.eigh(points.T @ points / len(points))
    colour = (axes * (variances + 0.02).sqrt()).flip(1)
    starts = []
    for first, second in combinations(range(min(dimension, 3)), 2):
        for sense in (1, -1):
            spiral = -0.1 * torch.ones_like(variances).diag()
            spiral[first, second], spiral[second, first] = sense, -sense
            matrix = colour @ spiral @ colour.inverse()
            starts.append(Start(points, points @ matrix.T))
    return starts


def earlier_fit(model: Fitted, blank: SDE, dataset: Dataset) -> Start:
    """The field and the diffusion of `model`, on and around the new data."""
    points = dataset.draw(2000)
    points[::2] += 0.2 * normal_like(points[::2], dataset.generator())
    target = model.velocity(blank.restore(points)) / blank.scale
    rate = float(model.members[0].sde.rate)
    diffusion = as_tensor(model.diffusion.diagonal(), points.device) / blank.scale.square() / rate
    if dataset.timed and "time_scale" not in model.undetermined:
        return Start(points, target, rate, diffusion, warm=True)
    return Start(points, target / rate, None, diffusion, warm=True)


def contraction(dataset: Dataset) -> Start:
    """A pull towards the mean at unit pace."""
    points = dataset.draw(500)
    return Start(points, -0.3 * points)


@torch.no_grad()
def natural_rate(sde: SDE, dataset: Dataset) -> float:
    """The pace that given formulas or a given diffusion suggest, or else one."""
    points = dataset.draw(500)
    field = sde.drift(points)
    given = field[:, list(sde.known)] if sde.velocity.standardised else field
    pace = float(given.square().mean().sqrt()) if given.numel() else 0.0
    if not pace and sde.diffusion.form == "given":
        pace = float(sde.diffusion_at(points).trace()) / points.shape[1] / FIRST_DIFFUSION
    return pace or 1.0
