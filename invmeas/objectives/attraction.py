"""Keeping paths near the data where no mesh can see them leave."""

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, normal_like
from invmeas.objectives.objective import Objective, gram

PROBES = 1500


class Attraction(Objective):
    """Beside the data, the flow must close in on the nearest sample at `pull` times its pace.

    Data on a thin attractor say nothing of the directions across it, and a flexible velocity left
    to itself often repels there. The penalty is the squared shortfall, times `trust`. It fades
    where forcing alone would carry a path from the data.
    """

    def __init__(self, sde: SDE, dataset: Dataset, *, trust: float, pull: float) -> None:
        super().__init__(sde, dataset)
        states = dataset.states[dataset.choose(len(dataset.states), 8000)]
        sizes = torch.logspace(-1.3, 0.3, PROBES).to(states)[:, None] / dataset.dimension**0.5
        probes = dataset.draw(PROBES)
        probes = probes + sizes * normal_like(probes, dataset.generator())
        nearest = states[torch.cdist(probes.float(), states.float()).argmin(1)]
        offsets = probes - nearest
        self.ends = torch.stack([probes, nearest], 1)
        self.distances = offsets.square().sum(1)
        self.normals = offsets / self.distances[:, None] / sde.rate.detach()
        self.weight, self.pull = trust / PROBES, pull

    @staticmethod
    def suits(dataset: Dataset, sde: SDE) -> bool:
        return dataset.delayed or (dataset.dimension > 3 and sde.velocity.flexible)

    @torch.no_grad()
    def refresh(self) -> None:
        sde = self.sde
        reach = sde.forcing_within(self.ends[:, 1], 1 / sde.rate).sum()
        self.outside = self.distances / (self.distances + reach + sde.velocity.grain**2)

    def loss(self) -> Tensor:
        return self.weight * self._shortfall().square().sum() / 2

    def curvature(self) -> Tensor:
        short = self._shortfall() > 0
        if not short.any():
            return self._padded(self.ends.new_zeros(1, 1))
        normals = self.outside[:, None] * self.normals
        cotangents = torch.stack([normals, -normals], 1)[short, None]
        slopes = self.sde.pullback(self.ends[short], cotangents)[:, 0]
        return self._padded(self.weight * gram(slopes))

    def _shortfall(self) -> Tensor:
        outer, inner = self.sde.drift(self.ends.flatten(0, 1)).view_as(self.ends).unbind(1)
        return self.outside * (((outer - inner) * self.normals).sum(1) + self.pull).relu()
