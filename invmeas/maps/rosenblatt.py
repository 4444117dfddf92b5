"""The Rosenblatt transform, which takes a distribution to the uniform one on the unit cube."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from invmeas.arrays import as_tensor, in_kind
from invmeas.errors import InputError
from invmeas.maps.cells import Cells, cell_indices, cell_points, check_masses, grid_shape
from invmeas.maps.distributions import (
    Chain,
    Triangular,
    gaussian_chain,
    gaussian_moments,
    independent,
    on_device,
)
from invmeas.maps.images import read_brightness
from invmeas.maps.points import as_bounds, as_order, as_points, jacobians, map_points
from invmeas.maps.spline import Law, Spline

Order = Sequence[int] | None
Shape = int | Sequence[int] | None
_DENSITY_CELLS = 2**20
_LANDMARKS = 4097  # even points at which a density on the line is first read


class FittedModel(Protocol):
    """Anything whose `density()` has `.mass` on a `.grid` with `.bounds`."""

    def density(self) -> Any: ...


class Rosenblatt:
    """`R(x)_k = F(x_k | the coordinates before k)`, so that `R(x)` is uniform when `x ~ rho`.

    Build one with a `from_` method. `order` lists the coordinates in the order of conditioning;
    whatever it is, `R(x)_k` belongs to `x_k`. Points have their coordinates on the last axis.
    """

    def __init__(self, transform: Triangular, order: Sequence[int]):
        self._transform, self.order = transform, list(order)
        self.dimension = len(self.order)

    def __call__(self, x: Any) -> Any:
        return map_points(lambda points: self._in_order("forward", points), x, self.dimension)

    def inverse(self, z: Any) -> Any:
        """The point with `R(x) = z`. It is finite, and never inside a region without mass."""
        return map_points(
            lambda points: self._in_order("inverse", points), z, self.dimension, in_cube=True
        )

    def density(self, x: Any) -> Any:
        """`rho(x) = det R'(x)`, the product of the diagonal. The result carries no gradient."""
        points = as_points(x, self.dimension)
        slopes = jacobians(self, points.reshape(-1, self.dimension)).diagonal(dim1=1, dim2=2)
        return in_kind(slopes.prod(1).reshape(points.shape[:-1]), x)

    def _in_order(self, direction: str, points: Tensor) -> Tensor:
        apply = getattr(on_device(self._transform, points.device), direction)
        if self.order == sorted(self.order):
            return apply(points)
        return apply(points[:, self.order])[:, np.argsort(self.order).tolist()]

    @classmethod
    def from_cells(cls, masses: Any, bounds: Any = None, *, order: Order = None) -> Self:
        """Masses on equal cells of a box, by default the unit cube. Axis `k` is coordinate `k`."""
        masses = as_tensor(masses)
        check_masses(masses, "masses")
        box, axes = as_bounds(bounds, masses.ndim), as_order(order, masses.ndim)
        grid_shape(masses.shape, box)
        return cls(Cells(masses.permute(axes), box[axes]), axes)

    @classmethod
    def from_distribution(cls, distribution: Any, *, order: Order = None) -> Self:
        """A continuous `torch.distributions` object or a frozen SciPy distribution.

        It may be a scalar, a batch of independent scalars (PyTorch) or a multivariate normal.
        """
        if moments := gaussian_moments(distribution):
            mean, covariance = moments
            axes = as_order(order, len(mean))
            return cls(gaussian_chain(mean[axes], covariance[axes][:, axes]), axes)
        transform, dimension = independent(distribution)
        return cls(transform, sorted(as_order(order, dimension)))  # every order gives the same

    @classmethod
    def from_conditionals(cls, conditionals: Sequence[Any], *, order: Order = None) -> Self:
        """The chain `rho(x) = rho_0(x_0) rho_1(x_1 | x_0) ...`, in any number of coordinates.

        Entry `k` is a function from the `(n, k)` earlier coordinates to a torch distribution with
        a `cdf` and batch shape `(n,)`; or any scalar distribution, if it does not depend on them.
        """
        links: list[Any] = []
        for k, entry in enumerate(conditionals):
            fixed = isinstance(entry, Distribution) or hasattr(entry, "ppf") or not callable(entry)
            link, dimension = independent(entry) if fixed else (entry, 1)
            if dimension != 1:
                raise InputError(f"conditional {k} describes {dimension} coordinates, not one")
            links.append(link)
        if not links:
            raise InputError("conditionals is empty; give one for each coordinate")
        return cls(Chain(links), as_order(order, len(links)))

    @classmethod
    @torch.no_grad()
    def from_density(
        cls, density: Callable, bounds: Any, *, shape: Shape = None, order: Order = None
    ) -> Self:
        """A function from `(n, d)` tensors to `n` values, which need not be normalised.

        One coordinate is integrated adaptively, and its bounds may be infinite: peaks are then
        sought out to 1e12, and found if they are at least 1e-4 as wide as they are far away. With
        several coordinates, or with a `shape`, the density is read at the centres of that many
        cells, by default 2^20.
        """
        box = as_bounds(bounds)

        def values(points: Tensor) -> Tensor:
            result = as_tensor(density(points.reshape(-1, len(box))), "cpu")
            if result.numel() != len(points):
                raise InputError(
                    f"the density gave shape {tuple(result.shape)} for {len(points)} points; "
                    "it must give one value for each"
                )
            return result.flatten()

        if len(box) == 1 and shape is None:
            low, high = box[0].tolist()
            # Towards an infinite bound they stop near the origin, and the spline searches on.
            first = low if math.isfinite(low) else min(high, 1) - 2
            last = high if math.isfinite(high) else max(low, -1) + 2
            landmarks = torch.linspace(first, last, _LANDMARKS, dtype=torch.float64)
            return cls(Spline(Law(values, low, high, landmarks)), as_order(order, 1))
        counts = grid_shape(
            round(_DENSITY_CELLS ** (1 / len(box))) if shape is None else shape, box
        )
        blocks = torch.arange(math.prod(counts)).split(_DENSITY_CELLS)
        masses = torch.cat([values(cell_points(box, counts, cells, 0.5)) for cells in blocks])
        check_masses(masses, "the density's values")
        return cls.from_cells(masses.reshape(counts), box, order=order)

    @classmethod
    def from_samples(
        cls, samples: Any, bounds: Any = None, *, shape: Shape = None, order: Order = None
    ) -> Self:
        """The histogram of `(n,)` or `(n, d)` samples; rows with NaN are gaps, and are skipped.

        The box defaults to their range, and `shape` to `2 n^(1 / (d + 2))` cells along each axis.
        """
        points = as_tensor(samples, "cpu").detach()
        points = points[:, None] if points.ndim == 1 else points
        if points.ndim == 2:
            points = points[~points.isnan().any(1)]
        if points.ndim != 2 or len(points) < 2:
            raise InputError(f"samples must be (n, d) with n >= 2, not {tuple(points.shape)}")
        n, dimension = points.shape
        extent = torch.stack(points.aminmax(dim=0), 1)
        box = as_bounds(extent if bounds is None else bounds, dimension)
        counts = grid_shape(round(2 * n ** (1 / (dimension + 2))) if shape is None else shape, box)
        inside = points[((box[:, 0] <= points) & (points <= box[:, 1])).all(1)]
        masses = cell_indices(box, counts, inside).bincount(minlength=math.prod(counts))
        check_masses(masses, "the counts of samples within the bounds")
        return cls.from_cells(masses.reshape(counts), box, order=order)

    @classmethod
    def from_image(
        cls, path: str | Path, bounds: Any = None, *, invert: bool = False, order: Order = None
    ) -> Self:
        """Brightness as density, or darkness with `invert`. `x` runs right and `y` runs up."""
        pixels = as_tensor(read_brightness(path, invert)[::-1].T)
        check_masses(pixels, f"the pixels of {path}")
        return cls.from_cells(pixels, bounds, order=order)

    @classmethod
    def from_model(cls, model: FittedModel, *, order: Order = None) -> Self:
        """The stationary density of a fitted model or ensemble."""
        density = model.density()
        return cls.from_cells(density.mass, density.grid.bounds, order=order)
