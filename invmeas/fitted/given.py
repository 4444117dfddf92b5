"""A law that is given rather than fitted, with the states that stand in for its data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from invmeas.analysis.chain import COARSEST, Chain
from invmeas.analysis.system import System, spread_over_region
from invmeas.arrays import as_tensor
from invmeas.dynamics import SDE, Equations, Layout, Sensor, StateSpace, by_columns
from invmeas.dynamics.integrate import held
from invmeas.errors import InputError
from invmeas.model import Member, Provenance

SPREADS = 3.0  # standardised units from the middle of the region to its walls
POOL = 2048
SETTLING = 2000  # steps within the region, as long as a weakly unstable state takes to leave
TRIAL = 250  # steps without the region's walls, which show whether paths stay
STRAYS = 0.1  # the share of paths far outside the region that shows a law not to settle


def given_sde(
    formulas: Mapping[str, str],
    *,
    diffusion: Any,
    region: Any,
    parameters: Mapping[str, float] | None,
    inputs: Mapping[str, float],
    bounds: Mapping[str, tuple[float | None, float | None]],
    angles: Mapping[str, float],
    sensor_noise: Any,
) -> SDE:
    """See `Model.from_equations`. The law holds everywhere, so nothing pulls paths back."""
    if not isinstance(formulas, Mapping) or not formulas:
        raise InputError('formulas maps each coordinate to its drift, as in {"x": "x - x^3"}')
    if isinstance(diffusion, str):
        diffusion = dict.fromkeys(formulas, diffusion)
    names, varying = tuple(map(str, formulas)), isinstance(diffusion, Mapping)
    if unknown := sorted({*bounds, *angles} - set(names)):
        raise InputError(f"{unknown[0]!r} is none of the coordinates, {', '.join(names)}")
    corners = as_tensor(region).cpu().reshape(-1, 2) if _is_box(region, len(names)) else None
    if corners is None:
        raise InputError(
            f"region is a finite (low, high) pair for each of {', '.join(names)}, not {region!r}"
        )
    centre, scale = corners.mean(1), corners.diff()[:, 0] / (2 * SPREADS)
    box = [(-SPREADS, SPREADS)] * len(names)
    for name, period in angles.items():
        if not 0 < period < math.inf:
            raise InputError(f"the period of {name!r} must be a positive number, not {period!r}")
        scale[names.index(name)], box[names.index(name)] = period / math.tau, (-math.pi, math.pi)
    layout = Layout(
        names=names,
        columns=names,
        learned=tuple(range(len(names))),
        box=tuple(box),
        shape=(),
        angles={names.index(name): float(period) for name, period in angles.items()},
        bounds={names.index(name): (pair[0], pair[1]) for name, pair in bounds.items()},
        inputs=tuple(inputs),
    )
    usual = as_tensor([*inputs.values()])
    units = torch.cat([centre, usual]), torch.cat([scale, usual.abs().where(usual != 0, 1)])
    space = StateSpace(layout, *units, centre.new_zeros(2, len(names)))
    space.limits = space.walls()
    if not (space.limits[0].clamp(min=-SPREADS) < space.limits[1].clamp(max=SPREADS)).all():
        raise InputError(f"the bounds {dict(bounds)} leave nothing of the region {region!r}")
    return SDE(
        Equations(formulas, parameters, diffusion=diffusion if varying else None),
        space,
        Sensor(sensor_noise, centre, scale, channels=len(names)),
        known={},
        diffusion=0.0 if varying else diffusion,
    )


@torch.no_grad()
def surveyed(sde: SDE) -> tuple[Tensor, Provenance]:
    """Set the SDE's rate, and give its pool and its provenance."""
    about = Provenance(
        channels=sde.layout.names,
        embedding=None,
        samples=0,
        spacing=None,
        dated=False,
        undetermined=(),
        verdict=None,
        period=None,
        notes=(),
    )
    spread = spread_over_region(sde, POOL)
    system = System(Member(sde, spread, about, None), sde, spread[0, len(about.channels) :], None)
    if not (finite := sde.drift(spread).isfinite().all(1)).all():
        state = sde.space.restore(spread[~finite][0]).tolist()
        raise InputError(f"the formulas are not finite at {state}: narrow the region")
    sde.log_rate.fill_(math.log(system.rate))
    generator, inputs = torch.Generator().manual_seed(0), held(system.drivers[None])
    free, step, (low, high) = sde.integrator(generator), sde.time_step(spread), system.box
    states = _stationary_states(system, generator)
    if states is None:
        walled = replace(free, walls=lambda states: sde.space.wrapped(states).clamp(low, high))
        states = walled.advance(by_columns(system.pool), TRIAL * step, step, inputs)
        longer = sde.time_step(system.points(states))
        states = walled.advance(states, SETTLING * longer, longer, inputs)
    ends = free.advance(states, TRIAL * step, step, inputs)
    near = (sde.space.difference(ends, (low + high) / 2).abs() < high - low).all(1)
    if near.double().mean() < 1 - STRAYS:
        notes = ("Its paths leave the region, so it has no long-run distribution there.",)
        return system.points(states), replace(about, stationary=False, notes=notes)
    return system.points(sde.space.wrapped(ends.where(near[:, None], states))), about


def _stationary_states(system: System, generator: torch.Generator) -> Tensor | None:
    """From a mesh, which weighs wells that no simulation would cross, if there can be one."""
    if system.dimension > 2 or not system.diffusion(system.pool).any():
        return None
    chain = Chain.on(system, system.box, [2 * COARSEST[system.dimension]] * system.dimension)
    levels = (torch.randperm(POOL, generator=generator).double() + 0.5) / POOL
    cells = torch.searchsorted(chain.mass.cumsum(0), levels).clamp(max=chain.mesh.size - 1)
    jitter = torch.rand(POOL, system.dimension, generator=generator, dtype=torch.float64) - 0.5
    return chain.mesh.centres[cells] + jitter * chain.mesh.widths


def _is_box(region: Any, dimension: int) -> bool:
    corners = as_tensor(region)
    if corners.shape[-1:] != (2,) or corners.numel() != 2 * dimension:
        return False
    return bool(corners.isfinite().all() and (corners.diff() > 0).all())
