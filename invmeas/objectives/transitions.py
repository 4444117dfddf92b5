"""The likelihood of each timed sample, given the ones before it."""

import math

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, advance, by_columns, flatten, normal_like, steps_for
from invmeas.filtering.fisher import information
from invmeas.filtering.flow import Flow
from invmeas.filtering.kalman import Filtered, Windows, kalman, smoothed
from invmeas.objectives.objective import Objective
from invmeas.objectives.strides import delay_stride, stride_within

WINDOW = 8  # gaps in a window
# Degrees of freedom of the innovations' Student law. In a full state, a wild innovation is a path
# that took another turn. In delay coordinates it is mostly the model's fault, and must be mended.
TAILS, DELAY_TAILS = 8.0, 18.0
MOST_STEPS = 500
FEWEST_ROWS, ROWS_PER_PARAMETER = 5000, 10  # of the Jacobian behind the curvature
EXACT = 5e-4  # a variance of the innovations
WIDEST = 0.07  # the variance that forcing may add within a gap, if the sampling leaves a choice


class Transitions(Objective):
    """A Student likelihood of the Kalman filter's innovations, over windows of the record.

    The filter separates the sensor's noise from the forcing, and integrates the model across each
    gap. A dense record is thinned to a `lead` in units of its memory. Delay coordinates are only
    roughly a Markov state, and a longer `delay_lead` makes their model right over the times that
    matter, as far as forcing adds no more variance than `delay_spread`. At most `budget` gaps are
    used, so neither time nor memory grows with the record.

    The filter's Gaussian picture is biased where paths spread far within a gap. `debias` runs it
    on records simulated from the model too, and subtracts the gradient that it has there. Where the
    forcing is instead faint beside the sensor's noise, the bias comes from linearising about a
    noisy state, and linearising about the smoothed state removes it.
    """

    needs_clock = True

    def __init__(
        self,
        sde: SDE,
        dataset: Dataset,
        *,
        lead: float,
        budget: int,
        delay_lead: float | None = None,
        delay_spread: float = WIDEST,
        debias: bool = False,
    ) -> None:
        super().__init__(sde, dataset)
        self.debias, self.probes = debias and not dataset.delayed, dataset.draw(1000)
        if dataset.delayed:
            spread = delay_spread if delay_lead else math.inf
            stride = delay_stride(sde, dataset, delay_lead or lead, spread)
        else:
            stride = stride_within(sde, dataset, lead, WIDEST)
        while not len(windows := Windows.cut(dataset, stride, WINDOW, budget // WINDOW)):
            stride //= 2
        # Long gaps, many coordinates and wide networks each cost more, and so get fewer windows.
        cost = self._steps(windows) * (dataset.dimension**2 + 10 + sde.velocity.work)
        self.windows = windows[: max(100, 250 * budget // (WINDOW * cost))]
        # Thinned windows overlap in time, and all of them together hold only one record's worth.
        # A flexible velocity errs by more than the forcing, though, and each offset shows it more.
        worth = len(dataset.timed_rows) / (stride * self.windows.gaps.numel())
        self.weight = 1.0 if sde.velocity.flexible else min(1.0, worth)
        self.tails = DELAY_TAILS if dataset.delayed else TAILS
        self.consistency = _consistency(dataset.dimension, self.tails)
        self.bias = torch.zeros_like(flatten(sde).detach())

    @staticmethod
    def suits(dataset: Dataset, sde: SDE) -> bool:
        return dataset.timed

    @torch.no_grad()
    def refresh(self) -> None:
        self.steps, sde = self._steps(self.windows), self.sde
        forcing = sde.forcing_within(self.probes, self.windows.gaps.amax(1).median())
        calm = bool(forcing.mean() < sde.sensor().mean() / 4)
        self.bias = torch.zeros_like(self.bias)
        if not hasattr(self, "flow") or (self.debias and not calm):
            self.flow = self._linearise(self.windows)
        else:
            filtered = self._filter(self.windows, self.flow)
            anchors = smoothed(filtered, self.windows, self.flow) if calm else filtered.starts
            self.flow = Flow.run(sde, anchors, self.windows.gaps, self.steps)
        if self.debias and not calm:
            self.bias = torch.stack(list(map(self._gradient, self._simulated()))).mean(0)

    def loss(self) -> Tensor:
        tilt = self.bias @ (flatten(self.sde) - self.flow.parameters)
        return self._misfit(self.windows, self.flow) - tilt

    def curvature(self) -> Tensor:
        """Fisher's information, from enough of the windows to estimate it."""
        rows = max(FEWEST_ROWS, ROWS_PER_PARAMETER * self.sde.drift_size)
        # A network's units each serve a small part of the data, and more windows meet them all.
        met = 4 * ROWS_PER_PARAMETER * self.sde.drift_size * self.sde.velocity.flexible
        some = slice(max(rows, met) // (WINDOW * self.dataset.dimension))
        windows, flow = self.windows[some], self.flow[some]
        generator = self.dataset.generator()
        matrix = information(self.sde, windows, flow, self.tails, rows, generator)
        return self.weight * len(self.windows) / len(windows) * matrix

    def _steps(self, windows: Windows) -> int:
        sde, longest = self.sde, float(windows.gaps.max())
        noise = sde.forcing_within(self.probes, longest) + sde.sensor()
        # Nearly exact data would let the fit learn the integrator's error.
        fineness = 2 if noise.max() < EXACT and not self.dataset.delayed else 1
        steps = steps_for(longest, sde.time_step(self.probes) / fineness)
        return min(steps + steps % 2, MOST_STEPS)

    @torch.no_grad()
    def _linearise(self, windows: Windows) -> Flow:
        """The flow from the observations, or from filtered states if the sensor is noisy."""
        flow = Flow.run(self.sde, windows.observed[:, :-1], windows.gaps, self.steps)
        if self.sde.sensor().max() < 1e-4:
            return flow
        return Flow.run(self.sde, self._filter(windows, flow).starts, windows.gaps, self.steps)

    def _filter(self, windows: Windows, flow: Flow) -> Filtered:
        return kalman(self.sde, windows, flow, flow.ends(self.sde))

    def _misfit(self, windows: Windows, flow: Flow) -> Tensor:
        filtered = self._filter(windows, flow)
        surprise = (filtered.distances / self.tails).log1p()
        steepness = self.consistency * (self.tails + self.dataset.dimension)
        terms = steepness * surprise + filtered.covariances.slogdet().logabsdet
        return self.weight * terms[windows.gaps > 0].sum() / 2

    def _gradient(self, windows: Windows) -> Tensor:
        with torch.enable_grad():
            return self.sde.gradient(self._misfit(windows, self._linearise(windows)))

    @torch.no_grad()
    def _simulated(self) -> list[Windows]:
        """Two records like the data's from the model, with opposite noise so that most cancels."""
        sde, gaps = self.sde, self.windows.gaps
        generator = self.dataset.generator()

        def mirrored(like: Tensor, generator: torch.Generator) -> Tensor:
            half = normal_like(like[: len(gaps)], generator)
            return torch.cat([half, -half])

        noise, spread = sde.noise(generator, mirrored), sde.sensor().sqrt()
        step, drift = float(gaps.max()) / self.steps, sde.bind(torch.float32)
        state = by_columns(self.flow.nodes[:, -1, 0].repeat(2, 1))
        observed = [state + spread * mirrored(state, generator)]
        for gap in gaps.repeat(2, 1).T:
            state = advance(drift, state, gap[:, None], step, noise)
            observed.append(state + spread * mirrored(state, generator))
        return [Windows(half, gaps) for half in torch.stack(observed, 1).chunk(2)]


def _consistency(dimension: int, tails: float) -> float:
    """The factor on Student's loss that makes it find the true covariance of Gaussian data."""
    lengths = torch.linspace(0.005, 12, 1200, dtype=torch.float64)
    chi = ((dimension - 1) * lengths.log() - lengths.square() / 2).softmax(0)
    return dimension / float(chi @ ((tails + dimension) / (1 + tails / lengths.square())))
