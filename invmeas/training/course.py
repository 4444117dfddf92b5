"""The course of a fit: propose candidates, fit each, score them, keep one and verify it."""

from collections.abc import Iterable

import torch

from invmeas.data import Observations
from invmeas.errors import InputError
from invmeas.fitted import Ensemble, Model
from invmeas.training.assembly import Assembly
from invmeas.training.candidate import Candidate
from invmeas.training.descent import Steps
from invmeas.training.finishing import finish
from invmeas.training.journal import Journal
from invmeas.training.multistart import Multistart
from invmeas.training.problem import Problem
from invmeas.training.proposals import Proposal, whole_state
from invmeas.training.reversible import reversible_flow
from invmeas.training.runner import Runner
from invmeas.training.selection import Selection
from invmeas.training.settings import Settings
from invmeas.training.time_scale import LEAST_SKILL, predictability


def course(
    observations: Observations, settings: Settings, journal: Journal
) -> Steps[Model | Ensemble]:
    """The whole fit. A `journal` with entries resumes one."""
    if settings.period and observations.spacing is None:
        raise InputError("period picks among aliases, which samples without times lack")
    _keep_freed_memory()
    count, runner = int(settings.members or 1), Runner(journal, settings.optimizer)
    members = []
    for member in range(count):
        seed = int(settings.seed) * count + member
        data = observations.bootstrap(seed) if settings.bootstrap or count > 1 else observations
        members.append((yield from _member(Problem(data, settings, seed), runner)).to("cpu"))
    return Ensemble(members) if count > 1 else members[0]


def _member(problem: Problem, runner: Runner) -> Steps[Model]:
    dataset = problem.dataset
    memory = dataset.sampling.memory if dataset.resolved else 0
    selection = Selection(Assembly(problem.observations, problem.settings), memory)
    yield from _first_to_satisfy(whole_state(problem), problem, runner, selection)
    return selection.model(selection.kept())


def _first_to_satisfy(
    proposals: Iterable[Proposal], problem: Problem, runner: Runner, selection: Selection
) -> Steps[None]:
    """Add finalists from each proposal in turn, until the one that is kept satisfies."""
    timed = problem.dataset.timed and predictability(problem.dataset) > LEAST_SKILL
    for proposal in proposals:
        search = Multistart(
            proposal.blank,
            problem.recipe,
            runner,
            problem.observations.even,
            problem.settings.period,
        )
        if problem.recipe.reversible and not (timed or problem.settings.init):
            simplest = yield from reversible_flow(search, selection)
            selection.finalists += [simplest] if simplest else []
            if simplest and _satisfied(selection, timed):
                return
        if (yield from _pursue(proposal, search, selection, timed)):
            return


def _pursue(
    proposal: Proposal, search: Multistart, selection: Selection, timed: bool
) -> Steps[bool]:
    """Finish the most credible candidates of one form, and say whether that has satisfied."""
    starts = attempts = 0
    for group in proposal.groups:
        if not (allowed := group[: search.recipe.starts - starts]):
            break
        scouted = yield from search.scout(allowed, proposal.scouting, starts)
        starts += len(scouted)
        ranked = search.ranked(scouted)
        for candidate, factor in ranked[: 1 if timed and not _clocks(*ranked[0]) else None]:
            if factor is not None:
                candidate = yield from search.retimed(candidate, factor)
            finished = yield from finish(
                candidate, proposal.finishing, search.runner, selection, proposal.on_trial
            )
            if finished.misfit and proposal.on_trial:
                return False
            selection.finalists.append(finished)
            if _satisfied(selection, timed):
                return True
            if (attempts := attempts + (finished.clocked or not timed)) == proposal.attempts:
                return False
    return False


def _clocks(candidate: Candidate, factor: float | None) -> bool:
    return candidate.clocked or factor is not None


def _satisfied(selection: Selection, timed: bool) -> bool:
    """Whether the kept candidate holds its verdict, and uses the times if those are `timed`."""
    kept = selection.kept()
    return not selection.verdict(kept).failed and (kept.clocked or not timed)


def _keep_freed_memory() -> None:
    """Free one large block, untouched. glibc then reuses smaller ones, and a fit is 10% quicker."""
    torch.empty(31 * 2**20, dtype=torch.uint8)
