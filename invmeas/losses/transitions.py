"""The likelihood of each timed sample, given the ones before it."""

import math

import torch
from torch import Tensor

from invmeas.losses.evidence import Evidence
from invmeas.losses.fisher import information
from invmeas.losses.flow import Flow
from invmeas.losses.kalman import Filtered, Windows, kalman, smoothed
from invmeas.losses.objective import Objective
from invmeas.losses.strides import delay_stride, stride_within
from invmeas.sde import advance, by_columns, normal_like, steps_for
from invmeas.velocity import Dynamics, flatten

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
        dynamics: Dynamics,
        evidence: Evidence,
        *,
        lead: float,
        budget: int,
        delay_lead: float | None = None,
        delay_spread: float = WIDEST,
        debias: bool = False,
    ) -> None:
        super().__init__(dynamics, evidence)
        self.debias, self.probes = debias and not evidence.delayed, evidence.draw(1000)
        if evidence.delayed:
            spread = delay_spread if delay_lead else math.inf
            stride = delay_stride(dynamics, evidence, delay_lead or lead, spread)
        else:
            stride = stride_within(dynamics, evidence, lead, WIDEST)
        while not len(windows := Windows.cut(evidence, stride, WINDOW, budget // WINDOW)):
            stride //= 2
        # Long gaps, many coordinates and wide networks each cost more, and so get fewer windows.
        cost = self._steps(windows) * (evidence.dimension**2 + 10 + dynamics.velocity.work)
        self.windows = windows[: max(100, 250 * budget // (WINDOW * cost))]
        # Thinned windows overlap in time, and all of them together hold only one record's worth.
        # A flexible velocity errs by more than the forcing, though, and each offset shows it more.
        worth = len(evidence.timed_rows) / (stride * self.windows.gaps.numel())
        self.weight = 1.0 if dynamics.velocity.flexible else min(1.0, worth)
        self.tails = DELAY_TAILS if evidence.delayed else TAILS
        self.consistency = _consistency(evidence.dimension, self.tails)
        self.bias = torch.zeros_like(flatten(dynamics).detach())

    @staticmethod
    def suits(evidence: Evidence, dynamics: Dynamics) -> bool:
        return evidence.timed

    @torch.no_grad()
    def refresh(self) -> None:
        self.steps, dynamics = self._steps(self.windows), self.dynamics
        forcing = dynamics.forcing_within(self.probes, self.windows.gaps.amax(1).median())
        calm = bool(forcing.mean() < dynamics.sensor().mean() / 4)
        self.bias = torch.zeros_like(self.bias)
        if not hasattr(self, "flow") or (self.debias and not calm):
            self.flow = self._linearise(self.windows)
        else:
            filtered = self._filter(self.windows, self.flow)
            anchors = smoothed(filtered, self.windows, self.flow) if calm else filtered.starts
            self.flow = Flow.run(dynamics, anchors, self.windows.gaps, self.steps)
        if self.debias and not calm:
            self.bias = torch.stack(list(map(self._gradient, self._simulated()))).mean(0)

    def loss(self) -> Tensor:
        tilt = self.bias @ (flatten(self.dynamics) - self.flow.parameters)
        return self._misfit(self.windows, self.flow) - tilt

    def curvature(self) -> Tensor:
        """Fisher's information, from enough of the windows to estimate it."""
        rows = max(FEWEST_ROWS, ROWS_PER_PARAMETER * self.dynamics.drift_size)
        # A network's units each serve a small part of the data, and more windows meet them all.
        met = 4 * ROWS_PER_PARAMETER * self.dynamics.drift_size * self.dynamics.velocity.flexible
        some = slice(max(rows, met) // (WINDOW * self.evidence.dimension))
        windows, flow = self.windows[some], self.flow[some]
        generator = self.evidence.generator()
        matrix = information(self.dynamics, windows, flow, self.tails, rows, generator)
        return self.weight * len(self.windows) / len(windows) * matrix

    def _steps(self, windows: Windows) -> int:
        dynamics, longest = self.dynamics, float(windows.gaps.max())
        noise = dynamics.forcing_within(self.probes, longest) + dynamics.sensor()
        # Nearly exact data would let the fit learn the integrator's error.
        fineness = 2 if noise.max() < EXACT and not self.evidence.delayed else 1
        steps = steps_for(longest, dynamics.time_step(self.probes) / fineness)
        return min(steps + steps % 2, MOST_STEPS)

    @torch.no_grad()
    def _linearise(self, windows: Windows) -> Flow:
        """The flow from the observations, or from filtered states if the sensor is noisy."""
        flow = Flow.run(self.dynamics, windows.observed[:, :-1], windows.gaps, self.steps)
        if self.dynamics.sensor().max() < 1e-4:
            return flow
        return Flow.run(self.dynamics, self._filter(windows, flow).starts, windows.gaps, self.steps)

    def _filter(self, windows: Windows, flow: Flow) -> Filtered:
        return kalman(self.dynamics, windows, flow, flow.ends(self.dynamics))

    def _misfit(self, windows: Windows, flow: Flow) -> Tensor:
        filtered = self._filter(windows, flow)
        surprise = (filtered.distances / self.tails).log1p()
        steepness = self.consistency * (self.tails + self.evidence.dimension)
        terms = steepness * surprise + filtered.covariances.slogdet().logabsdet
        return self.weight * terms[windows.gaps > 0].sum() / 2

    def _gradient(self, windows: Windows) -> Tensor:
        with torch.enable_grad():
            return self.dynamics.gradient(self._misfit(windows, self._linearise(windows)))

    @torch.no_grad()
    def _simulated(self) -> list[Windows]:
        """Two records like the data's from the model, with opposite noise so that most cancels."""
        dynamics, gaps = self.dynamics, self.windows.gaps
        generator = self.evidence.generator()

        def mirrored(like: Tensor, generator: torch.Generator) -> Tensor:
            half = normal_like(like[: len(gaps)], generator)
            return torch.cat([half, -half])

        noise, spread = dynamics.noise(generator, mirrored), dynamics.sensor().sqrt()
        step, drift = float(gaps.max()) / self.steps, dynamics.bind(torch.float32)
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
