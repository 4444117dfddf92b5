"""The velocities by name. Configs use these names, and a checkpoint can build nothing else."""

from invmeas.dynamics.base import Velocity
from invmeas.dynamics.equations import Equations
from invmeas.dynamics.mlp import MLP
from invmeas.dynamics.piecewise import PiecewiseConstant
from invmeas.dynamics.polynomial import Polynomial

VELOCITIES: dict[str, type[Velocity]] = {
    "mlp": MLP,
    "polynomial": Polynomial,
    "piecewise": PiecewiseConstant,
    "equations": Equations,
}
