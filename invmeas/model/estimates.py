"""A velocity's named parameters and polynomial terms, in the user's units, with their errors."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from invmeas.dynamics import DRIFT, Equations, Polynomial
from invmeas.model.member import Member
from invmeas.model.terms import eliminate

Key = TypeVar("Key")
Powers = tuple[int, ...]  # of each coordinate, in one monomial


class Estimate(NamedTuple):
    value: float
    error: float  # a standard error; zero where the fit gave none


def pooled(members: Sequence[dict[Key, Estimate]]) -> dict[Key, Estimate]:
    """One member's estimates, or the mean and spread of those that at least half of them have.

    A member that lacks one has dropped that term, and so counts as zero.
    """
    if len(members) == 1:
        return members[0]
    estimates = {}
    for key in dict.fromkeys(key for member in members for key in member):
        if 2 * sum(key in member for member in members) >= len(members):
            values = np.array([member[key].value if key in member else 0 for member in members])
            estimates[key] = Estimate(float(values.mean()), float(values.std(ddof=1)))
    return estimates


def pooled_parameters(members: Sequence[Member]) -> dict[str, Estimate]:
    """The named parameters of the members whose velocity is `Equations`."""
    estimates = []
    for member in members:
        if isinstance(velocity := member.sde.velocity, Equations):
            errors = _covariance(member).diagonal()[1:].sqrt() * velocity.units.cpu()
            pairs = zip(velocity.values().items(), errors.tolist(), strict=True)
            estimates.append({name: Estimate(float(v), error) for (name, v), error in pairs})
    return pooled(estimates)


def polynomial_terms(model: Member, origin: Tensor) -> list[dict[Powers, Estimate]]:
    """For each learned component, the significant coefficients of powers of x - `origin`."""
    sde = model.sde
    velocity, scale = sde.velocity, sde.space.scale.cpu()
    if not isinstance(velocity, Polynomial):
        return []
    powers, coefficients = velocity.monomials.powers.cpu(), velocity.coefficients.cpu()
    recentring = _recentring(powers, (origin - sde.space.centre.cpu()) / scale)
    components = []
    for column, axis in enumerate(sde.learned):
        # The coefficients depend on the rate's logarithm, and on this component's kept weights.
        rows = torch.tensor([0, *range(1 + column, sde.blocks.size(*DRIFT), len(sde.learned))])
        values = recentring @ coefficients[:, column]
        slopes = torch.column_stack([values, recentring * velocity.kept[:, column].cpu()])
        covariance = slopes @ _covariance(model)[rows][:, rows] @ slopes.T
        values, covariance, significant = eliminate(values, covariance, values != 0)
        units = float(sde.rate) * scale[axis] / (scale**powers).prod(1)
        errors = covariance.diagonal().clamp(min=0).sqrt()
        estimates = (torch.column_stack([values, errors]) * units[:, None])[significant].tolist()
        terms = zip(powers[significant].tolist(), estimates, strict=True)
        components.append({tuple(term): Estimate(*estimate) for term, estimate in terms})
    return components


def _recentring(powers: Tensor, shift: Tensor) -> Tensor:
    """The matrix that takes a polynomial's coefficients in z to those in u = z - `shift`.

    Along each axis, (u + shift)^p is the sum over q of C(p, q) shift^(p - q) u^q.
    """
    degrees = range(int(powers.max()) + 1)
    binomial = shift.new_tensor([[math.comb(p, q) for p in degrees] for q in degrees])
    matrix = shift.new_ones(len(powers), len(powers))
    for p, offset in zip(powers.T, shift, strict=True):
        q = p[:, None]
        matrix *= binomial[q, p] * offset ** (p - q).clamp(min=0)
    return matrix


def _covariance(model: Member) -> Tensor:
    """The covariance of the drift's parameters; zero where the fit gave none."""
    size = model.sde.blocks.size(*DRIFT)
    if model.covariance is None:
        return torch.zeros(size, size, dtype=torch.float64)
    return model.covariance[:size, :size]
