"""The velocities by name. A checkpoint can build nothing else."""

from invmeas.dynamics.base import Velocity
from invmeas.dynamics.equations import Equations
from invmeas.dynamics.mlp import MLP
from invmeas.dynamics.piecewise import PiecewiseConstant
from invmeas.dynamics.polynomial import Polynomial
from invmeas.dynamics.sparse_mlp import SparseMLP

VELOCITIES: dict[str, type[Velocity]] = {
    "mlp": MLP,
    "sparse_mlp": SparseMLP,
    "polynomial": Polynomial,
    "piecewise": PiecewiseConstant,
    "equations": Equations,
}


def kind_of(velocity: Velocity) -> str | None:
    """Its name in the catalogue, or None for one of the user's own."""
    return {kind: name for name, kind in VELOCITIES.items()}.get(type(velocity))
