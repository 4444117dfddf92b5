"""Sparse LU for the Laplacian of a weighted, directed graph."""

from invmeas.linalg.factors import Factors
from invmeas.linalg.gram import gram
from invmeas.linalg.plan import Plan

__all__ = ["Factors", "Plan", "gram"]
