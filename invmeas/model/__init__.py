"""One fitted equation: its paths, forecasts, estimates and checkpoints."""

from invmeas.model.density import Density
from invmeas.model.doubts import DOUBTS
from invmeas.model.forecast import Forecast
from invmeas.model.member import Member
from invmeas.model.provenance import Provenance
from invmeas.model.verdict import Check, Verdict

__all__ = ["DOUBTS", "Check", "Density", "Forecast", "Member", "Provenance", "Verdict"]
