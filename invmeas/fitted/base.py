"""All that a model and an ensemble offer alike."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invmeas.analysis.physical import Physical
from invmeas.errors import InputError
from invmeas.fitted.adapter import TorchSDE
from invmeas.fitted.forecast import Forecast
from invmeas.report import notebook

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fitted(Physical):
    """A model or an ensemble, in the user's units and time.

    Given tensors, its methods return tensors, and given anything else they return NumPy arrays.
    """

    def forecast(
        self, history: Any, leads: Any, times: Any = None, *, seed: int = 0, inputs: Any = None
    ) -> Forecast:
        forecast = super().forecast(history, leads, times, seed=seed, inputs=inputs)
        return Forecast(**vars(forecast))

    forecast.__doc__ = Physical.forecast.__doc__

    def plot(self, *, inputs: Any = None) -> "Figure":
        """A scalar law's drift, diffusion and potential, or else the flow, spectrum and exponents.

        Unless `inputs` holds them elsewhere, inputs are at their means and a season at time zero.
        """
        from invmeas.report.display import displayable  # matplotlib is slow to import
        from invmeas.report.landscape import physics_figure
        from invmeas.report.physics import Physics

        unit = "days" if self.members[0].provenance.dated else None
        return displayable(physics_figure(Physics(self, inputs), unit))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page with the verdict, the equations and the physics."""
        from invmeas.report.fit import model_page

        Path(path).write_text(model_page(self), encoding="utf-8")

    def to_torchsde(self, *, inputs: Any = None) -> TorchSDE:
        """The Ito equation for `torchsde.sdeint`, with any `inputs` held still."""
        if len(self.members) > 1:
            raise InputError("an ensemble is several equations: ask each of its members")
        return TorchSDE(self.members[0], inputs)

    def _repr_latex_(self) -> str | None:
        return notebook.latex(self)

    def _repr_markdown_(self) -> str:
        return notebook.markdown(self)
