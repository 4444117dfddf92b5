"""Lyapunov exponents from the Jacobians along an orbit."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind
from invmeas.errors import InputError, SolveError
from invmeas.maps.points import PointMap, jacobians

_BLOCK = 2**21  # entries of Jacobians held at a time
_WORST_CONDITION = 1e4  # a product of two such matrices still resolves its weakest direction


def lyapunov_spectrum(function: PointMap, orbit: Any) -> Any:
    """All exponents, largest first, of a differentiable map of tensors along an `(n, d)` orbit."""
    points = as_tensor(orbit)
    if points.ndim != 2 or not len(points):
        raise InputError(f"orbit must have shape (n, d), not {tuple(points.shape)}")
    return in_kind(log_growth(jacobians_along(function, points)) / len(points), orbit)


def jacobians_along(function: PointMap, orbit: Tensor) -> Iterator[Tensor]:
    """The Jacobians at the points of an orbit, in blocks."""
    for points in orbit.split(1 + _BLOCK // orbit.shape[1] ** 2):
        yield jacobians(function, points)


def log_growth(blocks: Iterable[Tensor]) -> Tensor:
    """The logs of the factors by which `J_n ... J_1` stretches, largest first.

    A frame is carried through the product and made orthonormal again by QR; the diagonals of the
    triangular factors multiply to the stretches.
    """
    frame, growth = None, 0.0
    for block in blocks:
        matrices = block.cpu().numpy()
        if not np.isfinite(matrices).all():
            raise SolveError("the map's Jacobian is not finite on this orbit; choose another start")
        matrices, log_scale = _merge(matrices)
        growth += log_scale
        for matrix in matrices:
            frame, triangle = np.linalg.qr(matrix if frame is None else matrix @ frame)
            with np.errstate(divide="ignore"):  # a critical point rightly gives minus infinity
                growth += np.log(np.abs(triangle.diagonal()))
    return torch.as_tensor(growth).sort(descending=True).values


def _merge(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """Multiply neighbours, all pairs at once, while that is safe: it spares most of the QR steps.

    Returns the shorter sequence, and the log of the scale taken out of its product.
    """
    log_scale = 0.0
    while len(matrices) > 1 and np.linalg.cond(matrices, "fro").max() < _WORST_CONDITION:
        scales = np.abs(matrices).max((1, 2), keepdims=True)
        matrices, log_scale = matrices / scales, log_scale + np.log(scales).sum()
        paired = len(matrices) // 2 * 2
        matrices = np.concatenate([matrices[1::2] @ matrices[:paired:2], matrices[paired:]])
    return matrices, log_scale
