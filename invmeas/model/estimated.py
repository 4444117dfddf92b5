"""A model's parameters and formulas, with their errors."""

from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from invmeas.errors import InputError
from invmeas.model.base import Process, answer
from invmeas.model.equations import Page, equations_of
from invmeas.model.estimates import Estimates
from invmeas.model.uncertainty import period_error, velocity_variance

if TYPE_CHECKING:
    import pandas as pd
    import sympy


class Estimated(Process):
    """A model or an ensemble whose parameters were estimated."""

    @property
    def parameters(self) -> dict[str, float]:
        """What was estimated, by name: constants or coefficients, D, the sensor noise, the period.

        The names are like "k", "dy/dt: x^2 y", "D[x]", "D[x, y]", "sensor_noise[x]" and "period".
        """
        estimates = Estimates(self.members)
        named = {estimates.name(key): value for key, value in estimates.values.items()}
        if self.period:
            named.setdefault("period", self.period)
        return named

    @property
    def errors(self) -> dict[str, float]:
        """The standard errors of the `parameters`, and NaN where the fit gave none."""
        estimates = Estimates(self.members)
        named = {estimates.name(key): error for key, error in estimates.errors.items()}
        if self.period and "period" not in named:
            named["period"] = self._period_error
        return named

    @property
    def parameter_covariance(self) -> "pd.DataFrame":
        """The covariance of the `parameters`, apart from the period, which is simulated."""
        import pandas as pd  # slow to import

        estimates = Estimates(self.members)
        names = [estimates.name(key) for key in estimates.keys]
        return pd.DataFrame(estimates.covariance.numpy(), index=names, columns=names)

    def equations(self) -> str:
        """The velocity, and a D that depends on the state, as formulas with standard errors."""
        return equations_of(self.members, self.clocked)

    def diffusion_equations(self) -> str:
        """D as formulas or constants with standard errors, whatever the velocity."""
        page = Page(Estimates(self.members))
        return "\n".join(page.noise() + page.constants() * bool(page.sde.velocity.diffusing))

    def to_sympy(self) -> "list[sympy.Expr]":
        """The velocity as one exact expression for each coordinate."""
        from invmeas.model.symbolic import expressions  # SymPy is slow to import

        return expressions(self.members)

    def velocity_spread(self, x: Any, *, inputs: Any = None) -> Any:
        """The standard error of v at states (..., d); for an ensemble, its members' spread."""
        if len(self.members) > 1:
            return answer(self._velocities(x, inputs).std(0), x)
        if self.members[0].covariance is None:
            raise InputError(
                "this fit gave no covariance of its parameters: fit with members= for error bars"
            )
        return answer(self._own_errors(x, inputs), x)

    def velocity_interval(
        self, x: Any, level: float = 0.9, *, inputs: Any = None
    ) -> tuple[Any, Any]:
        """Bounds that hold the true v at states (..., d) with probability `level`.

        For an ensemble, Student's law makes up for the few members, and the bounds are no narrower
        than the members' own.
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        count, chance = len(self.members), (1 + level) / 2
        normal = NormalDist().inv_cdf(chance)
        if count == 1:
            reach = normal * self.velocity_spread(x, inputs=inputs)
        else:
            from scipy.special import stdtrit  # slow to import

            student = float(stdtrit(count - 1, chance)) * (1 + 1 / count) ** 0.5
            between = student * self._velocities(x, inputs).std(0)
            reach = answer(between.fmax(normal * self._own_errors(x, inputs)), x)
        mean = self.velocity(x, inputs=inputs)
        return mean - reach, mean + reach

    def _own_errors(self, x: Any, inputs: Any) -> Tensor:
        states, shape = self._states(x)
        points = self._points(states, inputs)
        variances = torch.stack([velocity_variance(member, points) for member in self.members])
        return variances.nanmean(0).sqrt().reshape(shape)

    @cached_property
    def _period_error(self) -> float:
        periods = [m.provenance.period for m in self.members if m.provenance.period]
        own = period_error(next(m for m in self.members if m.provenance.period))
        return float(np.fmax(own, np.std(periods, ddof=1))) if len(periods) > 1 else own
