"""Keeping paths near the data where no mesh can see them leave."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import DRIFT, SDE, by_columns, normal_like, steps_for, with_inputs
from invmeas.dynamics.integrate import held
from invmeas.linalg import gram
from invmeas.objectives.objective import Objective

PROBES = 1500
WANDER = 40  # how long the probes are followed, in the model's own time
ASTRAY = 0.5  # the distance from every sample, in standard deviations, at which a path is lost


@dataclass(eq=False, kw_only=True)
class Attraction(Objective):
    """Beside the data, the flow must close in on the nearest sample at `pull` times its rate.

    Data on a thin attractor say nothing of the directions across it, and a flexible velocity left
    to itself often repels there. The penalty is the squared shortfall, times `trust`. It fades
    where process noise alone would carry a path from the data. With `strays`, each round also
    follows the probes, and the flow must head back from wherever they get lost.
    """

    trust: float
    pull: float
    strays: bool = False

    @property
    def description(self) -> str:
        return "a pull towards the data"

    def suits(self, sde: SDE, dataset: Dataset) -> bool:
        meshless = dataset.dimension > 3 or dataset.partial
        return dataset.settled and (dataset.delayed or (meshless and sde.velocity.flexible))

    def setup(self) -> None:
        dataset, dimension = self.dataset, self.dataset.dimension
        self.states = states = dataset.states[dataset.choose(len(dataset), 8000)]
        sizes = (
            torch.logspace(-1.3, 0.3, PROBES, dtype=torch.float64).to(states)[:, None]
            / dimension**0.5
        )
        probes, drivers = dataset.draw(PROBES).tensor_split([dimension], 1)
        probes = probes + sizes * normal_like(probes, dataset.generator())
        self.ends = self._with_nearest(with_inputs(probes, drivers))
        self.weight = self.trust / PROBES

    @torch.no_grad()
    def refresh(self) -> None:
        sde = self.sde
        if self.strays:
            self.ends = torch.cat([self.ends, self._lost()])
        offsets = self._offsets(self.ends)
        distances = offsets.square().sum(1)
        self.normals = offsets / distances[:, None] / sde.rate
        # Beside the data, what counts is the motion relative to the sample's. Astray, it is not.
        self.signs = offsets.new_tensor([1, -1]).repeat(len(offsets), 1)
        self.signs[PROBES:, 1] = 0
        reach = sde.variance_within(self.ends[:PROBES, 1], 1 / sde.rate).sum()
        self.outside = distances / (distances + reach + sde.velocity.grain**2)

    def loss(self) -> Tensor:
        return self.weight * self._shortfall().square().sum() / 2

    def curvature(self) -> Tensor:
        short = self._shortfall() > 0
        if not short.any():
            return self.ends.new_zeros(len(self.sde.blocks), len(self.sde.blocks))
        normals = self.outside[:, None] * self.normals
        cotangents = (self.signs[..., None] * normals[:, None])[short, None]
        slopes = self.sde.pullback(self.ends[short], cotangents)[:, 0]
        return self.sde.blocks.embed(self.weight * gram(slopes), *DRIFT)

    def _shortfall(self) -> Tensor:
        drifts = self.sde.drift(self.ends.flatten(0, 1)).unflatten(0, (-1, 2))
        parting = ((self.signs[..., None] * drifts).sum(1) * self.normals).sum(1)
        return self.outside * (parting + self.pull).relu()

    def _with_nearest(self, points: Tensor) -> Tensor:
        """Each point and then its nearest sample, under the same inputs: (n, 2, d + k)."""
        states, drivers = points.tensor_split([self.dataset.dimension], 1)
        nearest = self.states[torch.cdist(states.float(), self.states.float()).argmin(1)]
        return with_inputs(torch.stack([states, nearest], 1), drivers[:, None])

    def _offsets(self, ends: Tensor) -> Tensor:
        return self.sde.space.difference(*ends[..., : self.dataset.dimension].unbind(1))

    def _lost(self) -> Tensor:
        """The ends for some states along the paths of the probes that end far from the data."""
        sde, points = self.sde, self.ends[:PROBES, 0]
        start, drivers = points.tensor_split([self.dataset.dimension], 1)
        duration = WANDER / float(sde.rate)
        steps = max(8, steps_for(duration, sde.time_step(self.ends[:PROBES, 1])))
        march = sde.integrator(dtype=torch.float32).march(
            by_columns(start.float()), duration, steps, held(drivers)
        )
        paths = with_inputs(torch.stack([states.double() for states in march]), drivers[None])
        paths = paths[:, paths[-1].isfinite().all(1)]
        paths = paths[:, self._astray(self._with_nearest(paths[-1]))]
        # The last states show where the paths stick, and the earlier ones how they get there.
        met = torch.cat([paths[-1, :100], paths.flatten(0, 1)[:: 1 + paths[..., 0].numel() // 200]])
        ends = self._with_nearest(met)
        return ends[self._astray(ends)]

    def _astray(self, ends: Tensor) -> Tensor:
        return self._offsets(ends).norm(dim=1) > ASTRAY
