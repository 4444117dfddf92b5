"""Uniform maps made of other uniform maps."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from invmeas.errors import InputError
from invmeas.maps.uniform import Coordinates, UniformMap, Unseen


class _Combination(UniformMap):
    def __init__(self, parts: Sequence[UniformMap]):
        if not parts or not all(isinstance(part, UniformMap) for part in parts):
            raise InputError(
                f"{type(self).__name__} takes one or more uniform maps as separate arguments, "
                f"not {parts!r}"
            )
        self.parts = tuple(parts)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"


class Product(_Combination):
    """Each map on its own coordinates: `Product(f, g)(x, y) = (f(x), g(y))`."""

    def __init__(self, *factors: UniformMap):
        super().__init__(factors)
        ends = accumulate((factor.dimension for factor in factors), initial=0)
        self._shares = [
            (factor, slice(*span)) for factor, span in zip(factors, pairwise(ends), strict=True)
        ]

    @property
    def dimension(self) -> int:
        return sum(factor.dimension for factor in self.parts)

    @property
    def exponents(self) -> tuple[float, ...] | None:
        known = [exponent for factor in self.parts for exponent in factor.exponents or ()]
        return tuple(sorted(known, reverse=True)) if len(known) == self.dimension else None

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        image: list = []
        for factor, own in self._shares:
            image += factor.step(z[own], unseen)
        return image

    def iterate(self, starts: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Factors run apart, which keeps their shortcuts; copies of one run as its many orbits."""
        first = self.parts[0]
        if all(factor == first for factor in self.parts):
            paths = first.iterate(starts.reshape(-1, first.dimension), n, rng)
            return paths.reshape(n, *starts.shape)
        shares = zip(self._shares, rng.spawn(len(self.parts)), strict=True)
        return np.dstack([f.iterate(starts[:, own], n, stream) for (f, own), stream in shares])


class Composition(_Combination):
    """`Composition(f, g)(z) = f(g(z))`: the last map acts first."""

    def __init__(self, *maps: UniformMap):
        super().__init__(maps)
        self._stages = [in_dimension(stage, self.dimension) for stage in reversed(maps)]

    @property
    def dimension(self) -> int:
        return max(stage.dimension for stage in self.parts)

    @property
    def exponents(self) -> tuple[float, ...] | None:
        """Mean log slopes add on the interval. Matrices that do not commute have no such rule."""
        spectra = [stage.exponents for stage in self._stages if stage.exponents is not None]
        stretching = sum(any(spectrum) for spectrum in spectra)
        if len(spectra) < len(self._stages) or (self.dimension > 1 and stretching > 1):
            return None
        return tuple(np.sum(spectra, 0).tolist())

    def step(self, z: Coordinates, unseen: Unseen) -> Coordinates:
        for stage in self._stages:
            z = stage.step(z, unseen)
        return z


def in_dimension(uniform: UniformMap, dimension: int) -> UniformMap:
    """`uniform` as a map of `dimension` coordinates: a map of the interval acts on each."""
    if not isinstance(uniform, UniformMap):
        raise InputError(f"expected a uniform map such as Triangle(1), not {uniform!r}")
    if uniform.dimension == dimension:
        return uniform
    if uniform.dimension == 1:
        return Product(*[uniform] * dimension)
    raise InputError(
        f"{uniform!r} has {uniform.dimension} coordinates, but {dimension} are needed; "
        "choose a map of the interval, or a Product with that many"
    )
