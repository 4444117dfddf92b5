"""Distances between measures, and the objectives that a stage adds up."""

from invmeas.data.dataset import Dataset
from invmeas.objectives.attraction import Attraction
from invmeas.objectives.density import Density
from invmeas.objectives.distances import DISTANCES
from invmeas.objectives.objective import Objective, Prior, Regression
from invmeas.objectives.stationarity import Draws, Stationarity
from invmeas.objectives.transitions import Transitions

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
    "Dataset",
    "Density",
    "Objective",
    "Prior",
    "Regression",
    "Stationarity",
    "Transitions",
]
