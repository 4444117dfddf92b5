"""Solve with finished steps: a sweep up through them, and one back down."""

import math

import torch
from torch import Tensor

from invmeas.linalg.plan import Plan
from invmeas.linalg.steps import Share, Step, carve


class Sweeps:
    """Room for solves with right sides of shape (n, *`columns`), which it keeps in slot order."""

    def __init__(self, plan: Plan, steps: list[Step], columns: tuple[int, ...]) -> None:
        self._slots, self._occupants, width = plan.slots, plan.occupants, math.prod(columns)
        both = plan.slots.new_empty(2, len(plan.occupants), *columns, dtype=torch.float64)
        self._right, self._solution = both
        self._ground = self._solution[-1]
        room = both.new_empty(width * max(len(step.others) for step in steps))
        self._turns, start = [], 0
        for step in steps:
            right, solution = (
                carve(flat, start, *step.pivot_shape, width) for flat in both.flatten(1)
            )
            share = Share(right, solution, carve(room, 0, *step.other_shape, width))
            self._turns.append((step, share, share.others.view(-1, *columns)))
            start += right.numel()

    def solve(self, right: Tensor, transposed: bool) -> Tensor:
        torch.index_select(right, 0, self._occupants, out=self._right)
        # For one column, `scatter_add_` takes half the time.
        add = self._right.scatter_add_ if right.ndim == 1 else self._right.index_add_
        for step, share, others in self._turns:
            step.spread(share, transposed)
            add(0, step.others, others)
        self._ground.zero_()
        return self._descend(transposed)

    def solve_ones(self) -> Tensor:
        """A link from the ground carries a one to each node, and elimination passed those on."""
        self._right.zero_()
        self._ground.fill_(1)
        return self._descend(transposed=False)

    def _descend(self, transposed: bool) -> Tensor:
        for step, share, others in reversed(self._turns):
            torch.index_select(self._solution, 0, step.others, out=others)
            step.collect(share, transposed)
        with torch.inference_mode(False):  # so that autograd can use the result
            return self._solution.index_select(0, self._slots)
