"""Rosenblatt transforms of PyTorch and SciPy distributions, and of chains of conditionals."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor
from torch import distributions as td

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.maps.points import RESOLUTION, PointMap, nudge
from invmeas.maps.spline import Law, Spline

Conditional = Callable[[Tensor], td.Distribution]
_LANDMARKS = 256  # draws that show a spline where the mass is
_QUANTILES = np.arange(1, 32) / 32  # and the levels that do so for SciPy


class Triangular(Protocol):
    """A map of `(n, d)` points into the cube whose coordinate `k` depends on those up to `k`."""

    def forward(self, x: Tensor) -> Tensor: ...

    def inverse(self, z: Tensor) -> Tensor: ...


def on_device(transform: Triangular, device: torch.device) -> Triangular:
    """Tables follow the points, and stay on that device for the next call."""
    return transform.to(device) if isinstance(transform, torch.nn.Module) else transform


def _in_float64(value: Any, device: torch.device | str, copies: dict | None = None) -> Any:
    """A copy of a distribution with float64 parameters, and no check of its arguments.

    `Normal(0.0, 3.0)` holds float32, so its `cdf` and `icdf` would disagree by 1e-8.
    """
    if isinstance(value, Tensor):
        return value.to(device, torch.float64 if value.is_floating_point() else None)
    if isinstance(value, list):
        return [_in_float64(item, device, copies) for item in value]
    if not isinstance(value, td.Distribution | td.Transform):
        return value
    copies = copies or {}  # a transform and its inverse refer to each other
    if id(value) not in copies:
        copy = copies[id(value)] = object.__new__(type(value))
        vars(copy).update({key: _in_float64(v, device, copies) for key, v in vars(value).items()})
        vars(copy)["_validate_args"] = False
    return copies[id(value)]


def _support(distribution: td.Distribution) -> tuple[Tensor, Tensor]:
    if type(distribution) is td.TransformedDistribution:  # its own `support` is too wide
        ends = map(td.ComposeTransform(distribution.transforms), _support(distribution.base_dist))
        return torch.stack(list(ends)).detach().aminmax(dim=0)
    support = getattr(distribution.support, "base_constraint", distribution.support)
    low = getattr(support, "lower_bound", -math.inf)
    high = getattr(support, "upper_bound", math.inf)
    return as_tensor(low).detach(), as_tensor(high).detach()


def _cdf(distribution: td.Distribution, x: Tensor) -> Tensor:
    low, high = _support(distribution)
    return nudge(distribution.cdf(x.clamp(low.to(x), high.to(x))), 0, 1)


def _quantile(distribution: td.Distribution, z: Tensor) -> Tensor:
    """`icdf`, kept finite at 0 and 1, or else the root of `cdf(x) = z`."""
    level = nudge(z, RESOLUTION, 1 - 2 * RESOLUTION)  # HalfNormal goes on to halve 1 - level
    try:
        return distribution.icdf(level)
    except NotImplementedError:
        with torch.no_grad():
            root = _bisect(partial(_cdf, distribution), level)
            density = distribution.log_prob(root).exp().clamp(min=torch.finfo(root.dtype).tiny)
        # A Newton step of length zero carries the derivative of the implicit function.
        miss = level - distribution.cdf(root)
        return root + (miss - miss.detach()) / density


def _bisect(cdf: PointMap, level: Tensor) -> Tensor:
    """The largest float with `cdf <= level`, found bit by bit, so that it needs no bracket."""
    negative = cdf(torch.zeros_like(level)) > level
    sign = 1 - 2 * negative
    bits = torch.zeros_like(sign)
    for place in reversed(range(63)):  # all the bits of a float64 but its sign
        trial = bits | (1 << place)
        x = sign * trial.view(torch.float64)
        bits = torch.where(x.isfinite() & ((cdf(x) > level) == negative), trial, bits)
    return sign * bits.view(torch.float64)


class ClosedForm:
    """Independent coordinates: a distribution, or a batch of them, with `cdf` and `icdf`."""

    def __init__(self, distribution: td.Distribution):
        self.distribution = distribution

    def forward(self, x: Tensor) -> Tensor:
        return _cdf(_in_float64(self.distribution, x.device), x)

    def inverse(self, z: Tensor) -> Tensor:
        return _quantile(_in_float64(self.distribution, z.device), z)


class Chain:
    """`z_k = F_k(x_k | x_1 .. x_(k-1))`, from a fixed transform or a conditional for each `k`."""

    def __init__(self, links: Sequence[Triangular | Conditional]):
        self.links: Sequence[Any] = links

    def forward(self, x: Tensor) -> Tensor:
        levels = [
            on_device(link, x.device).forward(x[:, k, None])[:, 0]
            if hasattr(link, "inverse")
            else _cdf(self._condition(k, x[:, :k]), x[:, k])
            for k, link in enumerate(self.links)
        ]
        return torch.stack(levels, 1)

    def inverse(self, z: Tensor) -> Tensor:
        known = z.new_empty(0, len(z))  # coordinates as rows, so that appending one is cheap
        for k, link in enumerate(self.links):
            if hasattr(link, "inverse"):
                x = on_device(link, z.device).inverse(z[:, k, None])[:, 0]
            else:
                x = _quantile(self._condition(k, known.T), z[:, k])
            known = torch.cat([known, x[None]])
        return known.T

    def _condition(self, k: int, earlier: Tensor) -> td.Distribution:
        law = self.links[k](earlier)
        if not isinstance(law, td.Distribution) or type(law).cdf is td.Distribution.cdf:
            raise InputError(
                f"conditional {k} gave {type(law).__name__}, "
                "but must give a torch distribution that has a cdf"
            )
        if law.event_shape or law.batch_shape not in [(), (1,), (len(earlier),)]:
            raise InputError(
                f"conditional {k} must give one scalar distribution for each of its "
                f"{len(earlier)} points, not shape {tuple(law.batch_shape + law.event_shape)}"
            )
        return _in_float64(law, earlier.device)


def gaussian_chain(mean: Tensor, covariance: Tensor) -> Chain:
    """With `L L' = covariance`, the rows of `L^-1 (x - mean)` are the standardised conditionals."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if failed:
        raise InputError("the normal's covariance is singular, so it has no density")
    whitening = torch.linalg.inv(root)

    def conditional(earlier: Tensor) -> td.Distribution:
        k = earlier.shape[1]
        weights, centre = whitening[k].to(earlier), mean.to(earlier)
        offset = (earlier @ weights[:k] - centre[:k] @ weights[:k]) / weights[k]
        return td.Normal(centre[k] - offset, 1 / weights[k], validate_args=False)

    return Chain([conditional] * len(mean))


