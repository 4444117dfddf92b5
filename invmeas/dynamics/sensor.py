"""The sensor: the units of the observed columns, and their noise."""

from typing import Any

import torch
from torch import Tensor, nn

from invmeas.arrays import as_tensor
from invmeas.errors import InputError

FIRST_SENSOR_NOISE = 0.05  # standardised


class Sensor(nn.Module):
    """White Gaussian noise on each of m observed values, standardised by `centre` and `scale`.

    `setting` is its known standard deviation, or None to learn it. Delays of one of the
    `channels` share its level.
    """

    centre: Tensor
    scale: Tensor
    fixed: Tensor

    def __init__(self, setting: Any, centre: Tensor, scale: Tensor, *, channels: int) -> None:
        super().__init__()
        self.setting, self.given, self.channels = setting, setting is not None, channels
        self.channel = [axis % channels for axis in range(len(scale))]
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)
        if not self.given:
            self.register_buffer("fixed", torch.full_like(scale, FIRST_SENSOR_NOISE**2))
            self.log_level = nn.Parameter(scale.new_zeros(channels))
            return
        spread = as_tensor(setting, scale.device).flatten()
        if len(spread) not in (1, channels) or not (spread >= 0).all():
            raise InputError(
                "sensor_noise is a standard deviation, zero or more, for all columns or for each "
                f"of the {channels}; found {setting!r}"
            )
        self.register_buffer("fixed", (spread.expand(channels)[self.channel] / scale).square())

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.scale

    def restore(self, values: Tensor) -> Tensor:
        return self.centre + self.scale * values

    @torch.no_grad()
    def set_variance(self, variances: Tensor | float = FIRST_SENSOR_NOISE**2) -> None:
        """Set a learned noise to a standardised variance, for all values or for each."""
        if not self.given:
            self.fixed.fill_(FIRST_SENSOR_NOISE**2)
            self.log_level.copy_((variances / self.fixed).clamp(min=1e-30).log()[: self.channels])

    def raise_to(self, variances: Tensor | float) -> None:
        """Raise a learned noise to at least `variances` (m,), but not past the first guess."""
        floor = (variances * torch.ones_like(self.fixed)).clamp(max=FIRST_SENSOR_NOISE**2)
        self.set_variance(self().detach().maximum(floor))

    def silence(self) -> None:
        """No noise, whatever the level, until the variance is next set."""
        self.fixed.zero_()

    def forward(self) -> Tensor:
        """The variance of each standardised value, (m,)."""
        return self.fixed if self.given else self.fixed * self.log_level.exp()[self.channel]
