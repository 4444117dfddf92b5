"""Fitted velocities written out as formulas."""

import math
from collections.abc import Sequence

from torch import Tensor

from invmeas.dynamics import Equations, Polynomial
from invmeas.errors import InputError
from invmeas.model.estimates import Estimate, Powers, polynomial_terms, pooled, pooled_parameters
from invmeas.model.member import Member

FAR = 10.0  # standard deviations from zero, beyond which powers are taken about the data
MOST_DIGITS = 8


def equations_of(members: Sequence[Member], clocked: bool) -> str:
    """One line for each component, and for `Equations` one for each parameter."""
    readable = [m for m in members if isinstance(m.sde.velocity, Polynomial | Equations)]
    if not readable:
        raise InputError(
            f"{members[0].sde.velocity.describe()} has no readable formulas: fit a "
            "polynomial or Equations"
        )
    if len({_form(member) for member in readable}) > 1:
        raise InputError("these members' velocities differ in form: ask each for its equations")
    sde, clock = readable[0].sde, "t" if clocked else "s"
    velocity, names = sde.velocity, sde.layout.names
    learned = velocity.texts if isinstance(velocity, Equations) else _polynomials(readable)
    sides = sde.known | dict(zip(sde.learned, learned, strict=True))
    lines = [f"d {name}/d{clock} = {sides[axis]}" for axis, name in enumerate(names)]
    lines += [f"{name} = {_number(*value)}" for name, value in pooled_parameters(readable).items()]
    if not clocked:
        lines.append("s is the model's own clock: the data do not fix its rate.")
    if len(readable) < len(members):
        lines.append(f"From {len(readable)} of {len(members)} members: the rest have no formulas.")
    return "\n".join(lines)


def _form(model: Member) -> tuple[object, ...]:
    """What members must share for their formulas to be pooled. A polynomial's degree may differ."""
    velocity = model.sde.velocity
    texts = velocity.texts if isinstance(velocity, Equations) else []
    return type(velocity), *texts, *sorted(model.sde.known.items())


def _polynomials(members: Sequence[Member]) -> list[str]:
    """The formula of each learned component."""
    sde = members[0].sde
    origin = _origin(sde.space.centre.cpu(), sde.space.scale.cpu())
    bases = [
        f"({name} {'-' if offset > 0 else '+'} {abs(offset):.15g})" if offset else name
        for name, offset in zip(sde.layout.names, origin.tolist(), strict=True)
    ]
    components = zip(*(polynomial_terms(member, origin) for member in members), strict=True)
    return [_sum(pooled(terms), bases) for terms in components]


def _origin(centre: Tensor, scale: Tensor) -> Tensor:
    """Zero, or a round number near data so far from it that their powers would cancel."""
    digits = (-scale.log10().floor()).long().tolist()
    rounded = centre.new_tensor([round(c, n) for c, n in zip(centre.tolist(), digits, strict=True)])
    return rounded * (centre.abs() > FAR * scale)


def _sum(terms: dict[Powers, Estimate], bases: Sequence[str]) -> str:
    """The terms in powers of the `bases`, lowest degree first."""
    parts = []
    for powers in sorted(terms, key=lambda powers: (-sum(powers), powers), reverse=True):
        value, error = terms[powers]
        parts += ["-" if value < 0 else "+", f"({_number(abs(value), error)})"]
        parts += [
            f"{base}^{p}" if p > 1 else base for base, p in zip(bases, powers, strict=True) if p
        ]
    return " ".join(parts).removeprefix("+ ") or "0"


def _number(value: float, error: float) -> str:
    """The value to the digits that its error leaves meaningful."""
    if not error > 0:
        return f"{value:.4g}"
    orders = math.floor(math.log10(max(abs(value), error))) - math.floor(math.log10(error))
    return f"{value:#.{min(orders + 2, MOST_DIGITS)}g} ± {error:.2g}"
