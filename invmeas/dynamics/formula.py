"""Users' formulas, parsed as arithmetic and never executed."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from invmeas.errors import InputError

Values = Mapping[str, Tensor]
Evaluator = Callable[[Values], Tensor]

LONGEST = 1000
_FUNCTIONS = "abs atan cos cosh exp log sign sin sinh sqrt tan tanh".split()  # noqa: SIM905
_OPERATORS: dict[type, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class Library(NamedTuple):
    """What a formula is evaluated in: each function by its name, and each number."""

    function: Callable[[str], Callable[..., Any]]
    number: Callable[[float], Any]


TORCH = Library(
    function=lambda name: getattr(torch, name),
    number=lambda value: torch.tensor(value, dtype=torch.float64),
)


def coordinate_names(columns: Sequence[str]) -> dict[str, int]:
    """The axis that each name stands for: x, y, z, or x0, x1, ..., or a column's own name."""
    axes = range(len(columns))
    aliases = dict(zip("xyz", axes, strict=False)) | {f"x{axis}": axis for axis in axes}
    return aliases | {name: axis for axis, name in enumerate(columns) if name.isidentifier()}


class Formulas:
    """Several formulas in the same coordinates, drivers and named parameters."""

    def __init__(
        self,
        texts: Sequence[str],
        columns: Sequence[str],
        drivers: Sequence[str] = (),
        parameters: Collection[str] = (),
    ) -> None:
        self.arguments = list(texts), list(columns), list(drivers), list(parameters)
        inputs = {name: axis for axis, name in enumerate(drivers, len(columns))}
        aliases = coordinate_names(columns)
        self.axes = aliases | {f"u{k}": axis for k, axis in enumerate(inputs.values())} | inputs
        if clashes := sorted(self.axes.keys() & parameters):
            raise InputError(f"{clashes[0]!r} names both a coordinate and a parameter")
        self.evaluators = [parse(text, [*self.axes, *parameters]) for text in texts]

    def __reduce__(self) -> tuple[type, tuple[list[str], ...]]:
        """Closures do not pickle, so a copy sent to another process parses the texts again."""
        return Formulas, self.arguments

    def __call__(self, points: Tensor, parameters: Values | None = None) -> Tensor:
        """The formulas at points (n, d + k), as (n, len(texts))."""
        columns = points.unbind(1)
        values = {name: columns[axis] for name, axis in self.axes.items()} | dict(parameters or {})
        results = [evaluate(values).to(points).expand(len(points)) for evaluate in self.evaluators]
        return torch.stack(results, 1)

    def evaluated_in(
        self, library: Library, point: Sequence[Any], parameters: Mapping[str, Any]
    ) -> list[Any]:
        """The formulas at one point, whose coordinates may be symbols."""
        values = {name: point[axis] for name, axis in self.axes.items()} | dict(parameters)
        return [parse(text, values, library)(values) for text in self.arguments[0]]


def parse(text: str, names: Collection[str], library: Library = TORCH) -> Evaluator:
    """A function from the names' values to the formula's. `^` is a power, as `**` is."""
    text = str(text).strip()
    if len(text) > LONGEST:
        raise InputError(f"a formula has at most {LONGEST} characters, and one has {len(text)}")

    def apply(function: Callable[..., Tensor], *operands: ast.expr) -> Evaluator:
        parts = [visit(operand) for operand in operands]
        return lambda values: function(*[part(values) for part in parts])

    def constant(number: float) -> Evaluator:
        value = library.number(float(number))
        return lambda _: value

    def visit(node: ast.expr) -> Evaluator:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return constant(number)
            case ast.Name(name) if name in names:
                return operator.itemgetter(name)
            case ast.Name("pi"):
                return constant(math.pi)
            case ast.Name(name):
                known = ", ".join(names)
                raise InputError(f"the formula {text!r} uses {name!r}; the names are {known}")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], operand)
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return apply(library.function(name), argument)
        raise InputError(
            f"the formula {text!r} holds {ast.unparse(node)!r}, which is not arithmetic; it may "
            f"use numbers, + - * / ^, pi and the functions {', '.join(_FUNCTIONS)}"
        )

    try:
        return visit(ast.parse(text.replace("^", "**"), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise InputError(f"cannot read the formula {text!r} as arithmetic: {error}") from None
