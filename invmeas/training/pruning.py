"""Dropping what the data do not call for: terms of a polynomial, and a faint sensor noise."""

import torch
from torch import Tensor

from invmeas.losses import Evidence, Prior, Transitions
from invmeas.losses.transitions import forcing_within
from invmeas.model.terms import eliminate
from invmeas.velocity import Dynamics, Polynomial


@torch.no_grad()
def prune(dynamics: Dynamics, covariance: Tensor) -> bool:
    """Drop a polynomial's insignificant terms, move the rest to make up, and say if any went.

    A term stays while a multiple of it does, because a shift of the origin would bring it back.
    """
    velocity = dynamics.velocity
    if not isinstance(velocity, Polynomial):
        return False
    powers, outputs = velocity.monomials.powers.cpu(), velocity.weights.shape[1]
    divides = (powers[:, None] <= powers).all(2).fill_diagonal_(False)
    protects = torch.kron(divides, torch.eye(outputs, dtype=torch.bool))
    block, before = slice(1, dynamics.drift_size), velocity.kept.flatten().cpu() > 0
    weights, _, kept = eliminate(
        velocity.coefficients.flatten().cpu(), covariance[block, block], before, protects
    )
    if not kept.any():  # data that show no motion at all are no reason to have none
        return False
    velocity.weights.copy_(weights.view_as(velocity.weights))
    velocity.kept.copy_(kept.view_as(velocity.kept))
    return not torch.equal(kept, before)


@torch.no_grad()
def sensor_is_faint(dynamics: Dynamics, evidence: Evidence) -> bool:
    """Whether a learned sensor noise is small beside the forcing between two samples.

    There, paths that bend as they spread pass for sensor noise, and the two trade off freely.
    """
    forcing = forcing_within(dynamics, evidence.draw(500), evidence.spacing)
    return not dynamics.sensor.given and bool((dynamics.sensor() < forcing / 4).all())


def sensor_is_needed(dynamics: Dynamics, transitions: Transitions) -> bool:
    """The score test for a sensor noise that was held near zero while the rest was fitted.

    It asks for two standard errors. It asks for more where the filter had a large bias to remove,
    and on long records, where the filter's own imperfections would pass for evidence.
    """
    transitions.refresh()
    gradient = dynamics.gradient(transitions.loss())
    with torch.no_grad():
        matrix = transitions.curvature() + Prior(dynamics, transitions.evidence).curvature()
    matrix.diagonal().mul_(1 + 1e-8).add_(1e-12)
    covariance = torch.linalg.inv(matrix)
    rows = (
        covariance[-dynamics.channels :] / covariance.diagonal()[-dynamics.channels :, None].sqrt()
    )
    bar = 2 + (rows @ transitions.bias).abs() / 7 + transitions.windows.gaps.numel() / 20_000
    return bool((-(rows @ gradient) > bar).any())
