"""Several models of the same states, whose spread is the uncertainty of the fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from invmeas.data.series import counted
from invmeas.errors import InputError
from invmeas.model.base import Fitted, answer
from invmeas.model.model import Model


class Ensemble(Fitted):
    """Its velocity and density are the members' mean. Its paths and forecasts pool the members."""

    def __init__(self, members: Sequence[Model], notes: Sequence[str] = ()) -> None:
        if len(kinds := {member.names for member in members}) != 1:
            raise InputError(
                f"an ensemble's members need the same coordinates, and these have {sorted(kinds)}: "
                "load the runs one by one"
            )
        self._members, self.notes = list(members), tuple(notes)

    @property
    def members(self) -> Sequence[Model]:
        return self._members

    def velocity_spread(self, x: Any) -> Any:
        """The members' standard deviation of v at states (..., d)."""
        if len(self.members) < 2:
            raise InputError("a spread needs at least two members")
        points = self._states(x)
        fields = torch.stack([member.field(points) for member in self.members])
        return answer(fields.std(0).reshape(np.shape(x)), x)

    def velocity_interval(self, x: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Bounds that hold the true v at states (..., d) with probability `level`.

        Student's law makes up for the few members, whose own quantiles would be too narrow.
        """
        from scipy.special import stdtrit  # slow to import, and rarely needed

        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        count, mean = len(self.members), self.velocity(x)
        reach = float(stdtrit(count - 1, (1 + level) / 2)) * (1 + 1 / count) ** 0.5
        reach = reach * self.velocity_spread(x)
        return mean - reach, mean + reach

    def summary(self) -> str:
        failed = sum(not member.verified for member in self.members)
        first = f"Every member of this ensemble of {len(self.members)} simulates like the data."
        if failed:
            first = (
                f"FAILED: in this ensemble of {len(self.members)}, {counted(failed, 'member')} "
                "did not finish or did not simulate like the data."
            )
        return "\n".join([first, *self.notes, "The first member:", self.members[0].summary()])
