"""One fitted equation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.errors import InputError
from invmeas.model.base import Fitted
from invmeas.model.doubts import explained
from invmeas.model.provenance import Provenance
from invmeas.sde import advance, by_columns, integrate
from invmeas.velocity import Dynamics

MOST_STEPS = 10**8  # of one simulation
PROBES = 1000  # states of the pool, at which the integrator's step is chosen
MIXING = 2.0  # in the model's own unit of time: a sample runs on for one to two times this
BLOCK = 4096  # samples advanced at a time, which keeps them in the cache


class Model(Fitted):
    """dX = v(X) dt + sqrt(2 D) dW, fitted to a recording.

    `pool` holds standardised states from its stationary measure, and `covariance` is that of its
    parameters where they have a meaning. The `own_` methods are this model's part of what `Fitted`
    offers: they take and give float64 tensors in the user's units, and check nothing.
    """

    def __init__(
        self, dynamics: Dynamics, pool: Tensor, provenance: Provenance, covariance: Tensor | None
    ) -> None:
        self.dynamics = dynamics.requires_grad_(False)
        self.pool, self.provenance, self.covariance = pool, provenance, covariance

    @property
    def members(self) -> Sequence["Model"]:
        return [self]

    @cached_property
    def step(self) -> float:
        """The integrator's step."""
        return self.dynamics.time_step(self.pool[:PROBES])

    def own_velocity(self, points: Tensor) -> Tensor:
        """v (n, d) at points (n, d)."""
        return self.dynamics.drift(self.dynamics.standardise(points)) * self.dynamics.scale

    def own_diffusion(self, points: Tensor) -> Tensor:
        """D (n, d, d) at points (n, d)."""
        dynamics = self.dynamics
        matrices = dynamics.diffusion_at(dynamics.standardise(points))
        return (matrices * dynamics.scale.outer(dynamics.scale)).expand(len(points), -1, -1)

    def own_samples(self, count: int, generator: torch.Generator) -> Tensor:
        """States from the pool, each run on for its own random time so that no two are alike."""
        dynamics, size = self.dynamics, len(self.pool)
        starts = self.pool[torch.randperm(size, generator=generator)[torch.arange(count) % size]]
        spans = MIXING * (1 + torch.rand(count, 1, generator=generator)).to(starts) / dynamics.rate
        drift, noise = dynamics.bind(), dynamics.noise(generator)
        states = [
            advance(drift, by_columns(block), span, self.step, noise) if count else block
            for block, span in zip(starts.split(BLOCK), spans.split(BLOCK), strict=True)
        ]
        return dynamics.restore(torch.cat(states))

    def own_paths(self, start: Tensor, times: Tensor, generator: torch.Generator | None) -> Tensor:
        """Paths (len(times), n, d) from `start` (n, d). Without a generator there is no noise."""
        dynamics, span = self.dynamics, float(times[-1] - times[0])
        if span > MOST_STEPS * self.step:
            raise InputError(
                f"times span {span:g}, which is over {MOST_STEPS:.0e} of the model's steps of "
                f"{self.step:.3g}: check their unit"
            )
        noise = dynamics.noise(generator) if generator else None
        path = integrate(dynamics.bind(), dynamics.standardise(start), times, self.step, noise)
        return torch.cat([start[None], dynamics.restore(path[1:])])

    def summary(self) -> str:
        about, dynamics = self.provenance, self.dynamics
        lines = [
            str(about.verdict or "UNFINISHED: the fit was cut short, and has not been verified."),
            f"{dynamics.velocity.describe()} in {', '.join(self.names)}, "
            f"fitted to {about.samples:,} states.",
            *about.notes,
        ]
        if self.period:
            unit = " days" if about.dated else ""
            lines.append(f"It oscillates with a period of {self.period:.5g}{unit}.")
        own = "" if self.clocked else " on the model's own clock"
        lines.append(f"Diffusion along each axis{own}: {_numbers(self.diffusion.diagonal())}.")
        if self.sensor_noise.any():
            lines.append(f"Sensor noise (sd): {_numbers(self.sensor_noise)}.")
        return "\n".join(lines + explained(self.undetermined))

    def state(self) -> dict[str, Any]:
        """Everything in the model, as values that load with `weights_only=True`."""
        return {
            "dynamics": self.dynamics.blueprint(),
            "weights": {name: value.cpu() for name, value in self.dynamics.state_dict().items()},
            "pool": self.pool.cpu().clone(),
            "provenance": self.provenance.state(),
            "covariance": self.covariance,
        }

    @staticmethod
    def from_state(state: dict[str, Any], velocity: nn.Module | None = None) -> "Model":
        dynamics = Dynamics.rebuild(state["dynamics"], state["weights"], velocity)
        provenance = Provenance.from_state(state["provenance"])
        return Model(dynamics, state["pool"], provenance, state["covariance"])


def _numbers(values: np.ndarray) -> str:
    return ", ".join(f"{value:.3g}" for value in values)
