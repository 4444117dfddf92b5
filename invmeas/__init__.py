"""Learn dX = v(X) dt + sqrt(2 D) dW from a recording's long-run distribution.

Names are imported on first use, so that the command's help needs no PyTorch and loading a
checkpoint needs no Lightning.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "io.reading": ["read"],
    "io.recording": ["Recording"],
    "errors": ["InputError", "InvmeasError", "SolveError"],
    "fokker_planck": ["Grid", "Voronoi", "evolve_density", "generator", "stationary_density"],
    "fitted": ["Ensemble", "Forecast", "Model", "load"],
    "analysis.answer": ["Answer"],
    "model.skill": ["forecast_skill"],
    "objectives": ["Objective"],
    "training": ["SDEDataModule", "SDEModule", "fit"],
    "dynamics": ["MLP", "Equations", "PiecewiseConstant", "Polynomial", "SparseMLP"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = [*_HOME_OF, "maps"]


def __getattr__(name: str) -> Any:
    if name == "maps":
        return import_module("invmeas.maps")
    if name in _HOME_OF:
        return getattr(import_module(f"invmeas.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module 'invmeas' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
