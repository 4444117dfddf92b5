"""An ensemble Kalman filter that follows a history and runs on into its future."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.sde import advance, normal_like

if TYPE_CHECKING:
    from invmeas.model.model import Model

PARTICLES = 200  # through the history
PATHS = 1000  # into the future, shared among an ensemble's members
STEPS = 400  # of the integrator, shared likewise: how far back the filter starts
FORGOTTEN = 20_000  # steps, after which a state is as good as a fresh draw
REPEATS = 5.0  # samples over which the error of a model in delay coordinates persists, roughly


def predict(
    model: "Model",
    states: np.ndarray,
    times: np.ndarray,
    leads: np.ndarray,
    members: int,
    generator: torch.Generator,
) -> Tensor:
    """Observations (leads, paths, columns), given `states` (n, d) with gaps at `times` (n,).

    Time counts from the present, and `leads` rise.
    """
    dynamics, step = model.dynamics, model.step
    observed = dynamics.standardise(as_tensor(states, model.pool.device))
    noise, spread = dynamics.noise(generator), dynamics.sensor().sqrt()
    variance = spread.square() + 1e-6
    if model.provenance.embedding:
        # A sample comes back once in every delay coordinate, and must count only once in all.
        variance = variance * REPEATS * len(spread) / dynamics.channels
    rows = _rows(np.isfinite(states).any(1), times, step, max(100, STEPS // members))
    events = sorted([(times[row], 0, row) for row in rows] + [(lead, 1, 0) for lead in leads])
    count = max(1, PATHS // (PARTICLES * members)) * PARTICLES
    particles, now, outcomes = model.pool[:PARTICLES], events[0][0], []
    for time, is_lead, row in events:
        if time > 0 or is_lead:
            particles = particles.repeat(count // len(particles), 1)
        if time - now > FORGOTTEN * step:
            particles = model.pool[: len(particles)]
        elif time > now:
            particles = advance(dynamics.drift, particles, float(time - now), step, noise)
        now = time
        if is_lead:
            outcomes.append(particles + spread * normal_like(particles, generator))
        else:
            particles = _assimilate(particles, observed[row], variance, generator)
    return dynamics.restore(torch.stack(outcomes))[..., : dynamics.channels]


def _rows(known: np.ndarray, times: np.ndarray, step: float, reach: int) -> list[int]:
    """The latest rows, as far back as `reach` steps, but none so close as to waste one."""
    rows: list[int] = []
    spent = 0.0
    for row in np.flatnonzero(known)[::-1]:
        gap = times[rows[-1]] - times[row] if rows else step
        if gap < step / 8 and times[row] != 0:
            continue
        spent += np.ceil(gap / step) if rows and times[rows[-1]] <= 0 else 0
        if spent > reach:
            break
        rows.append(row)
    return rows


def _assimilate(
    particles: Tensor, observed: Tensor, variance: Tensor, generator: torch.Generator
) -> Tensor:
    """The Kalman update with perturbed observations, for the coordinates that are not NaN."""
    axes = observed.isfinite()
    spread = particles - particles.mean(0)
    covariance = spread[:, axes].T @ spread / (len(particles) - 1)
    gain = torch.linalg.solve(covariance[:, axes] + variance[axes].diag(), covariance)
    perturbation = variance[axes].sqrt() * normal_like(spread[:, axes], generator)
    innovation = observed[axes] + perturbation - perturbation.mean(0) - particles[:, axes]
    return particles + innovation @ gain
