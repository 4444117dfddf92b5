"""Recipes: short lists of stages, read from `conf/recipe`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import yaml

from invmeas.dynamics.noise import FIRST_DIFFUSION
from invmeas.errors import InputError
from invmeas.objectives import OBJECTIVES


@dataclass(frozen=True)
class Stage:
    """Objectives to add up, an optimizer and a stopping rule.

    A round is one Gauss-Newton step, 20 of L-BFGS or conjugate gradients, or 60 of Adam. The
    stage ends after `rounds`, or once less than `tolerance` in log-likelihood is left to gain.
    """

    name: str
    objectives: Mapping[str, Mapping[str, Any]]
    rounds: int
    tolerance: float
    leeway: float = 0.0  # added to the tolerance for each parameter
    optimizer: str | None = None
    hold: tuple[str, ...] = ()  # of "diffusion", "sensor" and "log_rate"
    clock: bool | None = None  # run only with, or only without, a clock set by timestamps
    adapt_prior: bool = False  # let the evidence set the strength of a network's prior
    cold: bool = False  # skip when starting from an earlier fit
    doubt_sensor: bool = False  # keep a faint sensor noise only if the data insist on it
    test_form: bool = False  # first ask whether the data accept a polynomial, on these objectives
    prune: bool = False  # drop a polynomial's insignificant terms first, or skip if there are none

    def __post_init__(self) -> None:
        if unknown := self.objectives.keys() - OBJECTIVES.keys():
            raise InputError(
                f"stage {self.name!r} names the objective {min(unknown)!r}; the objectives are "
                f"{', '.join(OBJECTIVES)}"
            )
        if self.doubt_sensor and not (self.clock and "transitions" in self.objectives):
            raise InputError(f"stage {self.name!r}: doubt_sensor needs a clock and transitions")


@dataclass(frozen=True)
class Recipe:
    """`scouting` runs from up to `starts` starting fields, and `finishing` from the best."""

    scouting: tuple[Stage, ...]
    finishing: tuple[Stage, ...] = ()
    starts: int = 1
    diffusion: float = FIRST_DIFFUSION  # to start from, at unit variance and speed

    @staticmethod
    def of(recipe: "str | Mapping[str, Any] | Recipe") -> "Recipe":
        """The recipe of that name, or the one that a mapping like its YAML describes."""
        if isinstance(recipe, Recipe):
            return recipe
        if isinstance(recipe, str):
            shelf = {
                f.name.removesuffix(".yaml"): f
                for f in files("invmeas.conf").joinpath("recipe").iterdir()
            }
            if recipe not in shelf:
                raise InputError(
                    f"unknown recipe {recipe!r}; the recipes are {', '.join(sorted(shelf))}"
                )
            return Recipe.of(yaml.safe_load(shelf[recipe].read_text()))
        try:
            stages: dict[str, Any] = {
                part: tuple(Stage(**stage) for stage in recipe[part])
                for part in ("scouting", "finishing")
                if part in recipe
            }
            return Recipe(**{**recipe, **stages})
        except TypeError as error:
            raise InputError(f"cannot read the recipe: {error}") from None

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.scouting + self.finishing

    def with_density(self, **options: Any) -> "Recipe":
        """The same, with these options of every stage's density objective replaced."""

        def changed(stage: Stage) -> Stage:
            if "density" not in stage.objectives:
                return stage
            density = {**stage.objectives["density"], **options}
            return replace(stage, objectives={**stage.objectives, "density": density})

        scouting, finishing = (
            tuple(map(changed, self.scouting)),
            tuple(map(changed, self.finishing)),
        )
        return replace(self, scouting=scouting, finishing=finishing)

    def finest(self, dimension: int) -> tuple[int, ...]:
        """The shape of the finest grid that any stage uses; empty if none does."""
        meshes = [s.objectives["density"] for s in self.stages if "density" in s.objectives]
        cells = [mesh["cells"][dimension - 1] for mesh in meshes if dimension <= 3]
        return (max(cells),) * dimension if cells else ()
