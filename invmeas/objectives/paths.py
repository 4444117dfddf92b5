"""Each record as one whole path of a law without process noise, seen through a noisy sensor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.data.sensor_noise import noise_profile
from invmeas.dynamics import DRIFT, SDE, flatten
from invmeas.errors import SolveError
from invmeas.filtering.estimation import even_steps
from invmeas.filtering.flow import Flow
from invmeas.filtering.windows import Windows
from invmeas.linalg.banded import Banded
from invmeas.objectives.objective import Objective

MOST_ROWS = 20_000
MOST_STEPS = 16  # of the integrator across one gap
PASSES, SETTLED = 6, 0.05  # of Gauss-Newton on the states, and a gain that ends them
FINEST = 1e-10  # a variance of the defects, which single precision can still tell from rounding
BLOCK = 16  # rows, over which misfits add up if they are not the sensor's


@dataclass(frozen=True, eq=False)
class _Fit:
    """The state at each row, the paths from those across the gaps, and the loss that is left."""

    states: Tensor
    flow: Flow
    defects: Tensor
    loss: float


@dataclass(eq=False, kw_only=True)
class Paths(Objective):
    """The least, over the states x_k at all rows, of the two sums of squares in

        sum_k |y_k - x_k|^2 / R_k + |x_(k+1) - flow(x_k)|^2 / (slack R_k),

    halved, plus `fine_tuning`. This is multiple shooting, with the states integrated out by
    Laplace's method. A large `slack` lets a poor law follow the data, and one near zero
    joins the pieces into one path. The sensor's variance R may grow with the signal.
    """

    slack: float

    uses_times = True

    @property
    def description(self) -> str:
        return "each record as one whole path, without process noise"

    def suits(self, sde: SDE, dataset: Dataset) -> bool:
        noisy = sde.varying or (sde.diffusion.given and bool(sde.diffusion.root().any()))
        whole = sde.whole and not (dataset.partial or dataset.delayed or sde.layout.bounds)
        timed = bool(dataset.times.isfinite().all()) and dataset.resolved
        return whole and timed and len(dataset) <= MOST_ROWS and sde.velocity.dense and not noisy

    def setup(self) -> None:
        sde, dataset = self.sde, self.dataset
        gaps = dataset.times.diff().where(dataset.record.diff() == 0, 0)
        rows = torch.arange(len(gaps), device=gaps.device)[:, None] + dataset.record.new_tensor(
            [0, 1]
        )
        self.windows = Windows(dataset.observed[rows], gaps[:, None], rows, dataset.drive)
        self.variances = noise_profile(dataset, sde.space)
        if sde.sensor.given:
            self.variances = sde.sensor().clamp(min=1e-8).expand_as(self.variances)
        allowed = self.slack * self.variances[:-1] * (gaps / dataset.sampling.spacing)[:, None]
        self.stiffness = (gaps > 0)[:, None] / allowed.clamp(min=FINEST)
        self.anchors, self.weight = dataset.states, 1.0
        self._last: _Fit | None = None

    @torch.no_grad()
    def refresh(self) -> None:
        if self._last is not None:
            self.anchors = self._fit().states
        step = self.sde.time_step(self.windows.points(self.anchors[self.windows.rows])[:, 0])
        self.steps = min(even_steps(float(self.windows.gaps.quantile(0.95)), step), MOST_STEPS)
        self._last = None
        self.weight = 1 / max(1.0, self.mean_square())

    def loss(self) -> Tensor:
        fit = self._fit()
        ends = fit.flow.ends(self.sde)[:, 0]
        tilt = (self.stiffness * fit.defects * (ends.detach() - ends)).sum()
        return self.weight * (fit.loss + tilt) + self.fine_tuning()

    def curvature(self) -> Tensor:
        """With the states following the parameters: the Schur complement of their block."""
        fit = self._fit()
        slopes, carried = (
            fit.flow.sensitivities(self.sde)[:, 0].double(),
            fit.flow.transitions[:, 0],
        )
        shifts = self._system(fit).solve(
            self._gathered(carried, self.stiffness[..., None] * slopes)
        )
        left = (shifts[1:] - carried @ shifts[:-1] - slopes) * self.stiffness.sqrt()[..., None]
        rows = torch.cat([left, shifts / self.variances.sqrt()[..., None]]).flatten(0, 1)
        return self.sde.blocks.embed(self.weight * rows.T @ rows, *DRIFT)

    def estimated_states(self) -> Tensor:
        return self._fit().states

    def residuals(self) -> Tensor:
        """Of the observations from the paths, (n, d)."""
        return self.sde.space.difference(self.dataset.observed, self._fit().states)

    def mean_square(self) -> float:
        """Of the loss's terms, for each observation. It is one if the sensor explains them."""
        return max(2 * self._fit().loss / self.dataset.observed.numel(), 1e-12)

    def dispersion(self) -> float:
        """The variance of sums of residuals, over what the sensor's noise alone would give."""
        whitened = self.residuals() / self.variances.sqrt()
        record = self.dataset.record
        blocks = torch.arange(len(record), device=record.device) // BLOCK + record
        sums = whitened.new_zeros(int(blocks[-1]) + 1, whitened.shape[1])
        squares = sums.index_add(0, blocks, whitened).square().mean(1).sum() / len(record)
        return max(float(squares), self.mean_square())

    def fine_tuning(self) -> Tensor:
        """Half the logarithm of the determinant of the loss's curvature in the states.

        An unstable path fits only from one precise start, which the evidence counts against it.
        The gradient is through the field's slopes along the paths.
        """
        fit = self._fit()
        system, carried = self._system(fit), fit.flow.transitions[:, 0]
        value = carried.new_tensor(system.log_determinant / 2)
        if not torch.is_grad_enabled():
            return value
        own, below = (torch.from_numpy(part).to(carried) for part in system.inverse_blocks())
        pulls = self.stiffness[..., None] * (carried @ own[:-1] - below)
        # A transition matrix F changes by about (F dJ_0 + dJ_1 F) gap / 2, for slopes J.
        first, last = (self.sde.jacobian(fit.flow.nodes[:, 0, end].double()) for end in (0, -1))
        change = (
            pulls * self.windows.gaps[..., None] * (carried @ first + last @ carried)
        ).sum() / 2
        return value + change - change.detach()

    def misfit(self) -> float:
        """The size of that part of the residuals which lasts from one row to the next."""
        residuals, linked = self.residuals(), self.windows.gaps[:, 0] > 0
        return float((residuals[1:] * residuals[:-1])[linked].mean().clamp(min=0).sqrt())

    @torch.no_grad()
    def _fit(self) -> _Fit:
        """At the present parameters."""
        if self._last is not None and torch.equal(self._last.flow.parameters, flatten(self.sde)):
            return self._last
        fit, share = self._at(self.anchors), 1.0
        for _ in range(PASSES):
            misses = self.sde.space.difference(self.dataset.observed, fit.states) / self.variances
            pulls = (self.stiffness * fit.defects)[..., None]
            pulls = misses[..., None] - self._gathered(fit.flow.transitions[:, 0], pulls)
            shifts = self._system(fit).solve(pulls)
            if (shifts * pulls).sum() < SETTLED * max(1, fit.loss / misses.numel()):
                break
            trial = self._at(self.sde.space.inside(fit.states + share * shifts[..., 0]))
            fit, share = (trial, 1.0) if trial.loss < fit.loss else (fit, share / 4)
        self._last = fit
        return fit

    def _at(self, states: Tensor) -> _Fit:
        space = self.sde.space
        flow = Flow.run(self.sde, self.windows, states[self.windows.rows], self.steps)
        states = torch.cat([flow.anchors[:, 0], states[-1:]])  # as they were rounded
        defects = space.difference(states[1:], flow.ends(self.sde)[:, 0])
        misses = space.difference(self.dataset.observed, states)
        loss = (misses.square() / self.variances).sum() + (self.stiffness * defects.square()).sum()
        if not loss.isfinite():
            raise SolveError("the paths across the gaps are not finite")
        return _Fit(states, flow, defects, float(loss) / 2)

    def _system(self, fit: _Fit) -> Banded:
        """The loss's Gauss-Newton matrix in the states."""
        carried = fit.flow.transitions[:, 0]
        weighted, diagonal = self.stiffness[..., None] * carried, (1 / self.variances).diag_embed()
        diagonal[:-1] += carried.mT @ weighted
        diagonal[1:] += self.stiffness.diag_embed()
        return Banded.of(diagonal, -weighted)

    @staticmethod
    def _gathered(carried: Tensor, by_gap: Tensor) -> Tensor:
        """The defects' transposed Jacobian in the states, times `by_gap` (n - 1, d, any)."""
        zero = torch.zeros_like(by_gap[:1])
        return torch.cat([zero, by_gap]) - torch.cat([carried.mT @ by_gap, zero])
