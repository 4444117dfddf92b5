"""Polynomials as lists of terms, and their powers about another origin."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Terms(NamedTuple):
    """Several polynomials in the same features. A lower degree's `powers` begin a higher one's."""

    powers: Tensor  # (terms, features)
    coefficients: Tensor  # (terms, polynomials)


@dataclass(frozen=True, eq=False)
class Confinement:
    """Holds each polynomial's coefficients in a plane through `anchor`, for the time of a fit."""

    anchor: Tensor  # (terms, polynomials)
    projectors: Tensor  # (polynomials, terms, terms), orthogonal

    def __call__(self, coefficients: Tensor) -> Tensor:
        return self.anchor + self.along(coefficients - self.anchor)

    def along(self, changes: Tensor) -> Tensor:
        """The part of `changes` (..., terms, polynomials) that lies in the planes."""
        return torch.einsum("pst,...tp->...sp", self.projectors.to(changes), changes)


def recentring(powers: Tensor, shift: Tensor) -> Tensor:
    """The matrix that takes a polynomial's coefficients in z to those in u = z - `shift`.

    Along each axis, (u + shift)^p is the sum over q of C(p, q) shift^(p - q) u^q.
    """
    degrees = range(int(powers.max()) + 1)
    binomial = shift.new_tensor([[math.comb(p, q) for p in degrees] for q in degrees])
    gaps = torch.tensor([[max(p - q, 0) for p in degrees] for q in degrees])
    matrix = shift.new_ones(len(powers), len(powers))
    for p, offset in zip(powers.T, shift, strict=True):
        matrix *= (binomial * offset**gaps)[p][:, p]
    return matrix
