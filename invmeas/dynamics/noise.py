"""The two kinds of noise: the diffusion that forces the state, and the sensor's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from invmeas.arrays import as_tensor
from invmeas.dynamics.polynomial import Monomials
from invmeas.errors import InputError

FORMS = ("scalar", "diagonal", "full", "state")
FIRST_DIFFUSION = 0.03  # standardised, at unit speed
FIRST_SENSOR_NOISE = 0.05  # standardised


class Diffusion(nn.Module):
    """D(z) = S(z) root root^T S(z) in standardised coordinates.

    `setting` is a known scalar, vector or matrix in the user's units, or the form to learn. The
    diagonal S is the identity except in the form "state", where S^2 is a quadratic kept positive.
    """

    fixed: Tensor

    def __init__(self, setting: Any, scale: Tensor) -> None:
        super().__init__()
        dimension = len(scale)
        self.form = setting if isinstance(setting, str) else "given"
        if not isinstance(setting, str):
            self.register_buffer("fixed", _given_root(setting, dimension) / scale[:, None])
            return
        if setting not in FORMS:
            raise InputError(f"diffusion is a number, a vector, a matrix or one of {FORMS}")
        # A scalar in the user's units differs from axis to axis once they are standardised.
        shape = scale.log().mean().exp() / scale if setting == "scalar" else torch.ones_like(scale)
        self.register_buffer("fixed", FIRST_DIFFUSION**0.5 * shape.diag())
        self.log_level = nn.Parameter(scale.new_zeros(1 if setting == "scalar" else dimension))
        if setting in ("full", "state"):
            self.shear = nn.Parameter(scale.new_zeros(dimension * (dimension - 1) // 2))
        if setting == "state":
            self.monomials = Monomials(dimension, 2)
            self.profile = nn.Parameter(scale.new_zeros(len(self.monomials.powers) - 1, dimension))

    def root(self) -> Tensor:
        if self.form == "given":
            return self.fixed
        root = self.fixed * (self.log_level / 2).exp()
        if self.form in ("full", "state"):
            rows, columns = torch.tril_indices(len(root), len(root), -1, device=root.device)
            identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
            return identity.index_put((rows, columns), self.shear) @ root
        return root

    @torch.no_grad()
    def set_level(self, levels: Tensor | float) -> None:
        """Make a learned D about `levels` along the axes."""
        if self.form != "given":
            logs = (torch.as_tensor(levels).to(self.fixed).clamp(min=1e-8) / FIRST_DIFFUSION).log()
            if self.form in ("full", "state"):
                self.shear.zero_()
            self.log_level.copy_(logs.mean() if self.form == "scalar" else logs)

    def forward(self, points: Tensor) -> Tensor:
        """A square root of D at points (n, d): (n, d, d), or (d, d) where D is constant."""
        if self.form != "state":
            return self.root()
        level = softplus(1 + self.monomials(points.double())[:, 1:] @ self.profile, beta=8) + 1e-9
        return level.sqrt()[:, :, None] * self.root()


class Sensor(nn.Module):
    """White Gaussian noise on each coordinate. Delays of one channel share its level."""

    fixed: Tensor

    def __init__(self, setting: Any, scale: Tensor, channels: int) -> None:
        super().__init__()
        self.given = setting is not None
        self.channel = [axis % channels for axis in range(len(scale))]
        if not self.given:
            self.register_buffer("fixed", torch.full_like(scale, FIRST_SENSOR_NOISE**2))
            self.log_level = nn.Parameter(scale.new_zeros(channels))
            return
        spread = as_tensor(setting).flatten()
        if len(spread) not in (1, channels) or not (spread >= 0).all():
            raise InputError(
                "sensor_noise is a standard deviation, zero or more, for all columns or for each "
                f"of the {channels}; found {setting!r}"
            )
        self.register_buffer("fixed", (spread.expand(channels)[self.channel] / scale).square())

    @torch.no_grad()
    def reset(self, log_level: Tensor | float = 0.0) -> None:
        """Set a learned noise, by the logarithm of its variance over the first guess."""
        if not self.given:
            self.fixed.fill_(FIRST_SENSOR_NOISE**2)
            self.log_level.copy_(torch.as_tensor(log_level))

    def raise_to(self, variances: Tensor | float) -> None:
        """Raise a learned noise to at least `variances` (d,), but not past the first guess."""
        if not self.given:
            ratios = variances / torch.full_like(self.fixed, FIRST_SENSOR_NOISE**2)
            floor = ratios[: len(self.log_level)].log().clamp(max=0)
            self.reset(self.log_level.detach().maximum(floor))

    def silence(self) -> None:
        """No noise, whatever the level, until the next `reset`."""
        self.fixed.zero_()

    def forward(self) -> Tensor:
        """The variance on each standardised coordinate, (d,)."""
        return self.fixed if self.given else self.fixed * self.log_level.exp()[self.channel]


def _given_root(setting: Any, dimension: int) -> Tensor:
    matrix = as_tensor(setting).detach().cpu()
    if matrix.shape not in [(), (dimension,), (dimension, dimension)]:
        raise InputError(
            f"diffusion for {dimension} coordinates is a number, {dimension} numbers or a "
            f"{dimension} x {dimension} matrix; found shape {tuple(matrix.shape)}"
        )
    matrix = matrix if matrix.ndim == 2 else matrix.expand(dimension).diag()
    if matrix.isfinite().all() and (matrix.diagonal() >= 0).all():
        spread = matrix.diagonal().sqrt()
        unit = spread.where(spread > 0, 1.0)
        correlation = matrix / unit.outer(unit)
        levels, axes = torch.linalg.eigh(correlation)
        if levels.min() > -1e-9 and torch.allclose(correlation, correlation.T):
            return spread[:, None] * axes * levels.clamp(min=0).sqrt()
    raise InputError(f"diffusion must be symmetric and not negative; found {matrix.tolist()}")
