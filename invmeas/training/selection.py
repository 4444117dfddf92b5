"""The one rule that chooses among candidates.

Candidates are listed in order of preference, the simpler first. The first that forecasts as well as
the best, to within chance, is kept. A failed verdict moves a candidate to the end of the list, and
one that loses its paths is passed over.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from invmeas.fitted import Model
from invmeas.model import Verdict
from invmeas.training.assembly import Assembly
from invmeas.training.candidate import Candidate
from invmeas.training.scoring import Trial

BATCHES = 16  # of neighbouring forecasts, whose means are about independent
CHANCE = 2.0  # standard errors


def within_chance(errors: Sequence[Tensor]) -> list[bool]:
    """Whether each set of errors (leads, origins) is as small as the least, to within chance.

    Each lead counts in proportion to the least error there, and origins are compared in pairs.
    """
    table = torch.stack(list(errors))
    scores = (table / table.nanmean(2, keepdim=True).amin(0).clamp(min=1e-12)).nanmean(1)
    excess = scores - scores[scores.nanmean(1).argmin()]
    batches = torch.stack([part.nanmean(1) for part in excess.chunk(BATCHES, 1)], 1).nan_to_num(0)
    error = batches.std(1, correction=0) / max(1, batches.shape[1] - 1) ** 0.5
    return (batches.mean(1) <= CHANCE * error).tolist()


@dataclass(eq=False)
class Selection:
    """The `finalists` of one fit, in the order in which they were proposed.

    They are scored on forecasts from each record's time in `since`, or else from anywhere.
    """

    assembly: Assembly
    memory: int  # rows, for `Trial.of`
    since: Sequence[float] | None = None
    finalists: list[Candidate] = field(default_factory=list)
    _errors: dict[Candidate, Tensor] = field(default_factory=dict)
    _models: dict[Candidate, Model] = field(default_factory=dict)

    def contenders(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that forecast as well as the best, in the same order. That takes a time scale."""
        clocked = [candidate for candidate in candidates if candidate.clocked]
        if len(clocked) < 2:
            return clocked or list(candidates)
        level = within_chance([self.errors(candidate) for candidate in clocked])
        return [candidate for candidate, kept in zip(clocked, level, strict=True) if kept]

    def scored_since(self, since: Sequence[float], memory: int) -> "Selection":
        """The same finalists and verdicts, to be compared on other forecasts."""
        return Selection(self.assembly, memory, since, self.finalists, {}, self._models)

    def leader(self) -> Candidate:
        """The finalist that would be kept if its verdict allows."""
        return self.contenders(self._listed())[0]

    def kept(self) -> Candidate:
        listed = remaining = self._listed()
        while remaining:
            contenders = self.contenders(remaining)
            for candidate in contenders:
                if not self.verdict(candidate).failed:
                    return candidate
            if sound := [c for c in contenders if not self.verdict(c).loses_paths]:
                return min(sound, key=lambda candidate: self.verdict(candidate).excess)
            timed = contenders[0].clocked  # giving up the times is no cure
            remaining = [c for c in remaining if c not in contenders and c.clocked == timed]
        return self.contenders(listed)[0]

    def errors(self, candidate: Candidate) -> Tensor:
        if candidate not in self._errors:
            self._errors[candidate] = self._trial.errors(self.assembly.snapshot(candidate))
        return self._errors[candidate]

    def model(self, candidate: Candidate) -> Model:
        """With its verdict."""
        if candidate not in self._models:
            self._models[candidate] = self.assembly.model(candidate)
        return self._models[candidate]

    def verdict(self, candidate: Candidate) -> Verdict:
        return self.model(candidate).provenance.verdict  # type: ignore[return-value]

    @cached_property
    def _trial(self) -> Trial:
        return Trial.of(self.assembly.observations.series, self.memory, self.since)

    def _listed(self) -> list[Candidate]:
        return sorted(self.finalists, key=lambda candidate: candidate.misfit is not None)
