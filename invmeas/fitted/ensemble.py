"""Several models of the same states, whose spread is the uncertainty of the fit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from invmeas.data.series import counted
from invmeas.errors import InputError
from invmeas.fitted.base import Fitted
from invmeas.fitted.model import Model
from invmeas.model.doubts import explained


class Ensemble(Fitted):
    """Its velocity and density are the members' mean. Its paths and forecasts pool the members.

    The members may differ in their kind of velocity. An ensemble among `members` gives all its own.
    """

    def __init__(self, members: Iterable[Fitted], notes: Sequence[str] = ()) -> None:
        given = list(members) if isinstance(members, Iterable) else []
        if not given or not all(isinstance(fitted, Fitted) for fitted in given):
            raise InputError("an ensemble is made from a list of one or more fitted models")
        self._members: list[Any] = [member for fitted in given for member in fitted.members]
        self.notes = tuple(notes)
        if len(names := {member.names for member in self._members}) > 1:
            raise InputError(
                f"an ensemble's members need the same coordinates, and these have {sorted(names)}: "
                "load the runs one by one"
            )
        if len({member.provenance.dated for member in self._members}) > 1:
            raise InputError("some members count time in days, and others in plain numbers")

    @property
    def members(self) -> Sequence[Model]:
        return self._members

    def summary(self) -> str:
        lines, first = [self._headline(), *self.notes], self.members[0]
        if len(kinds := Counter(m.sde.velocity.describe() for m in self.members)) > 1:
            lines += [f"{kind}: {counted(count, 'member')}." for kind, count in kinds.items()]
        lines += explained(self.undetermined - first.undetermined)
        return "\n".join([*lines, "The first member:", first.summary()])

    def _headline(self) -> str:
        outcomes = Counter(m.verdict.outcome if m.verdict else "failed" for m in self.members)
        whole = f"this ensemble of {len(self.members)}"
        if not any(member.provenance.samples for member in self.members):
            return f"The laws of {whole} were given, and have not been compared with any data."
        if failed := outcomes["failed"]:
            return (
                f"FAILED: in {whole}, {counted(failed, 'member')} did not finish or did not "
                "simulate like the data."
            )
        if undecided := outcomes["inconclusive"]:
            return (
                f"INCONCLUSIVE: in {whole}, the data are too few to judge "
                f"{counted(undecided, 'member')}."
            )
        return f"Every member of {whole} simulates like the data."
