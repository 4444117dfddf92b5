"""Fitted velocities as formulas in the user's units, with standard errors."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from invmeas.errors import InputError
from invmeas.model.terms import eliminate
from invmeas.velocity import Equations, Polynomial

if TYPE_CHECKING:
    from invmeas.model.model import Model

Estimates = dict[str, tuple[float, float]]  # a value and its standard error, by name
FAR = 10.0  # standard deviations from zero, beyond which powers are taken about the data


def written(members: Sequence["Model"], own_clock: bool) -> str:
    """One line for each component, and for `Equations` one for each parameter."""
    dynamics = members[0].dynamics
    velocity, names = dynamics.velocity, dynamics.layout.names
    sides, lines = dict(dynamics.known), []
    if len({_form(member) for member in members}) > 1:
        raise InputError("these members' velocities differ in form: ask each for its equations")
    if isinstance(velocity, Polynomial):
        origin = _origin(dynamics.centre.cpu(), dynamics.scale.cpu())
        terms = zip(*(polynomial_terms(member, origin) for member in members), strict=True)
        sides |= dict(zip(dynamics.learned, (_sum(_pooled(t)) for t in terms), strict=True))
    elif isinstance(velocity, Equations):
        sides |= dict(zip(dynamics.learned, velocity.texts, strict=True))
        values = pooled_parameters(members)
        lines = [f"{name} = {_number(*estimate)}" for name, estimate in values.items()]
    else:
        raise InputError(
            f"{velocity.describe()} has no readable formulas: fit a polynomial or Equations"
        )
    clock = "s" if own_clock else "t"
    lines = [f"d {names[axis]}/d{clock} = {sides[axis]}" for axis in sorted(sides)] + lines
    if own_clock:
        lines.append("s is the model's own clock: the data do not fix its rate.")
    return "\n".join(lines)


def pooled_parameters(members: Sequence["Model"]) -> Estimates:
    """The named parameters of the members that have any."""
    return _pooled([values for member in members if (values := parameter_values(member))])


def parameter_values(model: "Model") -> Estimates:
    """The named parameters of an `Equations` velocity; none for any other."""
    velocity = model.dynamics.velocity
    if not isinstance(velocity, Equations):
        return {}
    errors = _covariance(model).diagonal()[1:].sqrt() * velocity.units.cpu()
    values = velocity.values().items()
    return {name: (float(v), float(e)) for (name, v), e in zip(values, errors, strict=True)}


def polynomial_terms(model: "Model", origin: Tensor) -> list[Estimates]:
    """For each learned component, the significant coefficients of powers of x - `origin`."""
    dynamics = model.dynamics
    velocity, scale = dynamics.velocity, dynamics.scale.cpu()
    if not isinstance(velocity, Polynomial):
        return []
    powers, coefficients = velocity.monomials.powers.cpu(), velocity.coefficients.cpu()
    # (u + shift)^p = sum over q of C(p, q) shift^(p - q) u^q, for u = (x - origin) / scale.
    shift = (origin - dynamics.centre.cpu()) / scale
    degrees = range(velocity.degree + 1)
    binomial = scale.new_tensor([[math.comb(p, q) for p in degrees] for q in degrees])
    expand = torch.ones(len(powers), len(powers), dtype=torch.float64)
    for along, offset in zip(powers.T, shift, strict=True):
        expand *= binomial[along[:, None], along] * offset ** (along - along[:, None]).clamp(min=0)
    labels = [_label(row, model.names, origin) for row in powers.tolist()]
    components = []
    for column, axis in enumerate(dynamics.learned):
        rows = torch.tensor([0, *range(1 + column, dynamics.drift_size, len(dynamics.learned))])
        kept = velocity.kept[:, column].cpu()
        slopes = expand @ torch.cat([coefficients[:, column, None], kept.diag()], 1)
        values, covariance = slopes[:, 0], slopes @ _covariance(model)[rows][:, rows] @ slopes.T
        values, covariance, shown = eliminate(values, covariance, values != 0)
        units = float(dynamics.rate) * scale[axis] / (scale**powers).prod(1)
        errors = covariance.diagonal().clamp(min=0).sqrt()
        estimates = zip((values * units).tolist(), (errors * units).tolist(), strict=True)
        components.append(
            {name: e for name, e, s in zip(labels, estimates, shown, strict=True) if s}
        )
    return components


def _form(model: "Model") -> tuple[object, ...]:
    """What members must share for their formulas to be pooled. A polynomial's degree may differ."""
    velocity = model.dynamics.velocity
    texts = velocity.texts if isinstance(velocity, Equations) else []
    return type(velocity), *texts, *sorted(model.dynamics.known.items())


def _covariance(model: "Model") -> Tensor:
    """Of the drift's parameters; zero where the fit gave none."""
    size = model.dynamics.drift_size
    if model.covariance is None:
        return torch.zeros(size, size, dtype=torch.float64)
    return model.covariance[:size, :size]


def _origin(centre: Tensor, scale: Tensor) -> Tensor:
    """Zero, or a round number near data so far from it that their powers would cancel."""
    digits = (-scale.log10().floor()).long().tolist()
    rounded = centre.new_tensor([round(c, n) for c, n in zip(centre.tolist(), digits, strict=True)])
    return rounded * (centre.abs() > FAR * scale)


def _label(powers: list[int], names: Sequence[str], origin: Tensor) -> str:
    factors = []
    for power, name, offset in zip(powers, names, origin.tolist(), strict=True):
        base = f"({name} {'-' if offset > 0 else '+'} {abs(offset):.15g})" if offset else name
        factors += [base if power == 1 else f"{base}^{power}"] * (power > 0)
    return " ".join(factors)


def _pooled(members: Sequence[Estimates]) -> Estimates:
    """One member's estimates, or the mean and spread of those that most members have."""
    if len(members) == 1:
        return members[0]
    names = dict.fromkeys(name for member in members for name in member)
    values = {name: np.array([m.get(name, (0, 0))[0] for m in members]) for name in names}
    return {n: (v.mean(), v.std(ddof=1)) for n, v in values.items() if np.mean(v != 0) >= 0.5}


def _sum(terms: Estimates) -> str:
    parts = [
        f"{'-' if value < 0 else '+'} ({_number(abs(value), error)}) {label}".rstrip()
        for label, (value, error) in terms.items()
    ]
    return " ".join(parts).removeprefix("+ ") or "0"


def _number(value: float, error: float) -> str:
    """The value to the digits that its error leaves meaningful."""
    if not error > 0:
        return f"{value:.4g}"
    orders = math.floor(math.log10(max(abs(value), error))) - math.floor(math.log10(error))
    return f"{value:#.{min(orders + 2, 8)}g} ± {error:.2g}"
