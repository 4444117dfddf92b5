"""How many rows of a dense record one transition should span."""

import torch

from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, by_columns, march, normal_like, steps_for

PROBES = 1000
APART = 0.07  # a mean square distance of two paths, beyond which the flow is far from linear
NUDGES = 1e-4, 1e-2  # the least and the most variance of their first distance


def stride_within(sde: SDE, dataset: Dataset, lead: float, spread: float) -> int:
    """`lead` times the record's memory, or fewer if forcing would add a variance over `spread`."""
    per_row = float(sde.forcing_within(dataset.draw(PROBES), dataset.spacing).max())
    return max(1, int(min(round(lead * dataset.memory), spread / (per_row + 1e-300))))


def delay_stride(sde: SDE, dataset: Dataset, lead: float, spread: float) -> int:
    """The same for delay coordinates, whose leads are long enough for chaos to matter.

    It avoids whole lags, across which one coordinate is an exact copy of another, noise and all.
    """
    stride = _predictable(sde, dataset, stride_within(sde, dataset, lead, spread))
    lag = round((dataset.lag or 0) / dataset.spacing)
    return stride - (lag > 1 and stride % lag == 0 and stride < dataset.dimension * lag)


@torch.no_grad()
def _predictable(sde: SDE, dataset: Dataset, rows: int) -> int:
    """Up to so many `rows`: those before paths that start a sensor's error apart have parted."""
    start, duration = dataset.draw(PROBES), rows * dataset.spacing
    nudges = sde.sensor().mean().clamp(*NUDGES).sqrt() * normal_like(start, dataset.generator())
    pairs = by_columns(torch.cat([start, start + nudges]).float())
    steps = max(8, steps_for(duration, sde.time_step(start)))
    for step, states in enumerate(march(sde.bind(torch.float32), pairs, duration, steps)):
        if not (states[:PROBES] - states[PROBES:]).square().mean() < APART:
            return max(1, rows * step // steps)
    return rows
