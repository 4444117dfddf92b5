"""From observations in the user's units to a standardised dataset and unfitted SDEs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.arrays import as_tensor
from invmeas.data import Observations
from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, Layout, Sensor, StateSpace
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
        values, weights = as_tensor(self.observations.states), as_tensor(self.observations.weights)
        centre = weights @ values
        return centre, (weights @ (values - centre).square_()).sqrt()

    @cached_property
    def dataset(self) -> Dataset:
        """The observations, taken for the state."""
        data, device, (centre, scale) = self.observations, self.settings.device, self.units
        states = (as_tensor(data.states) - centre).div_(scale).to(device)
        gaps = None if data.missing is None else torch.from_numpy(data.missing).to(device)
        return Dataset(
            states if gaps is None else states.masked_fill(gaps, torch.nan),
            as_tensor(data.times, device),
            torch.from_numpy(np.array(data.record)).to(device),
            states=states,
            weights=as_tensor(data.weights, device),
            seed=self.seed,
            partial=gaps is not None,
            lag=data.embedding.lag if data.embedding else None,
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

        def within(shares: Tensor) -> SDE:
            """With those shares (2, d) of the margins on each side."""
            outward = shares * shares.new_tensor([[-1], [1]])
            layout = Layout(
                names=names,
                columns=data.names,
                learned=tuple(axis for axis in range(len(names)) if axis not in formulas),
                box=tuple(map(tuple, (bulk + MESH_MARGIN * outward).T.tolist())),
                shape=self.recipe.finest(len(names)),
                unforced=unforced,
            )
            return SDE(
                velocity,
                StateSpace(layout, *units, extremes + FIELD_MARGIN * outward),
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
        while shares[side, axis] > 0:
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
