"""Which terms of a linear model are significant."""

import torch
from torch import Tensor

SIGNIFICANT = 3.5  # standard errors


def eliminate(
    values: Tensor, covariance: Tensor, kept: Tensor, protects: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Backward elimination: the values, their covariance and the mask of those that remain.

    The least significant value is set to zero and the others are refitted, which for a Gaussian is
    conditioning on that zero. Where `protects[i, j]`, value i is kept as long as value j is.
    """
    values, covariance, kept = values.clone(), covariance.clone(), kept.clone()
    while kept.any():
        scores = values.abs() / covariance.diagonal().clamp(min=1e-300).sqrt()
        free = kept if protects is None else kept & ~(protects & kept).any(1)
        score, weakest = scores.where(free, torch.inf).min(0)
        if score >= SIGNIFICANT:
            break
        column = covariance[weakest].clone()
        if column[weakest] > 0:
            values -= column * (values[weakest] / column[weakest])
            covariance.addr_(column, column / column[weakest], alpha=-1)
        kept[weakest] = False
    return values * kept, covariance, kept
