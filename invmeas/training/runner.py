"""Runs stages under Lightning."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.losses import OBJECTIVES, Evidence, Objective, Prior, Regression
from invmeas.training.identifiability import has_fixed_pace
from invmeas.training.information import covariance
from invmeas.training.journal import Entry, Journal
from invmeas.training.module import StageModule
from invmeas.training.optimizers import choose_optimizer
from invmeas.training.recipe import Stage
from invmeas.velocity import Dynamics, flatten

REGRESSION = Stage("start", {}, rounds=8, tolerance=3.0, hold=("diffusion", "sensor", "log_rate"))


@dataclass(frozen=True)
class Runner:
    """Runs stages on one set of `evidence`, or replays them from the `journal`."""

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
        with _held(dynamics, stage.hold):
            return self.journal.replay(dynamics) or self._train(
                stage, dynamics, self.objectives(stage, dynamics, clocked), self.optimizer
            )

    def regress(self, dynamics: Dynamics, points: Tensor, target: Tensor) -> Entry:
        """Fit the velocity alone to the `target` drift at `points`."""
        objectives = {
            "prior": Prior(dynamics, self.evidence, gauge=0),
            "regression": Regression(dynamics, self.evidence, points, target),
        }
        with _held(dynamics, REGRESSION.hold):
            return self.journal.replay(dynamics) or self._train(
                REGRESSION, dynamics, objectives, None
            )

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
        with _quiet():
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
                errors = covariance(dynamics.to(device), objectives, module.curvatures)
            except SolveError:  # the stage ends at its last sound point, for the verdict to judge
                dynamics.to(device).load_state_dict(module.sound)
                errors = None
        state = {name: value.cpu().clone() for name, value in dynamics.state_dict().items()}
        entry = Entry(
            stage=stage.name,
            optimizer=optimizer,
            rounds=trainer.global_step,
            terms=module.terms,
            state=state,
            covariance=errors,
        )
        return self.journal.record(entry)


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
