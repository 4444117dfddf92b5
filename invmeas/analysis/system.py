"""One member with its drivers held still, and the directions in which its parameters may err."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.dynamics import SDE, flatten, with_inputs
from invmeas.errors import InputError
from invmeas.model.history import as_drivers
from invmeas.model.member import PROBES, Member

#: From standardised states (n, d) to whether each belongs to a set, (n,).
Region = Callable[[Tensor], Tensor]

NUDGE = 1e-5  # of a standard error: within it even a network is linear in its vaguest weights


@dataclass(frozen=True, eq=False)
class System:
    """An autonomous SDE in standardised states z.

    `root` (parameters, r) is a square root of the parameters' covariance. It has no column for a
    law that is exact, and is None where the fit left the covariance unknown. `effort`
    multiplies the cells of the finest mesh, and the work of a simulation.
    """

    member: Member
    sde: SDE
    drivers: Tensor
    root: Tensor | None
    effort: float = 1.0

    @staticmethod
    def of(members: Sequence[Member], inputs: Any, effort: float = 1.0) -> list["System"]:
        """An ensemble's members count as exact, as their spread is its error."""
        if not 0.01 <= effort <= 1000:
            raise InputError(f"effort must lie between 0.01 and 1000, not {effort}")
        systems = []
        for member in members:
            exact = len(members) > 1 or not member.provenance.samples
            root = member.pool.new_zeros(0, 0) if exact else _root(member)
            drivers = held_drivers(member, inputs)
            systems.append(System(member, member.sde, drivers, root, effort))
        return systems

    @property
    def dimension(self) -> int:
        return self.sde.layout.dimension

    @property
    def fitted(self) -> bool:
        """Whether the law came from data, and so holds only where they went."""
        return self.member.provenance.samples > 0

    @property
    def uncertain(self) -> bool:
        return self.root is not None and self.root.shape[1] > 0

    @property
    def pool(self) -> Tensor:
        return self.member.pool[:, : self.dimension]

    @cached_property
    def box(self) -> Tensor:
        """The corners (2, d) of the box around the data, which spans one turn of each angle."""
        return as_tensor(self.sde.layout.box, self.pool.device).T.clamp(*self.sde.space.walls())

    @cached_property
    def periodic(self) -> Tensor:
        """Whether each axis is an angle."""
        flags = [axis in self.sde.space.angles for axis in range(self.dimension)]
        return torch.tensor(flags, device=self.pool.device)

    @cached_property
    @torch.no_grad()
    def rate(self) -> float:
        """A typical rate of the motion: the size of the drift's slopes, plus the diffusion's."""
        states = self.pool[:PROBES]
        slopes = self.jacobian(states).square().mean(1).sum(1).sqrt()
        spreading = self.diffusion(states).diagonal(dim1=-2, dim2=-1).mean(-1)
        return float((slopes + spreading).nanmedian()) or float(self.sde.rate)

    @cached_property
    def step(self) -> float:
        """The integrator's step for the long-run motion."""
        return self.sde.time_step(self.points(self.pool[:PROBES]))

    def points(self, states: Tensor) -> Tensor:
        return with_inputs(states, self.drivers) if len(self.drivers) else states

    def drift(self, states: Tensor) -> Tensor:
        return self.sde.drift(self.points(states))

    def jacobian(self, states: Tensor) -> Tensor:
        return self.sde.jacobian(self.points(states))

    def diffusion(self, states: Tensor) -> Tensor:
        """D (n, d, d), or (d, d) where it is constant."""
        return self.sde.diffusion_at(self.points(states))

    def standardise(self, states: Tensor) -> Tensor:
        """The user's states (n, d), which must lie where the law is known."""
        space = self.sde.space
        standard = space.standardise(states.detach())
        known = standard.isfinite() & (standard == space.inside(standard).clamp(*space.walls()))
        if not known.all():
            low, high = space.restore(space.limits.clamp(*space.walls())).tolist()
            raise InputError(
                f"the model holds from {_shown(low)} to {_shown(high)}, and says nothing of the "
                f"state {_shown(states[~known.all(1)][0].tolist())}"
            )
        return space.wrapped(standard)

    def region(self, test: Callable[[Tensor], Tensor]) -> Region:
        """A set of the user's states, as one of standardised states."""
        space = self.sde.space
        return lambda states: test(space.restore(space.wrapped(states)))

    def no_error(self, like: Tensor) -> Tensor:
        """The parameters' error where the system is not `uncertain`: zero, or unknown."""
        return torch.full_like(like, math.nan if self.root is None else 0)

    def detached(self) -> "System":
        """With an SDE of its own, whose parameters may be changed. It keeps this `rate`."""
        twin = replace(self, sde=copy.deepcopy(self.sde))
        vars(twin).update(rate=self.rate)
        return twin

    def nudged(self, most: int) -> Iterator["System"]:
        """Systems whose parameters are moved a little along each column of the `root`.

        The squared changes of any smooth function, summed and divided by `NUDGE` squared, give its
        variance. Beyond `most` columns, as many random mixtures stand for them all.
        """
        assert self.root is not None
        root, centre, moved = self.root, flatten(self.sde), self.detached()
        if (rank := root.shape[1]) > most:
            root = root @ rotation(rank, most).to(root) * (rank / most) ** 0.5
        for column in root.T:
            torch.nn.utils.vector_to_parameters(centre + NUDGE * column, moved.sde.parameters())
            yield moved


def spread_over_region(sde: SDE, count: int) -> Tensor:
    """Standardised points that fill the region evenly, with the inputs at their usual values."""
    low, high = as_tensor(sde.layout.box, sde.rate.device).T.clamp(*sde.space.walls())
    even = torch.quasirandom.SobolEngine(len(low), scramble=True, seed=0).draw(count).to(low)
    return torch.nn.functional.pad(low + (high - low) * even, (0, len(sde.layout.drivers)))


def rotation(rows: int, columns: int) -> Tensor:
    """Random orthonormal columns, the same on every call."""
    generator = torch.Generator().manual_seed(0)
    return torch.linalg.qr(torch.randn(rows, columns, generator=generator, dtype=torch.float64)).Q


def held_drivers(member: Member, inputs: Any) -> Tensor:
    """The standardised drivers (k,), from a value for each input and a time for the season."""
    space = member.sde.space
    if inputs is None and (names := driver_names(member.sde)):
        example = ", ".join(f'"{name}": ...' for name in names)
        raise InputError(
            f"the answer depends on what drives the model: hold it still with inputs={{{example}}}"
        )
    drivers = as_drivers(member, inputs, 1)[0].detach()
    return space.standardise(torch.cat([space.centre, drivers]))[space.dimension :]


def driver_names(sde: SDE) -> list[str]:
    return [*sde.layout.inputs, *["season"] * bool(sde.layout.season)]


def _root(member: Member) -> Tensor | None:
    if member.covariance is None or not member.covariance.isfinite().all():
        return None
    covariance = member.covariance.to(member.pool)
    errors = covariance.diagonal().clamp(min=0).sqrt()
    unit = errors.where(errors > 0, 1)
    levels, axes = torch.linalg.eigh(covariance / unit.outer(unit))
    return (errors[:, None] * axes * levels.clamp(min=0).sqrt())[:, levels > 1e-13]


def _shown(values: list[float]) -> str:
    return f"({', '.join(f'{value:.4g}' for value in values)})"
