"""A model's parameters and formulas, with their errors."""

from invmeas.model.base import Process
from invmeas.model.equations import equations_of
from invmeas.model.estimates import pooled_parameters


class Estimated(Process):
    """A model or an ensemble whose parameters were estimated."""

    @property
    def parameters(self) -> dict[str, float]:
        """The fitted values of an `Equations` velocity's parameters; empty for any other."""
        return {name: value for name, (value, _) in pooled_parameters(self.members).items()}

    def equations(self) -> str:
        """The velocity as formulas in the user's units and names, with standard errors."""
        return equations_of(self.members, self.clocked)
