"""Dynamics, dataset and models with planted parameters, whose behaviour has a closed form."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import pad

from invmeas import MLP, Equations, Model, PiecewiseConstant, Polynomial
from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, Layout, Sensor, StateSpace, flatten
from invmeas.dynamics.sparse_mlp import SparseMLP
from invmeas.model import Check, Provenance, Verdict

needs_cuda = pytest.mark.usefixtures("cuda")

PASSED, INCONCLUSIVE, FAILED = (
    Verdict((Check("distribution", gap, 0.3, 0.2, 0.5),)) for gap in (0.01, 0.3, 0.9)
)
#: With D = I / 2, this drift has the standard normal as its stationary law.
SPIRAL = torch.tensor([[-0.5, -1.0], [1.0, -0.5]], dtype=torch.float64)


class Own(nn.Module):
    """A user's own velocity, in single precision as users write them."""

    def __init__(self):
        super().__init__()
        self.matrix = nn.Parameter(SPIRAL.float())

    def forward(self, points):
        return points.tanh() @ self.matrix.T


#: Each kind of velocity in two coordinates.
VELOCITIES = {
    "polynomial": lambda: Polynomial(2),
    "mlp": lambda: MLP(width=3),
    "sparse_mlp": lambda: SparseMLP(width=2, depth=2),
    "piecewise": PiecewiseConstant,
    "equations": lambda: Equations(["y - a*x", "-b*sin(x) - y^3/9"], {"a": 0.5, "b": 2.0}),
    "own": Own,
}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def sde_of(velocity, centre=(0, 0), scale=(1, 1), *, names=None, known=None, **settings):
    """`observed` is how many of the coordinates the sensor reads, by default all."""
    known, axes = known or {}, range(len(centre))
    names = names or tuple(f"x{axis}" for axis in axes)
    seen = slice(settings.get("observed", len(axes)))
    layout = Layout(
        names=names,
        columns=names[seen],
        learned=tuple(axis for axis in axes if axis not in known),
        box=((-5.0, 5.0),) * len(axes),
        shape=(4,) * len(axes),
        **settings.get("layout", {}),
    )
    centre, scale = (torch.tensor(part, dtype=torch.float64) for part in (centre, scale))
    limits = centre.new_tensor([[-6.0], [6.0]]).repeat(1, len(axes))
    channels = settings.get("channels", len(layout.columns))
    sensor = Sensor(settings.get("sensor_noise", 0.0), centre[seen], scale[seen], channels=channels)
    centre, scale = (
        pad(centre, (0, len(layout.drivers))),
        pad(scale, (0, len(layout.drivers)), value=1),
    )
    space, diffusion = StateSpace(layout, centre, scale, limits), settings.get("diffusion", "full")
    return SDE(velocity, space, sensor, known=known, diffusion=diffusion)


@torch.no_grad()
def move(module, vector):
    """Set all the parameters from one vector."""
    parameters = list(module.parameters())
    for parameter, part in zip(
        parameters, vector.split([p.numel() for p in parameters]), strict=True
    ):
        parameter.copy_(part.view_as(parameter))
    return module


def shaken(module, size=0.2, seed=1):
    """`module` with noise added to its parameters, so that no derivative vanishes by symmetry."""
    vector = flatten(module)
    return move(module, vector + size * normal(len(vector), seed=seed))


@torch.no_grad()
def spiral(sensor_noise=0.0):
    """dX = SPIRAL X dt + dW, with a linear velocity and a diagonal D to learn."""
    sde = sde_of(Polynomial(1), diffusion="diagonal", sensor_noise=sensor_noise)
    sde.velocity.weights[1:] = SPIRAL.T
    sde.diffusion.set_level(0.5)
    return sde


def spiral_dataset(records=100, length=33, gap=0.4, sensor_noise=0.0):
    """Records of the spiral, drawn from its exact transition law."""
    carrier, kick = torch.matrix_exp(gap * SPIRAL), math.sqrt(1 - math.exp(-gap))
    states = normal(records, length, 2)
    for row in range(1, length):
        states[:, row] = states[:, row - 1] @ carrier.T + kick * states[:, row]
    states = (states + sensor_noise * normal(*states.shape, seed=2)).flatten(0, 1)
    return Dataset(
        observed=states,
        states=states,
        weights=torch.full_like(states[:, 0], 1 / len(states)),
        times=gap * torch.arange(length).double().repeat(records),
        record=torch.arange(records).repeat_interleave(length),
        lag=None,
        seed=0,
    )


def model_of(sde, pool=None, covariance=None, **about):
    """A verified model, whose pool is standard normal unless one is given."""
    provenance = Provenance(
        channels=sde.layout.columns[: sde.sensor.channels],
        embedding=None,
        samples=1000,
        spacing=0.5,
        dated=False,
        undetermined=(),
        verdict=PASSED,
        period=None,
        notes=(),
    )
    pool = normal(4096, sde.layout.dimension) if pool is None else pool
    return Model(sde, pool, replace(provenance, **about), covariance)


def relaxation(k=0.5, sensor_noise=0.0, **about):
    """An Ornstein-Uhlenbeck level with mean 10, standard deviation 2 and rate `k`."""
    velocity = Equations(["-k*(level - 10)"], {"k": k})
    sde = sde_of(
        velocity, (10,), (2,), names=("level",), diffusion=4 * k, sensor_noise=sensor_noise
    )
    nn.init.constant_(sde.log_rate, math.log(k))
    return model_of(sde, **about)
