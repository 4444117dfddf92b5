"""Keeping paths near the data where no mesh can see them leave."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import DRIFT, SDE, normal_like, with_inputs
from invmeas.linalg import gram
from invmeas.objectives.objective import Objective

PROBES = 1500


@dataclass(eq=False, kw_only=True)
class Attraction(Objective):
    """Beside the data, the flow must close in on the nearest sample at `pull` times its rate.

    Data on a thin attractor say nothing of the directions across it, and a flexible velocity left
    to itself often repels there. The penalty is the squared shortfall, times `trust`. It fades
    where process noise alone would carry a path from the data.
    """

    trust: float
    pull: float

    @property
    def description(self) -> str:
        return "a pull towards the data"

    def suits(self, sde: SDE, dataset: Dataset) -> bool:
        meshless = dataset.dimension > 3 or dataset.partial
        return dataset.settled and (dataset.delayed or (meshless and sde.velocity.flexible))

    def setup(self) -> None:
        dataset, dimension = self.dataset, self.dataset.dimension
        states = dataset.states[dataset.choose(len(dataset), 8000)]
        sizes = (
            torch.logspace(-1.3, 0.3, PROBES, dtype=torch.float64).to(states)[:, None]
            / dimension**0.5
        )
        probes, drivers = dataset.draw(PROBES).tensor_split([dimension], 1)
        probes = probes + sizes * normal_like(probes, dataset.generator())
        nearest = states[torch.cdist(probes.float(), states.float()).argmin(1)]
        offsets = self.sde.space.difference(probes, nearest)
        self.ends = with_inputs(torch.stack([probes, nearest], 1), drivers[:, None])
        self.distances = offsets.square().sum(1)
        self.normals = offsets / self.distances[:, None] / self.sde.rate.detach()
        self.weight = self.trust / PROBES

    @torch.no_grad()
    def refresh(self) -> None:
        sde = self.sde
        reach = sde.variance_within(self.ends[:, 1], 1 / sde.rate).sum()
        self.outside = self.distances / (self.distances + reach + sde.velocity.grain**2)

    def loss(self) -> Tensor:
        return self.weight * self._shortfall().square().sum() / 2

    def curvature(self) -> Tensor:
        short = self._shortfall() > 0
        if not short.any():
            return self.ends.new_zeros(len(self.sde.blocks), len(self.sde.blocks))
        normals = self.outside[:, None] * self.normals
        cotangents = torch.stack([normals, -normals], 1)[short, None]
        slopes = self.sde.pullback(self.ends[short], cotangents)[:, 0]
        return self.sde.blocks.embed(self.weight * gram(slopes), *DRIFT)

    def _shortfall(self) -> Tensor:
        outer, inner = self.sde.drift(self.ends.flatten(0, 1)).unflatten(0, (-1, 2)).unbind(1)
        return self.outside * (((outer - inner) * self.normals).sum(1) + self.pull).relu()
