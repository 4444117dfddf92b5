"""The course of a fit: scout from several starts, set the clock, finish the best, verify it."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import Tensor

from invmeas.losses import OBJECTIVES
from invmeas.model import Verdict
from invmeas.training import clock, starts
from invmeas.training.finishing import Candidate, finish
from invmeas.training.identifiability import has_fixed_pace, is_rival
from invmeas.training.journal import Entry
from invmeas.training.recipe import Recipe
from invmeas.training.runner import Runner
from invmeas.training.starts import Start
from invmeas.training.verification import verify
from invmeas.velocity import Dynamics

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
    blank: Dynamics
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
        return Outcome(finished, *verify(finished.dynamics, self.runner.evidence, finished.clocked))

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
        evidence, blank = self.runner.evidence, self.blank
        timed = [starts.secants(evidence)] if evidence.timed else []
        plain = [starts.contraction(evidence)]
        spirals = starts.rotations(evidence) or plain
        if not blank.velocity.standardised:
            heats = [timed, [Start()]] if self._resolved else [[Start()], timed]
        elif self._resolved or (timed and evidence.dimension > 3):
            again = [starts.secants(evidence, reach=1)]
            heats = [
                timed,
                again,
                spirals if evidence.dimension <= 3 and not evidence.delayed else [],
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
        evidence = self.runner.evidence
        return evidence.dense and not (self.period and self.period < 4 * evidence.spacing)

    def _scout(self, start: Start, number: int) -> Candidate:
        dynamics = copy.deepcopy(self.blank)
        dynamics.draw_velocity(self.runner.evidence.seed * self.recipe.starts + number)
        rate = start.rate or starts.natural_rate(dynamics, self.runner.evidence)
        dynamics.log_rate.data.fill_(math.log(rate))
        level = self.recipe.diffusion if start.diffusion is None else start.diffusion
        dynamics.diffusion.set_level(level)
        clocked, entry = start.rate is not None, NOTHING
        if start.points is not None and start.target is not None:
            self.runner.regress(dynamics, start.points, start.target * (1 if clocked else rate))
        for stage in self.recipe.scouting:
            if self.runner.can_run(stage, dynamics, clocked) and not (stage.cold and start.warm):
                entry = self.runner.run(stage, dynamics, clocked)
        # Only objectives that use the timestamps keep the start's clock.
        timing = any(OBJECTIVES[name].needs_clock for name in entry["terms"])
        return Candidate(dynamics, entry, timing)

    def _ranked(self, scouted: list[Candidate]) -> Iterator[Candidate]:
        """From most to least credible: by agreement with the timestamps if any, else by loss."""
        evidence = self.runner.evidence
        unset = [candidate for candidate in scouted if evidence.timed and not candidate.clocked]
        found = [(c, reading) for c in unset for reading in clock.readings(c.dynamics, evidence)]
        if found and has_fixed_pace(found[0][0].dynamics, evidence):
            found = [(c, r) for c, r in found if abs(math.log(r.factor)) < 0.3] or found
        # A flexible velocity fits a distribution in either direction, so its loss says nothing.
        bar = math.inf if self.blank.velocity.flexible else min(c.loss for c in scouted) + TIE
        readings = [replace(reading, outclassed=c.loss > bar) for c, reading in found]
        order, aliased = clock.rank(readings, self.even, self.period)
        for index in order[:ATTEMPTS]:
            candidate, reading = found[index]
            dynamics = self._retimed(candidate.dynamics, reading.factor)
            yield replace(
                candidate, dynamics=dynamics, clocked=True, aliased=aliased and not self._resolved
            )
        for candidate in sorted(scouted, key=lambda c: c.loss) if not order else []:
            ties = [other.dynamics for other in scouted if other.loss < candidate.loss + TIE]
            yield replace(
                candidate, rivalled=any(is_rival(candidate.dynamics, t, evidence) for t in ties)
            )

    def _retimed(self, dynamics: Dynamics, factor: float) -> Dynamics:
        dynamics, points = copy.deepcopy(dynamics), self.runner.evidence.draw(500)
        # Until the model keeps time exactly, the filter needs some noise to stay on the data.
        levels = dynamics.forcing_within(points, 1 / dynamics.rate) / 2
        dynamics.diffusion.set_level(levels.clamp(min=SLACK))
        dynamics.sensor.reset()
        if not dynamics.known:
            target = factor * dynamics.drift(points).detach()
            dynamics.log_rate.data += math.log(factor)
            if not dynamics.velocity.standardised:
                self.runner.regress(dynamics, points, target)
        return dynamics
