"""How many rows of a dense record one transition should span."""

import torch

from invmeas.data.dataset import Dataset
from invmeas.data.sampling import Sampling
from invmeas.dynamics import SDE, by_columns, normal_like, steps_for
from invmeas.dynamics.integrate import held

PROBES = 1000
WIDEST = 0.07  # the variance that process noise may add within a gap, if the sampling allows
APART = 0.07  # a mean square distance of two paths, beyond which the flow is far from linear
NUDGES = 1e-4, 1e-2  # the least and the most variance of their first distance


def stride_within(
    sde: SDE, dataset: Dataset, sampling: Sampling, lead: float, spread: float
) -> int:
    """`lead` times the record's memory, or fewer if noise would add a variance over `spread`."""
    per_row = float(sde.variance_within(dataset.draw(PROBES), sampling.spacing).max())
    return max(1, int(min(round(lead * sampling.memory), spread / (per_row + 1e-300))))


def delay_stride(sde: SDE, dataset: Dataset, sampling: Sampling, lead: float, spread: float) -> int:
    """The same for delay coordinates, whose leads are long enough for chaos to matter.

    It avoids whole lags, across which one coordinate is an exact copy of another, noise and all.
    """
    stride = stride_within(sde, dataset, sampling, lead, spread)
    stride = _predictable(sde, dataset, sampling.spacing, stride)
    lag = round((dataset.lag or 0) / sampling.spacing)
    return stride - (lag > 1 and stride % lag == 0 and stride < dataset.dimension * lag)


@torch.no_grad()
def _predictable(sde: SDE, dataset: Dataset, spacing: float, rows: int) -> int:
    """Up to so many `rows`: those before paths that start a sensor's error apart have parted."""
    points, duration = dataset.draw(PROBES), rows * spacing
    start, drivers = points.tensor_split([dataset.dimension], 1)
    nudges = sde.sensor().mean().clamp(*NUDGES).sqrt() * normal_like(start, dataset.generator())
    pairs = by_columns(torch.cat([start, start + nudges]).float())
    steps = max(8, steps_for(duration, sde.time_step(points)))
    integrator, inputs = sde.integrator(dtype=torch.float32), held(drivers.repeat(2, 1))
    for step, states in enumerate(integrator.march(pairs, duration, steps, inputs)):
        if not (states[:PROBES] - states[PROBES:]).square().mean() < APART:
            return max(1, rows * step // steps)
    return rows
