"""Block LU of a grounded graph Laplacian, free of cancellation.

The matrix is `A = diag(outflow) - W^T`, where `W[i, j] >= 0` weighs the link from i to j and a
node's outflow includes its leak to the ground. Eliminating nodes leaves a matrix of the same
kind, so only the weights are updated, by sums of products of positive numbers, and each diagonal
is summed afresh from them, as in the Grassmann-Taksar-Heyman algorithm. A leak that is 1e-20 of
the other weights therefore keeps its digits.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.linalg.plan import Batch, Plan

# Pivots inverted at once. Keep it under 150: after `torch.set_num_threads`, batched LU on the CPU
# is silently wrong for larger blocks (pytorch issues 142815 and 141358).
PANEL = 96
# The library's inverse does subtract. It loses as many digits as this bound on how often a walk
# returns to a pivot before it leaves the block.
MAX_RETURNS = 1e6


@dataclass(frozen=True)
class _Step:
    """The elimination of `pivots` (fronts, p) in favour of the `rest` (fronts, r) of their fronts.

    inverse: (fronts, p, p) the inverse of the pivots' block of `A^T`.
    exits: (fronts, p, r) that inverse times the weights from the pivots to the rest.
    entries: (fronts, r, p) the weights from the rest to the pivots.
    """

    pivots: Tensor
    rest: Tensor
    inverse: Tensor
    exits: Tensor
    entries: Tensor


class Factors:
    """The factors of `A` for `weights` (2, e), forth and back along each edge, and `leak` (n,)."""

    def __init__(self, plan: Plan, weights: Tensor, leak: Tensor) -> None:
        self._size = plan.size
        self._steps: list[_Step] = []
        values = torch.cat([weights.flatten(), leak, leak.new_ones(plan.size + 1)])
        remainders: list[tuple[Batch, Tensor]] = []
        for stage in plan.stages:
            storage = values.new_zeros(stage.length)
            storage.index_add_(0, stage.places, values.index_select(0, stage.weights))
            while remainders:
                batch, remainder = remainders.pop()
                places = batch.parent_rows[:, :, None] + batch.parent_columns[:, None, :]
                storage.index_add_(0, places.view(-1), remainder.reshape(-1))
            remainders = [(batch, self._eliminate(batch, storage)) for batch in stage.batches]

    def _eliminate(self, batch: Batch, storage: Tensor) -> Tensor:
        """Record the steps that remove the batch's pivots, and return the weights that remain."""
        nodes, left = batch.nodes, batch.pivots
        count, width = nodes.shape
        fronts = storage[batch.start : batch.start + count * width**2].view(count, width, width)
        while left:
            inverse = _leading_inverse(fronts, min(left, PANEL))
            done = inverse.shape[1]
            exits, entries = inverse @ fronts[:, :done, done:], fronts[:, done:, :done].contiguous()
            fronts = torch.baddbmm(fronts[:, done:, done:], entries, exits)
            pivots, nodes, left = nodes[:, :done], nodes[:, done:], left - done
            self._steps.append(_Step(pivots.flatten(), nodes.flatten(), inverse, exits, entries))
        return fronts

    def solve(self, right: Tensor, *, transposed: bool = False) -> Tensor:
        """`x` (n, columns) with `A x = right`, or with `A^T x = right`."""
        values = torch.cat([right, right.new_zeros(2, right.shape[1])])
        columns = right.shape[1]

        def rows(nodes: Tensor, step: _Step) -> Tensor:
            return values.index_select(0, nodes).view(len(step.inverse), -1, columns)

        for step in self._steps:
            own = rows(step.pivots, step)
            if transposed:
                own = step.inverse @ own
                values.index_copy_(0, step.pivots, own.view(-1, columns))
            passed = (step.entries if transposed else step.exits.mT) @ own
            values.index_add_(0, step.rest, passed.view(-1, columns))
        values[self._size :] = 0
        for step in reversed(self._steps):
            coupling = step.exits if transposed else step.entries.mT
            own = rows(step.pivots, step).baddbmm_(coupling, rows(step.rest, step))
            if not transposed:
                own = step.inverse.mT @ own
            values.index_copy_(0, step.pivots, own.view(-1, columns))
        return values[: self._size]


def _leading_inverse(fronts: Tensor, size: int) -> Tensor:
    """The inverse of the leading block of `size` pivots, or of fewer if that is not accurate."""
    fronts.diagonal(dim1=1, dim2=2)[:, :size] = 0
    outflow = fronts[:, :size].sum(2)
    while size > 1:
        block = -fronts[:, :size, :size]
        block.diagonal(dim1=1, dim2=2).copy_(outflow[:, :size])
        # The transpose is dominant by columns, so the library exchanges no rows.
        inverse = torch.linalg.inv_ex(block.mT).inverse.mT
        returns = inverse.diagonal(dim1=1, dim2=2) * outflow[:, :size]
        if returns.abs().max() < MAX_RETURNS:
            return inverse.clamp_min_(0)
        size //= 2
    return 1 / outflow[:, :1, None]
