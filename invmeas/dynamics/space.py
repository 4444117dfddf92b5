"""The state space: real, bounded and periodic axes, and the inputs that drive it."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from invmeas.dynamics.integrate import Field

Interval = tuple[float | None, float | None]


@dataclass(frozen=True)
class Layout:
    """What a model's coordinates are, in plain values. Its fields are keys of a checkpoint.

    A point is a state followed by its `drivers`: the inputs, and then the season's harmonics.
    """

    names: tuple[str, ...]  # of the state's coordinates
    columns: tuple[str, ...]  # what is observed; unless formulas say otherwise, the first names
    learned: tuple[int, ...]  # the components that the velocity supplies
    box: tuple[tuple[float, float], ...]  # of the meshes, in standardised coordinates
    shape: tuple[int, ...]  # cells along each axis of the finest mesh; empty without a mesh
    unforced: tuple[int, ...] = ()  # the axes that no process noise drives
    angles: dict[int, float] = field(default_factory=dict)  # periods by axis, in the user's units
    bounds: dict[int, Interval] = field(default_factory=dict)  # by axis, in the user's units
    inputs: tuple[str, ...] = ()
    held: tuple[int, ...] = ()  # the inputs that change in steps
    season: float | None = None  # the period of a cycle that drives the system
    harmonics: int = 0  # of that cycle
    reach: tuple[tuple[float, float], ...] = ()  # a box beyond the limits, where a law still holds

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def drivers(self) -> tuple[str, ...]:
        orders = range(1, self.harmonics + 1)
        return (*self.inputs, *(f"{wave}{k}_season" for k in orders for wave in ("cos", "sin")))

    @property
    def first_harmonic(self) -> tuple[int, ...]:
        """The places in a point of the season's own cosine and sine, if there is a season."""
        first = self.dimension + len(self.inputs)
        return (first, first + 1) if self.season else ()

    @property
    def features(self) -> int:
        """How many numbers `StateSpace.features` gives for a point."""
        return self.dimension + len(self.drivers) + len(self.angles)


class StateSpace(nn.Module):
    """Standardised coordinates z = (x - centre) / scale. An angle's scale makes it radians.

    `centre` and `scale` are those of a point: the state's, and then any drivers'. `limits` (2, d)
    is the box within which the fitted field holds, and is infinite along an angle.
    """

    centres: Tensor
    scales: Tensor
    limits: Tensor

    def __init__(self, layout: Layout, centre: Tensor, scale: Tensor, limits: Tensor) -> None:
        super().__init__()
        self.layout, self.dimension, self.angles = layout, layout.dimension, [*layout.angles]
        self.register_buffer("centres", centre)
        self.register_buffer("scales", scale)
        self.register_buffer("limits", limits)

    @property
    def centre(self) -> Tensor:
        """Of the state alone."""
        return self.centres[: self.dimension]

    @property
    def scale(self) -> Tensor:
        """Of the state alone."""
        return self.scales[: self.dimension]

    def standardise(self, points: Tensor) -> Tensor:
        """From states or points in the user's units."""
        width = points.shape[-1]
        return (points - self.centres[:width]) / self.scales[:width]

    def restore(self, points: Tensor) -> Tensor:
        """To states or points in the user's units."""
        width = points.shape[-1]
        return self.centres[:width] + self.scales[:width] * points

    def difference(self, first: Tensor, second: Tensor) -> Tensor:
        """Of states, or of their first coordinates, the short way round any angle."""
        gap = first - second
        if not (angles := [axis for axis in self.angles if axis < gap.shape[-1]]):
            return gap
        turns = torch.zeros_like(gap)
        turns[..., angles] = (gap.detach()[..., angles] / math.tau).round()
        return gap - math.tau * turns

    def wrapped(self, states: Tensor) -> Tensor:
        """States, or their first coordinates, with each angle within the turn of the box."""
        middle = states.new_tensor([sum(ends) / 2 for ends in self.layout.box[: states.shape[-1]]])
        return middle + self.difference(states, middle) if self.angles else states

    def features(self, points: Tensor) -> Tensor:
        """What a standardised velocity reads: each angle's cosine in its place, its sine last."""
        if not self.angles:
            return points
        angles, place = points[..., self.angles], torch.tensor(self.angles, device=points.device)
        return torch.cat([points.index_copy(-1, place, angles.cos()), angles.sin()], -1)

    def by_state(self, points: Tensor, slopes: Tensor) -> Tensor:
        """Slopes (n, o, features) at `points` as slopes (n, o, d) along the state."""
        along = slopes[..., : self.dimension]
        if not self.angles:
            return along
        angles, along = points[:, None, self.angles], along.clone()
        by_sine = slopes[..., -len(self.angles) :]
        along[..., self.angles] = by_sine * angles.cos() - slopes[..., self.angles] * angles.sin()
        return along

    def inside(self, points: Tensor) -> Tensor:
        """The nearest points within the limits."""
        return points.clamp(*self._limits(points.dtype, points.shape[-1]))

    def pulled_back(self, field: Field, rate: Tensor, *, branching: bool) -> Field:
        """`field` within the limits, fading beyond them into a pull back at `rate`.

        `branching` skips the arithmetic while all points are inside. That would make a GPU wait,
        and cannot be traced by `torch.func`.
        """
        low, high = self._limits(rate.dtype, len(self.centres))

        def drift(points: Tensor) -> Tensor:
            inside = points.clamp(low, high)
            if branching and torch.equal(inside, points):
                return field(inside)
            excess = (points - inside)[:, : self.dimension]
            fade = (-4 * excess.square().sum(1, keepdim=True)).exp()
            return fade * field(inside) - rate * excess

        return drift

    def walls(self) -> Tensor:
        """The bounds in standardised coordinates."""
        return self.standardise(self.bounds())

    def bounds(self) -> Tensor:
        """(2, d) in the user's units, and infinite where there are none."""
        walls = self.centre.new_tensor([[-math.inf], [math.inf]]).repeat(1, self.dimension)
        for axis, interval in self.layout.bounds.items():
            for side, bound in enumerate(interval):
                if bound is not None:
                    walls[side, axis] = bound
        return walls

    def reflection(self, dtype: torch.dtype) -> Field | None:
        """The map that mirrors states back across the bounds, or None without any."""
        if not self.layout.bounds:
            return None
        low, high = self.walls().to(dtype)
        return lambda states: (2 * states.clamp(low, high) - states).clamp(low, high)

    def _limits(self, dtype: torch.dtype, width: int) -> Tensor:
        """Those of points of that `width`. Drivers have none."""
        limits, reach = self.limits.to(dtype), self.layout.reach
        limits = limits.new_tensor(reach).T if reach else limits
        if width == self.dimension:
            return limits
        endless = limits.new_tensor([[-math.inf], [math.inf]])
        return torch.cat([limits, endless.expand(2, width - self.dimension)], 1)
