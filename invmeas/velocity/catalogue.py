"""The velocities by name. Configs use these names, and a checkpoint can build nothing else."""

from invmeas.velocity.base import Velocity
from invmeas.velocity.equations import Equations
from invmeas.velocity.mlp import MLP
from invmeas.velocity.piecewise import PiecewiseConstant
from invmeas.velocity.polynomial import Polynomial

VELOCITIES: dict[str, type[Velocity]] = {
    "mlp": MLP,
    "polynomial": Polynomial,
    "piecewise": PiecewiseConstant,
    "equations": Equations,
}
