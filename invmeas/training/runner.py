"""Runs stages under Lightning."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from invmeas.dynamics import SDE, flatten
from invmeas.errors import SolveError
from invmeas.objectives import OBJECTIVES, Dataset, Objective, Prior, Regression
from invmeas.training.identifiability import has_fixed_pace
from invmeas.training.information import covariance
from invmeas.training.journal import Entry, Journal
from invmeas.training.module import StageModule
from invmeas.training.optimizers import choose_optimizer
from invmeas.training.recipe import Stage

REGRESSION = Stage("start", {}, rounds=8, tolerance=3.0, hold=("diffusion", "sensor", "log_rate"))


@dataclass(frozen=True)
class Runner:
    """Runs stages on one set of `dataset`, or replays them from the `journal`."""

    dataset: Dataset
    journal: Journal
    optimizer: str | None
    callbacks: Sequence[Callback]

    def can_run(self, stage: Stage, sde: SDE, clocked: bool) -> bool:
        """Whether the stage is meant for such a model, and has more than a prior to go on."""
        usable = set(self._usable(stage, sde, clocked)) - {"prior"}
        return stage.clock in (None, clocked) and bool(usable)

    def objectives(self, stage: Stage, sde: SDE, clocked: bool) -> dict[str, Objective]:
        return {
            name: OBJECTIVES[name](sde, self.dataset, **stage.objectives[name])
            for name in self._usable(stage, sde, clocked)
        }

    def _usable(self, stage: Stage, sde: SDE, clocked: bool) -> list[str]:
        """Those of the stage's objectives that these data can serve."""
        return [
            name
            for name in stage.objectives
            if OBJECTIVES[name].suits(self.dataset, sde)
            and (clocked or not OBJECTIVES[name].needs_clock)
        ]

    def run(self, stage: Stage, sde: SDE, clocked: bool) -> Entry:
        """Fit `sde` in place. `clocked` says that its time is the timestamps'."""
        if sde.keeps_known_pace or not (clocked or has_fixed_pace(sde, self.dataset)):
            stage = replace(stage, hold=(*stage.hold, "log_rate"))
        if not (clocked or sde.known):  # too little is determined for the evidence to judge
            stage = replace(stage, adapt_prior=False)
        with _held(sde, stage.hold):
            return self.journal.replay(sde) or self._train(
                stage, sde, self.objectives(stage, sde, clocked), self.optimizer
            )

    def regress(self, sde: SDE, points: Tensor, target: Tensor) -> Entry:
        """Fit the velocity alone to the `target` drift at `points`."""
        objectives = {
            "prior": Prior(sde, self.dataset, gauge=0),
            "regression": Regression(sde, self.dataset, points, target),
        }
        with _held(sde, REGRESSION.hold):
            return self.journal.replay(sde) or self._train(REGRESSION, sde, objectives, None)

    def _train(
        self,
        stage: Stage,
        sde: SDE,
        objectives: Mapping[str, Objective],
        asked: str | None,
    ) -> Entry:
        curved = all(objective.gauss_newton for objective in objectives.values())
        size = len(flatten(sde)) if sde.velocity.dense else None
        optimizer = choose_optimizer(asked or stage.optimizer, size, curved)
        module = StageModule(sde, objectives, stage, optimizer)
        device = self.dataset.states.device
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
                errors = covariance(sde.to(device), objectives, module.curvatures)
            except SolveError:  # the stage ends at its last sound point, for the verdict to judge
                sde.to(device).load_state_dict(module.sound)
                errors = None
        state = {name: value.cpu().clone() for name, value in sde.state_dict().items()}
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
def _held(sde: SDE, parts: Sequence[str]) -> Iterator[None]:
    held = [p for name, p in sde.named_parameters() if name.split(".")[0] in parts]
    for parameter in held:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in held:
            parameter.requires_grad_(True)
        sde.zero_grad()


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
