"""The record of a fit's stages, which lets it resume."""

from dataclasses import dataclass, field
from typing import TypedDict

from torch import Tensor

from invmeas.dynamics import SDE


class Entry(TypedDict):
    """A finished stage, in values that a checkpoint can hold."""

    stage: str
    optimizer: str
    rounds: int
    terms: dict[str, float]  # of the loss
    state: dict[str, Tensor]  # of the dynamics
    covariance: Tensor | None  # of their parameters


@dataclass
class Journal:
    """The results of a fit's stages. For given data and settings, their sequence is fixed.

    Handed the entries of an unfinished fit, it replays them, and the fit carries on from there.
    """

    entries: list[Entry] = field(default_factory=list)
    position: int = 0

    def replay(self, sde: SDE) -> Entry | None:
        """The next entry, loaded into `sde`, if there is one."""
        if self.position == len(self.entries):
            return None
        entry = self.entries[self.position]
        self.position += 1
        sde.load_state_dict(entry["state"])
        return entry

    def record(self, entry: Entry) -> Entry:
        self.entries.append(entry)
        self.position += 1
        return entry
