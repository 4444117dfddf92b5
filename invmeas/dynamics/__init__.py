"""The parameterizations of the velocity and the noises, and the equation that they make."""

from invmeas.dynamics.base import Custom, Layout, Velocity, flatten
from invmeas.dynamics.catalogue import VELOCITIES
from invmeas.dynamics.equations import Equations
from invmeas.dynamics.integrate import (
    Field,
    advance,
    by_columns,
    integrate,
    march,
    normal_like,
    steps_for,
)
from invmeas.dynamics.mlp import MLP
from invmeas.dynamics.piecewise import PiecewiseConstant
from invmeas.dynamics.polynomial import Polynomial
from invmeas.dynamics.sde import SDE

__all__ = [
    "MLP",
    "SDE",
    "VELOCITIES",
    "Custom",
    "Equations",
    "Field",
    "Layout",
    "PiecewiseConstant",
    "Polynomial",
    "Velocity",
    "advance",
    "by_columns",
    "flatten",
    "integrate",
    "march",
    "normal_like",
    "steps_for",
]
