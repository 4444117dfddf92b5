"""A network's covariance in a quarter of the space, for checkpoints."""

import math

import torch
from torch import Tensor

LARGE = 256  # parameters, whose covariance takes half a megabyte
JITTER = 1e-10  # of each variance, which makes a singular covariance definite


def packed(covariance: Tensor | None) -> Tensor | None:
    """A large matrix as a vector: the triangle of its Cholesky factor, in single precision.

    The matrix itself would not survive rounding, as its large entries cancel in every variance.
    """
    if covariance is None or len(covariance) < LARGE:
        return covariance
    jitter = JITTER * covariance.diagonal() + 1e-100
    root, failed = torch.linalg.cholesky_ex(covariance + jitter.diag())
    return covariance if failed else root[torch.ones_like(root, dtype=torch.bool).tril()].float()


def unpacked(stored: Tensor | None) -> Tensor | None:
    if stored is None or stored.ndim == 2:
        return stored
    size = math.isqrt(2 * len(stored))
    root = torch.zeros(size, size, dtype=torch.float64)
    root[torch.ones_like(root, dtype=torch.bool).tril()] = stored.double()
    return root @ root.T