def gaussian_moments(distribution: Any) -> tuple[Tensor, Tensor] | None:
    """The mean and covariance of one multivariate normal of either library, else `None`."""
    if isinstance(distribution, td.MultivariateNormal | td.LowRankMultivariateNormal):
        if not distribution.batch_shape:
            return as_tensor(distribution.mean), as_tensor(distribution.covariance_matrix)
    elif hasattr(distribution, "cov_object"):
        return as_tensor(distribution.mean), as_tensor(distribution.cov)
    return None


def independent(distribution: Any) -> tuple[Triangular, int]:
    """The transform of a scalar distribution or a batch of them, and its number of coordinates."""
    if hasattr(distribution, "ppf") and hasattr(distribution, "pdf"):
        return Spline(_scipy_law(distribution)), 1
    if isinstance(distribution, td.Independent):
        distribution = distribution.base_dist
    if (
        not isinstance(distribution, td.Distribution)
        or getattr(distribution.support, "is_discrete", False)
        or distribution.event_shape
        or len(distribution.batch_shape) > 1
    ):
        raise InputError(
            f"{type(distribution).__name__} is not a continuous scalar distribution, a vector of "
            "them or a multivariate normal; use from_cells, from_density or from_conditionals"
        )
    dimension = distribution.batch_shape.numel()
    copy = _in_float64(distribution, "cpu")
    if _implements(copy.cdf) and _implements(copy.icdf):
        return ClosedForm(distribution), dimension
    return Chain([Spline(_torch_law(copy, k)) for k in range(dimension)]), dimension


def _implements(method: PointMap) -> bool:
    try:
        method(torch.full((1, 1), 0.5, dtype=torch.float64))
    except NotImplementedError:
        return False
    return True


def _scipy_law(frozen: Any) -> Law:
    def on_tensors(method: Callable) -> PointMap:
        return lambda x: as_tensor(np.errstate(all="ignore")(method)(x.numpy()))

    if np.ndim(frozen.median()) or np.isnan(frozen.median()):
        raise InputError(
            f"the SciPy distribution's median is {frozen.median()}; "
            "it needs one valid value for each parameter"
        )
    landmarks = as_tensor(frozen.ppf(_QUANTILES))
    low, high = map(float, frozen.support())
    return Law(on_tensors(frozen.pdf), low, high, landmarks, on_tensors(frozen.cdf))


@torch.no_grad()
def _torch_law(batch: td.Distribution, k: int) -> Law:
    """Member `k` of a batch of distributions."""

    def member(method: Callable) -> PointMap:
        return lambda x: as_tensor(method(x[:, None]))[:, k]

    cdf = member(batch.cdf) if _implements(batch.cdf) else None
    if isinstance(batch, td.Beta):  # quadrature cannot resolve a strong pole at 1
        shapes = batch.concentration1.numpy(), batch.concentration0.numpy()
        cdf = member(lambda x: betainc(*shapes, x.numpy()))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        landmarks = batch.sample((_LANDMARKS,)).reshape(_LANDMARKS, -1)[:, k]
    low, high = (float(edge.expand(batch.batch_shape.numel())[k]) for edge in _support(batch))
    return Law(member(lambda x: batch.log_prob(x).exp()), low, high, landmarks, cdf)
