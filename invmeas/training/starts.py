"""The fields that a fit starts from."""

import math
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, normal_like
from invmeas.dynamics.diffusion import FIRST_DIFFUSION
from invmeas.fitted import Fitted


@dataclass(frozen=True, eq=False)
class Start:
    """Velocities `target` (n, d) at `points` for the model to imitate; None keeps its own."""

    points: Tensor | None = None
    target: Tensor | None = None
    rate: float | None = None  # the speed of `target`, if that is in the data's own time
    diffusion: Tensor | float | None = None  # along the axes, at unit speed
    sensor: Tensor | float | None = None  # the variance of its noise
    warm: bool = False  # it is a fitted model already


def follows_motion(dataset: Dataset, period: float | None) -> bool:
    """Whether the samples follow the motion, unless `period` says that they only seem to."""
    return dataset.resolved and not (period and period < 4 * dataset.sampling.spacing)


def secants(dataset: Dataset, reach: float = 0.5) -> Start:
    """Finite differences. However poor as derivatives, they have the flow's direction and speed.

    They span `reach` times the record's memory.
    """
    sampling, memory = dataset.sampling, dataset.sampling.memory
    first, changes, gaps = _changes(dataset, max(1, int(reach * memory)))
    # Nearer the earlier end, the field keeps some of the pull that holds the attractor together.
    points = dataset.points[first] + 0.35 * changes
    # At short times, what the displacement gains is at most diffusion. The sensor's share cancels.
    short = max(1, memory // 8)
    growth = (sampling.displacement(2 * short) - sampling.displacement(short)) / short
    diffusion = max(FIRST_DIFFUSION, growth * memory)
    target = changes[:, : dataset.dimension] / gaps[:, None]
    return Start(points, target, 1 / (memory * sampling.spacing), diffusion)


def chords(dataset: Dataset) -> Start:
    """The shortest secants that stand clear of the sensor's noise, at their own speed.

    They suit records that move one way only, and so show no memory to go by.
    """
    displacement, stride = dataset.sampling.displacement, 1
    clear = min(3 * displacement(1), (1 + displacement(1)) / 2)
    while displacement(stride) < clear and not math.isnan(displacement(16 * stride)):
        stride *= 2
    first, changes, gaps = _changes(dataset, stride)
    target = changes[:, : dataset.dimension] / gaps[:, None]
    return Start(dataset.points[first] + changes / 2, target, float(target.square().mean().sqrt()))


def _changes(dataset: Dataset, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Some rows, the change of the point over `stride` rows from each, and the time it takes."""
    first, second, gaps = dataset.sampling.pairs(stride, 2000)
    changes, angles = dataset.points[second] - dataset.points[first], list(dataset.angles)
    changes[:, angles] -= math.tau * (changes[:, angles] / math.tau).round()
    return first, changes, gaps


def rotations(dataset: Dataset) -> list[Start]:
    """Inward spirals at unit speed, in either sense and in each plane of the main axes.

    With an angle among the coordinates, they go round that instead.
    """
    points, dimension = dataset.draw(500), dataset.dimension
    states = _offsets(points, dataset)
    if dataset.angles:
        turning = torch.eye(dimension).to(points)[dataset.angles[0]]
        return [Start(points, sense * turning - 0.3 * states) for sense in (0, 1, -1)]
    variances, axes = torch.linalg.eigh(states.T @ states / len(states))
    colour = (axes * (variances + 0.02).sqrt()).flip(1)
    starts = []
    for first, second in combinations(range(min(dimension, 3)), 2):
        for sense in (1, -1):
            spiral = -0.1 * torch.ones_like(variances).diag()
            spiral[first, second], spiral[second, first] = sense, -sense
            matrix = colour @ spiral @ colour.inverse()
            starts.append(Start(points, states @ matrix.T))
    return starts


def earlier_fit(model: Fitted, blank: SDE, dataset: Dataset) -> Start:
    """The field and the diffusion of `model`, on and around the new data."""
    points = dataset.draw(2000)
    states = points[::2, : dataset.dimension]
    states += 0.2 * normal_like(states, dataset.generator())
    more = len(model.members[0].sde.layout.drivers) - len(blank.layout.drivers)  # harmonics
    own = torch.nn.functional.pad(blank.space.restore(points), (0, more))
    fields = [member.own_velocity(own) for member in model.members]
    target = torch.stack(fields).mean(0) / blank.space.scale
    rate = float(model.members[0].sde.rate)
    diffusion = (
        as_tensor(model.diffusion.diagonal(), points.device) / blank.space.scale.square() / rate
    )
    if dataset.timed and "time_scale" not in model.undetermined:
        return Start(points, target, rate, diffusion, warm=True)
    return Start(points, target / rate, None, diffusion, warm=True)


def contraction(dataset: Dataset) -> Start:
    """A pull towards the mean at unit speed."""
    points = dataset.draw(500)
    return Start(points, -0.3 * _offsets(points, dataset))


def _offsets(points: Tensor, dataset: Dataset) -> Tensor:
    """Of the states from their mean. An angle's is the sine, which has no seam."""
    offsets, angles = points[:, : dataset.dimension].clone(), list(dataset.angles)
    turns = points[:, angles]
    offsets[:, angles] = (turns - turns.sin().mean(0).atan2(turns.cos().mean(0))).sin()
    return offsets


@torch.no_grad()
def natural_rate(sde: SDE, dataset: Dataset) -> float:
    """The speed that given formulas or a given diffusion suggest, or else one."""
    points = dataset.draw(500)
    field = sde.drift(points)
    given = field[:, list(sde.known)] if not sde.velocity.guessed else field
    speed = float(given.square().mean().sqrt()) if given.numel() else 0.0
    if not speed and sde.diffusion.given:
        speed = float(sde.diffusion_at(points).trace()) / dataset.dimension / FIRST_DIFFUSION
    return speed or 1.0
