"""Dropping the terms of a polynomial that the data do not call for."""

from typing import Any

import torch
from torch import Tensor

from invmeas.dynamics import SDE
from invmeas.model.terms import eliminate
from invmeas.training.candidate import Candidate
from invmeas.training.descent import Steps
from invmeas.training.identifiability import field_error
from invmeas.training.recipe import Stage
from invmeas.training.runner import Runner


def pruned(candidate: Candidate, stage: Stage, runner: Runner) -> Steps[Candidate]:
    """Refit without the insignificant terms, unless that moves the field beyond its errors."""
    whole, dataset, covariance, lean = (
        candidate.sde,
        candidate.dataset,
        candidate.covariance,
        candidate.copy(),
    )
    if covariance is None or not whole.velocity.has_terms or not _prune(lean.sde, covariance):
        return candidate
    lean = yield from runner.run(stage, lean)
    with torch.no_grad():
        old, new = (sde.drift(dataset.draw(500)) for sde in (whole, lean.sde))
    allowed = 0.01 + 4 * field_error(whole, dataset, covariance)
    return lean if (new - old).norm() / old.norm() < allowed else candidate


@torch.no_grad()
def _prune(sde: SDE, covariance: Tensor) -> bool:
    """Drop a polynomial's insignificant terms, move the rest to make up, and say if any went.

    A term stays while a multiple of it does, because a shift of the origin would bring it back.
    """
    velocity: Any = sde.velocity
    powers, outputs = velocity.monomials.powers.cpu(), velocity.weights.shape[1]
    divides = (powers[:, None] <= powers).all(2).fill_diagonal_(False)
    protects = torch.kron(divides, torch.eye(outputs, dtype=torch.bool))
    block, before = sde.blocks["velocity"], velocity.kept.flatten().cpu() > 0
    weights, _, kept = eliminate(
        velocity.coefficients.flatten().cpu(), covariance[block, block], before, protects
    )
    if not kept.any():  # data that show no motion at all are no reason to have none
        return False
    velocity.weights.copy_(weights.view_as(velocity.weights))
    velocity.kept.copy_(kept.view_as(velocity.kept))
    return not torch.equal(kept, before)
