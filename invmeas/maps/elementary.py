"""The elementary uniform maps of the interval and the square."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import whole_number
from invmeas.errors import InputError
from invmeas.maps.points import RESOLUTION, as_order
from invmeas.maps.uniform import Coordinates, UniformMap, Unseen

_MOST_PERIODS = 2**48  # a step keeps only five binary digits of its argument here
_LONGEST_PERIOD = 2**31  # products of two smaller integers fit in 64 bits


@dataclass(frozen=True)
class Identity(UniformMap):
    """`U(z) = z`."""

    exponents = (0.0,)

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        return z


class Translation(UniformMap):
    """`U(z) = z + shift mod 1`, for one shift or one for each coordinate.

    A shift `p/q`, given as a `Fraction` or as the nearest float, has period `q` exactly.
    """

    def __init__(self, shift: float | Fraction | Sequence[float | Fraction]):
        self.shift = np.ravel(np.asarray(shift)).tolist()
        if not self.shift or not all(math.isfinite(c) for c in self.shift):
            raise InputError(f"shift must be one or more finite numbers, not {shift!r}")
        self._offsets = [float(c % 1) for c in self.shift]

    @classmethod
    def lattice(cls, points: int, generator: Sequence[int]) -> Self:
        """The rank-one lattice rule: `shift = generator / points`, to be run `points` steps."""
        points = whole_number(points, "points", _LONGEST_PERIOD)
        return cls([Fraction(whole_number(g, "a generator"), points) for g in generator])

    @classmethod
    def golden(cls, dimension: int) -> Self:
        """Shifts `g^-1, ..., g^-d` with `g^(d+1) = g + 1`, evenly spread at any orbit length."""
        dimension = whole_number(dimension, "dimension")
        root = 2.0
        for _ in range(64):  # each pass at least halves the error
            root = (1 + root) ** (1 / (dimension + 1))
        return cls([root**-power for power in range(1, dimension + 1)])

    @property
    def dimension(self) -> int:
        return len(self.shift)

    @property
    def exponents(self) -> tuple[float, ...]:
        return (0.0,) * self.dimension

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        return [(z[k] + offset) % 1.0 for k, offset in enumerate(self._offsets)]

    def iterate(self, starts: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """`start + (k p mod q) / q` in integers, since sums of floats drift off the period."""
        ratios = [Fraction(c).limit_denominator(_LONGEST_PERIOD) for c in self.shift]
        if any(abs(ratio - c) > RESOLUTION for ratio, c in zip(ratios, self.shift, strict=True)):
            return super().iterate(starts, n, rng)
        p, q = np.array([(ratio % 1).as_integer_ratio() for ratio in ratios]).T
        steps = np.arange(n)[:, None, None]
        return (starts + steps % q * p % q / q) % 1.0

    def __repr__(self) -> str:
        return f"Translation([{', '.join(map(str, self.shift))}])"


def _wrap(z: Any, unseen: Any, periods: float) -> Any:
    """`periods (z + unseen) mod 1`. Dropping the whole part first makes room for `unseen`."""
    return (periods * z % 1.0 + periods * unseen) % 1.0


@dataclass(frozen=True)
class _Periodic(UniformMap):
    periods: int

    def __post_init__(self) -> None:
        whole_number(self.periods, "periods", _MOST_PERIODS)


class Sawtooth(_Periodic):
    """`s_l(z) = l z mod 1`. `Sawtooth(2)` is the Bernoulli map."""

    @property
    def exponents(self) -> tuple[float, ...]:
        return (math.log(self.periods),)

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        return (_wrap(z[0], unseen(), self.periods),)


class Triangle(_Periodic):
    """`t_l(z) = 1 - 2 |s_l(z) - 1/2|`. `Triangle(1)` is the tent map."""

    @property
    def exponents(self) -> tuple[float, ...]:
        return (math.log(2 * self.periods),)

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        phase = _wrap(z[0], unseen(), self.periods)
        # Autograd gives abs() no slope at the peak, which orbits of many periods do hit.
        return (2.0 * (phase + (phase > 0.5) * (1.0 - 2.0 * phase)),)


@dataclass(frozen=True)
class AsymmetricTriangle(UniformMap):
    """`z / peak` up to `peak`, and `(1 - z) / (1 - peak)` beyond."""

    peak: float

    def __post_init__(self) -> None:
        if not 0 < self.peak < 1:
            raise InputError(f"peak must lie strictly between 0 and 1, not {self.peak!r}")

    @property
    def exponents(self) -> tuple[float, ...]:
        return (-sum(share * math.log(share) for share in (self.peak, 1 - self.peak)),)

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        x, peak = (z[0] + unseen()) % 1.0, self.peak
        return ((x <= peak) * x / peak + (x > peak) * (1.0 - x) / (1.0 - peak),)


class Permutation(UniformMap):
    """Cut the interval into pieces, equal unless `widths` are given, and lay them out in `order`.

    `order=[2, 0, 1]` puts the last third first. Composed after another map it permutes that map's
    range, and composed before it, the domain.
    """

    exponents = (0.0,)

    def __init__(self, order: Sequence[int], widths: Sequence[float] | None = None):
        self.order = as_order(order, np.size(order))
        count = len(self.order)
        sizes = np.ones(count) if widths is None else np.asarray(widths, dtype=float)
        if sizes.shape != (count,) or not (np.isfinite(sizes) & (sizes > 0)).all():
            raise InputError(f"widths must be {count} positive numbers, not {widths}")
        self.widths = sizes / sizes.sum()
        before = np.r_[0, self.widths.cumsum()[:-1]]
        after = np.r_[0, self.widths[self.order].cumsum()[:-1]][np.argsort(self.order)]
        self._cuts, self._shifts = before[1:].tolist(), (after - before).tolist()

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        (x,) = z
        if isinstance(x, float):
            shift = self._shifts[bisect_right(self._cuts, x)]
        elif isinstance(x, Tensor):
            piece = torch.bucketize(x.contiguous(), x.new_tensor(self._cuts), right=True)
            shift = x.new_tensor(self._shifts)[piece]
        else:
            shift = np.take(self._shifts, np.searchsorted(self._cuts, x, "right"))
        return ((x + shift) % 1.0,)

    def __repr__(self) -> str:
        return f"Permutation({self.order}, widths={self.widths.round(6).tolist()})"


@dataclass(frozen=True)
class Baker(UniformMap):
    """`U(x, y) = (2x mod 1, (y + [x >= 1/2]) / 2)`."""

    dimension = 2
    exponents = (math.log(2), -math.log(2))

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        x, y = z
        return _wrap(x, unseen(), 2.0), (y + (x >= 0.5)) / 2.0


@dataclass(frozen=True)
class Cat(UniformMap):
    """Arnold's cat map, `U(x, y) = (2x + y, x + y) mod 1`."""

    dimension = 2
    exponents = (math.acosh(1.5), -math.acosh(1.5))  # logs of the eigenvalues (3 +- sqrt 5) / 2

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        x, y = z
        return ((x + x + y) % 1.0 + unseen()) % 1.0, ((x + y) % 1.0 + unseen()) % 1.0
