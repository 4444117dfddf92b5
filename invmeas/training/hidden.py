"""The forms that a fit tries where the data show only part of the state, and no law names the rest.

Each is fitted without the end of each record, on which they are then compared.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from invmeas.data.dataset import Dataset
from invmeas.dynamics import MLP, Polynomial
from invmeas.training import reconstruction
from invmeas.training.candidate import Candidate
from invmeas.training.enclosure import enclosed
from invmeas.training.problem import Problem
from invmeas.training.proposals import Proposal
from invmeas.training.starts import Start

VALIDATION = 0.2  # the share of each record, at its end, on which the forms are compared
MOST_ROWS = 10_000  # that a form is fitted to
ROWS_PER_MEMORY = 3  # a denser record is thinned to about this
LINEAR_WINDOW = 10.0  # the memories of the record from which a linear model gets its first states
FIRST_LEVEL = 2e-3  # of a network's diffusion, at unit variance and speed
WIDTH = 32  # of a network


@dataclass(frozen=True, eq=False)
class HiddenForms:
    """Proposals with free hidden coordinates, for the observations of `problem`."""

    problem: Problem

    @cached_property
    def since(self) -> list[float]:
        """The time in each record from which it is kept for comparing."""
        series, most = self.problem.observations.series, MOST_ROWS * self._stride
        return [
            0.0
            if r.times is None
            else r.times[int(len(r) - 1 - VALIDATION * min(len(r) - 1, most))]
            for r in series
        ]

    def linear(self, dimension: int) -> Proposal:
        """A linear state-space model, from a subspace estimate."""
        span = LINEAR_WINDOW * self._thinned.sampling.memory
        blank = self._blank(
            Polynomial(1), reconstruction.predictive_states(self._thinned, dimension, span)
        )
        matrix, levels = reconstruction.linear_flow(blank.dataset)
        points = blank.dataset.draw(500)
        return self._proposal(blank, points, points @ matrix.T, levels)

    def nonlinear(self, velocity: nn.Module | None, dimension: int, window: float) -> Proposal:
        """From the secants of the principal components of a `window` of so many memories."""
        span = window * max(2, self._thinned.sampling.memory)
        states = reconstruction.principal_states(self._thinned, dimension, span)
        blank = self._blank(velocity or MLP(WIDTH, 1), states)
        dataset = blank.dataset
        first, second, gaps = dataset.sampling.pairs(1, 1000)
        points = dataset.points[first].lerp(dataset.points[second], 0.5)
        return self._proposal(blank, points, (states[second] - states[first]) / gaps[:, None], None)

    @property
    def _stride(self) -> int:
        return max(1, round(self.problem.dataset.sampling.memory / ROWS_PER_MEMORY))

    @cached_property
    def _thinned(self) -> Dataset:
        """Every few rows of the latest, with each offset as a record of its own."""
        dataset, stride = self.problem.dataset, self._stride
        recent = dataset.sampling.rows[-MOST_ROWS * stride :]
        offsets = range(0, stride, -(-stride // max(1, MOST_ROWS * stride // len(recent))))
        thinned = dataset.subset(torch.cat([recent[offset::stride] for offset in offsets]))
        joins = (thinned.record.diff() != 0) | (thinned.times.diff() <= 0)
        record = nn.functional.pad(joins.cumsum(0), (1, 0))
        sizes = record.bincount()
        place = torch.arange(len(record), device=record.device) - (sizes.cumsum(0) - sizes)[record]
        since = dataset.times.new_tensor(self.since)
        late = (
            thinned.times > since[thinned.record]
            if not self.problem.resampled
            else place > (1 - VALIDATION) * sizes[record]
        )
        return replace(thinned, record=record, held_out=late, partial=True)

    def _blank(self, velocity: nn.Module, states: Tensor) -> Candidate:
        names, (centre, scale) = self.problem.observations.names, self.problem.units
        count = states.shape[1] - len(names)
        units = nn.functional.pad(centre, (0, count)), nn.functional.pad(scale, (0, count), value=1)
        hidden = [name for k in range(1, 99) if (name := f"h{k}") not in names][:count]
        dataset = replace(self._thinned, states=states)
        return enclosed(
            self.problem.posed(velocity, dataset, (*names, *hidden), units, diffusion="diagonal")
        )

    def _proposal(
        self, blank: Candidate, points: Tensor, target: Tensor, levels: Tensor | None
    ) -> Proposal:
        dataset = blank.dataset
        rate = 1 / (dataset.sampling.memory * dataset.sampling.spacing)
        residuals = dataset.observed - dataset.states[:, : dataset.observed.shape[1]]
        sensor = residuals.square().nanmean(0).clamp(min=1e-4)
        start = Start(
            points, target, rate, FIRST_LEVEL if levels is None else levels / rate, sensor
        )
        recipe = self.problem.recipe
        return Proposal(blank, [[start]], recipe.hidden_scouting, recipe.hidden_finishing)
