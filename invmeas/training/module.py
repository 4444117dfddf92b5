"""The Lightning module that runs any stage."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from invmeas.dynamics import MLP, SDE
from invmeas.errors import SolveError
from invmeas.objectives import Objective
from invmeas.training.optimizers import OPTIMIZERS, GaussNewton
from invmeas.training.recipe import Stage

STILL = 1e-3  # a round that changes the drift and the diffusion by less than this share is idle
STRAYED = 0.7  # a change of the drift beyond which the paths linearised for this round mislead


class StageModule(LightningModule):
    """Minimises the sum of `objectives` over `sde`. One batch is one round of the stage."""

    def __init__(
        self, sde: SDE, objectives: Mapping[str, Objective], stage: Stage, optimizer: str
    ) -> None:
        super().__init__()
        self.sde, self.objectives = sde, objectives
        self.stage, self.optimizer_name = stage, optimizer
        self.dataset = next(iter(objectives.values())).dataset
        self.clocked = any(objective.needs_clock for objective in objectives.values())
        self.probes = self.dataset.draw(256)
        self.terms: dict[str, float] = {}  # of the lowest loss in this round
        self.losses: list[float] = []  # every loss evaluated in this round
        self.curvatures: dict[str, Tensor] = {}  # of the terms, when last asked for
        self.idle_rounds = 0
        self.sound = copy.deepcopy(sde.state_dict())  # as the last whole round left them

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return OPTIMIZERS[self.optimizer_name](self)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        for objective in self.objectives.values():
            objective.refresh()
        optimizer, velocity = self.trainer.optimizers[0], self.sde.velocity
        if (
            self.stage.adapt_prior
            and batch_idx
            and isinstance(optimizer, GaussNewton)
            and isinstance(velocity, MLP)
        ):
            velocity.adapt_prior(optimizer.variances()[1 : self.sde.drift_size])
        self.losses, self.before = [], self._behaviour()

    def training_step(self, *_: Any) -> Tensor:
        terms = {name: objective.loss() for name, objective in self.objectives.items()}
        total = torch.stack(list(terms.values())).sum()
        value = float(total.detach().nan_to_num(math.inf, math.inf, math.inf))
        if value <= min(self.losses, default=math.inf):
            self.terms = {name: float(term.detach()) for name, term in terms.items()}
        self.losses.append(value)
        return total

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.sound = copy.deepcopy(self.sde.state_dict())
        gain = self.losses[0] - min(self.losses)
        change = max(self._changes())
        tolerance, optimizer = self.stage.tolerance, self.trainer.optimizers[0]
        if isinstance(optimizer, GaussNewton):  # a damped step can gain little far from the optimum
            enough = tolerance + self.stage.leeway * self.sde.drift_size
            done = optimizer.remaining < enough
            idle = gain < tolerance and (change < STILL or optimizer.remaining < 3 * enough)
        else:
            done, idle = False, change < STILL or gain < tolerance
        self.idle_rounds = self.idle_rounds + 1 if idle else 0
        if tolerance > 0 and (done or self.idle_rounds >= 2 or not gain > 0):
            self.trainer.should_stop = True

    @torch.no_grad()
    def value(self) -> float:
        """The loss, or infinity where it cannot be had or the round has strayed too far."""
        if self.clocked and not self._changes()[0] < STRAYED:
            return math.inf
        try:
            self.training_step()
        except SolveError:
            return math.inf
        return self.losses[-1]

    @torch.no_grad()
    def curvature(self) -> Tensor:
        self.curvatures = {name: term.curvature() for name, term in self.objectives.items()}
        return torch.stack(list(self.curvatures.values())).sum(0)

    def _changes(self) -> list[float]:
        """Of the drift and of the diffusion in this round, as shares of what they were."""
        return [
            float((now - before).norm() / (before.norm() + floor))
            for now, before, floor in zip(self._behaviour(), self.before, (0, 1e-3), strict=True)
        ]

    @torch.no_grad()
    def _behaviour(self) -> tuple[Tensor, Tensor]:
        sde = self.sde
        return sde.drift(self.probes), sde.diffusion_at(self.probes) / sde.rate
