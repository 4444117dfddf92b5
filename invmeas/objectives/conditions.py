"""An objective on the long-run distribution, once for each setting of the inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invmeas.objectives.objective import Objective


class ByCondition(Objective):
    """The sum of attached `parts`, which are one objective on the rows of each condition."""

    def __init__(self, parts: Sequence[Objective]) -> None:
        self.parts, self.sde, self.dataset = parts, parts[0].sde, parts[0].dataset

    @property
    def name(self) -> str:
        return self.parts[0].name

    @property
    def has_curvature(self) -> bool:
        return self.parts[0].has_curvature

    def refresh(self) -> None:
        for part in self.parts:
            part.refresh()

    def loss(self) -> Tensor:
        return torch.stack([part.loss() for part in self.parts]).sum()

    def curvature(self) -> Tensor:
        return torch.stack([part.curvature() for part in self.parts]).sum(0)
