"""Block LU of a grounded graph Laplacian, free of cancellation.

The matrix is `A = diag(outflow) - W^T`, where `W[i, j] >= 0` weighs the link from i to j and a
node's outflow includes its leak to the ground. Eliminating nodes leaves a matrix of the same
kind, so only the weights are updated, by sums of products of positive numbers, and each diagonal
is summed afresh from them, as in the Grassmann-Taksar-Heyman algorithm. A leak that is 1e-30 of
the other weights therefore keeps its digits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.linalg.plan import Plan
from invmeas.linalg.sweeps import Sweeps
from invmeas.linalg.workspace import borrow_workspace

TOLERANCE = 1e-8  # of a residual, over the largest of the terms that cancel in it


class Factors:
    """The factors of `A` for `weights` (2, e), forth and back along each edge, and `leak` (n,).

    For a plan of several copies both have a leading axis, and a solve takes the copies' nodes one
    after another. Every solve checks its residual. Threads may share a plan, and factors too.
    """

    def __init__(self, plan: Plan, weights: Tensor, leak: Tensor) -> None:
        leak = leak.flatten()
        with torch.inference_mode():
            self._plan, self._workspace = plan, borrow_workspace(plan, self)
            self._workspace.eliminate(weights.flatten(), leak)
            self._outflow = leak.scatter_add(0, plan.origins, self._workspace.hops)

    def solve(self, right: Tensor, *, transposed: bool = False) -> Tensor:
        """The `x` with `A x = right`, or `A^T x = right`, for `right` (n,) or (n, columns)."""
        with self._sweeps(right.shape[1:]) as sweeps:
            return self._checked(sweeps.solve(right, transposed), right, transposed)

    def solve_ones(self) -> Tensor:
        """The `x` with `A x = 1`, in half the time."""
        with self._sweeps(()) as sweeps:
            return self._checked(sweeps.solve_ones(), self._outflow.new_ones(()), False)

    @contextmanager
    def _sweeps(self, columns: tuple[int, ...]) -> Iterator[Sweeps]:
        """Room for one solve. That for a single column is kept, as its views cost a good part."""
        idle = [] if columns else self._workspace.idle_sweeps
        with torch.inference_mode():
            try:
                sweeps = idle.pop()
            except IndexError:
                sweeps = Sweeps(self._plan, self._workspace.steps, columns)
            yield sweeps
        idle.append(sweeps)

    def _checked(self, solution: Tensor, right: Tensor, transposed: bool) -> Tensor:
        """`solution`, if it solves the system. One uneven mixture stands for several columns."""
        sample = solution
        if solution.ndim == 2:
            mixture = torch.arange(solution.shape[1]).to(solution).cos()
            sample, right = solution @ mixture, right @ mixture
        origins, ends = self._plan.origins, self._plan.ends
        if transposed:
            origins, ends = ends, origins
        outflow = self._outflow * sample
        inflow = sample.index_select(0, origins).mul_(self._workspace.hops)
        misfit = (right - outflow).scatter_add_(0, ends, inflow)
        largest = torch.stack([misfit, outflow]).abs_().view(2, self._plan.copies, -1).amax(2)
        for residual, scale in zip(*largest.tolist(), strict=True):
            if not residual <= TOLERANCE * scale < torch.inf:
                raise SolveError(
                    f"A sparse solve left a residual of {residual:.1e} in terms of {scale:.1e}."
                )
        return solution
