"""A model in the form that torchsde integrates."""

import torch
from torch import Tensor

from invmeas.analysis.system import held_drivers
from invmeas.dynamics import with_inputs
from invmeas.errors import InputError
from invmeas.model import Member


class TorchSDE(torch.nn.Module):
    """dy = f(t, y) dt + g(t, y) dW for states y (n, d) in the user's units, under held `inputs`."""

    noise_type, sde_type = "general", "ito"

    def __init__(self, member: Member, inputs: object) -> None:
        super().__init__()
        if member.sde.layout.bounds:
            raise InputError("torchsde cannot reflect paths at the model's bounds: use simulate")
        self.sde = member.sde
        self.drivers = held_drivers(member, inputs)
        if not member.sde.varying:
            self.noise_type = "additive"

    def f(self, t: Tensor, y: Tensor) -> Tensor:
        return (self.sde.drift(self._points(y)) * self.sde.space.scale).to(y)

    def g(self, t: Tensor, y: Tensor) -> Tensor:
        """A square root of 2 D, (n, d, d)."""
        root = 2**0.5 * self.sde.space.scale[:, None] * self.sde.root(self._points(y))
        return root.expand(len(y), -1, -1).to(y)

    def _points(self, y: Tensor) -> Tensor:
        return with_inputs(self.sde.space.standardise(y.to(self.drivers)), self.drivers)
