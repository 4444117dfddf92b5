"""One fitted equation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from invmeas.dynamics import SDE
from invmeas.fitted.base import Fitted
from invmeas.model.doubts import explained
from invmeas.model.member import Member
from invmeas.model.provenance import Provenance


class Model(Member, Fitted):
    """dX = v(X) dt + sqrt(2 D) dW, fitted to a recording."""

    @property
    def members(self) -> Sequence["Model"]:
        return [self]

    def summary(self) -> str:
        about = self.provenance
        lines = [
            str(about.verdict or "UNFINISHED: the fit was cut short, and has not been verified."),
            f"{self.sde.velocity.describe()} in {', '.join(self.names)}, "
            f"fitted to {about.samples:,} samples.",
            *about.notes,
        ]
        if self.period:
            unit = " days" if about.dated else ""
            lines.append(f"It oscillates with a period of {self.period:.5g}{unit}.")
        own = "" if self.clocked else " on the model's own clock"
        lines.append(f"Diffusion along each axis{own}: {_numbers(self.diffusion.diagonal())}.")
        if self.sensor_noise.any():
            lines.append(f"Sensor noise (sd): {_numbers(self.sensor_noise)}.")
        return "\n".join(lines + explained(self.undetermined))

    @staticmethod
    def from_state(state: dict[str, Any], velocity: nn.Module | None = None) -> "Model":
        sde = SDE.rebuild(state["sde"], state["weights"], velocity)
        provenance = Provenance.from_state(state["provenance"])
        return Model(sde, state["pool"], provenance, state["covariance"])


def _numbers(values: np.ndarray) -> str:
    return ", ".join(f"{value:.3g}" for value in values)
