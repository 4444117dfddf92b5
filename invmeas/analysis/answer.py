"""A physical quantity with its standard error, and the two sources of that error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import in_kind
from invmeas.errors import InputError


@dataclass(frozen=True, eq=False)
class Answer:
    """A `value` and its standard `error`, of the same shape.

    `numerical_error` is the part of the error that comes from the mesh or the simulation, and the
    rest comes from the fit. The error is NaN if the fit left its own unknown, and infinite
    where the numerics did not settle. A complex value has a complex error, which holds those of its
    real and imaginary parts.
    """

    value: Any
    error: Any
    numerical_error: Any

    def __repr__(self) -> str:
        value, error = (np.asarray(torch.as_tensor(x).cpu()) for x in (self.value, self.error))
        shown = np.array2string(value, formatter={"all": "{:.5g}".format})
        return f"{shown} ± {np.array2string(error, formatter={'all': '{:.2g}'.format})}"


@dataclass(frozen=True, eq=False)
class Estimate:
    """A real value, and the standard errors that the numerics and the parameters give it."""

    value: Tensor
    numerical: Tensor
    statistical: Tensor

    def through(self, function: Callable[[Tensor], Tensor]) -> "Estimate":
        """The estimate of an elementwise `function` of the value, to first order."""
        with torch.enable_grad():
            value = function(start := self.value.clone().requires_grad_())
            slope = torch.autograd.grad(value.sum(), start)[0].abs()
        return Estimate(value.detach(), self.numerical * slope, self.statistical * slope)

    def or_better(self, other: "Estimate") -> "Estimate":
        """Of each pair of values, the one with the smaller numerical error."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Estimate(
            *(mine.where(self.numerical <= other.numerical, its) for mine, its in pairs)
        )

    def among(self, chosen: Tensor, exact: Tensor) -> "Estimate":
        """These values where `chosen` is true, and elsewhere the `exact` ones."""
        errors = (self.numerical, self.statistical)
        zeros = torch.zeros_like(exact)
        return Estimate(
            exact.masked_scatter(chosen, self.value),
            *(zeros.masked_scatter(chosen, error) for error in errors),
        )

    def answer(self, given: Any = None, *, pairs: bool = False) -> Answer:
        """In the kind of `given`. `pairs` on the last axis are real and imaginary parts."""
        if self.numerical.numel() and self.numerical.isinf().all():
            raise InputError(
                "the answer does not settle, because the noise is too weak for the mesh's cells or "
                "a peak too narrow for the simulation's length: raise effort="
            )
        parts = (self.value, self.numerical.hypot(self.statistical), self.numerical)
        joined = (torch.view_as_complex(part.contiguous()) if pairs else part for part in parts)
        return Answer(*(in_kind(part, given)[()] for part in joined))


def pooled(members: Sequence[Estimate]) -> Estimate:
    """One member's estimate, or the mean of several, whose spread is then the fit's error."""
    if len(members) == 1:
        return members[0]
    values = torch.stack([member.value for member in members])
    numerical = torch.stack([member.numerical for member in members])
    return Estimate(values.mean(0), numerical.mean(0), values.std(0))
