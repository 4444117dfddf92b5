"""Runs stages under Lightning, and keeps the journal that lets a fit resume."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.losses import OBJECTIVES, Evidence, Objective, Prior, Regression
from invmeas.training.identifiability import has_fixed_pace
from invmeas.training.module import StageModule
from invmeas.training.optimizers import MOST_PARAMETERS, choose_optimizer
from invmeas.training.recipe import Stage
from invmeas.velocity import Dynamics, flatten

#: A finished stage, in values that a checkpoint can hold: "stage", "optimizer", "rounds", the
#: loss's "terms", the dynamics' "state", and the parameters' "covariance" or None.
Entry = dict[str, Any]


@dataclass
class Journal:
    """The results of a fit's stages. For given data and settings, their sequence is fixed.

    Handed the entries of an unfinished fit, it replays them, and the fit carries on from there.
    """

    entries: list[Entry] = field(default_factory=list)
    position: int = 0

    def replay(self, dynamics: Dynamics) -> Entry | None:
        """The next entry, loaded into `dynamics`, if there is one."""
        if self.position == len(self.entries):
            return None
        entry = self.entries[self.position]
        self.position += 1
        dynamics.load_state_dict(entry["state"])
        return entry

    def record(self, entry: Entry) -> Entry:
        self.entries.append(entry)
        self.position += 1
        return entry


@dataclass(frozen=True)
class Runner:
    evidence: Evidence
    journal: Journal
    optimizer: str | None
    callbacks: Sequence[Callback]

    def can_run(self, stage: Stage, dynamics: Dynamics, clocked: bool) -> bool:
        """Whether the stage is meant for such a model, and has more than a prior to go on."""
        usable = set(self._usable(stage, dynamics, clocked)) - {"prior"}
        return stage.clock in (None, clocked) and bool(usable)

    def objectives(self, stage: Stage, dynamics: Dynamics, clocked: bool) -> dict[str, Objective]:
        return {
            name: OBJECTIVES[name](dynamics, self.evidence, **stage.objectives[name])
            for name in self._usable(stage, dynamics, clocked)
        }

    def _usable(self, stage: Stage, dynamics: Dynamics, clocked: bool) -> list[str]:
        """Those of the stage's objectives that these data can serve."""
        return [
            name
            for name in stage.objectives
            if OBJECTIVES[name].suits(self.evidence, dynamics)
            and (clocked or not OBJECTIVES[name].needs_clock)
        ]

    def run(self, stage: Stage, dynamics: Dynamics, clocked: bool) -> Entry:
        """Fit `dynamics` in place. `clocked` says that its time is the timestamps'."""
        if dynamics.keeps_known_pace or not (clocked or has_fixed_pace(dynamics, self.evidence)):
            stage = replace(stage, hold=(*stage.hold, "log_rate"))
        if not (clocked or dynamics.known):  # too little is determined for the evidence to judge
            stage = replace(stage, adapt_prior=False)
        return self.journal.replay(dynamics) or self._train(
            stage, dynamics, self.objectives(stage, dynamics, clocked), self.optimizer
        )

    def regress(self, dynamics: Dynamics, points: Tensor, target: Tensor) -> Entry:
        """Fit the velocity alone to the `target` drift at `points`."""
        stage = Stage(
            "start", {}, rounds=8, tolerance=3.0, hold=("diffusion", "sensor", "log_rate")
        )
        objectives = {
            "prior": Prior(dynamics, self.evidence, gauge=0),
            "regression": Regression(dynamics, self.evidence, points, target),
        }
        return self.journal.replay(dynamics) or self._train(stage, dynamics, objectives, None)

    def _train(
        self,
        stage: Stage,
        dynamics: Dynamics,
        objectives: Mapping[str, Objective],
        asked: str | None,
    ) -> Entry:
        curved = all(objective.gauss_newton for objective in objectives.values())
        size = len(flatten(dynamics)) if dynamics.velocity.dense else None
        optimizer = choose_optimizer(asked or stage.optimizer, size, curved)
        module = StageModule(dynamics, objectives, stage, optimizer)
        device = self.evidence.states.device
        with _held(dynamics, stage.hold), _quiet():
            trainer = Trainer(
                accelerator=device.type,
                devices=1 if device.index is None else [device.index],
                max_epochs=1,
                callbacks=list(self.callbacks),
                barebones=True,
            )
            try:
                trainer.fit(module, range(stage.rounds))
                # Lightning hands a module back on the CPU.
                covariance = _covariance(dynamics.to(device), objectives)
            except SolveError:  # the stage ends at its last sound point, for the verdict to judge
                dynamics.to(device).load_state_dict(module.sound)
                covariance = None
        state = {name: value.cpu().clone() for name, value in dynamics.state_dict().items()}
        return self.journal.record(
            {
                "stage": stage.name,
                "optimizer": optimizer,
                "rounds": trainer.global_step,
                "terms": module.terms,
                "state": state,
                "covariance": covariance,
            }
        )


@torch.no_grad()
def _covariance(dynamics: Dynamics, objectives: Mapping[str, Objective]) -> Tensor | None:
    """The inverse curvature, for parameters that have a meaning of their own."""
    if dynamics.velocity.flexible or dynamics.drift_size > MOST_PARAMETERS:
        return None
    if dynamics.log_rate.requires_grad and "prior" in objectives:  # the data fix the speed
        objectives = {**objectives, "prior": Prior(dynamics, objectives["prior"].evidence, gauge=0)}
    # The transitions of a record hold what its distribution does, which must not count twice.
    timing = [o for o in objectives.values() if o.needs_clock or isinstance(o, Prior)]
    counted = timing if any(o.needs_clock for o in timing) else objectives.values()
    if not (curvatures := [o.curvature() for o in counted if o.gauss_newton]):
        return None
    matrix = torch.stack(curvatures).sum(0)
    free = dynamics.free()
    free[0] = 0  # the other parameters can stand in for the rate, and their errors include its own
    matrix = matrix * free.outer(free)
    matrix.diagonal().mul_(1 + 1e-12).add_(1e-2)  # what nothing determines gets an error of ten
    return (torch.linalg.inv(matrix) * free.outer(free)).cpu()


@contextmanager
def _held(dynamics: Dynamics, parts: Sequence[str]) -> Iterator[None]:
    held = [p for name, p in dynamics.named_parameters() if name.split(".")[0] in parts]
    for parameter in held:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in held:
            parameter.requires_grad_(True)
        dynamics.zero_grad()


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning greets every new trainer with advice, and a fit makes a dozen."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logger.setLevel(level)
