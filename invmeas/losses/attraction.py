"""Keeping paths near the data where no mesh can see them leave."""

import torch
from torch import Tensor

from invmeas.losses.evidence import Evidence
from invmeas.losses.objective import Objective, gram
from invmeas.sde import normal_like
from invmeas.velocity import Dynamics

PROBES = 1500


class Attraction(Objective):
    """Beside the data, the flow must close in on the nearest sample at `pull` times its pace.

    Data on a thin attractor say nothing of the directions across it, and a flexible velocity left
    to itself often repels there. The penalty is the squared shortfall, times `trust`. It fades
    where forcing alone would carry a path from the data.
    """

    def __init__(
        self, dynamics: Dynamics, evidence: Evidence, *, trust: float, pull: float
    ) -> None:
        super().__init__(dynamics, evidence)
        states = evidence.states[evidence.choose(len(evidence.states), 8000)]
        sizes = torch.logspace(-1.3, 0.3, PROBES).to(states)[:, None] / evidence.dimension**0.5
        probes = evidence.draw(PROBES)
        probes = probes + sizes * normal_like(probes, evidence.generator())
        nearest = states[torch.cdist(probes.float(), states.float()).argmin(1)]
        offsets = probes - nearest
        self.ends = torch.stack([probes, nearest], 1)
        self.distances = offsets.square().sum(1)
        self.normals = offsets / self.distances[:, None] / dynamics.rate.detach()
        self.weight, self.pull = trust / PROBES, pull

    @staticmethod
    def suits(evidence: Evidence, dynamics: Dynamics) -> bool:
        return evidence.delayed or (evidence.dimension > 3 and dynamics.velocity.flexible)

    @torch.no_grad()
    def refresh(self) -> None:
        dynamics = self.dynamics
        reach = dynamics.forcing_within(self.ends[:, 1], 1 / dynamics.rate).sum()
        self.outside = self.distances / (self.distances + reach + dynamics.velocity.grain**2)

    def loss(self) -> Tensor:
        return self.weight * self._shortfall().square().sum() / 2

    def curvature(self) -> Tensor:
        short = self._shortfall() > 0
        if not short.any():
            return self._padded(self.ends.new_zeros(1, 1))
        normals = self.outside[:, None] * self.normals
        cotangents = torch.stack([normals, -normals], 1)[short, None]
        slopes = self.dynamics.pullback(self.ends[short], cotangents)[:, 0]
        return self._padded(self.weight * gram(slopes))

    def _shortfall(self) -> Tensor:
        outer, inner = self.dynamics.drift(self.ends.flatten(0, 1)).view_as(self.ends).unbind(1)
        return self.outside * (((outer - inner) * self.normals).sum(1) + self.pull).relu()
