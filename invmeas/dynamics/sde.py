"""A velocity and its noises, joined into the equation that is fitted and simulated."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.arrays import as_tensor
from invmeas.dynamics.base import Custom, Layout, Velocity, central_differences, flatten
from invmeas.dynamics.catalogue import VELOCITIES
from invmeas.dynamics.formula import Formulas
from invmeas.dynamics.integrate import Field, normal_like
from invmeas.dynamics.noise import Diffusion, Sensor
from invmeas.errors import InputError


class SDE(nn.Module):
    """dz = drift(z) dt + sqrt(2 D) dW for z = (x - centre) / scale, in the user's time.

    A standardised velocity and a learned D are of order one, and `rate` carries the unit of time.
    Beyond `limits`, the drift fades into a pull back towards them.

    Derivatives with respect to parameters are in the order of `parameters()`: the rate's
    logarithm, the velocity's, the diffusion's and the sensor's.
    """

    centre: Tensor
    scale: Tensor
    limits: Tensor

    def __init__(
        self,
        velocity: nn.Module,
        layout: Layout,
        *,
        centre: Tensor,
        scale: Tensor,
        limits: Tensor,
        known: Mapping[int, str],
        diffusion: Any,
        sensor_noise: Any,
        channels: int,
    ) -> None:
        super().__init__()
        self.layout, self.known, self.channels = layout, dict(known), channels
        self.settings = {"diffusion": _plain(diffusion), "sensor_noise": _plain(sensor_noise)}
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)
        self.register_buffer("limits", limits)
        self.log_rate = nn.Parameter(centre.new_zeros(1))
        self.velocity = (
            copy.deepcopy(velocity) if isinstance(velocity, Velocity) else Custom(velocity)
        )
        self.draw_velocity(0)
        self.diffusion = Diffusion(diffusion, scale)
        self.sensor = Sensor(sensor_noise, scale, channels)
        self.formulas = Formulas(list(self.known.values()), layout.names)
        self.learned = list(layout.learned)
        self.order = torch.tensor([*self.learned, *self.known]).argsort().tolist()

    def draw_velocity(self, seed: int) -> None:
        """Give the velocity fresh parameters."""
        self.velocity.build(self.layout, torch.Generator().manual_seed(seed))
        self.velocity.to(self.centre.device)

    def blueprint(self) -> dict[str, Any]:
        """Plain values from which `rebuild` makes these dynamics again, given their weights."""
        kinds = [name for name, kind in VELOCITIES.items() if type(self.velocity) is kind]
        return {
            "velocity": kinds[0] if kinds else None,
            "options": self.velocity.options(),
            "layout": asdict(self.layout),
            "settings": {"known": self.known, "channels": self.channels, **self.settings},
        }

    @staticmethod
    def rebuild(
        blueprint: dict[str, Any], weights: dict[str, Tensor], module: nn.Module | None
    ) -> "SDE":
        """`module` stands in for a velocity that is not in the catalogue."""
        if blueprint["velocity"] is not None:
            module = VELOCITIES[blueprint["velocity"]](**blueprint["options"])
        if module is None:
            raise InputError("its velocity is your own module: load(path, velocity=module)")
        sde = SDE(
            module,
            Layout(**blueprint["layout"]),
            centre=weights["centre"],
            scale=weights["scale"],
            limits=weights["limits"],
            **blueprint["settings"],
        )
        sde.load_state_dict(weights)
        return sde

    @property
    def rate(self) -> Tensor:
        return self.log_rate.exp()

    @property
    def drift_size(self) -> int:
        """How many of the parameters, counted from the first, the drift depends on."""
        return 1 + len(flatten(self.velocity))

    @property
    def sets_own_pace(self) -> bool:
        """Whether something given in the user's time, a formula or a D, fixes the clock."""
        given = self.diffusion.form == "given" and bool(self.diffusion.root().any())
        return given or bool(self.known)

    @property
    def keeps_known_pace(self) -> bool:
        """Whether the rate stays that of the known components, with only the prior on the speed.

        Given a free rate, a flexible component can match any density by mixing infinitely fast.
        """
        return bool(self.known) and self.velocity.flexible

    def standardise(self, points: Tensor) -> Tensor:
        return (points - self.centre) / self.scale

    def restore(self, points: Tensor) -> Tensor:
        return self.centre + self.scale * points

    def drift(self, points: Tensor) -> Tensor:
        return self.bind(points.dtype)(points).contiguous()

    def bind(self, dtype: torch.dtype = torch.float64) -> Field:
        """The drift at the present parameters, for many calls on points (n, d) of `dtype`."""
        field, rate, (low, high) = self._field(dtype), self.rate.to(dtype), self.limits.to(dtype)

        def drift(points: Tensor) -> Tensor:
            inside = points.clamp(low, high)
            if torch.equal(inside, points):
                return field(inside)
            excess = points - inside
            fade = (-4 * excess.square().sum(1, keepdim=True)).exp()
            return fade * field(inside) - rate * excess

        return drift

    def _field(self, dtype: torch.dtype) -> Field:
        """The drift within the limits. What is in the user's units keeps double precision."""
        standardised = self.velocity.standardised
        velocity = self.velocity.bind(dtype if standardised else torch.float64)
        unit = self._unit().to(dtype)

        def field(points: Tensor) -> Tensor:
            if standardised:
                learned = velocity(points) * unit
            else:
                learned = (velocity(self.restore(points)) * unit).to(dtype)
            if not self.known:
                return learned
            known = self.formulas(self.restore(points)) / self.scale[list(self.known)]
            return torch.cat([learned, known.to(dtype)], 1)[:, self.order]

        return field

    def _unit(self) -> Tensor:
        """The factor from the velocity's output to the learned components of the drift."""
        return self.rate if self.velocity.standardised else 1 / self.scale[self.learned]

    def jacobian(self, points: Tensor) -> Tensor:
        """d drift / dz at the nearest points within the limits, (n, d, d)."""
        inside = self._inside(points)
        if self.velocity.standardised and not self.known:
            return self.velocity.jacobian(inside) * self.rate.to(points)
        return central_differences(self._field(torch.float64), inside)

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        """As `Velocity.pullback`, for the drift: (n, k, drift_size)."""
        inside = self._inside(points)
        cotangents = cotangents[..., self.learned] if self.known else cotangents
        cotangents = (cotangents * self._unit().to(points)).contiguous()
        if self.velocity.standardised:
            velocity = self.velocity.bind(points.dtype)(inside.flatten(0, 1))
            by_rate = cotangents.flatten(2) @ velocity.reshape(len(points), -1, 1)
        else:
            inside, by_rate = self.restore(inside), torch.zeros_like(cotangents[..., 0, :1])
        return torch.cat([by_rate, self.velocity.pullback(inside, cotangents)], -1)

    def slopes(self, points: Tensor) -> Tensor:
        """The learned components' derivatives at points (n, d): (n, o, drift_size)."""
        axes = torch.ones_like(points[0]).diag()[self.learned, None]
        return self.pullback(points[:, None], axes.expand(len(points), -1, -1, -1))

    def free(self) -> Tensor:
        """One for each parameter that is being learned, and zero for each that is held."""
        return torch.cat([torch.full_like(p, p.requires_grad).flatten() for p in self.parameters()])

    def gradient(self, scalar: Tensor) -> Tensor:
        """The gradient of `scalar` as one vector, with zeros for the parameters that are held."""
        parameters = list(self.parameters())
        free = [parameter for parameter in parameters if parameter.requires_grad]
        found = iter(torch.autograd.grad(scalar, free, materialize_grads=True))
        parts = [next(found) if p.requires_grad else torch.zeros_like(p) for p in parameters]
        return torch.cat([part.flatten() for part in parts])

    def root(self, points: Tensor) -> Tensor:
        """A square root of D at points (n, d): (n, d, d), or (d, d) where D is constant."""
        root = self.diffusion(self._inside(points) if self.diffusion.form == "state" else points)
        return root if self.diffusion.form == "given" else root * self.rate.sqrt()

    def diffusion_at(self, points: Tensor) -> Tensor:
        """D at points (n, d), shaped as its root is."""
        root = self.root(points)
        return root @ root.mT

    @torch.no_grad()
    def forcing_within(self, points: Tensor, duration: Tensor | float) -> Tensor:
        """The variance (d,) that diffusion alone adds within `duration`, averaged over `points`."""
        levels = self.diffusion_at(points).diagonal(dim1=-2, dim2=-1)
        return 2 * duration * levels.reshape(-1, points.shape[1]).mean(0)

    @torch.no_grad()
    def noise_slopes(self, function: Callable[[], Tensor]) -> Tensor:
        """The derivatives of `function()`, on a new last axis, by the rate and the noises.

        They only shape Gauss-Newton steps, so forward differences are accurate enough.
        """
        base, step, slopes = function(), 1e-3, []
        for parameter in [self.log_rate, *self.diffusion.parameters(), *self.sensor.parameters()]:
            for entry in parameter.view(-1):
                kept = entry.clone()
                entry += step
                slopes.append((function() - base) / step)
                entry.copy_(kept)
        return torch.stack(slopes, -1)

    @staticmethod
    def join(by_drift: Tensor, by_noise: Tensor) -> Tensor:
        """Derivatives from `pullback` and from `noise_slopes` as one, over all the parameters."""
        by_rate = by_drift[..., :1] + by_noise[..., :1]
        return torch.cat([by_rate, by_drift[..., 1:], by_noise[..., 1:]], -1)

    def noise(self, generator: torch.Generator, draw: Callable[..., Tensor] = normal_like) -> Field:
        """The integrator's noise: draws from N(0, 2 D(z))."""
        if self.diffusion.form == "state":
            return lambda z: 2**0.5 * (self.root(z).to(z) @ draw(z, generator)[..., None])[..., 0]
        root = 2**0.5 * self.root(self.centre[None])
        return lambda z: (root.to(z) @ draw(z, generator).T).T

    @torch.no_grad()
    def time_step(self, points: Tensor) -> float:
        """A step that follows the fastest motion near `points` (n, d) to about a percent."""
        slopes = self.jacobian(points) / self.rate
        # The fourth root of |A^4| is close to the spectral radius, and unlike |A| ignores shear.
        radius = torch.linalg.matrix_power(slopes, 4).square().sum((1, 2)) ** (1 / 8) * self.rate
        spreading = 8 * self.diffusion_at(points).diagonal(dim1=-2, dim2=-1).amax(-1)
        pace = radius.maximum(self.drift(points).abs().amax(1)).maximum(spreading)
        return 0.8 / max(float(pace.nan_to_num(0, 0, 0).quantile(0.995)), float(self.rate))

    def _inside(self, points: Tensor) -> Tensor:
        return points.clamp(*self.limits.to(points))


def _plain(setting: Any) -> Any:
    return setting if setting is None or isinstance(setting, str) else as_tensor(setting).tolist()
