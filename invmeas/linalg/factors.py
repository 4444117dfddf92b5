"""Block LU of a grounded graph Laplacian, free of cancellation.

The matrix is `A = diag(outflow) - W^T`, where `W[i, j] >= 0` weighs the link from i to j and a
node's outflow includes its leak to the ground. Eliminating nodes leaves a matrix of the same
kind, so only the weights are updated, by sums of products of positive numbers, and each diagonal
is summed afresh from them, as in the Grassmann-Taksar-Heyman algorithm. A leak that is 1e-30 of
the other weights therefore keeps its digits.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.linalg.plan import Batch, Plan

# Pivots inverted at once. Keep it under 150: after `torch.set_num_threads`, batched LU on the CPU
# is silently wrong for larger blocks (pytorch issues 142815 and 141358).
PANEL = 96
# The library's inverse does subtract. It loses as many digits as this bound on how often a walk
# returns to a pivot before it leaves the block.
MAX_RETURNS = 1e6
TOLERANCE = 1e-8  # of a residual, over the largest of the terms that cancel in it


class _Step(NamedTuple):
    """The elimination of p `pivots` from each front of a batch, in favour of its r others.

    pivots, others: the nodes, flattened.
    inverse: (fronts, p, p) the inverse of the pivots' block of `A^T`.
    exits: (fronts, p, r) that inverse times the weights from the pivots to the others.
    entries: (fronts, r, p) the weights from the others to the pivots.
    """

    pivots: Tensor
    others: Tensor
    inverse: Tensor
    exits: Tensor
    entries: Tensor


class Factors:
    """The factors of `A` for `weights` (2, e), forth and back along each edge, and `leak` (n,).

    Every solve checks its residual.
    """

    def __init__(self, plan: Plan, weights: Tensor, leak: Tensor) -> None:
        self._plan, self._weights = plan, weights.flatten()
        self._outflow = leak.scatter_add(0, plan.origins, self._weights)
        self._steps: list[_Step] = []
        values = torch.cat([weights[0], leak, weights[1], torch.ones_like(leak), leak.new_zeros(1)])
        if len(plan.star_centres):
            values = torch.cat([values, self._eliminate_stars(values)])
        with plan.workspace() as (storage, above):
            storage[: plan.stages[0].length].zero_()
            for stage, parent in pairwise([*plan.stages, plan.stages[-1]]):
                storage.scatter_add_(0, stage.places, values.index_select(0, stage.weights))
                above[: parent.length].zero_()
                for batch in stage.batches:
                    remainder = self._eliminate(batch, storage)
                    places = batch.parent_rows + batch.parent_columns
                    above.scatter_add_(0, places.view(-1), remainder.reshape(-1))
                storage, above = above, storage

    def _eliminate_stars(self, values: Tensor) -> Tensor:
        """Record the step that removes the stars' centres, and return the shortcuts' weights."""
        centres, tips = self._plan.star_centres, self._plan.star_tips
        outward, inward = values.index_select(0, self._plan.star_links).view(2, len(centres), 1, -1)
        inverse = 1 / outward.sum(2, keepdim=True)
        step = _Step(centres, tips, inverse, inverse * outward, inward.mT)
        self._steps.append(step)
        return (step.entries * step.exits).flatten()

    def _eliminate(self, batch: Batch, storage: Tensor) -> Tensor:
        """Record the steps that remove the batch's pivots, and return the weights that remain."""
        nodes, left = batch.nodes, batch.pivots
        count, width = nodes.shape
        fronts = storage[batch.start : batch.start + count * width**2].view(count, width, width)
        while left:
            # The very last pivot drains only by the leak, so it is taken alone.
            inverse = _leading_inverse(fronts, min(left, PANEL, max(1, fronts.shape[1] - 2)))
            done = inverse.shape[1]
            exits = torch.bmm(inverse, fronts[:, :done, done:])
            entries, fronts = fronts[:, done:, :done].clone(), fronts[:, done:, done:]
            # In place saves a copy, but takes strided fronts one at a time.
            fronts = (fronts if width > 2 * PANEL else fronts.contiguous()).baddbmm_(entries, exits)
            pivots, nodes, left = nodes[:, :done], nodes[:, done:], left - done
            self._steps.append(_Step(pivots.flatten(), nodes.flatten(), inverse, exits, entries))
        return fronts

    def solve(self, right: Tensor, *, transposed: bool = False) -> Tensor:
        """The `x` with `A x = right`, or `A^T x = right`, for `right` (n,) or (n, columns)."""
        values = torch.cat([right, right.new_zeros(2, *right.shape[1:])])
        for step in self._steps:
            own = values.index_select(0, step.pivots)
            if transposed:
                own = _apply(step.inverse, own)
                values.index_copy_(0, step.pivots, own)
            passed = _apply(step.entries if transposed else step.exits.mT, own)
            values.index_add_(0, step.others, passed)
        values[self._plan.size :] = 0
        return self._checked(self._substitute(values, transposed), right, transposed)

    def solve_ones(self) -> Tensor:
        """The `x` with `A x = 1`, in half the time: a link from the ground carries each one."""
        size = self._plan.size
        values = self._outflow.new_zeros(size + 2)
        values[size] = 1
        return self._checked(self._substitute(values, False), values[size], False)

    def _substitute(self, values: Tensor, transposed: bool) -> Tensor:
        for step in reversed(self._steps):
            coupling = step.exits if transposed else step.entries.mT
            own = _apply(coupling, values.index_select(0, step.others))
            own += values.index_select(0, step.pivots)
            values.index_copy_(0, step.pivots, own if transposed else _apply(step.inverse.mT, own))
        return values[: self._plan.size]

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
        inflow = sample.index_select(0, origins).mul_(self._weights)
        residual = (right - outflow).scatter_add_(0, ends, inflow).abs_().max().item()
        scale = outflow.abs_().max().item()
        if not residual <= TOLERANCE * scale < torch.inf:
            raise SolveError(
                f"A sparse solve left a residual of {residual:.1e} in terms of size {scale:.1e}."
            )
        return solution


def _leading_inverse(fronts: Tensor, size: int) -> Tensor:
    """The inverse of the leading block of `size` pivots, or of fewer if that is not accurate."""
    rows = fronts[:, :size]
    diagonal = rows.diagonal(0, 1, 2).zero_()
    outflow = rows.sum(2)
    diagonal.sub_(outflow)
    while size > 1:
        # The transpose is dominant by columns, so the library exchanges no rows.
        block, outflow = rows[:, :size, :size].mT, outflow[:, :size]
        inverse = torch.linalg.inv_ex(block).inverse.mT.abs_()
        if (inverse.diagonal(0, 1, 2) * outflow).max().item() < MAX_RETURNS:
            return inverse
        # Rounding acts as a false leak, in proportion to the outflow. Stop before the first pivot
        # that it swamps, whose diagonal is then summed afresh.
        upper = torch.linalg.lu_factor_ex(block).LU
        growth = torch.linalg.solve_triangular(upper, outflow[:, None], upper=True, left=False)
        size = min(size - 1, int((growth.abs() < MAX_RETURNS).cumprod(2).sum(2).min()))
    return 1 / outflow[:, :1, None]


def _apply(matrices: Tensor, values: Tensor) -> Tensor:
    """Each of the `matrices` times its own run of rows of `values`."""
    count, _, length = matrices.shape
    if values.ndim == 1:  # several times faster as a row than as a column
        return torch.bmm(values.view(count, 1, length), matrices.mT).view(-1)
    return torch.bmm(matrices, values.view(count, length, -1)).flatten(0, 1)
