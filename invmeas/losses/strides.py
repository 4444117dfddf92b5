"""How many rows of a dense record one transition should span."""

import torch

from invmeas.losses.evidence import Evidence
from invmeas.sde import by_columns, march, normal_like, steps_for
from invmeas.velocity import Dynamics

PROBES = 1000
APART = 0.07  # a mean square distance of two paths, beyond which the flow is far from linear
NUDGES = 1e-4, 1e-2  # the least and the most variance of their first distance


def stride_within(dynamics: Dynamics, evidence: Evidence, lead: float, spread: float) -> int:
    """`lead` times the record's memory, or fewer if forcing would add a variance over `spread`."""
    per_row = float(dynamics.forcing_within(evidence.draw(PROBES), evidence.spacing).max())
    return max(1, int(min(round(lead * evidence.memory), spread / (per_row + 1e-300))))


def delay_stride(dynamics: Dynamics, evidence: Evidence, lead: float, spread: float) -> int:
    """The same for delay coordinates, whose leads are long enough for chaos to matter.

    It avoids whole lags, across which one coordinate is an exact copy of another, noise and all.
    """
    stride = _predictable(dynamics, evidence, stride_within(dynamics, evidence, lead, spread))
    lag = round((evidence.lag or 0) / evidence.spacing)
    return stride - (lag > 1 and stride % lag == 0 and stride < evidence.dimension * lag)


@torch.no_grad()
def _predictable(dynamics: Dynamics, evidence: Evidence, rows: int) -> int:
    """Up to so many `rows`: those before paths that start a sensor's error apart have parted."""
    start, duration = evidence.draw(PROBES), rows * evidence.spacing
    nudges = dynamics.sensor().mean().clamp(*NUDGES).sqrt() * normal_like(
        start, evidence.generator()
    )
    pairs = by_columns(torch.cat([start, start + nudges]).float())
    steps = max(8, steps_for(duration, dynamics.time_step(start)))
    for step, states in enumerate(march(dynamics.bind(torch.float32), pairs, duration, steps)):
        if not (states[:PROBES] - states[PROBES:]).square().mean() < APART:
            return max(1, rows * step // steps)
    return rows
