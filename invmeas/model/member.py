"""One fitted equation, as a model and an ensemble are both made of."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.data import Series
from invmeas.data.dataset import Track
from invmeas.dynamics import SDE, Drive, by_columns, normal_like, with_inputs
from invmeas.dynamics.integrate import Inputs, delayed, held
from invmeas.errors import InputError
from invmeas.filtering.follower import Follower
from invmeas.model.packing import packed
from invmeas.model.provenance import Provenance

MOST_STEPS = 10**8  # of one simulation
PROBES = 1000  # states of the pool, at which the integrator's step is chosen
MIXING = 2.0  # in the model's own unit of time: a sample runs on for one to two times this
SETTLING, SETTLING_STEPS = 100.0, 1000  # the same under other drivers, and in steps at most
FAR_STEPS = 8  # that a path beyond the data takes before its step is chosen anew
BLOCK = 4096  # samples advanced at a time, which keeps them in the cache


class Member:
    """An SDE with what is known about it.

    `pool` holds standardised points from its long-run distribution, and `covariance` is that of
    its parameters. The `own_` methods are this member's part of what `Fitted` offers: they take
    and give float64 tensors in the user's units, and check nothing.
    """

    def __init__(
        self, sde: SDE, pool: Tensor, provenance: Provenance, covariance: Tensor | None
    ) -> None:
        self.sde = sde.requires_grad_(False)
        self.pool, self.provenance, self.covariance = pool, provenance, covariance

    @cached_property
    def step(self) -> float:
        """The integrator's step."""
        return self.sde.time_step(self.pool[:PROBES])

    @cached_property
    def follower(self) -> Follower:
        """The filter, for smoothing and forecasting a `track`."""
        return Follower(self.sde, self.pool, self.step)

    @property
    def turns(self) -> dict[int, tuple[float, float]]:
        """The range of each observed column that is an angle."""
        sde = self.sde
        corners = sde.space.restore(as_tensor(sde.layout.box, self.pool.device).T).T.tolist()
        seen = () if sde.velocity.observing else sde.layout.angles
        return {axis: (*corners[axis],) for axis in seen if axis < sde.sensor.channels}

    def unbounded(self) -> "Member":
        """The same law without its walls."""
        sde = copy.deepcopy(self.sde)
        sde.space.layout = replace(sde.layout, bounds={})
        return Member(sde, self.pool, self.provenance, self.covariance)

    def move_to(self, device: torch.device) -> None:
        self.sde, self.pool = self.sde.to(device), self.pool.to(device)
        vars(self).pop("follower", None)

    def track(self, records: Sequence[Series]) -> Track:
        """Timed records of the observed columns, with their inputs, as the filter reads them."""
        embedding, device = self.provenance.embedding, self.pool.device
        values = [embedding.apply(r.values, r.times) if embedding else r.values for r in records]  # type: ignore[arg-type]
        observed = self.sde.sensor.standardise(as_tensor(np.concatenate(values), device))
        times = as_tensor(np.concatenate([record.times for record in records]), device)
        record = torch.repeat_interleave(torch.tensor([*map(len, records)])).to(device)
        inputs = as_tensor(np.concatenate([record.inputs for record in records]), device)
        return Track(observed, times, record, Drive.of(self.sde.space, inputs, times, record))

    def own_velocity(self, points: Tensor) -> Tensor:
        """v (n, d) at points (n, d + k)."""
        space = self.sde.space
        return self.sde.drift(space.standardise(points)) * space.scale

    def own_diffusion(self, points: Tensor) -> Tensor:
        """D (n, d, d) at points (n, d + k)."""
        space = self.sde.space
        matrices = self.sde.diffusion_at(space.standardise(points))
        return (matrices * space.scale.outer(space.scale)).expand(len(points), -1, -1)

    def own_readings(self, points: Tensor, generator: torch.Generator | None) -> Tensor:
        """The observed columns (..., c) at points (..., d + k), with noise if given a generator."""
        sde, flat = self.sde, points.reshape(-1, points.shape[-1])
        seen = sde.observe(sde.space.standardise(flat))
        if generator is not None:
            seen = seen + sde.sensor().sqrt() * normal_like(seen, generator)
        return self.own_columns(seen).unflatten(0, points.shape[:-1])

    def own_columns(self, seen: Tensor) -> Tensor:
        """Standardised readings (..., m) as the user's columns, wrapped and within the bounds."""
        sde = self.sde
        own = sde.sensor.restore(seen) if sde.velocity.observing else self.own_states(seen)
        return own[..., : sde.sensor.channels]

    def own_samples(
        self, count: int, generator: torch.Generator, drivers: Tensor | None = None
    ) -> Tensor:
        """States from the pool, each run on for its own random time so that no two are alike.

        They are those of the standardised `drivers` (k,) if given, and else of the fitted data's.
        """
        sde, size = self.sde, len(self.pool)
        pool = self.pool if drivers is None else self.pool_under(drivers, generator)
        starts = pool[torch.randperm(size, generator=generator)[torch.arange(count) % size]]
        chance = torch.rand(count, 1, generator=generator, dtype=torch.float32).to(starts)
        spans, integrator = MIXING * (1 + chance) / sde.rate, sde.integrator(generator)
        samples = []
        for block, span in zip(starts.split(BLOCK), spans.split(BLOCK), strict=True):
            states, drivers = block.tensor_split([sde.layout.dimension], 1)
            if count:
                states = integrator.advance(by_columns(states), span, self.step, held(drivers))
            samples.append(states)
        return self.own_states(torch.cat(samples))

    def pool_under(self, drivers: Tensor, generator: torch.Generator) -> Tensor:
        """The pool, once it has settled under standardised `drivers` (k,) that are held still."""
        sde, states = self.sde, by_columns(self.pool[:, : self.sde.layout.dimension])
        step = sde.time_step(with_inputs(states[:PROBES], drivers))
        duration = min(SETTLING / float(sde.rate), SETTLING_STEPS * step)
        states = sde.integrator(generator).advance(states, duration, step, held(drivers[None]))
        return with_inputs(states, drivers)

    def own_paths(
        self,
        start: Tensor,
        times: Tensor,
        generator: torch.Generator | None,
        inputs: Tensor | None = None,
    ) -> Tensor:
        """Paths (len(times), n, d) from `start` (n, d), under `inputs` (len(times), k).

        Without a generator there is no noise.
        """
        space, span = self.sde.space, float(times[-1] - times[0])
        if span > MOST_STEPS * self.step:
            raise InputError(
                f"times span {span:g}, which is over {MOST_STEPS:.0e} of the model's steps of "
                f"{self.step:.3g}: check their unit"
            )
        first = torch.zeros_like(times, dtype=torch.long)
        drive = Drive.of(space, times[:, None][:, :0] if inputs is None else inputs, times, first)
        driving = drive.after(first[:1]) if drive else None
        if space.layout.reach:
            path = self._far_paths(space.standardise(start), times, generator, driving)
        else:
            integrator = self.sde.integrator(generator)
            path = integrator.paths(space.standardise(start), times, self.step, driving)
        return torch.cat([start[None], self.own_states(path[1:])])

    def _far_paths(
        self, start: Tensor, times: Tensor, generator: torch.Generator | None, inputs: Inputs | None
    ) -> Tensor:
        """For a law that holds beyond the data, where it may be far quicker than among them."""
        sde, integrator, path = self.sde, self.sde.integrator(generator), [start]
        states, now = start, 0.0
        for then in (times[1:] - times[0]).tolist():
            while now < then:
                step, later = self.step, delayed(inputs, now)
                if not torch.equal(states, states.clamp(*sde.space.limits)):
                    points = (
                        with_inputs(states, later(times.new_zeros(1, 1))[0]) if later else states
                    )
                    step = min(step, sde.time_step(points.detach()[:PROBES]) / 2)
                end = min(then, now + (FAR_STEPS if step < self.step else 1) * step)
                states, now = integrator.advance(states, end - now, step, later), end
            path.append(states)
        return torch.stack(path)

    def own_states(self, standard: Tensor) -> Tensor:
        """States, or their first coordinates, in the user's units: wrapped, and within bounds."""
        space = self.sde.space
        states = space.restore(space.wrapped(standard))
        return (
            states.clamp(*space.bounds()[:, : states.shape[-1]]) if space.layout.bounds else states
        )

    def state(self) -> dict[str, Any]:
        """Everything in the member, as values that load with `weights_only=True`."""
        return {
            "sde": self.sde.blueprint(),
            "weights": {name: value.cpu() for name, value in self.sde.state_dict().items()},
            "pool": self.pool.cpu().clone(),
            "provenance": self.provenance.state(),
            "covariance": packed(self.covariance),
        }
