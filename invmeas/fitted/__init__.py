"""Models and ensembles as users hold them. No Lightning."""

from invmeas.fitted.base import Fitted
from invmeas.fitted.ensemble import Ensemble
from invmeas.fitted.forecast import Forecast
from invmeas.fitted.loading import load
from invmeas.fitted.model import Model

__all__ = ["Ensemble", "Fitted", "Forecast", "Model", "load"]
