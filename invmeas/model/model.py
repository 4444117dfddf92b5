"""One fitted equation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.dynamics import SDE, advance, by_columns, integrate
from invmeas.errors import InputError
from invmeas.model.base import Fitted
from invmeas.model.doubts import explained
from invmeas.model.provenance import Provenance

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
        self, sde: SDE, pool: Tensor, provenance: Provenance, covariance: Tensor | None
    ) -> None:
        self.sde = sde.requires_grad_(False)
        self.pool, self.provenance, self.covariance = pool, provenance, covariance

    @property
    def members(self) -> Sequence["Model"]:
        return [self]

    @cached_property
    def step(self) -> float:
        """The integrator's step."""
        return self.sde.time_step(self.pool[:PROBES])

    def own_velocity(self, points: Tensor) -> Tensor:
        """v (n, d) at points (n, d)."""
        return self.sde.drift(self.sde.standardise(points)) * self.sde.scale

    def own_diffusion(self, points: Tensor) -> Tensor:
        """D (n, d, d) at points (n, d)."""
        sde = self.sde
        matrices = sde.diffusion_at(sde.standardise(points))
        return (matrices * sde.scale.outer(sde.scale)).expand(len(points), -1, -1)

    def own_samples(self, count: int, generator: torch.Generator) -> Tensor:
        """States from the pool, each run on for its own random time so that no two are alike."""
        sde, size = self.sde, len(self.pool)
        starts = self.pool[torch.randperm(size, generator=generator)[torch.arange(count) % size]]
        spans = MIXING * (1 + torch.rand(count, 1, generator=generator)).to(starts) / sde.rate
        drift, noise = sde.bind(), sde.noise(generator)
        states = [
            advance(drift, by_columns(block), span, self.step, noise) if count else block
            for block, span in zip(starts.split(BLOCK), spans.split(BLOCK), strict=True)
        ]
        return sde.restore(torch.cat(states))

    def own_paths(self, start: Tensor, times: Tensor, generator: torch.Generator | None) -> Tensor:
        """Paths (len(times), n, d) from `start` (n, d). Without a generator there is no noise."""
        sde, span = self.sde, float(times[-1] - times[0])
        if span > MOST_STEPS * self.step:
            raise InputError(
                f"times span {span:g}, which is over {MOST_STEPS:.0e} of the model's steps of "
                f"{self.step:.3g}: check their unit"
            )
        noise = sde.noise(generator) if generator else None
        path = integrate(sde.bind(), sde.standardise(start), times, self.step, noise)
        return torch.cat([start[None], sde.restore(path[1:])])

    def summary(self) -> str:
        about, sde = self.provenance, self.sde
        lines = [
            str(about.verdict or "UNFINISHED: the fit was cut short, and has not been verified."),
            f"{sde.velocity.describe()} in {', '.join(self.names)}, "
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
            "dynamics": self.sde.blueprint(),
            "weights": {name: value.cpu() for name, value in self.sde.state_dict().items()},
            "pool": self.pool.cpu().clone(),
            "provenance": self.provenance.state(),
            "covariance": self.covariance,
        }

    @staticmethod
    def from_state(state: dict[str, Any], velocity: nn.Module | None = None) -> "Model":
        sde = SDE.rebuild(state["dynamics"], state["weights"], velocity)
        provenance = Provenance.from_state(state["provenance"])
        return Model(sde, state["pool"], provenance, state["covariance"])


def _numbers(values: np.ndarray) -> str:
    return ", ".join(f"{value:.3g}" for value in values)
