"""What an objective is, and the two that need no data: the prior and plain regression."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, flatten


class Objective(ABC):
    """One term of a stage's loss, scaled as a negative log-likelihood so that terms add up."""

    #: Whether `curvature` exists.
    gauss_newton = True
    #: Whether it compares states across time, which needs the model's clock to be about right.
    needs_clock = False

    def __init__(self, sde: SDE, dataset: Dataset) -> None:
        self.sde, self.dataset = sde, dataset

    @staticmethod
    def suits(dataset: Dataset, sde: SDE) -> bool:
        """Whether it can be built for these data and this model."""
        return True

    def refresh(self) -> None:  # noqa: B027
        """Update, between steps, whatever `loss` holds fixed during one."""

    @abstractmethod
    def loss(self) -> Tensor:
        """A differentiable scalar. Calling it changes nothing."""

    @abstractmethod
    def curvature(self) -> Tensor:
        """The Gauss-Newton matrix of `loss` over all the parameters. Called without gradients."""

    def _padded(self, drift_block: Tensor) -> Tensor:
        """A matrix over the drift's parameters as one over all."""
        missing = len(flatten(self.sde)) - len(drift_block)
        return torch.nn.functional.pad(drift_block, (0, missing, 0, missing))


class Prior(Objective):
    """The velocity's own prior, and with `gauge` a spring that holds its speed.

    The spring costs nothing, as the rate is free. Without it the parameters would drift along the
    scaling that no density can see.
    """

    def __init__(self, sde: SDE, dataset: Dataset, *, gauge: float = 1e3) -> None:
        super().__init__(sde, dataset)
        self.points = dataset.draw(500)
        if not sde.velocity.standardised:
            self.points = sde.restore(self.points)
        # A velocity in the user's units carries its own rate, and is tied only if that is held.
        tied = sde.velocity.standardised or not sde.log_rate.requires_grad
        self.gauge = gauge if tied and not sde.keeps_known_pace else 0.0
        self.rest = self._log_speed().detach()

    def loss(self) -> Tensor:
        spring = self.gauge * (self._log_speed() - self.rest) ** 2 / 2 if self.gauge else 0.0
        return self.sde.velocity.penalty() + spring

    def curvature(self) -> Tensor:
        velocity = self.sde.velocity
        matrix = velocity.precision().diag()
        if self.gauge:
            field = velocity(self.points)
            slope = velocity.pullback(self.points[None], field[None, None] / field.square().sum())
            matrix += self.gauge * slope[0].T @ slope[0]
        return self._padded(torch.nn.functional.pad(matrix, (1, 0, 1, 0)))

    def _log_speed(self) -> Tensor:
        return self.sde.velocity(self.points).square().mean().log() / 2


class Regression(Objective):
    """Least squares between the drift and `target` velocities (n, d) at `points`."""

    def __init__(self, sde: SDE, dataset: Dataset, points: Tensor, target: Tensor) -> None:
        super().__init__(sde, dataset)
        self.points, self.target = points, target
        self.weight = 3 / target.square().mean()

    def loss(self) -> Tensor:
        misfit = (self.sde.drift(self.points) - self.target)[:, self.sde.learned]
        return self.weight * misfit.square().sum() / 2

    def curvature(self) -> Tensor:
        slopes = self.sde.slopes(self.points).flatten(0, 1)
        return self._padded(self.weight * gram(slopes))


def gram(slopes: Tensor) -> Tensor:
    """J^T J. With many parameters it dominates a step, so only one triangle of blocks is formed."""
    if (size := slopes.shape[1]) < 400:
        slopes = slopes.double()
        return slopes.T @ slopes
    matrix = slopes.new_empty(size, size, dtype=torch.float64)
    slopes = slopes.float()
    for start in range(0, size, 192):
        rows = slopes[:, start : start + 192].T @ slopes[:, start:]
        matrix[start : start + 192, start:], matrix[start:, start : start + 192] = rows, rows.T
    return matrix
