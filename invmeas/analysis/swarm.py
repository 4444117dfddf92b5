"""Answers by simulation, with the errors of the simulation and of the fit."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.system import NUDGE, System
from invmeas.dynamics import Field, normal_like
from invmeas.dynamics.integrate import held
from invmeas.errors import InputError
from invmeas.memory import require

GROUPS = 12  # of twins, each with its own error in the parameters
BLOCKS = 2 * GROUPS  # of paths, whose spread is the simulation's error
EXAGGERATION = 2.0  # of those errors, which lifts their effect above the simulation's noise
LOUDEST = 4.0  # a factor of D, whose logarithm has a vast error where the data show no noise
MOST_STEPS = 10**6


class Swarm:
    """Paths of a system, in states of the shape (copies, paths, ..., d).

    The first copy follows the system. If that is uncertain, a second holds a twin of each path,
    which feels the same noise under a law that errs as the fit may. The error in the drift is
    linear in the parameters, and that in the noise is a `loudness` along each axis.
    """

    def __init__(self, system: System, paths: int, step: float, noise: bool = True) -> None:
        self.system, self.step = system, step
        self.paths = BLOCKS * math.ceil(paths * system.effort**0.5 / BLOCKS)
        self.copies, self.generator = 1 + system.uncertain, torch.Generator().manual_seed(0)
        self.noise = noise and bool(system.diffusion(system.pool).any())
        self._fields: list[Field] = []
        self._drift, levels = system.sde.bind(), []
        for each in system.nudged(GROUPS) if system.uncertain else ():
            self._fields.append(each.detached().sde.bind())
            levels.append(each.sde.variance_within(each.points(each.pool), 1))
        if levels:  # fewer directions than groups are taken in turn
            self._gain = EXAGGERATION * len(levels) ** 0.5 / NUDGE
            self._turns = [group % len(levels) for group in range(GROUPS)]
            self._shares = torch.tensor([1 / self._turns.count(turn) for turn in self._turns])
            level = system.sde.variance_within(system.points(system.pool), 1)
            changes = (torch.stack(levels)[self._turns] / level).log().nan_to_num(0, 0, 0)
            loudness = (1 + self._gain * changes).clamp(1 / LOUDEST, LOUDEST).sqrt()
            self.loudness = loudness.repeat_interleave(self.paths // GROUPS, 0)

    def length(self, steps: float, multiple: int = 1) -> int:
        """So many steps at an effort of one. Effort goes to paths and to steps in equal parts."""
        return multiple * math.ceil(steps * self.system.effort**0.5 / multiple)

    def starts(self) -> Tensor:
        """States (copies, paths, d) from the pool."""
        pool = self.system.pool
        order = torch.randperm(len(pool), generator=self.generator)
        return pool[order[torch.arange(self.paths) % len(pool)]].expand(self.copies, -1, -1)

    def march(self, start: Tensor, steps: int) -> Iterator[Tensor]:
        """The states after each step. Those along any further axes share a path's noise."""
        if steps > MOST_STEPS:
            raise InputError(
                f"this would take {steps:.1e} of the model's steps of {self.step:.3g}: check the "
                "unit of the lags or frequencies"
            )
        system, shape, states = self.system, start.shape, start.flatten(0, -2)
        generator = self.generator if self.noise else None
        integrator = system.sde.integrator(generator, draw=partial(self._kicks, shape))
        inputs = held(system.drivers[None])
        for _ in range(steps):
            [states] = integrator.march(states, self.step, 1, inputs)
            if self._fields:
                twins = states[len(states) // 2 :]
                twins.add_(self.errors(twins), alpha=self.step)
            yield states.view(shape)
        if not states.isfinite().all():
            raise InputError("the model's paths run off to infinity, so it has no long run")

    def settled(self, steps: int) -> Tensor:
        """Paths (steps, copies, paths, d), after a quarter as many to forget their starts."""
        starts, burn_in = self.starts(), steps // 4
        require(32 * starts.numel(), steps, "steps", starts.device)
        return torch.stack([*self.march(starts, burn_in + steps)][burn_in:])

    def mean(
        self, samples: Tensor, finish: Callable[..., Tensor] = lambda means: means
    ) -> Estimate:
        """A function of the mean of `samples` (copies, paths, ...)."""
        blocks = samples.unflatten(1, (BLOCKS, -1)).mean(2)
        centre = blocks[0].mean(0)
        value = finish(centre)
        near = torch.stack([finish(centre.lerp(block, 1e-4)) for block in blocks.flatten(0, 1)])
        changes = ((near - value) / 1e-4).unflatten(0, (self.copies, BLOCKS))
        variance = changes[0].var(0) / BLOCKS
        if not self._fields:
            return Estimate(value, variance.sqrt(), self.system.no_error(value))
        # The halves of a group share their law and not their noise, so their product drops it.
        products = (changes[1] - changes[0]).unflatten(0, (GROUPS, 2)).prod(1)
        spread = products.movedim(0, -1) @ self._shares.to(value) / len(self._fields)
        return Estimate(value, variance.sqrt(), spread.clamp(min=0).sqrt() / EXAGGERATION)

    def bias(self, samples: Tensor) -> Tensor:
        """The size of the mean of `samples`, as far as it stands out from their noise."""
        return (samples[0].mean(0).square() - samples[0].var(0) / self.paths).clamp(min=0).sqrt()

    def errors(self, twins: Tensor) -> Tensor:
        """How far the twins' drift is from the system's, at their states (paths, ..., d)."""
        points = self.system.points(twins.flatten(0, -2))
        groups = zip(self._turns, points.chunk(GROUPS), strict=True)
        moved = torch.cat([self._fields[turn](group) for turn, group in groups])
        return (moved - self._drift(points)).mul_(self._gain).view(twins.shape)

    def _kicks(self, shape: torch.Size, like: Tensor, generator: torch.Generator) -> Tensor:
        kicks = normal_like(like[: self.paths], generator)[None]
        if self._fields:
            kicks = torch.cat([kicks, kicks * self.loudness])
        return kicks[:, :, None].expand(-1, -1, math.prod(shape[2:-1]), -1).flatten(0, 2)
