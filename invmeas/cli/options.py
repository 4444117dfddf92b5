"""A fit's config as checked, plain values, and as the `Settings` that they stand for."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from torch import nn

from invmeas.cli.sources import absolute_paths, example_keys, without_nulls
from invmeas.dynamics import VELOCITIES
from invmeas.errors import InputError
from invmeas.fitted import load
from invmeas.training import SDEModule


@dataclass
class Options:
    """The keys of `conf/fit.yaml`. OmegaConf checks a config against these types."""

    data: dict[str, Any]
    velocity: dict[str, Any]
    loss: dict[str, str | None]
    optimizer: dict[str, str | None]
    recipe: dict[str, Any]
    trainer: dict[str, Any]
    diffusion: Any
    sensor_noise: Any
    known: dict[Any, str] | None
    dimension: int | None
    lag: Any
    period: float | None
    mesh: str | None
    members: int | None
    bootstrap: bool | None
    seed: int | None
    holdout: float | None
    clean: Any
    init: str | None
    resume: str | None
    recipe_name: str = "${hydra:runtime.choices.recipe}"
    experiment: str | None = "${hydra:runtime.choices.experiment}"

    @staticmethod
    def of(config: DictConfig) -> "Options":
        """With absolute paths. A `data.path` blanks the example's keys, and what refers to them."""
        checked: Any = OmegaConf.merge(OmegaConf.structured(Options), config)
        if checked.data.path is not None:
            for key in example_keys(checked.data):
                if f"data.{key}" in overridden_keys():
                    raise InputError(f"data.{key} is for a built-in example, not for data.path")
                checked.data[key] = None
        values: Any = OmegaConf.to_container(checked, resolve=True, throw_on_missing=True)
        values["data"]["path"] = absolute_paths(values["data"]["path"])
        return Options(**values | {key: absolute_paths(values[key]) for key in ("init", "resume")})

    def flat(self) -> dict[str, Any]:
        """The values by their keys on the command line, with the recipe by its name."""
        values = asdict(self)
        groups = ("data", "velocity", "loss", "optimizer", "trainer")
        nested = {f"{group}.{k}": v for group in groups for k, v in values.pop(group).items()}
        del values["resume"]
        values["recipe"] = values.pop("recipe_name")
        return {key.removesuffix(".name"): value for key, value in (nested | values).items()}

    def module(self) -> SDEModule:
        choices = {
            "velocity": _velocity(without_nulls(self.velocity)),
            "loss": self.loss["name"],
            "optimizer": self.optimizer["name"],
            "init": self.init and load(self.init),
        }
        same_name = ("recipe", "diffusion", "sensor_noise", "known", "period", "mesh", "members")
        values = {name: getattr(self, name) for name in (*same_name, "bootstrap", "seed")}
        return SDEModule(**without_nulls(choices | values))


def overridden_keys() -> list[str]:
    """The keys that the command line sets."""
    return [text.split("=")[0].lstrip("+~") for text in HydraConfig.get().overrides.task]


def _velocity(options: Mapping[str, Any]) -> nn.Module | None:
    """The velocity that is named, or else the one that takes these options."""
    if not options:
        return None
    arguments = {key: value for key, value in options.items() if key != "name"}
    for name, kind in VELOCITIES.items():
        takes = inspect.signature(kind).parameters.keys() >= arguments.keys()
        if takes and options.get("name", name) == name:
            try:
                return kind(**arguments)
            except (TypeError, ValueError, AttributeError) as error:
                raise InputError(f"velocity={name}: {error}") from None
    raise InputError(f"no velocity has the keys {options}; choose from {', '.join(VELOCITIES)}")
