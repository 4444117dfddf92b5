"""A global polynomial velocity."""

import math
from itertools import combinations_with_replacement
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.arrays import whole_number
from invmeas.dynamics.base import Velocity
from invmeas.dynamics.integrate import Field
from invmeas.dynamics.space import Layout
from invmeas.dynamics.terms import Confinement, Terms
from invmeas.errors import InputError

MOST_TERMS = 2000
MOST_DEGREE = 20  # beyond it, the powers of an outlying state leave no digit for the low terms


class Monomials(nn.Module):
    """All monomials up to a degree, lowest first."""

    powers: Tensor  # (terms, d)
    factors: Tensor  # (degree, terms): the axes to multiply, where axis d stands for one
    derivative: Tensor  # (d, terms, terms): d monomial[j] / d x[a] is [a, :, j] . monomials

    def __init__(self, dimension: int, degree: int) -> None:
        super().__init__()
        if (count := math.comb(dimension + degree, degree)) > MOST_TERMS:
            most = max(k for k in range(degree) if math.comb(dimension + k, k) <= MOST_TERMS)
            raise InputError(
                f"a polynomial of degree {degree} in {dimension} coordinates has {count} terms, "
                f"and the limit is {MOST_TERMS}: use a degree of at most {most}"
            )
        axes = range(dimension)
        terms = [t for k in range(degree + 1) for t in combinations_with_replacement(axes, k)]
        place = {term: index for index, term in enumerate(terms)}
        derivative = torch.zeros(dimension, count, count, dtype=torch.float64)
        for term in terms:
            for position, axis in enumerate(term):
                derivative[axis, place[term[:position] + term[position + 1 :]], place[term]] += 1
        powers = torch.tensor([[term.count(axis) for axis in axes] for term in terms])
        factors = torch.tensor([term + (dimension,) * (degree - len(term)) for term in terms])
        self.register_buffer("factors", factors.T.contiguous(), persistent=False)
        self.register_buffer("powers", powers, persistent=False)
        self.register_buffer("derivative", derivative, persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """The monomials at points (n, d), as (n, terms)."""
        rows = torch.cat([points.T, points.new_ones(1, len(points))])
        return (
            rows.index_select(0, self.factors.view(-1)).unflatten(0, self.factors.shape).prod(0).T
        )


class Polynomial(Velocity):
    """Each component is a polynomial of the given total degree in the coordinates."""

    has_terms = True
    confinement: Confinement | None = None  # to the chosen terms, while those are refitted

    def __init__(self, degree: int = 3) -> None:
        super().__init__()
        self.degree = whole_number(degree, "a polynomial's degree", MOST_DEGREE)

    def options(self) -> dict[str, Any]:
        return {"degree": self.degree}

    def describe(self) -> str:
        return f"A polynomial of degree {self.degree}"

    def build(self, layout: Layout, generator: torch.Generator) -> None:
        self.monomials = Monomials(layout.features, self.degree)
        self.affine = self.degree == 1 and not layout.angles
        self.work = len(self.monomials.powers)
        shape = len(self.monomials.powers), len(layout.learned)
        self.weights = nn.Parameter(torch.zeros(shape, dtype=torch.float64))

    @property
    def coefficients(self) -> Tensor:
        return self.confinement(self.weights) if self.confinement else self.weights

    def terms(self) -> Terms:
        return Terms(self.monomials.powers, self.coefficients)

    def forward(self, points: Tensor) -> Tensor:
        return self.bind(points.dtype)(points).contiguous()

    def bind(self, dtype: torch.dtype) -> Field:
        coefficients, monomials = self.coefficients.T.to(dtype), self.monomials.forward
        return lambda points: (coefficients @ monomials(points).T).T

    def jacobian(self, points: Tensor) -> Tensor:
        slopes = (self.monomials.derivative @ self.coefficients).permute(2, 0, 1).to(points)
        columns = slopes.flatten(0, 1) @ self.monomials(points).T
        return columns.T.unflatten(1, slopes.shape[:2])

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        monomials = self.monomials(points.flatten(0, 1)).reshape(*points.shape[:2], -1)
        pulled = monomials.mT[:, None] @ cotangents
        return (self.confinement.along(pulled) if self.confinement else pulled).flatten(2)

    def precision(self) -> Tensor:
        return torch.full_like(self.weights.flatten(), 0.1)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (kept := state.pop(f"{prefix}kept", None)) is not None:  # checkpoint format 1
            state[f"{prefix}weights"] = state[f"{prefix}weights"] * kept
        super()._load_from_state_dict(state, prefix, *rest)
