"""From observations in the user's units to a standardised dataset and unfitted SDEs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.arrays import as_tensor
from invmeas.data import Observations
from invmeas.data.dataset import Dataset
from invmeas.data.observations import FEWEST_STATES
from invmeas.dynamics import SDE, Drive, Layout, Sensor, StateSpace
from invmeas.errors import InputError
from invmeas.training.candidate import Candidate
from invmeas.training.recipe import Recipe
from invmeas.training.runner import can_run
from invmeas.training.settings import Settings

MESH_MARGIN = 0.5  # standard deviations between the bulk of the data and the mesh's walls
FIELD_MARGIN = 0.7  # and between the outermost sample and where the fitted field gives way


@dataclass(frozen=True, eq=False)
class Problem:
    """One member's fit. Its tensors are on the settings' device."""

    observations: Observations
    settings: Settings
    seed: int

    @property
    def resampled(self) -> bool:
        """Whether the observations are a bootstrap, whose records are blocks of the data's."""
        return self.settings.bootstrap or (self.settings.members or 1) > 1

    @cached_property
    def recipe(self) -> Recipe:
        return self.settings.stages()

    @cached_property
    def units(self) -> tuple[Tensor, Tensor]:
        """The centre and the scale of each observed value."""
        centre, scale = self._moments(self.observations.states)
        for column, period in self.observations.axes.angles.items():
            centre[column], scale[column] = 0, period / math.tau
        return centre, scale

    @cached_property
    def dataset(self) -> Dataset:
        """The observations, taken for the state."""
        data, device, (centre, scale) = self.observations, self.settings.device, self.units
        states = (as_tensor(data.states) - centre).div_(scale).to(device)
        gaps = None if data.missing is None else torch.from_numpy(data.missing).to(device)
        times, record = as_tensor(data.times), torch.from_numpy(np.array(data.record))
        times, record = times.to(device), record.to(device)
        space = self._space(self._layout(data.names), self.units, states[:2].cpu()).to(device)
        return Dataset(
            states if gaps is None else states.masked_fill(gaps, torch.nan),
            times,
            record,
            Drive.of(space, as_tensor(self.inputs, device), times, record),
            states=states,
            weights=as_tensor(data.weights, device),
            seed=self.seed,
            partial=gaps is not None,
            lag=data.embedding.lag if data.embedding else None,
            angles=tuple(data.axes.angles),
            settled=data.settled or not self.settings.uses_times,
            varying=data.drivers.varying,
        )

    def shortfall(self, blank: Candidate) -> InputError | None:
        """Why the data are too short for this form, if they are.

        A law needs more numbers than it has unknowns, and twice as many from a very short record.
        """
        sde, data = blank.sde, self.observations
        unknowns = sum(p.numel() for p in sde.parameters()) - 1 + sde.layout.dimension
        each, rows = math.ceil(unknowns / len(data.channels)), len(data.states)
        needed = FEWEST_STATES if sde.velocity.flexible else max(each, min(2 * each, FEWEST_STATES))
        if rows >= needed:
            return None
        return InputError(
            f"The data are too short for this form ({sde.velocity.describe()}): {rows} samples, "
            f"and its {unknowns} unknowns need {needed}. Give a law with fewer as "
            "velocity=Equations(...), or more data."
        )

    def blank(self, velocity: nn.Module) -> Candidate:
        """An unfitted SDE of that form, whose state is what is observed."""
        blank = self.posed(velocity, self.dataset, self.observations.names, self.units)
        init, stages = self.settings.init, self.recipe.stages
        if init and len(init.names) != blank.dataset.dimension:
            raise InputError(
                f"init has coordinates {init.names}, and these data {self.observations.names}"
            )
        clocks = {
            Candidate(blank.sde, self.dataset, clocked) for clocked in (False, self.dataset.timed)
        }
        if not any(can_run(stage, candidate) for stage in stages for candidate in clocks):
            if self.dataset.varying:
                raise InputError(
                    "this recipe fits a steady state, and there is none under a season or inputs "
                    "that change: use the default recipe"
                )
            raise InputError(
                f"no stage of this recipe can run on {self.dataset.dimension} coordinates, as a "
                "mesh ends at 3: use the default recipe, or set dimension=3 or less"
            )
        return blank

    def posed(
        self,
        velocity: nn.Module,
        dataset: Dataset,
        names: tuple[str, ...],
        units: tuple[Tensor, Tensor],
        *,
        known: Mapping[Any, str] | None = None,
        diffusion: Any = "auto",
        unforced: tuple[int, ...] = (),
    ) -> Candidate:
        """An unfitted SDE for the states of `dataset`, which have these `names` and `units`.

        `known` and `diffusion` hold where the settings say nothing.
        """
        settings, data = self.settings, self.observations
        formulas = _known_by_axis({**(known or {}), **(settings.known or {})}, names)
        extremes = torch.stack(dataset.states.aminmax(dim=0)).cpu()
        bulk = dataset.states[dataset.draw_rows(50_000)].cpu()
        bulk = bulk.quantile(bulk.new_tensor([2e-4, 1 - 2e-4]), dim=0)
        sensor_noise = settings.sensor_noise
        if sensor_noise is None and not dataset.timed:
            sensor_noise = 0.0

        if data.drivers.season and (dataset.partial or len(names) > 2):
            diffusion = "season"  # in fewer coordinates, the fit finds all that D depends on
        bare = replace(
            self._layout(names),
            learned=tuple(axis for axis in range(len(names)) if axis not in formulas),
            shape=self.recipe.finest(len(names)),
            unforced=unforced,
        )

        def within(shares: Tensor) -> SDE:
            """With those shares (2, d) of the margins on each side."""
            outward = shares * shares.new_tensor([[-1], [1]])
            box, limits = bulk + MESH_MARGIN * outward, extremes + FIELD_MARGIN * outward
            for axis in bare.angles:
                centred = float(data.states[:, axis].min() < -0.05 * bare.angles[axis])
                box[:, axis] = math.pi * (box.new_tensor([0, 2]) - centred)
                limits[:, axis] = limits.new_tensor([-math.inf, math.inf])
            return SDE(
                velocity,
                self._space(replace(bare, box=tuple(map(tuple, box.T.tolist()))), units, limits),
                Sensor(sensor_noise, *self.units, channels=len(data.channels)),
                known=formulas,
                diffusion=diffusion if settings.diffusion is None else settings.diffusion,
            )

        sde = within(torch.ones_like(extremes))
        if not sde.velocity.standardised or formulas:
            points = dataset.draw(500).cpu()
            _check_field(sde, points)
            sde = within(_finite_shares(sde, points))
        return Candidate(sde.to(settings.device), dataset)

    @property
    def inputs(self) -> np.ndarray:
        """At each row, in the user's units: (n, k)."""
        data = self.observations
        return data.states[:, :0] if data.inputs is None else data.inputs

    def _moments(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        values, weights = as_tensor(rows), as_tensor(self.observations.weights)
        centre = weights @ values
        return centre, (weights @ (values - centre).square_()).sqrt()

    def _layout(self, names: tuple[str, ...]) -> Layout:
        """What the data say of a state with these `names`."""
        data = self.observations
        if data.axes.angles and names[: len(data.names)] != data.names:
            raise InputError(f"with an angle, the coordinates must start with {data.names}")
        season = data.drivers.season
        return Layout(
            names=names,
            columns=data.names,
            learned=(),
            box=(),
            shape=(),
            angles={**data.axes.angles},
            bounds=data.by_axis(data.axes.bounds, names),
            inputs=data.drivers.names,
            held=data.drivers.held,
            season=season.period if season else None,
            harmonics=season.harmonics if season else 0,
        )

    def _space(self, layout: Layout, units: tuple[Tensor, Tensor], limits: Tensor) -> StateSpace:
        """For a state in these `units`, with the drivers in their own."""
        centre, scale = self._moments(self.inputs)
        scale = scale.where(scale > 1e-9 * centre.abs(), 1.0)  # a resampling may miss all change
        waves = (0, 2 * layout.harmonics)
        centres = nn.functional.pad(torch.cat([units[0], centre]), waves)
        scales = nn.functional.pad(torch.cat([units[1], scale]), waves, value=1)
        return StateSpace(layout, centres, scales, limits)


@torch.no_grad()
def _check_field(sde: SDE, points: Tensor) -> None:
    """Users' own formulas and modules must work on the data before a fit leans on them."""
    try:
        field = sde.field()(points)
    except (RuntimeError, IndexError) as error:
        raise InputError(f"the velocity fails on states {tuple(points.shape)}: {error}") from None
    if field.shape != (len(points), sde.layout.dimension):
        raise InputError(f"the velocity maps {tuple(points.shape)} to {tuple(field.shape)}")
    if not field.isfinite().all():
        state = sde.space.restore(points[~field.isfinite().all(1)][0]).tolist()
        raise InputError(f"the velocity is not finite at the observed state {state}")


@torch.no_grad()
def _finite_shares(sde: SDE, points: Tensor) -> Tensor:
    """Of each margin (2, d), the share on which the field is finite, as a root is above zero."""
    shares, field, points = torch.ones_like(sde.space.limits), sde.field(), points[:50]
    for side, axis in np.ndindex(*shares.shape):
        outward = FIELD_MARGIN * (2 * side - 1)
        while shares[side, axis] > 0 and axis not in sde.layout.angles:
            moved = points.clone()
            moved[:, axis] = sde.space.limits[side, axis] - outward * (
                1 - 1.01 * shares[side, axis]
            )
            if field(moved).isfinite().all():
                break
            shares[side, axis] *= 0.5 * (shares[side, axis] > 1e-3)
    return shares


def _known_by_axis(known: Mapping[Any, str], names: tuple[str, ...]) -> dict[int, str]:
    axes = {str(axis): axis for axis in range(len(names))} | {n: a for a, n in enumerate(names)}
    if unknown := [key for key in known if str(key) not in axes]:
        raise InputError(f"known names the component {unknown[0]!r}; they are {', '.join(axes)}")
    formulas = {axes[str(key)]: str(text) for key, text in known.items()}
    if len(formulas) == len(names):
        raise InputError("known gives every component, which leaves no velocity to learn")
    return formulas
