"""A global polynomial velocity."""

import math
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.errors import InputError
from invmeas.velocity.base import Layout, Velocity

MOST_TERMS = 2000


class Monomials(nn.Module):
    """All monomials up to a degree, lowest first. Each is an earlier one times a coordinate."""

    powers: Tensor  # (terms, d)
    derivative: Tensor  # (d, terms, terms): d monomial[j] / d x[a] is [a, :, j] . monomials

    def __init__(self, dimension: int, degree: int) -> None:
        super().__init__()
        if (count := math.comb(dimension + degree, degree)) > MOST_TERMS:
            raise InputError(
                f"a polynomial of degree {degree} in {dimension} coordinates has {count} terms, "
                f"and the limit is {MOST_TERMS}: lower the degree"
            )
        axes = range(dimension)
        levels = [list(combinations_with_replacement(axes, k)) for k in range(degree + 1)]
        terms = [term for level in levels for term in level]
        place = {term: index for index, term in enumerate(terms)}
        # Within a level, the terms that start with an axis are that axis times a tail of the level
        # below, so slices build a level without any gather.
        self.tails = [
            [sum(term[:1] < (axis,) for term in level if term) for axis in axes]
            for level in levels[1:-1]
        ]
        derivative = torch.zeros(dimension, count, count, dtype=torch.float64)
        for term in terms:
            for position, axis in enumerate(term):
                derivative[axis, place[term[:position] + term[position + 1 :]], place[term]] += 1
        powers = torch.tensor([[term.count(axis) for axis in axes] for term in terms])
        self.register_buffer("powers", powers, persistent=False)
        self.register_buffer("derivative", derivative, persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """The monomials at points (n, d), as (n, terms)."""
        level = coordinates = points.T.contiguous()
        rows = [torch.ones_like(coordinates[:1]), coordinates]
        for tails in self.tails:
            level = torch.cat([level[at:] * x for at, x in zip(tails, coordinates, strict=True)])
            rows.append(level)
        return torch.cat(rows).T


class Polynomial(Velocity):
    """Each component is a polynomial of the given total degree in the coordinates."""

    kept: Tensor  # (terms, o): zero for the terms that pruning has dropped

    def __init__(self, degree: int = 3) -> None:
        super().__init__()
        if not isinstance(degree, int | np.integer) or degree < 1:
            raise InputError(f"a polynomial's degree is a whole number from 1, not {degree!r}")
        self.degree = int(degree)

    def options(self) -> dict[str, Any]:
        return {"degree": self.degree}

    def describe(self) -> str:
        return f"A polynomial of degree {self.degree}"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        self.monomials = Monomials(layout.dimension, self.degree)
        self.work = len(self.monomials.powers)
        shape = len(self.monomials.powers), len(layout.learned)
        self.weights = nn.Parameter(torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("kept", torch.ones_like(self.weights))

    @property
    def coefficients(self) -> Tensor:
        return self.weights * self.kept

    def forward(self, points: Tensor) -> Tensor:
        return (self.coefficients.T @ self.monomials(points).T).T.contiguous()

    def jacobian(self, points: Tensor) -> Tensor:
        slopes = (self.monomials.derivative @ self.coefficients).permute(1, 2, 0)
        return (self.monomials(points) @ slopes.flatten(1)).unflatten(1, slopes.shape[1:])

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        monomials = self.monomials(points.flatten(0, 1)).reshape(*points.shape[:2], -1)
        return (torch.einsum("nst,nkso->nkto", monomials, cotangents) * self.kept).flatten(2)

    def precision(self) -> Tensor:
        return torch.full_like(self.weights.flatten(), 0.1)
