"""Which neighbours of a lattice a diffusion matrix is shared among.

With D in units of cells, hops by +s and -s at the rate w diffuse as `w s s^T`. A stencil is a set
of steps s and the rates that make these terms sum to D. A chain needs them all to be non-negative.
"""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor


class Axes:
    """Steps along the axes, which serve for a diagonal matrix. Other stencils add to them."""

    def __init__(self, dimension: int) -> None:
        self.steps = np.eye(dimension, dtype=np.int64)

    def rates(self, diffusion: Tensor) -> Tensor:
        """The rate (..., steps) of each step, for matrices (..., d, d)."""
        return diffusion.diagonal(dim1=-2, dim2=-1)


class Diagonals(Axes):
    """Also both diagonals of each plane, which serve for any diagonally dominant matrix."""

    def __init__(self, dimension: int) -> None:
        super().__init__(dimension)
        corners = [a + sign * b for a, b in combinations(self.steps, 2) for sign in (1, -1)]
        self.steps = np.array([*self.steps, *corners])

    def rates(self, diffusion: Tensor) -> Tensor:
        diffusion = (diffusion + diffusion.mT) / 2
        along = 2 * super().rates(diffusion) - diffusion.abs().sum(-1)
        crosses = [diffusion[..., a, b, None] for a, b in combinations(range(along.shape[-1]), 2)]
        across = [(cross.abs() + sign * cross) / 2 for cross in crosses for sign in (1, -1)]
        return torch.cat([along, *across], -1)


class Selling(Axes):
    """Longer steps, of at most `reach` cells, chosen to serve one strongly correlated matrix.

    Selling's reduction finds d + 1 lattice vectors b that sum to zero and are pairwise obtuse under
    D. The rates are then `-b_i . D b_j`, and the steps are differences of the dual vectors.
    """

    def __init__(self, diffusion: Tensor, reach: int) -> None:
        matrix = diffusion.cpu().numpy()
        dimension = len(matrix)
        super().__init__(dimension)
        base = np.vstack([-self.steps.sum(0), self.steps])
        while (products := np.triu(base @ matrix @ base.T, 1)).max() > 1e-12 * matrix.max():
            acute = np.unravel_index(products.argmax(), products.shape)
            reduced = base + 2 // (dimension - 1) * base[acute[0]]
            reduced[acute[0]], reduced[acute[1]] = -base[acute[0]], base[acute[1]]
            if abs(_dual(reduced)).max() > reach:
                break
            base = reduced
        forms = {tuple(step): np.zeros_like(matrix) for step in self.steps}
        for (first, start), (second, end) in combinations(zip(base, _dual(base), strict=True), 2):
            step = max(tuple(end - start), tuple(start - end))
            forms[step] = -(np.outer(first, second) + np.outer(second, first)) / 2
        self.steps, self._forms = np.array(list(forms)), np.array(list(forms.values()))

    def rates(self, diffusion: Tensor) -> Tensor:
        return torch.einsum("...ab,sab->...s", diffusion, diffusion.new_tensor(self._forms))


def _dual(base: np.ndarray) -> np.ndarray:
    """Zero, then the basis that is dual to all but the first vector of `base`."""
    return np.vstack([0 * base[0], np.linalg.inv(base[1:]).T.round().astype(np.int64)])
