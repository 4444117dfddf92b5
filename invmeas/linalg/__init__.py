"""Sparse LU for the Laplacian of a weighted, directed graph."""

from invmeas.linalg.factors import Factors
from invmeas.linalg.plan import Plan, estimated_bytes

__all__ = ["Factors", "Plan", "estimated_bytes"]
