"""Maps that preserve the uniform distribution on the unit cube, and how they are iterated.

A map of slope 2 shifts one binary digit out of its argument at each step, so a float64 orbit has
none left after 53 steps and falls onto a fixed point. A real number has more digits than are
stored. Each stretching step here therefore draws `unseen()`, the digits below the last stored one,
and adds them where the map has magnified them enough to survive rounding. The orbit is then that
of a typical point within rounding of the start.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, count, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import in_kind
from invmeas.maps.points import RESOLUTION, as_points, as_steps, map_points

Coordinates = Sequence[Any]  # one float, array or tensor for each coordinate
Unseen = Callable[[], Any]  # each call draws new digits for one coordinate
_UNSEEN = 2 * RESOLUTION  # a multiple of every float spacing below one, so new digits are fair
_DRAWS = 2**14  # unseen digits drawn at a time
_FEWEST_ORBITS = 12  # any fewer run faster one by one, on Python floats, than as an array


class UniformMap(ABC):
    """A map `U` of the unit cube with `U(z)` uniform whenever `z` is. Subclasses write `step`."""

    @property
    def dimension(self) -> int:
        """The number of coordinates. A map of one is applied to each coordinate of a point."""
        return 1

    @property
    def exponents(self) -> tuple[float, ...] | None:
        """The theoretical Lyapunov exponents, largest first, or `None` without a formula."""
        return None

    @abstractmethod
    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        """`U(z + unseen())`, in operators that floats, arrays and tensors all have."""

    def __call__(self, z: Any) -> Any:
        def image(points: Tensor) -> Tensor:
            return torch.stack(tuple(self.step(points.unbind(1), lambda: 0.0)), 1)

        return map_points(image, z, self.dimension, in_cube=True)

    def orbit(self, start: Any, n: int) -> Any:
        """`start, U(start), ...`: shape `(n, d)` for one start, `(n, m, d)` for `m` of them."""
        points = as_points(start, self.dimension, in_cube=True)
        starts = points.detach().cpu().numpy().reshape(-1, self.dimension)
        # With one fixed seed, all orbits would merge once their own digits were shifted out.
        rng = np.random.default_rng(starts.flatten().view(np.uint32))
        paths = self.iterate(starts, as_steps(n, starts.size), rng)
        return in_kind(torch.from_numpy(paths).reshape(len(paths), *points.shape), start)

    def iterate(self, starts: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """The `(n, m, d)` orbits of `(m, d)` starts. Override it where there is a shortcut."""
        if 0 < len(starts) < _FEWEST_ORBITS:
            paths = [
                self._walk(start.tolist(), n, own)
                for start, own in zip(starts, rng.spawn(len(starts)), strict=True)
            ]
            return np.stack(paths, 1)
        return self._walk(list(starts.T), n, rng).swapaxes(1, 2)

    def _walk(self, start: Coordinates, n: int, rng: np.random.Generator) -> np.ndarray:
        """One orbit `(n, d)` from floats, or `m` of them `(n, d, m)` from arrays.

        The loop is written in itertools, so that `step` is the only Python code that it runs.
        """
        batch = np.shape(start[0])
        rows = 1 + _DRAWS // max(np.size(start[0]), 1)
        blocks = (_UNSEEN * rng.random((rows, *batch)) for _ in count())
        digits = chain.from_iterable(block if batch else block.tolist() for block in blocks)
        states = accumulate(repeat(digits.__next__), self.step, initial=start)
        flat = np.fromiter(chain.from_iterable(states), (np.float64, batch), n * self.dimension)
        return flat.reshape(n, self.dimension, *batch)
