"""Distances between measures, and the objectives that a stage adds up."""

from invmeas.losses.attraction import Attraction
from invmeas.losses.density import Density
from invmeas.losses.distances import DISTANCES
from invmeas.losses.evidence import Evidence
from invmeas.losses.objective import Objective, Prior, Regression
from invmeas.losses.stationarity import Draws, Stationarity
from invmeas.losses.transitions import Transitions

#: The names that a recipe uses.
OBJECTIVES: dict[str, type[Objective]] = {
    "prior": Prior,
    "density": Density,
    "attraction": Attraction,
    "stationarity": Stationarity,
    "draws": Draws,
    "transitions": Transitions,
}

__all__ = [
    "DISTANCES",
    "OBJECTIVES",
    "Attraction",
    "Density",
    "Evidence",
    "Objective",
    "Prior",
    "Regression",
    "Stationarity",
    "Transitions",
]
