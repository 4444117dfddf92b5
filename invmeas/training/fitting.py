"""One fit, from observations to a model or an ensemble."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from lightning.pytorch import Callback
from torch import nn

from invmeas.data import Observations
from invmeas.errors import InputError
from invmeas.model import DOUBTS, Ensemble, Model, Provenance, Verdict
from invmeas.objectives import Dataset
from invmeas.training import starts
from invmeas.training.choice import velocities
from invmeas.training.finishing import Candidate
from invmeas.training.identifiability import open_questions
from invmeas.training.journal import Journal
from invmeas.training.module import StageModule
from invmeas.training.problem import pose
from invmeas.training.remarks import remarks
from invmeas.training.runner import Runner
from invmeas.training.search import Outcome, Search
from invmeas.training.settings import Settings
from invmeas.training.verification import POOL


@dataclass
class Fitting:
    """`callbacks` join the trainer of every stage. A `journal` with entries resumes a fit."""

    observations: Observations
    settings: Settings
    callbacks: Sequence[Callback] = ()
    journal: Journal = field(default_factory=Journal)

    @torch.enable_grad()
    def run(self) -> Model | Ensemble:
        settings, observations = self.settings, self.observations
        if settings.period and observations.spacing is None:
            raise InputError("period picks among aliases, which samples without times lack")
        if settings.init and len(settings.init.names) != len(observations.names):
            raise InputError(
                f"init has coordinates {settings.init.names}, and these data {observations.names}"
            )
        _keep_freed_memory()
        count = int(settings.members or 1)
        resample = settings.bootstrap or count > 1
        seeds = [int(settings.seed) * count + member for member in range(count)]
        members = [
            self._fit(observations.bootstrap(s) if resample else observations, s) for s in seeds
        ]
        return Ensemble(members) if count > 1 else members[0]

    def snapshot(self, module: StageModule) -> Model:
        """The unverified model of a stage that is still running."""
        sde, dataset = module.sde, module.dataset
        doubts = () if module.clocked else tuple(DOUBTS.keys() - {"alias"})
        provenance = self._provenance(doubts, None, None, ())
        return Model(copy.deepcopy(sde).cpu(), dataset.draw(POOL).cpu(), provenance, None)

    def _fit(self, observations: Observations, seed: int) -> Model:
        """By the first velocity that the data accept and that passes, or else the nearest miss."""
        outcomes, tried = [], velocities(self.settings, observations)
        for velocity in tried:
            search = self._search(observations, velocity, seed)
            if outcome := search.best() if velocity is tried[-1] else search.trial():
                outcomes.append(outcome)
                if outcome.verdict.passed:
                    break
        best = min(outcomes, key=lambda outcome: outcome.verdict.excess)
        return self._model(best, search.runner.dataset)

    def _search(self, observations: Observations, velocity: nn.Module, seed: int) -> Search:
        settings, recipe = self.settings, self.settings.stages()
        blank, dataset = pose(observations, recipe, velocity, settings, seed)
        runner = Runner(dataset, self.journal, settings.optimizer, self.callbacks)
        if not any(
            runner.can_run(s, blank, c) for s in recipe.stages for c in (False, dataset.timed)
        ):
            raise InputError(
                f"no stage of this recipe can run on {dataset.dimension} coordinates, as a mesh "
                "ends at 3: use the default recipe, or set dimension=3 or less"
            )
        initial = starts.earlier_fit(settings.init, blank, dataset) if settings.init else None
        return Search(blank, recipe, runner, observations.even, settings.period, initial)

    def _model(self, outcome: Outcome, dataset: Dataset) -> Model:
        best = outcome.candidate
        doubts = self._doubts(best, dataset)
        notes = remarks(best, dataset, self.settings)
        provenance = self._provenance(doubts, outcome.verdict, outcome.period, notes)
        return Model(best.sde.cpu(), outcome.pool.cpu(), provenance, best.covariance)

    def _doubts(self, best: Candidate, dataset: Dataset) -> tuple[str, ...]:
        settings, init = self.settings, self.settings.init
        if best.clocked:
            inherited = init and "alias" in init.undetermined and not settings.period
            return ("alias",) if best.aliased or inherited else ()
        # Only a form that the user vouches for can rule out the currents that a density hides.
        vouched = settings.velocity is not None or (init and "current" not in init.undetermined)
        covariance = best.covariance if vouched and not best.misfit else None
        return open_questions(best.sde, dataset, covariance, best.rivalled)

    def _provenance(
        self,
        doubts: tuple[str, ...],
        verdict: Verdict | None,
        period: float | None,
        notes: Sequence[str],
    ) -> Provenance:
        data = self.observations
        return Provenance(
            channels=data.channels,
            embedding=data.embedding,
            samples=len(data.states),
            spacing=data.spacing,
            dated=data.dated,
            undetermined=tuple(sorted(doubts)),
            verdict=verdict,
            period=period,
            notes=(*data.notes, *notes),
        )


def _keep_freed_memory() -> None:
    """Free one large block, untouched. glibc then reuses smaller ones, and a fit is 10% quicker."""
    torch.empty(31 * 2**20, dtype=torch.uint8)
