"""The course of a fit: scout from several starts, set the clock, finish the best, verify it."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import Tensor

from invmeas.dynamics import SDE
from invmeas.model import Verdict
from invmeas.objectives import OBJECTIVES
from invmeas.training import clock, starts
from invmeas.training.finishing import Candidate, finish
from invmeas.training.identifiability import has_fixed_pace, is_rival
from invmeas.training.journal import Entry
from invmeas.training.recipe import Recipe
from invmeas.training.runner import Runner
from invmeas.training.starts import Start
from invmeas.training.verification import verify

ATTEMPTS = 3
TIE = 5.0  # in log-likelihood
SLACK = 3e-3  # a diffusion, at unit variance and speed
NOTHING = Entry(stage="", optimizer="regression", rounds=0, terms={}, state={}, covariance=None)


@dataclass(frozen=True, eq=False)
class Outcome:
    """A finished model, and what its simulation showed."""

    candidate: Candidate
    verdict: Verdict
    pool: Tensor
    period: float | None


@dataclass(frozen=True)
class Search:
    blank: SDE
    recipe: Recipe
    runner: Runner
    even: bool
    period: float | None
    initial: Start | None

    def best(self) -> Outcome:
        """The first outcome that passes its verification, or else the nearest miss."""
        outcomes = []
        for candidate in self._candidates():
            outcomes.append(self._verified(finish(candidate, self.recipe.finishing, self.runner)))
            if outcomes[-1].verdict.passed or len(outcomes) == min(ATTEMPTS, self.recipe.starts):
                break
        return min(outcomes, key=lambda outcome: outcome.verdict.excess)

    def trial(self) -> Outcome | None:
        """The outcome of the most credible candidate alone, or None if the data reject its form."""
        stages = self.recipe.finishing
        finished = finish(next(self._candidates()), stages, self.runner, on_trial=True)
        return None if finished.misfit else self._verified(finished)

    def _verified(self, finished: Candidate) -> Outcome:
        return Outcome(finished, *verify(finished.sde, self.runner.dataset, finished.clocked))

    def _candidates(self) -> Iterator[Candidate]:
        room = self.recipe.starts
        for heat in self._heats():
            scouted: list[Candidate] = []
            for start in heat[:room]:
                scouted.append(self._scout(start, self.recipe.starts - room + len(scouted)))
                losses = sorted(candidate.loss for candidate in scouted)
                if len(scouted) % 2 == 0 and losses[1] - losses[0] < TIE:
                    break  # the best has been reached twice
            room -= len(scouted)
            yield from self._ranked(scouted) if scouted else ()

    def _heats(self) -> list[list[Start]]:
        """Groups of starts that compete. A later group runs only if the earlier ones fail."""
        dataset, blank = self.runner.dataset, self.blank
        timed = [starts.secants(dataset)] if dataset.timed else []
        plain = [starts.contraction(dataset)]
        spirals = starts.rotations(dataset) or plain
        if not blank.velocity.standardised:
            heats = [timed, [Start()]] if self._resolved else [[Start()], timed]
        elif self._resolved or (timed and dataset.dimension > 3):
            again = [starts.secants(dataset, reach=1)]
            heats = [
                timed,
                again,
                spirals if dataset.dimension <= 3 and not dataset.delayed else [],
            ]
        elif blank.known:
            heats = [plain, spirals[:2]]
        elif not timed and blank.velocity.flexible:
            heats = [[start] for start in spirals]
        else:
            heats = [spirals, timed]
        return [[self.initial], *heats] if self.initial else heats

    @property
    def _resolved(self) -> bool:
        """Whether the samples follow the motion, unless `period` says that they only seem to."""
        dataset = self.runner.dataset
        return dataset.dense and not (self.period and self.period < 4 * dataset.spacing)

    def _scout(self, start: Start, number: int) -> Candidate:
        sde = copy.deepcopy(self.blank)
        sde.draw_velocity(self.runner.dataset.seed * self.recipe.starts + number)
        rate = start.rate or starts.natural_rate(sde, self.runner.dataset)
        sde.log_rate.data.fill_(math.log(rate))
        level = self.recipe.diffusion if start.diffusion is None else start.diffusion
        sde.diffusion.set_level(level)
        clocked, entry = start.rate is not None, NOTHING
        if start.points is not None and start.target is not None:
            self.runner.regress(sde, start.points, start.target * (1 if clocked else rate))
        for stage in self.recipe.scouting:
            if self.runner.can_run(stage, sde, clocked) and not (stage.cold and start.warm):
                entry = self.runner.run(stage, sde, clocked)
        # Only objectives that use the timestamps keep the start's clock.
        timing = any(OBJECTIVES[name].needs_clock for name in entry["terms"])
        return Candidate(sde, entry, timing)

    def _ranked(self, scouted: list[Candidate]) -> Iterator[Candidate]:
        """From most to least credible: by agreement with the timestamps if any, else by loss."""
        dataset = self.runner.dataset
        unset = [candidate for candidate in scouted if dataset.timed and not candidate.clocked]
        found = [(c, reading) for c in unset for reading in clock.readings(c.sde, dataset)]
        if found and has_fixed_pace(found[0][0].sde, dataset):
            found = [(c, r) for c, r in found if abs(math.log(r.factor)) < 0.3] or found
        # A flexible velocity fits a distribution in either direction, so its loss says nothing.
        bar = math.inf if self.blank.velocity.flexible else min(c.loss for c in scouted) + TIE
        readings = [replace(reading, outclassed=c.loss > bar) for c, reading in found]
        order, aliased = clock.rank(readings, self.even, self.period)
        for index in order[:ATTEMPTS]:
            candidate, reading = found[index]
            sde = self._retimed(candidate.sde, reading.factor)
            yield replace(candidate, sde=sde, clocked=True, aliased=aliased and not self._resolved)
        for candidate in sorted(scouted, key=lambda c: c.loss) if not order else []:
            ties = [other.sde for other in scouted if other.loss < candidate.loss + TIE]
            yield replace(
                candidate, rivalled=any(is_rival(candidate.sde, t, dataset) for t in ties)
            )

    def _retimed(self, sde: SDE, factor: float) -> SDE:
        sde, points = copy.deepcopy(sde), self.runner.dataset.draw(500)
        # Until the model keeps time exactly, the filter needs some noise to stay on the data.
        levels = sde.forcing_within(points, 1 / sde.rate) / 2
        sde.diffusion.set_level(levels.clamp(min=SLACK))
        sde.sensor.reset()
        if not sde.known:
            target = factor * sde.drift(points).detach()
            sde.log_rate.data += math.log(factor)
            if not sde.velocity.standardised:
                self.runner.regress(sde, points, target)
        return sde
