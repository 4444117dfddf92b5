"""A model's velocity as SymPy expressions."""

from collections.abc import Sequence
from typing import Any

import sympy

from invmeas.dynamics import SDE
from invmeas.dynamics.formula import Library
from invmeas.errors import InputError
from invmeas.model.equations import readable
from invmeas.model.member import Member
from invmeas.model.terms import Features, Origin, drift_terms, sparsest_origin

SYMPY = Library(
    function=lambda name: sympy.Abs if name == "abs" else getattr(sympy, name),
    number=lambda value: sympy.Integer(int(value)) if value.is_integer() else sympy.Float(value),
)


def expressions(members: Sequence[Member]) -> list[sympy.Expr]:
    """The members' mean velocity, with every digit of its constants."""
    if len(readable(members)) < len(members):
        raise InputError("some of these members have no formulas: ask the others for theirs")
    origin = sparsest_origin([member.sde for member in members])
    components = zip(*(_of(member.sde, origin) for member in members), strict=True)
    return [sympy.Add(*parts) / len(members) for parts in components]


def _of(sde: SDE, origin: Origin) -> list[sympy.Expr]:
    symbols = [sympy.Symbol(name) for name in (*sde.layout.names, *sde.layout.drivers)]
    if (terms := drift_terms(sde)) is None:
        velocity: Any = sde.velocity
        constants = {name: sympy.Float(float(value)) for name, value in velocity.values().items()}
        learned = velocity.formulas.evaluated_in(SYMPY, symbols, constants)
    else:
        bases = [
            f - SYMPY.number(at) for f, at in zip(_features(sde, symbols), origin, strict=True)
        ]
        learned = [sympy.Integer(0)] * len(sde.learned)
        for (column, powers), value in Features.of(sde.space).expanded(terms, origin).items():
            learned[column] += sympy.Mul(sympy.Float(float(value)), *map(sympy.Pow, bases, powers))
    components = [*learned, *sde.formulas.evaluated_in(SYMPY, symbols, {})]
    return [components[place] for place in sde.order]


def _features(sde: SDE, symbols: Sequence[sympy.Symbol]) -> list[sympy.Expr]:
    features, space = list(symbols), sde.space
    for axis in space.angles:
        centre, scale = (SYMPY.number(float(part[axis])) for part in (space.centre, space.scale))
        phase = (symbols[axis] - centre) / scale
        features[axis] = sympy.cos(phase)
        features.append(sympy.sin(phase))
    return features
