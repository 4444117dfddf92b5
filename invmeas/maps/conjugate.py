"""Maps that factor through the unit cube: `M = R_B^-1 o U o R_A`."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind, whole_number
from invmeas.errors import InputError
from invmeas.maps.combined import in_dimension
from invmeas.maps.elementary import Identity
from invmeas.maps.lyapunov import jacobians_along, log_growth
from invmeas.maps.points import RESOLUTION, as_points, jacobians, map_points
from invmeas.maps.rosenblatt import Rosenblatt
from invmeas.maps.uniform import UniformMap


class Transport:
    """`target^-1 o uniform o source`, which takes one distribution to the other.

    Every such map has this form. Without `uniform` it is the Knothe-Rosenblatt rearrangement,
    which in one dimension is the optimal transport map.
    """

    def __init__(self, source: Rosenblatt, target: Rosenblatt, uniform: UniformMap | None = None):
        for end in (source, target):
            if not isinstance(end, Rosenblatt):
                raise InputError(
                    f"expected a Rosenblatt transform, not {type(end).__name__}; "
                    "build one with a Rosenblatt.from_ method"
                )
        if source.dimension != target.dimension:
            raise InputError(
                f"the source has {source.dimension} coordinates and the target {target.dimension}"
            )
        self.source, self.target, self.dimension = source, target, source.dimension
        self.uniform = in_dimension(Identity() if uniform is None else uniform, self.dimension)

    def __call__(self, x: Any) -> Any:
        return in_kind(self.target.inverse(self.uniform(self.source(as_tensor(x)))), x)


class InvariantMap(Transport):
    """`M = R^-1 o U o R`, which leaves the distribution of `R` invariant.

    `M` is periodic, ergodic or mixing exactly when `U` is, and has the same Lyapunov exponents.
    """

    def __init__(self, rosenblatt: Rosenblatt, uniform: UniformMap):
        super().__init__(rosenblatt, rosenblatt, uniform)

    @property
    def exponents(self) -> tuple[float, ...] | None:
        """The theoretical Lyapunov exponents, largest first, or `None` without a formula."""
        return self.uniform.exponents

    def orbit(self, start: Any, n: int) -> Any:
        """`start, M(start), ...`: shape `(n, d)` for one start, `(n, m, d)` for `m` of them.

        It is iterated in the cube and transformed in one batch, and carries no gradient.
        """
        points = as_points(start, self.dimension).detach()
        with torch.no_grad():
            path = self.target.inverse(self.uniform.orbit(self.source(points), n))
        path[0] = points
        return in_kind(path, start)

    def average(self, function: Callable, start: Any, n: int) -> Any:
        """The mean of `function` over an orbit: its expectation in the limit, if `M` is ergodic.

        `function` gets the whole orbit, in the kind of `start`, and keeps its first axis.
        """
        return in_kind(as_tensor(function(self.orbit(start, n))).mean(0), start)

    def lyapunov(self, start: Any, n: int) -> Any:
        """The largest Lyapunov exponent, estimated over `n` steps from each start."""
        return self.lyapunov_spectrum(start, n)[..., 0][()]  # [()] unwraps a NumPy scalar

    def lyapunov_spectrum(self, start: Any, n: int) -> Any:
        """All `d` exponents, largest first, from the Jacobian of `M^n` at each start."""
        points, n = as_points(start, self.dimension), whole_number(n, "the number of steps")
        paths = self.uniform.orbit(self.source(points), n + 1).reshape(n + 1, -1, self.dimension)
        growth = torch.stack([self._log_growth(path) for path in paths.unbind(1)])
        return in_kind(growth.reshape(points.shape) / n, start)

    def _log_growth(self, z: Tensor) -> Tensor:
        """`(M^n)' = (R^-1)'(z_n) U'(z_(n-1)) ... U'(z_0) R'(x_0)`: the inner `R` factors cancel."""
        ends = z[[0, -1]].clamp(RESOLUTION, 1 - RESOLUTION)  # on a face, rho can be 0 or infinite
        first, last = jacobians(self.target.inverse, ends).split(1)
        return log_growth(chain([first.inverse()], jacobians_along(self.uniform, z[:-1]), [last]))


def uniform_factor(
    function: Callable, source: Rosenblatt, target: Rosenblatt | None = None
) -> Callable[[Any], Any]:
    """Recover `U = target o M o source^-1` from a map `M` of `(n, d)` tensors.

    `U` is uniform exactly when `M` takes the source to the target, by default the source again.
    """

    def image(z: Tensor) -> Tensor:
        return (target or source)(as_tensor(function(source.inverse(z))))

    return lambda z: map_points(image, z, source.dimension, in_cube=True)
