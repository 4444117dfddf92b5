"""One fit, from observations to a model or an ensemble."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from lightning.pytorch import Callback
from torch import nn

from invmeas.data import Observations
from invmeas.errors import InputError
from invmeas.losses import Evidence
from invmeas.model import DOUBTS, Ensemble, Model, Provenance, Verdict
from invmeas.training import starts
from invmeas.training.identifiability import open_questions
from invmeas.training.problem import pose
from invmeas.training.runner import Entry, Journal, Runner
from invmeas.training.search import Search
from invmeas.training.settings import Settings
from invmeas.training.verification import POOL
from invmeas.velocity import MLP, VELOCITIES, Dynamics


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
        count = settings.members or 1
        resample = settings.bootstrap or count > 1
        seeds = [int(settings.seed) * count + member for member in range(count)]
        members = [
            self._fit(observations.bootstrap(s) if resample else observations, s) for s in seeds
        ]
        return Ensemble(members) if count > 1 else members[0]

    def snapshot(self, dynamics: Dynamics, evidence: Evidence) -> Model:
        """The unverified model of a stage that is still running."""
        doubts = tuple(DOUBTS.keys() - {"alias"}) if not evidence.timed else ()
        provenance = self._provenance(doubts, None, None, ())
        return Model(copy.deepcopy(dynamics).cpu(), evidence.draw(POOL).cpu(), provenance, None)

    def _fit(self, observations: Observations, seed: int) -> Model:
        settings, recipe = self.settings, self.settings.stages()
        blank, evidence = pose(observations, recipe, self._velocity(), settings, seed)
        runner = Runner(evidence, self.journal, settings.optimizer, self.callbacks)
        if not any(
            runner.can_run(s, blank, c) for s in recipe.stages for c in (False, evidence.timed)
        ):
            raise InputError(
                f"no stage of this recipe can run on {evidence.dimension} coordinates, as a mesh "
                "ends at 3: use the default recipe, or set dimension=3 or less"
            )
        initial = starts.earlier_fit(settings.init, blank, evidence) if settings.init else None
        outcome = Search(blank, recipe, runner, observations.even, settings.period, initial).best()
        best, notes = outcome.candidate, [_method(outcome.candidate.entry, evidence)]
        inherited = settings.init and "alias" in settings.init.undetermined and not settings.period
        doubts: tuple[str, ...] = ("alias",) if best.aliased or inherited else ()
        if not best.clocked:
            doubts = open_questions(best.dynamics, evidence, best.covariance, best.rivalled)
            if evidence.timed:
                notes.append(
                    "The samples are too far apart to predict each other; their times are unused."
                )
            if settings.sensor_noise is None:
                notes.append(
                    "Any sensor noise counts as diffusion here; give sensor_noise= if it is known."
                )
        provenance = self._provenance(doubts, outcome.verdict, outcome.period, notes)
        return Model(best.dynamics.cpu(), outcome.pool.cpu(), provenance, best.covariance)

    def _velocity(self) -> nn.Module:
        """The one asked for, or else the kind that `init` has, or else a network."""
        if self.settings.velocity is not None:
            return self.settings.velocity
        if self.settings.init is None:
            return MLP()
        dynamics = self.settings.init.members[0].dynamics
        kind, options = (dynamics.blueprint()[key] for key in ("velocity", "options"))
        if kind is None:
            return copy.deepcopy(dynamics.velocity).requires_grad_(True)
        return VELOCITIES[kind](**options)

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


def _method(entry: Entry, evidence: Evidence) -> str:
    """Which objectives and optimizer finished the fit."""
    words = {
        "density": "the Fokker-Planck steady state",
        "stationarity": "mesh-free stationarity",
        "draws": "the stationarity of untimed or distant rows",
        "attraction": "a pull towards the data",
        "transitions": "the transitions between samples",
    }
    used = ", ".join(words.get(name, name) for name in entry["terms"] if name != "prior")
    free = (
        ""
        if "density" in entry["terms"]
        else f"without a mesh in {evidence.dimension} coordinates, "
    )
    return f"Fitted {free}by {entry['optimizer']} on {used}."
