"""Dropping the terms of a polynomial that the data do not call for."""

import torch
from torch import Tensor

from invmeas.dynamics import SDE, Polynomial
from invmeas.model.terms import eliminate


@torch.no_grad()
def prune(sde: SDE, covariance: Tensor) -> bool:
    """Drop a polynomial's insignificant terms, move the rest to make up, and say if any went.

    A term stays while a multiple of it does, because a shift of the origin would bring it back.
    """
    velocity = sde.velocity
    if not isinstance(velocity, Polynomial):
        return False
    powers, outputs = velocity.monomials.powers.cpu(), velocity.weights.shape[1]
    divides = (powers[:, None] <= powers).all(2).fill_diagonal_(False)
    protects = torch.kron(divides, torch.eye(outputs, dtype=torch.bool))
    block, before = slice(1, sde.drift_size), velocity.kept.flatten().cpu() > 0
    weights, _, kept = eliminate(
        velocity.coefficients.flatten().cpu(), covariance[block, block], before, protects
    )
    if not kept.any():  # data that show no motion at all are no reason to have none
        return False
    velocity.weights.copy_(weights.view_as(velocity.weights))
    velocity.kept.copy_(kept.view_as(velocity.kept))
    return not torch.equal(kept, before)
