"""The options of a fit, with their defaults. The command and `invmeas.fit` both fill these in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from invmeas.arrays import whole_number
from invmeas.errors import InputError
from invmeas.model import Fitted
from invmeas.objectives import DISTANCES
from invmeas.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See `invmeas.fit` for what each means. None leaves a choice to the data or the recipe."""

    velocity: nn.Module | None = None
    loss: str | None = None
    diffusion: Any = None
    sensor_noise: Any = None
    known: Mapping[Any, str] | None = None
    period: float | None = None
    members: int | None = None
    bootstrap: bool = False
    init: Fitted | None = None
    seed: int = 0
    recipe: str | Mapping[str, Any] | Recipe = "default"
    optimizer: str | None = None
    mesh: str | None = None
    accelerator: str = "cpu"

    def __post_init__(self) -> None:
        if self.velocity is not None and not isinstance(self.velocity, nn.Module):
            raise InputError(f"velocity is a module such as invmeas.MLP(), not {self.velocity!r}")
        if self.loss is not None and self.loss not in DISTANCES:
            raise InputError(f"unknown loss {self.loss!r}; the losses are {', '.join(DISTANCES)}")
        if self.period is not None and not self.period > 0:
            raise InputError(f"period must be positive, not {self.period!r}")
        if self.members is not None:
            whole_number(self.members, "members")
        if self.accelerator not in ("cpu", "gpu"):
            raise InputError(f"accelerator is cpu or gpu, not {self.accelerator!r}")
        if self.accelerator == "gpu" and not torch.cuda.is_available():
            raise InputError("accelerator is gpu, but PyTorch finds no CUDA device")

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.accelerator == "gpu" else "cpu")

    def stages(self) -> Recipe:
        """The recipe, with the loss and the mesh asked for."""
        asked = {"distance": self.loss, "mesh": self.mesh}
        return Recipe.of(self.recipe).with_density(**{k: v for k, v in asked.items() if v})
