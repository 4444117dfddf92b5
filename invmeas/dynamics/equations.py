"""A law given by the user's own formulas, with named parameters to fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.dynamics.base import Velocity
from invmeas.dynamics.formula import Formulas, coordinate_names
from invmeas.dynamics.space import Layout
from invmeas.errors import InputError


class Equations(Velocity):
    """One formula for each learned component, in the user's units.

    formulas: a list, in the order of the columns, or a mapping that names the coordinates. Those
        without a column of their name are hidden.
    parameters: maps each name to be fitted to a first guess.
    observe: columns as formulas of the state, such as `{"volts": "a*x + b"}`.
    diffusion: entries of the diagonal of D as formulas, such as `{"x": "s*x"}`.
    """

    standardised = False
    guessed = True
    units: Tensor  # each parameter is stored over the size of its first guess

    def __init__(
        self,
        formulas: Sequence[str] | Mapping[str, str],
        parameters: Mapping[str, float] | None = None,
        *,
        observe: Mapping[str, str] | None = None,
        diffusion: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        mappings = (parameters or {}, observe or {}, diffusion or {})
        if isinstance(formulas, str) or not all(isinstance(m, Mapping) for m in mappings):
            raise InputError(
                "Equations takes a list of formulas and a first guess for each parameter, "
                "as in Equations(['y', '-k*x - c*y'], parameters={'k': 1, 'c': 0.1})"
            )
        if isinstance(formulas, Mapping):
            self.coordinates, formulas = tuple(map(str, formulas)), list(formulas.values())
        self.texts = [str(formula) for formula in formulas]
        self.guesses = {str(name): float(value) for name, value in mappings[0].items()}
        self.reading_texts, self.diffusion_texts = (
            {str(name): str(text) for name, text in mapping.items()} for mapping in mappings[1:]
        )
        self.components, self.reads = len(self.texts), bool(self.reading_texts)

    def options(self) -> dict[str, Any]:
        named = self.coordinates and dict(zip(self.coordinates, self.texts, strict=True))
        return {
            "formulas": named or self.texts,
            "parameters": self.guesses,
            "observe": self.reading_texts,
            "diffusion": self.diffusion_texts,
        }

    def describe(self) -> str:
        listed = f" with the parameters {', '.join(self.guesses)}" if self.guesses else ""
        return f"Formulas{listed}"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        def parsed(texts: Sequence[str]) -> Formulas:
            return Formulas(texts, layout.names, layout.drivers, self.guesses)

        if len(self.texts) != len(layout.learned):
            raise InputError(
                f"Equations needs one formula for each of the {len(layout.learned)} learned "
                f"components, and has {len(self.texts)}"
            )
        self.formulas = parsed(self.texts)
        self.readings = parsed(self._readings(layout))
        self.observing = bool(self.readings.evaluators)
        axes = coordinate_names(layout.names)
        _refuse_unknown(self.diffusion_texts, axes, "diffusion= names", "coordinates")
        levels = {axes[name]: text for name, text in self.diffusion_texts.items()}
        self.diffusing, self.diffusion_formulas = tuple(levels), levels
        self.levels = parsed([levels.get(axis, "0") for axis in range(layout.dimension)])
        guesses = torch.tensor(list(self.guesses.values()), dtype=torch.float64)
        self.register_buffer("units", guesses.abs().where(guesses != 0, 1.0))
        self.relative = nn.Parameter(guesses / self.units)

    def _readings(self, layout: Layout) -> list[str]:
        """Each column as a formula of the state, or none if they are its first coordinates."""
        columns, given = layout.columns, self.reading_texts
        _refuse_unknown(given, columns, "observe= names", "columns")
        if not given and columns == layout.names[: len(columns)]:
            return []
        unread = [column for column in columns if column not in given]
        _refuse_unknown(unread, layout.names, "observe= has no formula for", "coordinates")
        return [given.get(column, column) for column in columns]

    def values(self) -> dict[str, Tensor]:
        return dict(zip(self.guesses, self.relative * self.units, strict=True))

    def forward(self, points: Tensor) -> Tensor:
        return self.formulas(points, self.values())

    def evaluated(self, points: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([self.formulas(points, values), self.levels(points, values)], 1)

    def observe(self, points: Tensor) -> Tensor:
        return self.readings(points, self.values())

    def diffusion(self, points: Tensor) -> Tensor:
        return self.levels(points, self.values())


def _refuse_unknown(names: Any, existing: Any, claim: str, kind: str) -> None:
    if unknown := [name for name in names if name not in existing]:
        raise InputError(f"{claim} {unknown[0]!r}, and the {kind} are {', '.join(existing)}")
