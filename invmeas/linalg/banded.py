"""Positive definite systems that are tridiagonal in blocks, as a chain of states gives."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invmeas.errors import SolveError


@dataclass(frozen=True, eq=False)
class Banded:
    """The Cholesky factor of such a matrix, in LAPACK's lower band storage."""

    factor: np.ndarray

    @staticmethod
    def of(diagonal: Tensor, below: Tensor) -> "Banded":
        """From the blocks (n, d, d) on the diagonal, and those (n - 1, d, d) below it."""
        from scipy.linalg import cholesky_banded  # slow to import

        count, size, _ = diagonal.shape
        columns = np.zeros((count, 3 * size, size))
        columns[:, :size], columns[:-1, size : 2 * size] = diagonal.cpu(), below.cpu()
        bands = np.stack([columns[:, k : k + 2 * size, k] for k in range(size)], 1)
        try:
            return Banded(cholesky_banded(bands.reshape(-1, 2 * size).T, lower=True))
        except (np.linalg.LinAlgError, ValueError):
            raise SolveError("the system of a chain of states is singular") from None

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.factor[0]).sum())

    def inverse_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the inverse on the diagonal and below it, by Takahashi's recurrence.

        It is S_k = A_k + G_k S_(k+1) G_k^T, whose steps are joined in pairs until one spans all.
        """
        size = len(self.factor) // 2
        bands = self.factor.T.reshape(-1, size, 2 * size)
        columns = np.zeros((len(bands), 3 * size, size))
        for k in range(size):
            columns[:, k : k + 2 * size, k] = bands[:, k]
        inverses = np.linalg.inv(columns[:, :size])
        gains = -(columns[:, size : 2 * size] @ inverses).swapaxes(1, 2)
        blocks, carried, span = inverses.swapaxes(1, 2) @ inverses, gains.copy(), 1
        while span < len(blocks):
            blocks[:-span] += carried[:-span] @ blocks[span:] @ carried[:-span].swapaxes(1, 2)
            carried[:-span], span = carried[:-span] @ carried[span:], 2 * span
        return blocks, blocks[1:] @ gains[:-1].swapaxes(1, 2)

    def solve(self, right: Tensor) -> Tensor:
        """For right-hand sides (n, d, any)."""
        from scipy.linalg import cho_solve_banded

        flat = right.flatten(0, 1).cpu().numpy()
        solved = cho_solve_banded((self.factor, True), flat, check_finite=False)
        return torch.from_numpy(solved).to(right).reshape(right.shape)
