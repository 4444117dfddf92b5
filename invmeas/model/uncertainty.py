"""From the covariance of a member's parameters to the errors of its field and of its period."""

import copy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from invmeas.dynamics import DRIFT, SDE, Field, by_columns, flatten, steps_for
from invmeas.dynamics.integrate import held
from invmeas.model.member import Member

BLOCK = 2**21  # entries of the Jacobian at a time
DRAWS, PATHS, PERIODS = 16, 512, 4  # of the simulations that give the period's error
SLIGHT = 1e-3  # a share of a draw, within which even a network is linear in its weights


@torch.no_grad()
def velocity_variance(member: Member, points: Tensor) -> Tensor:
    """diag(J C J^T) at points (n, d + k) in the user's units, and NaN without a covariance C."""
    sde = member.sde
    variance = points.new_zeros(len(points), sde.layout.dimension)
    if member.covariance is None:
        return variance + torch.nan
    drift = sde.blocks.indices(*DRIFT)
    covariance = member.covariance.to(points)[drift][:, drift]
    count = max(1, BLOCK // (len(drift) * len(sde.learned)))
    for first in range(0, len(points), count):
        slopes = sde.slopes(sde.space.standardise(points[first : first + count]))
        variance[first : first + count, sde.learned] = ((slopes @ covariance) * slopes).sum(2)
    return variance.clamp(min=0) * sde.space.scale.square()


@torch.no_grad()
def period_error(member: Member) -> float:
    """How far the period moves when the simulation is repeated with drifts that fit as well."""
    period, generator = member.provenance.period, torch.Generator().manual_seed(0)
    if member.covariance is None or not period:
        return torch.nan
    levels, axes = torch.linalg.eigh(member.covariance)
    draws = torch.randn(DRAWS, len(levels), generator=generator, dtype=torch.float64)
    sde, steps = member.sde, PERIODS * max(steps_for(period, member.step), 24)
    found = []
    for change in (draws * levels.clamp(min=0).sqrt()) @ axes.T:
        rows = torch.randint(len(member.pool), (PATHS,), generator=generator)
        starts, drivers = member.pool[rows].tensor_split([sde.layout.dimension], 1)
        integrator = replace(sde.integrator(generator), drift=_linearised(sde, change))
        paths = integrator.march(by_columns(starts), PERIODS * period, steps, held(drivers))
        seen = sde.space.features(torch.stack([*paths])).nan_to_num(0, 0, 0)
        found.append(_peak_near(seen, steps / PERIODS))
    return period * float((draws.new_tensor(found) - 1).square().mean().sqrt())


def _linearised(sde: SDE, change: Tensor) -> Field:
    """The drift to first order in a `change` of the parameters."""
    moved = copy.deepcopy(sde)
    vector_to_parameters(flatten(sde) + SLIGHT * change.to(sde.log_rate), moved.parameters())
    first, second = sde.bind(), moved.bind()
    return lambda points: first(points).lerp(second(points), 1 / SLIGHT)


def _peak_near(paths: Tensor, lag: float) -> float:
    """Where the autocovariance of paths (steps, n, d) peaks near `lag`, as a share of that."""
    paths, lags = paths - paths.mean((0, 1)), range(int(0.7 * lag), int(1.3 * lag) + 1)
    values = torch.stack([(paths[shift:] * paths[:-shift]).mean() for shift in lags])
    top = 1 + int(values[1:-1].argmax())
    before, peak, after = values[top - 1 : top + 2].tolist()
    offset = (after - before) / (2 * (2 * peak - before - after) + 1e-300)
    return (lags[top] + min(max(offset, -1), 1)) / lag
