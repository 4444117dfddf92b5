"""Factors of a chain whose rates may be negative, which `linalg.Factors` cannot take."""

import numpy as np
import torch
from torch import Tensor

from invmeas.errors import SolveError

PIVOT = 1e-3  # of a column's largest entry: a diagonal that is smaller gives way, at a cost in fill


class SignedFactors:
    """As `Factors`, for one right-hand side at a time, and without its accuracy in tiny entries."""

    def __init__(self, edges: Tensor, rates: Tensor, leak: Tensor) -> None:
        from scipy.sparse import csc_array  # slow to import
        from scipy.sparse.linalg import splu

        hops = rates != 0
        origins, ends, cells = edges[hops], edges.flip(0)[hops], torch.arange(len(leak)).to(edges)
        values = torch.cat([-rates[hops], leak.index_add(0, origins, rates[hops])])
        places = (torch.cat([part, cells]).cpu().numpy() for part in (ends, origins))
        matrix = csc_array((values.cpu().numpy(), tuple(places)))
        try:
            self._factors = splu(matrix, "MMD_AT_PLUS_A", PIVOT, options={"SymmetricMode": True})
        except RuntimeError as error:
            raise SolveError(f"A sparse factorization failed: {error}.") from None

    def solve(self, right: Tensor, *, transposed: bool = False) -> Tensor:
        solution = self._factors.solve(right.detach().cpu().numpy(), "T" if transposed else "N")
        if not np.isfinite(solution).all():
            raise SolveError("A sparse solve overflowed.")
        return torch.from_numpy(solution).to(right)
