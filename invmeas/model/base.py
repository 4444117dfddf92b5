"""What a model and an ensemble do alike, written once over their members."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind, whole_number
from invmeas.dynamics import with_inputs
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid
from invmeas.memory import require
from invmeas.model import checkpoint
from invmeas.model.density import Density, default_grid, steady_masses
from invmeas.model.doubts import CLOCK_DOUBTS
from invmeas.model.forecast import Forecast, forecast
from invmeas.model.history import as_drivers, as_inputs
from invmeas.model.member import Member
from invmeas.model.smoothing import Smoothed, smooth
from invmeas.model.times import as_moments

COPIES = 4  # of a result, that are alive at once while it is made


class Process(ABC):
    """The stochastic process of a model or an ensemble: its field, its paths and its forecasts."""

    @property
    @abstractmethod
    def members(self) -> Sequence[Member]:
        """An ensemble's models. A single model is its own only member."""

    @abstractmethod
    def summary(self) -> str:
        """A few lines: the verdict first, then what was chosen and what the data cannot tell."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the state's coordinates."""
        return self.members[0].sde.layout.names

    @property
    def undetermined(self) -> frozenset[str]:
        """What the data cannot tell, out of "time_scale", "direction", "alias" and "current"."""
        return frozenset(name for m in self.members for name in m.provenance.undetermined)

    @property
    def clocked(self) -> bool:
        """Whether the data fixed the model's clock, so that its rates are in the user's time."""
        return not self.undetermined & CLOCK_DOUBTS

    @property
    def period(self) -> float | None:
        """The period of the oscillation; None without one, or unless the data fix it."""
        periods = [member.provenance.period for member in self.members if member.provenance.period]
        stated = self.clocked and "current" not in self.undetermined
        return float(np.mean(periods)) if periods and stated else None

    @property
    def diffusion(self) -> np.ndarray:
        """D as (d, d). Where it depends on the state, its mean over the stationary measure."""
        matrices = [m.own_diffusion(m.sde.space.restore(m.pool)).mean(0) for m in self.members]
        return torch.stack(matrices).mean(0).cpu().numpy()

    @property
    def sensor_noise(self) -> np.ndarray:
        """The standard deviation of the sensor's noise in each observed column."""
        spreads = [m.sde.sensor().sqrt() * m.sde.sensor.scale for m in self.members]
        return torch.stack(spreads).mean(0)[: self.members[0].sde.sensor.channels].cpu().numpy()

    def velocity(self, x: Any, *, inputs: Any = None) -> Any:
        """v at states (..., d), in their shape. It is differentiable in a tensor."""
        return answer(self._velocities(x, inputs).mean(0), x)

    def diffusion_at(self, x: Any, *, inputs: Any = None) -> Any:
        """D at states (n, d), as (n, d, d)."""
        points = self._points(self._states(x)[0], inputs)
        return answer(torch.stack([m.own_diffusion(points) for m in self.members]).mean(0), x)

    def density(self, grid: Grid | None = None, *, inputs: Any = None) -> Density:
        """The Fokker-Planck steady state, on `grid` or on a box around the data.

        A driven model has one for each setting of its `inputs`.
        """
        self._require_long_run("density")
        if grid is None:
            grid = default_grid(self.members[0].sde)
        if not (isinstance(grid, Grid) and grid.dimension == len(self.names)):
            raise InputError(f"grid must be a Grid over {', '.join(self.names)}, not {grid!r}")
        held = zip(self.members, self._held(inputs), strict=True)
        masses = torch.stack([steady_masses(m.sde, m.pool, grid, drivers) for m, drivers in held])
        return Density(masses.mean(0).cpu().numpy(), grid)

    def sample(self, n: int, seed: int | None = None, *, inputs: Any = None) -> np.ndarray:
        """`n` states (n, d) from the stationary measure.

        A driven model's are for one setting of its `inputs`, or else for all that it was fitted to.
        """
        self._require_long_run("sample")
        return self.typical_states(n, seed, inputs=inputs)

    def typical_states(self, n: int, seed: int | None = None, *, inputs: Any = None) -> np.ndarray:
        """As `sample`, but a model that does not settle gives states near the data's."""
        n, generator = whole_number(n, "the number of samples", least=0), _generator(seed)
        require(8 * COPIES * (1 + len(self.names)), n, "samples", self.members[0].pool.device)
        held = [None] * len(self.members) if inputs is None else self._held(inputs)
        shares = zip(self.members, torch.arange(n).tensor_split(len(held)), held, strict=True)
        states = torch.cat([m.own_samples(len(share), generator, u) for m, share, u in shares])
        return states.cpu()[torch.randperm(n, generator=generator)].numpy()

    def simulate(
        self,
        start: Any,
        times: Any,
        seed: int | None = None,
        noise: bool = True,
        *,
        inputs: Any = None,
    ) -> Any:
        """Paths (len(times), *start.shape) that are at `start` at `times[0]`.

        They are states, without the sensor's noise. An ensemble shares the paths among its members.
        """
        points, shape = self._states(start)
        first = self.members[0]
        moments = as_tensor(as_moments(times, first.provenance.dated), points.device)
        driving = as_inputs(first, inputs, len(moments))
        each = 8 * COPIES * len(self.names) * len(moments)
        require(each, len(points), f"paths at {len(moments):,} times", points.device)
        if not len(points) or not points.isfinite().all():
            raise InputError("start must hold at least one state, and only finite values")
        members = self.members
        if (outside := (points != points.clamp(*first.sde.space.bounds())).any(1)).any():
            if not first.provenance.guessed_bounds:
                state = points[outside][0].tolist()
                raise InputError(f"the start {state} lies outside the model's bounds")
            members = [member.unbounded() for member in members]  # the start refutes the guess
        generator = _generator(seed) if noise else None
        shares = zip(members, points.tensor_split(len(members)), strict=True)
        paths = [
            m.own_paths(share, moments, generator, driving) for m, share in shares if len(share)
        ]
        return answer(torch.cat(paths, 1).reshape(len(moments), *shape), start)

    def forecast(
        self, history: Any, leads: Any, times: Any = None, *, seed: int = 0, inputs: Any = None
    ) -> Forecast:
        """The distribution of the observations `leads` after the end of `history`.

        `history` holds raw observations, oldest first, with NaN for gaps. They are at the fitted
        data's spacing unless `times` says otherwise.
        """
        self._require_time_scale("a forecast")
        return forecast(self.members, history, leads, times, inputs, _generator(seed))

    def smooth(self, samples: Any, times: Any = None, *, inputs: Any = None) -> Smoothed:
        """The state at each row of `samples`: the signal without its noise, and what is hidden."""
        self._require_time_scale("smoothing")
        return smooth(self.members, samples, times, inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `invmeas.load` opens."""
        checkpoint.write(path, {"members": [member.state() for member in self.members]})

    def to(self, device: torch.device | str) -> Self:
        """Move to `device`, where simulations then run."""
        device = torch.device(device)  # a dtype is refused: all work is in float64
        for member in self.members:
            member.move_to(device)
        return self

    def __repr__(self) -> str:
        return self.summary()

    def _require_time_scale(self, purpose: str) -> None:
        if "time_scale" in self.undetermined:
            raise InputError(f"{purpose} needs the model's time scale: fit it with timestamps")

    def _require_long_run(self, what: str) -> None:
        if not all(member.provenance.stationary for member in self.members):
            raise InputError(
                f"the model is not known to settle, so it has no long-run {what} to offer: use "
                "simulate or forecast from a start of your own"
            )

    def _held(self, inputs: Any) -> list[Tensor]:
        """Each member's standardised drivers (k,), for one setting of the `inputs`."""
        point = self._points(self.members[0].sde.space.centre[None], inputs)[0]
        return [m.sde.space.standardise(point)[len(self.names) :] for m in self.members]

    def _points(self, states: Tensor, inputs: Any) -> Tensor:
        """States (n, d), each followed by its drivers."""
        drivers = as_drivers(self.members[0], inputs, len(states))
        return with_inputs(states, drivers) if drivers.shape[1] else states

    def _velocities(self, x: Any, inputs: Any = None) -> Tensor:
        """Each member's v at the states `x`, along a new first axis."""
        states, shape = self._states(x)
        points = self._points(states, inputs)
        return torch.stack([member.own_velocity(points).reshape(shape) for member in self.members])

    def _states(self, x: Any) -> tuple[Tensor, torch.Size]:
        """`x` as points (n, d), and the shape that it had. A DataFrame's columns go by name."""
        if set(self.names) <= set(getattr(x, "columns", ())):
            x = x[list(self.names)]
        points, dimension = as_tensor(x, self.members[0].pool.device), len(self.names)
        if points.shape[-1:] != (dimension,) and not (dimension == 1 and points.ndim < 2):
            raise InputError(
                f"states have {dimension} coordinates ({', '.join(self.names)}) on their last "
                f"axis; found shape {tuple(points.shape)}"
            )
        return points.reshape(-1, dimension), points.shape


def answer(result: Tensor, given: Any) -> Any:
    """`in_kind`, but a tensor also gets its own precision back, as ODE solvers expect."""
    floating = isinstance(given, Tensor) and given.is_floating_point()
    return in_kind(result.to(given.dtype) if floating else result, given)


def _generator(seed: int | None) -> torch.Generator:
    generator = torch.Generator()
    if seed is None:
        generator.seed()
        return generator
    return generator.manual_seed(whole_number(seed, "seed", 2**64 - 1, least=-(2**63)))
