"""From observations in the user's units to standardised dataset and unfitted dynamics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.arrays import as_tensor
from invmeas.data import Observations
from invmeas.dynamics import SDE, Layout
from invmeas.errors import InputError
from invmeas.objectives import Dataset
from invmeas.training.recipe import Recipe
from invmeas.training.settings import Settings

MESH_MARGIN = 0.5  # standard deviations between the bulk of the data and the mesh's walls
FIELD_MARGIN = 0.7  # and between the outermost sample and where the fitted field gives way


def pose(
    observations: Observations, recipe: Recipe, velocity: nn.Module, settings: Settings, seed: int
) -> tuple[SDE, Dataset]:
    """The dynamics to fit and the evidence to fit them to, both on the settings' device."""
    device, diffusion, sensor_noise = settings.device, settings.diffusion, settings.sensor_noise
    states, weights = as_tensor(observations.states), as_tensor(observations.weights)
    centre = weights @ states
    states = states - centre
    scale = (weights @ states.square()).sqrt()
    states /= scale
    dataset = Dataset(
        states.to(device),
        weights.to(device),
        as_tensor(observations.times, device),
        torch.from_numpy(np.array(observations.record)).to(device),
        observations.embedding.lag if observations.embedding else None,
        seed,
    )
    bulk = dataset.draw(50_000).cpu().quantile(states.new_tensor([2e-4, 1 - 2e-4]), dim=0)
    formulas = _known_by_axis(settings.known or {}, observations.names)
    layout = Layout(
        names=observations.names,
        learned=tuple(axis for axis in range(len(scale)) if axis not in formulas),
        bounds=tuple(map(tuple, _widened(bulk, MESH_MARGIN).T.tolist())),
        shape=recipe.finest(len(scale)),
    )
    sde = SDE(
        velocity,
        layout,
        centre=centre,
        scale=scale,
        limits=_widened(torch.stack(states.aminmax(dim=0)), FIELD_MARGIN),
        known=formulas,
        diffusion="full" if diffusion is None else diffusion,
        sensor_noise=sensor_noise if sensor_noise is not None or dataset.timed else 0.0,
        channels=len(observations.channels),
    )
    if not sde.velocity.standardised or formulas:
        _check_field(sde, dataset.draw(500).cpu())
    return sde.to(device), dataset


def _check_field(sde: SDE, points: Tensor) -> None:
    """Users' own formulas and modules must work on the data before a fit leans on them."""
    try:
        field = sde.drift(points)
    except (RuntimeError, IndexError) as error:
        raise InputError(f"the velocity fails on states {tuple(points.shape)}: {error}") from None
    if field.shape != points.shape:
        raise InputError(f"the velocity maps {tuple(points.shape)} to {tuple(field.shape)}")
    if not field.isfinite().all():
        state = sde.restore(points[~field.isfinite().all(1)][0]).tolist()
        raise InputError(f"the velocity is not finite at the observed state {state}")


def _widened(box: Tensor, margin: float) -> Tensor:
    return box + margin * box.new_tensor([[-1], [1]])


def _known_by_axis(known: Mapping[Any, str], names: tuple[str, ...]) -> dict[int, str]:
    axes = {str(axis): axis for axis in range(len(names))} | {n: a for a, n in enumerate(names)}
    if unknown := [key for key in known if str(key) not in axes]:
        raise InputError(f"known names the component {unknown[0]!r}; they are {', '.join(axes)}")
    formulas = {axes[str(key)]: str(text) for key, text in known.items()}
    if len(formulas) == len(names):
        raise InputError("known gives every component, which leaves no velocity to learn")
    return formulas
