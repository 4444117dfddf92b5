"""An ensemble Kalman filter that follows a history and runs on into its future."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.dynamics import advance, normal_like

if TYPE_CHECKING:
    from invmeas.model.model import Model

PARTICLES = 200  # through the history
PATHS = 1000  # into the future, shared among an ensemble's members
# How many of the integrator's steps back the filter may start. Members share these too.
MOST_STEPS, FEWEST_STEPS = 400, 100
ROWS_PER_STEP = 8  # the filter skips rows that are any closer, except near the present
RECENT_ROWS = 16  # it takes all of these, and thins older ones in proportion to their age
MEMORIES = 5.0  # of the filter's time constant: older rows have next to no weight
SHORTEST_MEMORY = 4  # rows
STATIONARY = 20_000  # steps, after which a state is as good as a fresh draw
VARIANCE_FLOOR = 1e-6  # standardised: it keeps the update regular for a perfect sensor
REPEATS = 12.0  # samples over which the error of a model in delay coordinates persists, roughly


def predict(
    model: "Model",
    states: np.ndarray,
    times: np.ndarray,
    leads: np.ndarray,
    members: int,
    generator: torch.Generator,
) -> Tensor:
    """Observations (leads, paths, columns), given `states` (n, d) with gaps at `times` (n,).

    Time counts from the present, and `leads` rise. `model` is one of so many `members`.
    """
    sde, step = model.sde, model.step
    drift, noise = sde.bind(), sde.noise(generator)
    sensor_noise = sde.sensor().sqrt()
    variance = sde.sensor() + VARIANCE_FLOOR
    if model.provenance.embedding:
        # A sample comes back once in every delay coordinate, and must count only once in all.
        variance = variance * REPEATS * len(variance) / sde.channels
    reach = max(FEWEST_STEPS, MOST_STEPS // members)
    rows = _rows(states, times, step, reach, _sharpness(model, variance))
    observed = sde.standardise(as_tensor(states[rows], model.pool.device))
    # In delay coordinates, some rows lie among the leads. A lead is an event with no observation.
    events = [*zip(times[rows], observed, strict=True), *((lead, None) for lead in leads)]
    events.sort(key=lambda event: event[0])
    paths = max(1, PATHS // (PARTICLES * members)) * PARTICLES

    particles, now, outcomes = _from_pool(model, PARTICLES), events[0][0], []
    for time, observation in events:
        if len(particles) < paths and (time > 0 or observation is None):
            particles = particles.repeat(paths // PARTICLES, 1)
        if time - now > STATIONARY * step:
            particles = _from_pool(model, len(particles))
        elif time > now:
            particles = advance(drift, particles, float(time - now), step, noise)
        now = time
        if observation is None:
            outcomes.append(particles + sensor_noise * normal_like(particles, generator))
        else:
            particles = _assimilate(particles, observation, variance, generator)
    return sde.restore(torch.stack(outcomes))[..., : sde.channels]


def _from_pool(model: "Model", count: int) -> Tensor:
    return model.pool[torch.arange(count) % len(model.pool)]


def _sharpness(model: "Model", variance: Tensor) -> float:
    """The least 2 D / `variance` along any axis: how fast forcing outgrows the sensor's noise."""
    diffusion = model.sde.diffusion_at(model.pool[:PARTICLES])
    return float((2 * diffusion.diagonal(dim1=-2, dim2=-1) / variance).min())


def _rows(
    states: np.ndarray, times: np.ndarray, step: float, reach: int, sharpness: float
) -> list[int]:
    """The rows worth filtering: back from the last, until older ones would add nothing.

    A steady Kalman filter forgets sqrt(`sharpness` gap) of its past at each complete row. Where
    that is slow, the rows end after `reach` steps of the integrator.
    """
    known = np.isfinite(states)
    rows: list[int] = []
    steps = forgotten = 0.0
    for row in np.flatnonzero(known.any(1))[::-1]:
        gap = times[rows[-1]] - times[row] if rows else step
        if gap < min(step / ROWS_PER_STEP, abs(times[row]) / RECENT_ROWS):
            continue
        if rows and times[rows[-1]] <= 0:
            steps += math.ceil(gap / step)
            if known[rows[-1]].all():
                forgotten += min(math.sqrt(sharpness * gap), 1 / SHORTEST_MEMORY)
        if steps > reach or forgotten > MEMORIES:
            break
        rows.append(row)
    return rows


def _assimilate(
    particles: Tensor, observed: Tensor, variance: Tensor, generator: torch.Generator
) -> Tensor:
    """The Kalman update with perturbed observations, for the coordinates that are not NaN."""
    known = observed.isfinite()
    axes = slice(None) if known.all() else known
    deviations, variance = particles - particles.mean(0), variance[axes]
    covariance = deviations[:, axes].T @ deviations / (len(particles) - 1)
    gain = torch.linalg.solve(covariance[:, axes] + variance.diag(), covariance)
    perturbation = variance.sqrt() * normal_like(deviations[:, axes], generator)
    innovation = observed[axes] + perturbation - perturbation.mean(0) - particles[:, axes]
    return particles + innovation @ gain
