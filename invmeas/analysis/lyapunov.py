"""Lyapunov exponents, from how a frame of neighbours stretches along many paths at once."""

from collections import deque

import torch

from invmeas.analysis.answer import Estimate
from invmeas.analysis.swarm import Swarm
from invmeas.analysis.system import System
from invmeas.dynamics import normal_like

PATHS, ROUNDS = 192, 350  # a fifth of the rounds lets the paths and their frames settle
PLANAR_ROUNDS = 70  # a flow in a plane has no chaos to average over
STEPS = 8  # in a round, after which the frame is made orthonormal again
DISTANCE = 1e-6  # from a path to its neighbours
STEP_ERROR = 2e-4  # of the fastest rate: (rate x step)^4 / 120 for the Runge-Kutta method


def lyapunov(system: System, noise: bool) -> Estimate:
    """All the exponents, largest first, by Benettin's method."""
    swarm = Swarm(system, PATHS, system.step / 2, noise)
    dimension = system.dimension
    rounds = swarm.length(ROUNDS if dimension > 2 else PLANAR_ROUNDS, 5)
    states = swarm.starts()[:, :, None]
    frames = normal_like(states[:1].expand(-1, -1, dimension, -1), swarm.generator)
    frames, stretches = torch.linalg.qr(frames).Q, []
    for _ in range(rounds):
        cloud = torch.cat([states, states + DISTANCE * frames.mT], 2)
        [cloud] = deque(swarm.march(cloud, STEPS), 1)
        states = cloud[:, :, :1]
        frames, upper = torch.linalg.qr((cloud[:, :, 1:] - states).mT / DISTANCE)
        stretches.append(upper.diagonal(dim1=-2, dim2=-1).abs().log() / (STEPS * swarm.step))
    early, late = (half.mean(0) for half in torch.stack(stretches[rounds // 5 :]).chunk(2))
    estimate = swarm.mean((early + late) / 2)
    value, order = estimate.value.sort(descending=True)
    numerical = estimate.numerical.hypot(swarm.bias(late - early))[order]
    numerical = numerical.hypot(STEP_ERROR * value.abs().max())
    return Estimate(value, numerical, estimate.statistical[order])
