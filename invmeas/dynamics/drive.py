"""Inputs between the rows at which they were recorded, and the harmonics of a season."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from invmeas.dynamics.integrate import Inputs
from invmeas.dynamics.space import Layout, StateSpace


@dataclass(frozen=True, eq=False)
class Drive:
    """The standardised drivers of some records, at any time within them."""

    times: Tensor  # (n,)
    clock: Tensor  # (n,): the same, shifted so that they rise from one record to the next
    cubics: Tensor  # (n, 4, inputs): by falling power of the time since each row
    layout: Layout
    places: Tensor  # of the rows that it is asked about, among those above

    @staticmethod
    def of(space: StateSpace, inputs: Tensor, times: Tensor, record: Tensor) -> "Drive | None":
        """From `inputs` (n, k) in the user's units, sorted by record. None if nothing drives."""
        layout = space.layout
        if not layout.drivers:
            return None
        named = slice(layout.dimension, layout.dimension + len(layout.inputs))
        values = ((inputs - space.centres[named]) / space.scales[named]).cpu().numpy()
        gaps = times.diff().where(record.diff() == 0, torch.nan)
        cubics = _cubics(values, times.cpu().numpy(), ~(gaps > 0).cpu().numpy(), layout.held)
        usual = gaps.nanmedian().nan_to_num(1) if len(gaps) else 1.0
        clock = torch.cat([times.new_zeros(1), gaps.where(gaps > 0, usual).cumsum(0)])
        return Drive(
            times,
            clock,
            torch.from_numpy(cubics).to(times),
            layout,
            torch.arange(len(times), device=times.device),
        )

    @staticmethod
    def constant(layout: Layout, drivers: Tensor) -> "Drive":
        """One row, whose standardised inputs are those of `drivers` (k,)."""
        inputs, zero = drivers[: len(layout.inputs)], drivers.new_zeros(1)
        return Drive(
            zero,
            zero,
            torch.nn.functional.pad(inputs[None, None], (0, 0, 3, 0)),
            layout,
            zero.long(),
        )

    def subset(self, rows: Tensor) -> "Drive":
        """For these rows alone. The inputs between them stay as they were recorded."""
        return replace(self, places=self.places[rows])

    def at(self, rows: Tensor | slice) -> Tensor:
        """The drivers (..., k) at these rows."""
        rows = self.places[rows]
        return self._with_season(self.cubics[rows, -1], self.times[rows])

    def after(self, rows: Tensor) -> Inputs:
        """The drivers of paths that start at `rows` (n,). Past the last row, inputs are held."""
        rows = self.places[rows]

        def inputs(elapsed: Tensor) -> Tensor:
            moments = self.clock[rows] + elapsed
            before = torch.searchsorted(self.clock, moments, right=True).sub_(1).clamp_(min=0)
            since, cubics = (moments - self.clock[before])[..., None], self.cubics[before]
            values = cubics[..., 0, :]
            for power in range(1, 4):
                values = cubics[..., power, :].addcmul(values, since)
            return self._with_season(values, self.times[rows] + elapsed)

        return inputs

    def _with_season(self, values: Tensor, times: Tensor) -> Tensor:
        if not self.layout.season:
            return values
        return torch.cat([values, self.harmonics(self.layout, times)], -1)

    @staticmethod
    def harmonics(layout: Layout, times: Tensor) -> Tensor:
        """The cosine and the sine of each of the season's, (..., 2 harmonics)."""
        orders = torch.arange(1, layout.harmonics + 1).to(times)
        phases = math.tau * (times / (layout.season or 1))[..., None] * orders
        return torch.stack([phases.cos(), phases.sin()], -1).flatten(-2)


def _cubics(
    values: np.ndarray, times: np.ndarray, breaks: np.ndarray, held: tuple[int, ...]
) -> np.ndarray:
    """A cubic spline through each stretch between `breaks`, or steps for the `held` columns."""
    cubics = np.zeros((len(values), 4, values.shape[1]))
    cubics[:, -1] = values
    if smooth := [column for column in range(values.shape[1]) if column not in held]:
        from scipy.interpolate import CubicSpline  # slow to import

        for rows in np.split(np.arange(len(values)), np.flatnonzero(breaks) + 1):
            if len(rows) > 1:
                spline = CubicSpline(times[rows], values[rows][:, smooth])
                cubics[np.ix_(rows[:-1], np.arange(4), np.array(smooth))] = spline.c.swapaxes(0, 1)
    return cubics
