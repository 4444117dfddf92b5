"""The fitted result: simulate, forecast, ensembles, checkpoints. No Lightning."""

from invmeas.model.base import Fitted
from invmeas.model.density import Density
from invmeas.model.doubts import DOUBTS
from invmeas.model.ensemble import Ensemble
from invmeas.model.forecast import Forecast
from invmeas.model.loading import load
from invmeas.model.model import Model
from invmeas.model.provenance import Provenance
from invmeas.model.verdict import Verdict

__all__ = [
    "DOUBTS",
    "Density",
    "Ensemble",
    "Fitted",
    "Forecast",
    "Model",
    "Provenance",
    "Verdict",
    "load",
]
