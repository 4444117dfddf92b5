"""The state space, the parameterizations of the velocity and the noises, and their integrator."""

from invmeas.dynamics.base import Custom, Velocity, flatten
from invmeas.dynamics.blocks import BLOCKS, DRIFT, Blocks
from invmeas.dynamics.catalogue import VELOCITIES
from invmeas.dynamics.drive import Drive
from invmeas.dynamics.equations import Equations
from invmeas.dynamics.integrate import (
    Field,
    Inputs,
    Integrator,
    by_columns,
    normal_like,
    steps_for,
    with_inputs,
)
from invmeas.dynamics.mlp import MLP
from invmeas.dynamics.piecewise import PiecewiseConstant
from invmeas.dynamics.polynomial import Polynomial
from invmeas.dynamics.sde import SDE
from invmeas.dynamics.sensor import Sensor
from invmeas.dynamics.space import Layout, StateSpace
from invmeas.dynamics.sparse_mlp import SparseMLP

__all__ = [
    "BLOCKS",
    "DRIFT",
    "MLP",
    "SDE",
    "VELOCITIES",
    "Blocks",
    "Custom",
    "Drive",
    "Equations",
    "Field",
    "Inputs",
    "Integrator",
    "Layout",
    "PiecewiseConstant",
    "Polynomial",
    "Sensor",
    "SparseMLP",
    "StateSpace",
    "Velocity",
    "by_columns",
    "flatten",
    "normal_like",
    "steps_for",
    "with_inputs",
]
