"""Checks and small tensor operations shared by everything that takes points."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind, whole_number
from invmeas.errors import InputError
from invmeas.memory import require

PointMap = Callable[[Tensor], Tensor]
RESOLUTION = 2.0**-53  # the spacing of float64 numbers just below one
_ORBIT_COPIES = 3  # in the cube, in the target's coordinates by blocks, and those joined
_CPU_BLOCK = 2**16  # points at a time, so that intermediate results stay in the cache


def as_order(order: Sequence[int] | None, count: int) -> list[int]:
    """A permutation of 0 to `count` - 1. Left out, it is the identity."""
    entries = list(range(count)) if order is None else as_tensor(order).flatten().tolist()
    if not entries or sorted(entries) != list(range(count)):
        raise InputError(f"order must hold each of 0 to {count - 1} once, not {order}")
    return [whole_number(entry, "an entry of order", least=0) for entry in entries]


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


def as_steps(n: Any, coordinates: int) -> int:
    """A number of steps whose orbits, of that many coordinates in all, fit in memory."""
    steps = whole_number(n, "the number of steps")
    require(_ORBIT_COPIES * 8 * coordinates, steps, "steps")
    return steps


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


def nudge(values: Tensor, low: Any, high: Any) -> Tensor:
    """Clamp values that rounding took out of range. Unlike a clamp, it keeps their derivative."""
    clamped = values.detach().clamp(low, high)
    return clamped + (values - values.detach()) if values.requires_grad else clamped


@torch.enable_grad()
def jacobians(function: PointMap, points: Tensor) -> Tensor:
    """`(n, d, d)` derivatives of a function that treats each row of `points` on its own."""
    points = points.detach().requires_grad_()
    images = function(points)
    if not (isinstance(images, Tensor) and images.requires_grad):
        raise InputError("the map must be differentiable: write it in PyTorch's operations")
    rows = [torch.autograd.grad(total, points, retain_graph=True)[0] for total in images.sum(0)]
    return torch.stack(rows, 1)
