"""Checks and small tensor operations shared by everything that takes points."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind
from invmeas.errors import InputError

PointMap = Callable[[Tensor], Tensor]
RESOLUTION = 2.0**-53  # the spacing of float64 numbers just below one
_CPU_BLOCK = 2**16  # points at a time, so that intermediate results stay in the cache


def whole_number(value: Any, name: str, most: int | None = None) -> int:
    """`value` as a positive integer; `1e6` passes."""
    if not isinstance(value, Real) or value % 1 != 0 or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
    number = int(float(value))
    if most is not None and number > most:
        raise InputError(f"{name} is {number}, but the limit is {most}")
    return number


def as_points(values: Any, dimension: int, *, in_cube: bool = False) -> Tensor:
    """`values` with `dimension` coordinates on the last axis, which one coordinate may omit."""
    points = as_tensor(values)
    if dimension == 1 and points.shape[-1:] != (1,):
        points = points[..., None]
    if points.shape[-1:] != (dimension,):
        raise InputError(
            f"expected points with {dimension} coordinates on the last axis, "
            f"but the shape is {tuple(points.shape)}"
        )
    if points.numel():
        least, most = points.detach().aminmax()
        if least.isnan():
            raise InputError("the points contain NaN; drop those rows")
        if in_cube and (least < 0 or most > 1):
            raise InputError(
                f"expected points in the unit cube, but they span {least:g} to {most:g}"
            )
    return points


def as_bounds(bounds: Any, dimension: int | None = None) -> Tensor:
    """A `(d, 2)` tensor of lower and upper faces. Left out, they are those of the unit cube."""
    if bounds is None and dimension is not None:
        bounds = [(0, 1)] * dimension
    box = torch.atleast_2d(as_tensor(bounds)).detach().cpu()
    if box.shape != (dimension or len(box), 2) or not (box[:, 0] < box[:, 1]).all():
        raise InputError(
            f"bounds must be {dimension or 'one or more'} pairs (low, high) with low < high, "
            f"not {box.tolist()}"
        )
    return box


def map_points(function: PointMap, values: Any, dimension: int, *, in_cube: bool = False) -> Any:
    """Apply a function of `(n, d)` tensors, and answer in the shape and kind of `values`."""
    given = as_tensor(values)
    points = as_points(given, dimension, in_cube=in_cube).reshape(-1, dimension)
    if points.is_cpu and not points.requires_grad and len(points) > _CPU_BLOCK:
        images = torch.empty_like(points)
        for first in range(0, len(points), _CPU_BLOCK):
            block = slice(first, first + _CPU_BLOCK)
            images[block] = function(points[block])
    else:
        images = function(points)
    return in_kind(images.reshape(given.shape), values)


def nudge(values: Tensor, low: float, high: float) -> Tensor:
    """Clamp to mend rounding. Unlike a true clamp, it leaves the derivative as it was."""
    clamped = values.detach().clamp(low, high)
    return clamped + (values - values.detach()) if values.requires_grad else clamped


@torch.enable_grad()
def jacobians(function: PointMap, points: Tensor) -> Tensor:
    """`(n, d, d)` derivatives of a function that treats each row of `points` on its own."""
    points = points.detach().requires_grad_()
    rows = [
        torch.autograd.grad(component, points, retain_graph=True)[0]
        for component in function(points).sum(0)
    ]
    return torch.stack(rows, 1)
