"""Distances between measures, and the objectives that a stage adds up."""

from invmeas.objectives.attraction import Attraction
from invmeas.objectives.density import Density
from invmeas.objectives.distances import DISTANCES, Distance
from invmeas.objectives.objective import Objective
from invmeas.objectives.paths import Paths
from invmeas.objectives.prior import Prior
from invmeas.objectives.propagation import Propagation
from invmeas.objectives.regression import Regression, Reversibility, Shooting
from invmeas.objectives.stationarity import Draws, Stationarity
from invmeas.objectives.transitions import Transitions

#: Those that a recipe may name. Any other is handed to it as an instance.
OBJECTIVES: dict[str, type[Objective]] = {
    kind.__name__.lower(): kind
    for kind in (
        Prior,
        Density,
        Attraction,
        Shooting,
        Stationarity,
        Draws,
        Reversibility,
        Transitions,
        Propagation,
        Paths,
    )
}

__all__ = [
    "DISTANCES",
    "OBJECTIVES",
    "Attraction",
    "Density",
    "Distance",
    "Draws",
    "Objective",
    "Paths",
    "Prior",
    "Propagation",
    "Regression",
    "Reversibility",
    "Shooting",
    "Stationarity",
    "Transitions",
]
