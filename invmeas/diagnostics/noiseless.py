"""Models without process noise, whose long-run motion can hinge on the slightest kick."""

import copy

import torch
from torch import Tensor

from invmeas.model import Member

WITHOUT_NOISE = (
    "That is for its paths WITHOUT process noise, so use simulate(noise=False): the fitted noise "
    "is below the sensor's and serves its forecasts, but it spoils the long-run motion."
)


def precision(member: Member) -> torch.dtype:
    """Single, unless rounding would be the paths' only noise."""
    return torch.float32 if member.sde.root(member.pool[:1]).any() else torch.float64


def has_faint_noise(member: Member) -> bool:
    """Whether a learned process noise adds less, within a step, than the sensor does at a row.

    Such a noise mostly stands in for the field's small errors.
    """
    sde = member.sde
    if not sde.whole or sde.diffusion.given or sde.velocity.diffusing:
        return False
    return bool((sde.variance_within(member.pool, member.step) < sde.sensor()).all())


def without_noise(member: Member, pool: Tensor) -> Member:
    sde = copy.deepcopy(member.sde)
    sde.diffusion.fixed.zero_()
    return Member(sde, pool, member.provenance, None)
