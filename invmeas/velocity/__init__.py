"""The parameterizations of the velocity and the noises, and the equation that they make."""

from invmeas.velocity.base import Custom, Layout, Velocity, flatten
from invmeas.velocity.catalogue import VELOCITIES
from invmeas.velocity.dynamics import Dynamics
from invmeas.velocity.equations import Equations
from invmeas.velocity.mlp import MLP
from invmeas.velocity.piecewise import PiecewiseConstant
from invmeas.velocity.polynomial import Polynomial

__all__ = [
    "MLP",
    "VELOCITIES",
    "Custom",
    "Dynamics",
    "Equations",
    "Layout",
    "PiecewiseConstant",
    "Polynomial",
    "Velocity",
    "flatten",
]
