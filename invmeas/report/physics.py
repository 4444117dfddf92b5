"""The answers that suit a model, worked out once for its report and its metrics."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch

from invmeas.analysis.answer import Answer, pooled
from invmeas.analysis.fixed_points import FixedPoint
from invmeas.analysis.physical import RATES, Physical
from invmeas.analysis.spectra import by_welch
from invmeas.analysis.system import System, driver_names
from invmeas.data.peaks import peaks_of
from invmeas.errors import InvmeasError

Value = TypeVar("Value")

POINTS = 301  # along a scalar law's range
SHALLOWEST = 0.05  # of a dip in the potential that counts as a well
MOST_WELLS = 4
CORE = 0.25  # of the way to the nearest other well: where a path in a plane has arrived
FREQUENCIES = np.logspace(-1, 0.6, 120)  # over the motion's own
EFFORTS = {"spectrum": 0.3, "exponents": 0.1}  # enough for a picture and for two digits


@dataclass(frozen=True, eq=False)
class Well:
    """`barrier` is the lowest way out, and `wait` the mean time until another well is reached."""

    state: np.ndarray
    barrier: Answer | None
    wait: Answer | None


@dataclass(frozen=True, eq=False)
class Physics:
    """Each property is None or empty where the model refuses the question.

    Unless the caller has `chosen` otherwise, inputs are at their means and a season at time zero.
    """

    model: Physical
    chosen: Any = None

    @cached_property
    def inputs(self) -> Any:
        sde = self.model.members[0].sde
        usual = [*sde.space.centres[sde.layout.dimension :][: len(sde.layout.inputs)].tolist(), 0.0]
        named = dict(zip(driver_names(sde), usual, strict=False))
        return (named or None) if self.chosen is None else self.chosen

    @cached_property
    def systems(self) -> list[System]:
        return System.of(self.model.members, self.inputs)

    @cached_property
    def states(self) -> np.ndarray:
        """Where the model goes, (n, d)."""
        first = self.systems[0]
        return first.sde.space.restore(first.sde.space.wrapped(first.pool)).cpu().numpy()

    @cached_property
    def line(self) -> np.ndarray:
        """A scalar law's range. Beyond the states that it visits, a fitted one may lead astray."""
        low, high = self.box[:, 0]
        if self.systems[0].fitted and np.ptp(self.states) > (high - low) / 4:
            low, high = np.clip([self.states.min(), self.states.max()], low, high)
        return np.linspace(low, high, POINTS + 2)[1:-1]

    @cached_property
    def box(self) -> np.ndarray:
        """The corners (2, d) of the data's range."""
        space = self.systems[0].sde.space
        return space.restore(space.inside(self.systems[0].box)).cpu().numpy()

    @cached_property
    def fixed_points(self) -> list[FixedPoint]:
        return self.ask(self.model.fixed_points) or []

    @cached_property
    def potential(self) -> Answer | None:
        """Along the `line`, above the commonest state."""
        if len(self.model.names) > 1:
            return None
        commonest = self.line[np.histogram(self.states, self.line[::10])[0].argmax() * 10 + 5]
        return self.ask(self.model.potential, self.line, [commonest])

    @cached_property
    def wells(self) -> list[Well]:
        """On a line the minima of the potential, and elsewhere the stable fixed points."""
        if self.potential is None or self.systems[0].periodic.any():
            states = [point.state for point in self.fixed_points if point.stable]
            flat = len(self.model.names) == 2 and not self.systems[0].periodic.any()
            several = flat and 1 < len(states) <= MOST_WELLS
            return [Well(s, None, self._wait(s, states) if several else None) for s in states]
        heights = self.potential.value
        bottoms = [peak.index for peak in peaks_of(-heights, SHALLOWEST)]
        if not 1 < len(bottoms) <= MOST_WELLS:
            return [Well(self.line[[k]], None, None) for k in bottoms or [heights.argmin()]]
        return [self._scalar_well(heights, bottoms, k) for k in range(len(bottoms))]

    @cached_property
    def relaxation_time(self) -> float | None:
        """Of a scalar law's slowest mode."""
        slowest = self.potential and self.ask(self._exact.eigenvalues, 1)
        return -1 / float(slowest.value[0].real) if slowest and slowest.value[0].real else None

    @cached_property
    def exponents(self) -> Answer | None:
        if len(self.model.names) == 1:
            return None
        effort = EFFORTS["exponents" if len(self.model.names) > 2 else "spectrum"]
        return self.ask(partial(self._exact.lyapunov, effort=effort))

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Frequencies and powers (n, d), from short paths that blur any narrow peak."""
        model = self._exact
        if len(model.names) == 1 or model.undetermined & RATES or not model.stationary:
            return None

        @torch.no_grad()
        def simulated(inputs: Any) -> tuple[np.ndarray, np.ndarray]:
            systems = System.of(model.members, inputs, EFFORTS["spectrum"])
            frequencies = FREQUENCIES / (model.period or math.tau / systems[0].rate)
            angular = math.tau * systems[0].pool.new_tensor(frequencies)[:, None]
            logs = pooled([by_welch(system, angular) for system in systems]).value
            return frequencies, logs.exp().cpu().numpy()

        return self.ask(simulated)

    @property
    def hops(self) -> tuple[float, float, float] | None:
        """The mean time between hops of the record, that of simulated records, and their scatter
        in its logarithm, where the verdict found two levels in data that do not oscillate."""
        checks = self.model.verdict.checks if self.model.verdict and not self.model.period else ()
        curve = next((check.curve for check in checks if check.name == "waiting"), None)
        return (
            (math.exp(curve.data[0]), math.exp(curve.model[0]), curve.error[0]) if curve else None
        )

    def metrics(self) -> dict[str, Any]:
        """The same keys for every model."""
        waits = [well.wait for well in self.wells if well.wait]
        longest = max(waits, key=lambda wait: wait.value[0], default=None)
        barriers = [float(well.barrier.value[0]) for well in self.wells if well.barrier]
        return {
            "wells": len(self.wells) if self.potential or self.fixed_points else None,
            "barrier": max(barriers, default=None),
            "waiting_time": longest and float(longest.value[0]),
            "waiting_time_error": longest and float(longest.error[0]),
            "hop_time": self.hops and self.hops[1],
            "data_hop_time": self.hops and self.hops[0],
            "relaxation_time": self.relaxation_time,
            "lyapunov_exponent": self.exponents and float(self.exponents.value[0]),
        }

    def ask(self, question: Callable[..., Value], *arguments: Any) -> Value | None:
        """The answer under the `inputs`, or None for a refusal."""
        try:
            return question(*arguments, inputs=self.inputs)
        except InvmeasError:
            return None

    @cached_property
    def _exact(self) -> Any:
        """The model without its covariance, for figures that are shown without errors."""
        model: Any = copy.copy(self.model)
        model.covariance = None
        return model

    def _scalar_well(self, heights: np.ndarray, bottoms: list[int], which: int) -> Well:
        here, line = bottoms[which], self.line
        beside = [bottoms[k] for k in (which - 1, which + 1) if 0 <= k < len(bottoms)]
        spans = [sorted((here, there)) for there in beside]
        top = min(
            (low + heights[low:high].argmax() for low, high in spans), key=heights.__getitem__
        )
        left = line[bottoms[which - 1]] if which else -np.inf
        right = line[bottoms[which + 1]] if which + 1 < len(bottoms) else np.inf
        return Well(
            line[[here]],
            self.ask(self.model.potential, line[[top]], line[[here]]),
            self.ask(self.model.passage_time, line[[here]], lambda x: (x <= left) | (x >= right)),
        )

    def _wait(self, state: np.ndarray, wells: list[np.ndarray]) -> Answer | None:
        others, spread = np.array([w for w in wells if w is not state]), self.states.std(0)

        def distance(states: np.ndarray) -> np.ndarray:
            return np.linalg.norm((states[:, None] - others) / spread, axis=2).min(1)

        radius = CORE * distance(state[None])[0]
        question = partial(self.model.passage_time, effort=EFFORTS["exponents"])
        return self.ask(question, state[None], lambda x: distance(x) < radius)
