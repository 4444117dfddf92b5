"""What the stationary state holds: the potential, the current and the entropy production."""

from dataclasses import replace

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import Chain
from invmeas.analysis.interpolation import cubic
from invmeas.analysis.question import Question
from invmeas.analysis.refinement import settle
from invmeas.analysis.swarm import EXAGGERATION, Swarm
from invmeas.analysis.system import NUDGE, System
from invmeas.dynamics.base import central_differences
from invmeas.errors import InputError

SMALLEST = 1e-200  # a mass below which the solver's own leak could matter
REMOTE = 30.0  # a potential so far above the lowest that is asked for calls for no finer mesh
SINGULAR = 1e-10  # the ratio of D's eigenvalues below which it has no inverse
NEGLIGIBLE = 0.3  # of the system's rate: an entropy production below it is judged against it
STEPS = 600  # of a simulation


def potential(system: System, x: Tensor, reference: Tensor | None) -> Estimate:
    """-log of the stationary density at the user's states, less that at a `reference` (1, d)."""
    states = system.standardise(x if reference is None else torch.cat([x, reference]))
    if not system.diffusion(system.pool).any():
        raise InputError("a law without noise has no stationary density, and so no potential")

    def read(chain: Chain) -> Tensor:
        volume = chain.mesh.volumes[0] * system.sde.space.scale.prod()
        logs, usable = _log_masses(chain)
        values = cubic(chain, volume.log() - logs, states, usable)
        return values if reference is None else values[:-1] - values[-1]

    def size(values: Tensor) -> Tensor:
        rise = values - values.min() if len(values) else values
        return (1 + rise).where(rise < REMOTE, torch.inf)

    return settle(system, Question("the potential", read, size, states))


def _log_masses(chain: Chain) -> tuple[Tensor, Tensor]:
    """With the cells where they are known. On a line, detailed balance gives all, however small."""
    if chain.system.dimension > 1 or chain.system.sde.space.angles:
        return chain.mass.clamp(min=SMALLEST).log(), chain.mass > SMALLEST
    forth, back = chain.rates.clamp(min=SMALLEST).log()
    logs = torch.nn.functional.pad((forth - back).cumsum(0), (1, 0))
    return logs - logs[chain.kept].logsumexp(0), chain.kept


def coefficients(system: System, x: Tensor) -> Estimate:
    """The drift and the diagonal of D at the user's states, (2, n, d)."""
    states, scale = system.sde.space.standardise(x), system.sde.space.scale

    def read(system: System) -> Tensor:
        levels = system.diffusion(states).diagonal(dim1=-2, dim2=-1) * scale**2
        return torch.stack([system.drift(states) * scale, levels.expand_as(states)])

    value = read(system)
    if system.root is None or not system.uncertain:
        return Estimate(value, 0 * value, system.no_error(value))
    changes = torch.stack([read(each) - value for each in system.nudged(len(system.root))])
    return Estimate(value, 0 * value, changes.norm(dim=0) / NUDGE)


def current(system: System, x: Tensor) -> Estimate:
    """The stationary probability current J = v rho - div(D rho) at the user's states, (n, d)."""
    states, scale = system.standardise(x), system.sde.space.scale

    def read(chain: Chain) -> Tensor:
        carried = (chain.flux[:, None] * chain.steps / 2).expand(2, -1, -1)
        density = chain.by_origin(carried) / chain.mesh.volumes[:, None]
        everywhere = torch.ones_like(chain.kept)
        return torch.stack([cubic(chain, along, states, everywhere) for along in density.T], 1)

    usual = system.rate * (2 * torch.pi) ** (-system.dimension / 2)
    estimate = settle(system, Question("the current", read, lambda J: J.abs() + usual, states))
    return estimate.through(lambda standard: standard * scale / scale.prod())


def entropy_production(system: System) -> Estimate:
    """The integral of J . F, for the force F = D^-1 (v - div D). It equals J . D^-1 J / rho."""
    levels = torch.linalg.eigvalsh(system.diffusion(system.pool))
    if not (levels[..., 0] > SINGULAR * levels[..., -1]).all():
        raise InputError(
            "the entropy production needs noise along every coordinate: without it, it is "
            "infinite or depends on which coordinates are velocities"
        )
    if system.dimension > 2:
        return _along_paths(system)

    def read(chain: Chain) -> Tensor:
        return chain.flux @ (_force(chain.system, chain.mesh.faces) * chain.steps).sum(1)

    floor = NEGLIGIBLE * system.rate
    estimate = settle(system, Question("the entropy production", read, lambda s: s.abs() + floor))
    statistical = estimate.statistical.hypot(_of_error_alone(system))
    return Estimate(estimate.value.clamp(min=0), estimate.numerical, statistical)


def _force(system: System, states: Tensor) -> Tensor:
    drift, matrices = system.drift(states), system.diffusion(states)
    if matrices.ndim == 2:
        return drift @ matrices.inverse()
    flat = central_differences(lambda z: system.diffusion(z).flatten(1), states, system.dimension)
    divergence = flat.unflatten(1, matrices.shape[1:]).diagonal(dim1=2, dim2=3).sum(2)
    return torch.linalg.solve(matrices, drift - divergence)


def _of_error_alone(system: System) -> Tensor:
    """The entropy production of the currents that the fit's errors make up.

    It is a square of the current, so noise in the parameters raises it, and in equilibrium its
    slope vanishes. Counting this as error keeps a reversible system from seeming irreversible.
    """
    if not system.uncertain:
        return system.pool.new_zeros(())
    chain = Chain.coarse(system)

    def affinities(chain: Chain) -> tuple[Tensor, Tensor]:
        traffic = chain.flows.mean(0)
        return chain.flux / traffic.clamp(min=SMALLEST), traffic

    centre, traffic = affinities(chain)
    moved = torch.stack([affinities(replace(chain, system=each))[0] for each in system.nudged(8)])
    return ((moved - centre) / NUDGE).square().sum(0) @ traffic


def _along_paths(system: System) -> Estimate:
    """The mean of F o dX, by trapezoids over one, two and three steps, extrapolated to none."""
    swarm = Swarm(system, paths=384, step=system.step / 4)
    paths = swarm.settled(swarm.length(STEPS))
    forces = torch.stack([_force(system, now.flatten(0, 1)) for now in paths]).view_as(paths)
    alone = paths.new_zeros(())
    if system.uncertain:  # each twin feels the force of its own law
        errors = swarm.errors(paths[:, 1].transpose(0, 1)).transpose(0, 1)
        matrices = system.diffusion(system.pool).reshape(-1, system.dimension, system.dimension)
        pushes = errors @ matrices.mean(0).inverse()
        forces[:, 1] = (forces[:, 1] + pushes) / swarm.loudness**2
        alone = (errors * pushes).sum(-1).mean() / EXAGGERATION**2  # as in `_of_error_alone`

    def power(stride: int) -> Tensor:
        work = (forces[stride:] + forces[:-stride]) * (paths[stride:] - paths[:-stride])
        return work.sum(-1).mean(0) / (2 * stride * swarm.step)

    one, two, three = map(power, (1, 2, 3))
    estimate = swarm.mean(3 * one - 3 * two + three)
    numerical = estimate.numerical.hypot(swarm.bias(one - 2 * two + three) / 3)
    return Estimate(estimate.value.clamp(min=0), numerical, estimate.statistical.hypot(alone))
