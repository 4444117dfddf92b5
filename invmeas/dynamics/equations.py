"""A velocity given by the user's own formulas, with named parameters to fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.dynamics.base import Layout, Velocity
from invmeas.dynamics.formula import Formulas
from invmeas.errors import InputError


class Equations(Velocity):
    """One formula for each learned component, in the user's units.

    `parameters` maps each name to be fitted to a first guess.
    """

    standardised = False
    units: Tensor  # each parameter is stored over the size of its first guess

    def __init__(self, formulas: Sequence[str], parameters: Mapping[str, float]) -> None:
        super().__init__()
        if isinstance(formulas, str) or not parameters:
            raise InputError(
                "Equations takes a list of formulas and a first guess for each parameter, "
                "as in Equations(['y', '-k*x - c*y'], parameters={'k': 1, 'c': 0.1})"
            )
        self.texts = [str(formula) for formula in formulas]
        self.guesses = {str(name): float(value) for name, value in parameters.items()}

    def options(self) -> dict[str, Any]:
        return {"formulas": self.texts, "parameters": self.guesses}

    def describe(self) -> str:
        return f"Formulas with the parameters {', '.join(self.guesses)}"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        if len(self.texts) != len(layout.learned):
            raise InputError(
                f"Equations needs one formula for each of the {len(layout.learned)} learned "
                f"components, and has {len(self.texts)}"
            )
        self.formulas = Formulas(self.texts, layout.names, self.guesses)
        guesses = torch.tensor(list(self.guesses.values()), dtype=torch.float64)
        self.register_buffer("units", guesses.abs().where(guesses != 0, 1.0))
        self.relative = nn.Parameter(guesses / self.units)

    def values(self) -> dict[str, Tensor]:
        """The parameters by name."""
        return dict(zip(self.guesses, self.relative * self.units, strict=True))

    def forward(self, points: Tensor) -> Tensor:
        return self.formulas(points, self.values())
