"""The course of a fit that must find out how much of the state is hidden."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from invmeas.data.inputs import MAX_COORDINATES
from invmeas.training.candidate import Candidate
from invmeas.training.descent import Steps
from invmeas.training.finishing import finish
from invmeas.training.hidden import HiddenForms
from invmeas.training.multistart import Multistart
from invmeas.training.proposals import Proposal
from invmeas.training.runner import Runner
from invmeas.training.selection import Selection

#: The hidden coordinates of the linear models that are always tried, and of those that are tried
#: while the largest so far leads.
LINEAR, LARGER_LINEAR = (1, 3), (5, 7)
#: Those of the networks, each with the window of its first states, in the record's memories.
NONLINEAR = ((3, 4.0), (4, 8.0))
MOST_LOST = 2  # finalists that may lose their paths before the first of them is kept all the same


@dataclass(frozen=True, eq=False)
class HiddenCourse:
    """Adds finalists with hidden coordinates to the `selection`, and concludes with the best."""

    forms: HiddenForms
    runner: Runner
    selection: Selection
    reserves: list[Candidate] = field(default_factory=list)  # scouted, and left unfinished

    def run(self) -> Steps[Candidate]:
        problem, selection = self.forms.problem, self.selection
        columns, velocity = len(problem.observations.names), problem.settings.velocity
        asked = problem.observations.dimension and problem.observations.dimension - columns
        linear = velocity is None or getattr(velocity, "degree", None) == 1
        for hidden in ([asked] if asked else LINEAR) if linear else ():
            yield from self._add_linear(hidden)
        simple_enough = selection.finalists and self._leads_unaided()
        if (velocity is None or not linear) and not simple_enough:
            windows = dict.fromkeys(span for _, span in NONLINEAR)
            yield from self._add_nonlinear([(asked, w) for w in windows] if asked else NONLINEAR)
        for hidden in LARGER_LINEAR if linear and not asked else ():
            leader = selection.leader()
            if not leader.sde.velocity.affine or leader.dataset.dimension != columns + hidden - 2:
                break
            yield from self._add_linear(hidden)
        return (yield from self._concluded())

    def _leads_unaided(self) -> bool:
        """Whether a law without hidden coordinates holds, and no linear model does better."""
        leader = self.selection.leader()
        return leader.sde.whole and not self.selection.verdict(leader).failed

    def _add_linear(self, hidden: int) -> Steps[None]:
        if (dimension := len(self.forms.problem.observations.names) + hidden) <= MAX_COORDINATES:
            proposal = self.forms.linear(dimension)
            yield from self._add((yield from self._scouted(proposal)))

    def _add_nonlinear(self, sizes: Sequence[tuple[int, float]]) -> Steps[None]:
        """Scout each, and finish the best. Stop early if they gain nothing on the simpler."""
        selection, problem, scouted = self.selection, self.forms.problem, []
        for hidden, span in sizes:
            dimension = len(problem.observations.names) + hidden
            proposal = self.forms.nonlinear(problem.settings.velocity, dimension, span)
            scouted.append((yield from self._scouted(proposal)))
            leads = selection.contenders([*selection.finalists, *scouted])[0] in scouted
            if not leads and (len(scouted) > 1 or not selection.verdict(selection.leader()).failed):
                return
        best, *self.reserves[:] = sorted(scouted, key=selection.mean_error)
        yield from self._add(best)

    def _scouted(self, proposal: Proposal) -> Steps[Candidate]:
        search = Multistart(proposal.blank, self.forms.problem.recipe, self.runner, False, None)
        return (yield from search.scout(proposal.groups[0], proposal.scouting, 0))[0]

    def _add(self, scouted: Candidate) -> Steps[None]:
        """Finish it, and list it among the finalists by its number of parameters."""
        stages = self.forms.problem.recipe.hidden_finishing
        finished = yield from finish(scouted, stages, self.runner, self.selection)
        self.selection.finalists.append(finished)
        self.selection.finalists.sort(key=lambda c: (not c.sde.whole) * len(c.sde.blocks))

    def _concluded(self) -> Steps[Candidate]:
        """The leader, fitted to all the rows. One that loses its paths is mended or passed over."""
        selection, recipe, tried = self.selection, self.forms.problem.recipe, []
        while selection.finalists and len(tried) < MOST_LOST:
            final = leader = selection.leader()
            if leader.dataset.held_out is not None:
                final = replace(leader, dataset=replace(leader.dataset, held_out=None))
                final = yield from finish(final, recipe.hidden_final, self.runner, selection)
            if selection.verdict(final).loses_paths and final.sde.velocity.flexible:
                for stage in recipe.mending:
                    final = yield from self.runner.run(stage, final)
            if not selection.verdict(final).loses_paths:
                return final
            tried.append(final)
            selection.finalists.remove(leader)
            if self.reserves and len(tried) < MOST_LOST:
                yield from self._add(self.reserves.pop(0))
        return tried[0]
