"""Records that never settle, taken for whole paths of a law without process noise.

A relaxation or a growth curve visits each state once, so single transitions say little. The whole
path says far more, if one path can explain it. The same holds for a few turns of an oscillation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import nn

from invmeas.data.settling import is_brief
from invmeas.dynamics import SDE, Polynomial, flatten
from invmeas.model.terms import Features, sparsest_origin
from invmeas.objectives import Paths
from invmeas.objectives.paths import MOST_ROWS
from invmeas.training import starts
from invmeas.training.candidate import Candidate
from invmeas.training.descent import Steps
from invmeas.training.information import with_covariance
from invmeas.training.multistart import Multistart
from invmeas.training.problem import Problem
from invmeas.training.pruning import pruned
from invmeas.training.runner import Runner, can_run

DEGREES = (1, 2, 3)
MOST_COEFFICIENTS = 100  # of a polynomial that is tried unasked
FAINT, FIRST = 1e-7, 1e-3  # diffusions at unit variance and speed: as good as none, and a guess
WHITE = 2.0  # a dispersion that the sensor's noise alone stays below
SLIGHT = 0.05  # in standard deviations, a misfit of the paths that no other form would mend


@dataclass(frozen=True, eq=False)
class _Score:
    """How well a `candidate`'s paths explain the records."""

    candidate: Candidate
    cost: float  # minus the logarithm of the evidence, as Schwarz's criterion has it
    dispersion: float
    misfit: float  # the part of the residuals that is not the sensor's, in standard deviations


def whole_paths(problem: Problem, runner: Runner) -> Steps[Candidate | None]:
    """The law with the largest evidence. It has a `misfit` if the records stray from its paths."""
    data = problem.observations
    if problem.settings.init or not problem.recipe.paths or len(data.states) > MOST_ROWS:
        return None
    if data.settled and not (
        problem.dataset.resolved and problem.dataset.sampling.memory > 1 and is_brief(data.series)
    ):
        return None
    *stages, choosing, noises = problem.recipe.paths
    best = None
    for velocity in _velocities(problem):
        blank = replace(problem.blank(velocity), clocked=True)
        if problem.shortfall(blank) or not can_run(choosing, blank):
            break
        search = Multistart(blank, problem.recipe, runner, False, None)
        start = replace(starts.chords(blank.dataset), diffusion=FAINT)
        [fitted] = yield from search.scout([start], stages, 0)
        lean = yield from pruned(fitted, choosing, runner)
        score = min(_scored(lean), _scored(fitted), key=lambda each: each.cost)
        if best is None or score.cost < best.cost:
            best = score
        elif best.dispersion < WHITE:
            break
    if best is None or not math.isfinite(best.cost):
        return None
    if best.dispersion < WHITE:
        return best.candidate
    if data.settled:
        return None
    # What the paths leave over is process noise to a forecast.
    law = best.candidate
    law.sde.diffusion.set_level(FIRST)
    noisy = with_covariance((yield from runner.run(noises, law)), law.covariance)
    return replace(
        noisy, objectives=law.objectives, misfit=best.misfit if best.misfit > SLIGHT else None
    )


def _velocities(problem: Problem) -> Iterator[nn.Module]:
    if (asked := problem.settings.velocity) is not None:
        yield from () if getattr(asked, "flexible", False) else [asked]
        return
    dataset = problem.dataset
    features = dataset.points.shape[1] + len(dataset.angles)
    for degree in DEGREES:
        if dataset.dimension * math.comb(features + degree, degree) <= MOST_COEFFICIENTS:
            yield Polynomial(degree)


@torch.no_grad()
def _scored(candidate: Candidate) -> _Score:
    """It also sets the sensor's noise to what the paths leave."""
    sde, count = candidate.sde, candidate.dataset.observed.numel()
    paths = next((each for each in candidate.objectives if isinstance(each, Paths)), None)
    if paths is None or candidate.entries[-1]["ending"].startswith("failed"):
        return _Score(candidate, math.inf, math.inf, math.inf)
    paths = paths.attached(sde, candidate.dataset)
    paths.refresh()
    sde.sensor.set_variance(paths.residuals().square().mean(0))
    kept, choices = _size(sde)
    cost = count * math.log(paths.mean_square()) / 2 + kept * math.log(count**0.5 * choices)
    cost += float(paths.fine_tuning())
    if candidate.covariance is not None:  # residuals that last are worth fewer samples
        inflation = paths.dispersion() / paths.mean_square()
        candidate = with_covariance(candidate, inflation * candidate.covariance)
    return _Score(candidate, cost, paths.dispersion(), paths.misfit())


def _size(sde: SDE) -> tuple[int, int]:
    """How many numbers the velocity has, and among how many terms each was chosen."""
    if (terms := sde.velocity.terms()) is None:
        return len(flatten(sde.velocity)), 1
    features, origin = Features.of(sde.space), sparsest_origin([sde])
    shifts = sum(at != first for at, (first, *_) in zip(origin, features.origins(), strict=True))
    return int(features.present(terms, origin)[1].sum()) + shifts, len(terms.powers)
