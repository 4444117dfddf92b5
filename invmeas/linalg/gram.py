"""The product behind every Gauss-Newton matrix."""

import torch
from torch import Tensor


def gram(slopes: Tensor) -> Tensor:
    """J^T J. With many parameters it dominates a step, so only one triangle of blocks is formed."""
    if (size := slopes.shape[1]) < 400:
        slopes = slopes.double()
        return slopes.T @ slopes
    matrix = slopes.new_empty(size, size, dtype=torch.float64)
    slopes = slopes.float()
    for start in range(0, size, 192):
        rows = slopes[:, start : start + 192].T @ slopes[:, start:]
        matrix[start : start + 192, start:], matrix[start:, start : start + 192] = rows, rows.T
    return matrix
