"""What a model and an ensemble do alike, written once over their members."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid
from invmeas.model import checkpoint
from invmeas.model.density import Density, steady_masses
from invmeas.model.doubts import CLOCK_DOUBTS
from invmeas.model.equations import pooled_parameters, written
from invmeas.model.forecast import Forecast, forecast
from invmeas.model.times import as_elapsed

if TYPE_CHECKING:
    from invmeas.model.model import Model

CELLS = {1: 1000, 2: 200, 3: 36}  # along each axis of a density's default grid


class Fitted(ABC):
    """Everything here is in the user's units and time. Arrays and tensors are answered in kind."""

    @property
    @abstractmethod
    def members(self) -> Sequence["Model"]:
        """The models that make this one up."""

    @abstractmethod
    def summary(self) -> str:
        """A few lines: the verdict first, then what was chosen and what the data cannot tell."""

    @property
    def names(self) -> tuple[str, ...]:
        """Of the state's coordinates."""
        return self.members[0].dynamics.layout.names

    @property
    def undetermined(self) -> frozenset[str]:
        """What the data cannot tell, out of "time_scale", "direction", "alias" and "current"."""
        return frozenset(name for m in self.members for name in m.provenance.undetermined)

    @property
    def verified(self) -> bool:
        """Whether the fit finished, and its simulation agreed with the data."""
        return all(m.provenance.verdict and m.provenance.verdict.passed for m in self.members)

    @property
    def period(self) -> float | None:
        """Of the model's oscillation; None if it has none, or the data did not fix its clock."""
        periods = [member.provenance.period for member in self.members if member.provenance.period]
        return float(np.mean(periods)) if periods and not self.undetermined & CLOCK_DOUBTS else None

    @property
    def parameters(self) -> dict[str, float]:
        """The fitted values of an `Equations` velocity's parameters; empty for any other."""
        return {name: float(value) for name, (value, _) in pooled_parameters(self.members).items()}

    @property
    def diffusion(self) -> np.ndarray:
        """D as (d, d). Where it depends on the state, its mean over the stationary measure."""
        states = self.members[0].dynamics.restore(self.members[0].pool)
        return self.diffusion_at(states).mean(0).cpu().numpy()

    @property
    def sensor_noise(self) -> np.ndarray:
        """The standard deviation of the sensor's noise in each observed column."""
        spreads = [m.dynamics.sensor().sqrt() * m.dynamics.scale for m in self.members]
        return torch.stack(spreads).mean(0)[: self.members[0].dynamics.channels].cpu().numpy()

    def velocity(self, x: Any) -> Any:
        """v at states (..., d). It is differentiable in a tensor."""
        points = self._states(x)
        fields = torch.stack([member.field(points) for member in self.members])
        return answer(fields.mean(0).reshape(np.shape(x)), x)

    def diffusion_at(self, x: Any) -> Any:
        """D at states (n, d), as (n, d, d)."""
        points = self._states(x)
        return answer(torch.stack([m.spreading(points) for m in self.members]).mean(0), x)

    def density(self, grid: Grid | None = None) -> Density:
        """The Fokker-Planck steady state, on `grid` or on a box around the data."""
        if len(self.names) > 3:
            raise InputError(
                f"a grid ends at 3 coordinates, and this model has {len(self.names)}: histogram "
                "model.sample(n) instead"
            )
        if grid is not None and not (isinstance(grid, Grid) and grid.dimension == len(self.names)):
            raise InputError(f"grid must be a Grid over {', '.join(self.names)}, not {grid!r}")
        dynamics = self.members[0].dynamics
        bounds = dynamics.restore(as_tensor(dynamics.layout.bounds, dynamics.centre.device).T).T
        grid = grid or Grid(bounds, [CELLS[len(bounds)]] * len(bounds))
        masses = torch.stack([steady_masses(m.dynamics, m.pool, grid) for m in self.members])
        return Density(masses.mean(0).cpu().numpy(), grid)

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """`n` states (n, d) from the stationary measure."""
        if not isinstance(n, int | np.integer) or n < 0:
            raise InputError(f"the number of samples must be a whole number, not {n!r}")
        generator = _generator(seed)
        counts = map(len, torch.arange(n).tensor_split(len(self.members)))
        states = [m.draw(count, generator) for m, count in zip(self.members, counts, strict=True)]
        return torch.cat(states).cpu()[torch.randperm(n, generator=generator)].numpy()

    def simulate(self, start: Any, times: Any, seed: int | None = None, noise: bool = True) -> Any:
        """Paths (len(times), *start.shape) that are at `start` at `times[0]`.

        They are states, without the sensor's noise. An ensemble shares the paths among its members.
        """
        points = self._states(start)
        stamps = as_tensor(as_elapsed(times, self.members[0].provenance.dated))
        if not len(points) or not points.isfinite().all():
            raise InputError("start must hold at least one state, and only finite values")
        generator = _generator(seed) if noise else None
        shares = zip(self.members, points.tensor_split(len(self.members)), strict=True)
        paths = torch.cat(
            [m.paths(share, stamps, generator) for m, share in shares if len(share)], 1
        )
        return answer(paths.reshape(len(stamps), *np.shape(start)), start)

    def forecast(self, history: Any, leads: Any, times: Any = None, *, seed: int = 0) -> Forecast:
        """The distribution of the observations `leads` after the end of `history`.

        `history` holds raw observations, oldest first, with NaN for gaps. They are at the fitted
        data's spacing unless `times` says otherwise.
        """
        if "time_scale" in self.undetermined:
            raise InputError("a forecast needs the model's time scale: fit it with timestamps")
        return forecast(self.members, history, leads, times, _generator(seed))

    def equations(self) -> str:
        """The velocity as formulas in the user's units and names, with standard errors."""
        return written(self.members, own_clock=bool(self.undetermined & CLOCK_DOUBTS))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `invmeas.load` opens."""
        checkpoint.write(path, {"members": [member.state() for member in self.members]})

    def to(self, device: torch.device | str) -> "Fitted":
        """Move to `device`, where simulations then run."""
        for member in self.members:
            member.dynamics.to(device)
            member.pool = member.pool.to(device)
        return self

    def __repr__(self) -> str:
        return self.summary()

    def _states(self, x: Any) -> Tensor:
        points, dimension = as_tensor(x, self.members[0].pool.device), len(self.names)
        if points.shape[-1:] != (dimension,) and not (dimension == 1 and points.ndim < 2):
            raise InputError(
                f"states have {dimension} coordinates ({', '.join(self.names)}) on their last "
                f"axis; found shape {tuple(points.shape)}"
            )
        return points.reshape(-1, dimension)


def answer(result: Tensor, given: Any) -> Any:
    """In the kind of `given`, and for a tensor in its precision, as ODE solvers expect."""
    floating = isinstance(given, Tensor) and given.is_floating_point()
    return in_kind(result.to(given.dtype) if floating else result, given)


def _generator(seed: int | None) -> torch.Generator:
    generator = torch.Generator()
    return generator.manual_seed(generator.seed() if seed is None else int(seed))
