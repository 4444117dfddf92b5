"""Whether the data call for a sensor noise that is faint beside the forcing."""

import copy

import torch

from invmeas.dynamics import SDE
from invmeas.objectives import Dataset, Prior, Transitions
from invmeas.training.recipe import Stage

NEAR_ZERO = -4.0  # a logarithm of the sensor's level, at which it still has a gradient
DELAY_FLOOR = 3.4e-4  # a standardised variance


@torch.no_grad()
def is_faint(sde: SDE, dataset: Dataset) -> bool:
    """Whether a learned sensor noise is small beside the forcing between two samples.

    There, paths that bend as they spread pass for sensor noise, and the two trade off freely.
    """
    forcing = sde.forcing_within(dataset.draw(500), dataset.spacing)
    physical = not (sde.sensor.given or dataset.delayed)
    return physical and bool((sde.sensor() < forcing / 4).all())


def need(sde: SDE, dataset: Dataset, stage: Stage) -> float:
    """The score test for any sensor noise, over its bar: above one, the data call for it.

    The bar is two standard errors. It is more where the filter has a large bias to remove, and on
    long records, where the filter's own imperfections would pass for evidence.
    """
    sde = copy.deepcopy(sde)
    sde.sensor.reset(NEAR_ZERO)
    transitions = Transitions(sde, dataset, **stage.objectives["transitions"])
    transitions.refresh()
    gradient = sde.gradient(transitions.loss())
    with torch.no_grad():
        matrix = transitions.curvature() + Prior(sde, dataset).curvature()
    matrix.diagonal().mul_(1 + 1e-8).add_(1e-12)
    covariance, levels = torch.linalg.inv(matrix), slice(-sde.channels, None)
    in_errors = covariance[levels] / covariance.diagonal()[levels, None].sqrt()
    bar = 2 + (in_errors @ transitions.bias).abs() / 7 + transitions.windows.gaps.numel() / 20_000
    return float((-(in_errors @ gradient) / bar).nan_to_num(0).max())


def revive(sde: SDE, dataset: Dataset) -> None:
    """Raise a sensor noise that an earlier stage let die away, and that so lost its gradient.

    The filter's bias does that to a faint one. In delay coordinates the noise also holds the
    model's error, which a longer lead brings back.
    """
    forcing = sde.forcing_within(dataset.draw(500), dataset.spacing)
    sde.sensor.raise_to(DELAY_FLOOR if dataset.delayed else forcing / 16)
