"""Observations as the statistics read them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.series import thin
from invmeas.dynamics import SDE

MOST_COMPARED = 8  # signals in the statistics of time, whose cost grows with their square


@dataclass(frozen=True, eq=False)
class Signals:
    """Each column in units of the data's own spread, and each angle as its cosine and sine."""

    names: tuple[str, ...]
    own: list[int]  # the signals that are no delayed copies of others
    angles: list[int]
    centre: Tensor
    scale: Tensor
    origin: Tensor  # `centre` and `scale` again, in the user's units
    unit: Tensor

    @staticmethod
    def of(sde: SDE, observed: Tensor) -> "Signals":
        """For the standardised observations (n, m) of `sde`."""
        columns, sensor = sde.layout.columns, sde.sensor
        angles = [] if sde.velocity.observing else [a for a in sde.space.angles if a < len(columns)]
        rows = observed[torch.from_numpy(thin(torch.arange(len(observed)).numpy()))]
        centre = rows.nanmean(0).nan_to_num(0)
        scale = (rows - centre).square().nanmean(0).sqrt()
        scale = scale.where(scale > 1e-9, 1)
        origin, unit = sensor.restore(centre), scale * sensor.scale
        for part, value in ((centre, 0), (origin, 0), (scale, 0.5**0.5), (unit, 0.5**0.5)):
            part[angles] = value
        order = [*range(len(columns)), *angles]
        names = [f"cos {name}" if k in angles else name for k, name in enumerate(columns)]
        names += [f"sin {columns[axis]}" for axis in angles]
        own = [k for k, axis in enumerate(order) if axis < sensor.channels][:MOST_COMPARED]
        units = (part[order] for part in (centre, scale, origin, unit))
        return Signals(tuple(names), own, angles, *units)

    def __call__(self, observed: Tensor) -> Tensor:
        """From (..., m) to (..., signals), in single precision."""
        if self.angles:
            turns, place = observed[..., self.angles], observed.new_tensor(self.angles).long()
            observed = torch.cat([observed.index_copy(-1, place, turns.cos()), turns.sin()], -1)
        return ((observed - self.centre.to(observed)) / self.scale.to(observed)).float()

    @property
    def own_names(self) -> list[str]:
        return [self.names[signal] for signal in self.own]
